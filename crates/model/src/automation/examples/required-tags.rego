package terraform

required := {"owner", "environment"}

# Only resources that have an attribute `tags` are checked.
deny contains message if {
	some resource in input.plan.resource_changes
	"create" in resource.change.actions
	tags := resource.change.after.tags
	missing := required - {key | some key, _ in tags}
	count(missing) > 0
	message := sprintf("%s lacks the tags %s", [resource.address, concat(", ", missing)])
}
