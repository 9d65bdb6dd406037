package terraform

deny contains message if {
	some resource in input.plan.resource_changes
	"delete" in resource.change.actions
	message := sprintf("%s would be destroyed", [resource.address])
}
