package terraform

limit := 20

changed := [resource |
	some resource in input.plan.resource_changes
	not resource.change.actions in [["no-op"], ["read"]]
]

deny contains message if {
	count(changed) > limit
	message := sprintf("The plan changes %d resources, and the limit is %d", [count(changed), limit])
}
