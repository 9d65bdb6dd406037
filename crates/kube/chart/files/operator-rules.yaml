# All the rights that `furrow operator` needs.

# In each namespace that it watches.
watched:
  - apiGroups: [app.terraform.io]
    resources: [modules, workspaces]
    verbs: [get, list, watch, patch]
  - apiGroups: [app.terraform.io]
    resources: [modules/status, workspaces/status]
    verbs: [patch]
  # It reads those that a resource names, and writes outputs. It lists and deletes none.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, create, update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]

# In its own namespace, to elect a leader.
own:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
