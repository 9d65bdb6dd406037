package conformance

import (
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestVariables(t *testing.T) {
	ctx, id := t.Context(), workspace(t, organization(t), "app").ID
	options := tfe.VariableCreateOptions{Key: tfe.String("zones"), Value: tfe.String(`["a"]`), HCL: tfe.Bool(true), Category: tfe.Category(tfe.CategoryTerraform)}
	variable := must(client.Variables.Create(ctx, id, options))
	equal(t, variable.HCL && variable.Value == `["a"]` && variable.Workspace.ID == id, true)
	contains(t, errorOf(client.Variables.Update(ctx, id, variable.ID, tfe.VariableUpdateOptions{Value: tfe.String("[")})).Error(), "Invalid HCL")
	must(client.Variables.Update(ctx, id, variable.ID, tfe.VariableUpdateOptions{Sensitive: tfe.Bool(true)}))
	equal(t, must(client.Variables.Read(ctx, id, variable.ID)).Value, "")
	check(client.Variables.Delete(ctx, id, variable.ID))
	equal(t, len(must(client.Variables.List(ctx, id, nil)).Items), 0)
}

func TestVariableSets(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	app := workspace(t, org, "app")
	set := must(client.VariableSets.Create(ctx, org, &tfe.VariableSetCreateOptions{Name: tfe.String("shared"), Global: tfe.Bool(false)})).ID
	must(client.VariableSets.Update(ctx, set, &tfe.VariableSetUpdateOptions{Priority: tfe.Bool(true)}))
	equal(t, must(client.VariableSets.List(ctx, org, nil)).Items[0].Priority, true)

	options := tfe.VariableSetVariableCreateOptions{Key: tfe.String("REGION"), Value: tfe.String("eu"), Category: tfe.Category(tfe.CategoryEnv)}
	variable := must(client.VariableSetVariables.Create(ctx, set, &options))
	must(client.VariableSetVariables.Update(ctx, set, variable.ID, &tfe.VariableSetVariableUpdateOptions{Value: tfe.String("us")}))
	equal(t, must(client.VariableSetVariables.Read(ctx, set, variable.ID)).VariableSet.ID, set)
	values := func() []string {
		return each(must(client.Variables.ListAll(ctx, app.ID, nil)).Items, func(one *tfe.Variable) string { return one.Value })
	}

	workspaces, projects := []*tfe.Workspace{app}, []*tfe.Project{app.Project}
	check(client.VariableSets.ApplyToWorkspaces(ctx, set, &tfe.VariableSetApplyToWorkspacesOptions{Workspaces: workspaces}))
	equal(t, must(client.VariableSets.ListForWorkspace(ctx, app.ID, nil)).Items[0].ID, set)
	equal(t, values(), []string{"us"})
	check(client.VariableSets.RemoveFromWorkspaces(ctx, set, &tfe.VariableSetRemoveFromWorkspacesOptions{Workspaces: workspaces}))
	equal(t, values(), []string{})
	check(client.VariableSets.ApplyToProjects(ctx, set, tfe.VariableSetApplyToProjectsOptions{Projects: projects}))
	equal(t, len(must(client.VariableSets.ListForProject(ctx, app.Project.ID, nil)).Items), 1)
	equal(t, values(), []string{"us"})
	check(client.VariableSets.RemoveFromProjects(ctx, set, tfe.VariableSetRemoveFromProjectsOptions{Projects: projects}))
	must(client.VariableSets.UpdateWorkspaces(ctx, set, &tfe.VariableSetUpdateWorkspacesOptions{Workspaces: workspaces}))
	read := must(client.VariableSets.Read(ctx, set, nil))
	equal(t, []int{len(read.Workspaces), len(read.Projects)}, []int{1, 0})

	check(client.VariableSetVariables.Delete(ctx, set, variable.ID))
	equal(t, len(must(client.VariableSetVariables.List(ctx, set, nil)).Items), 0)
	check(client.VariableSets.Delete(ctx, set))
}
