steps:
  - type: plan
  - type: approval
    team: owners
  - type: apply
