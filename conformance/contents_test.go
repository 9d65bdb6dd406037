package conformance

import (
	"os/exec"
	"strings"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestLookingInsidePlansAndStates(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	app := workspace(t, org, "app")
	upload(t, app, echo)
	run := reaching(t, must(client.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, AutoApply: tfe.Bool(true)})), tfe.RunApplied)
	contains(t, raw(t, "GET", "plans/"+run.Plan.ID+"/changes"), `"action":"create"`)
	contains(t, raw(t, "GET", "runs/"+run.ID+"/diagnostics"), `"data":[]`)
	equal(t, must(client.Runs.ListForOrganization(ctx, org, nil)).Items[0].ID, run.ID)
	equal(t, names(must(client.Workspaces.List(ctx, org, &tfe.WorkspaceListOptions{CurrentRunStatus: "applied"}))), []string{"app"})
	equal(t, names(must(client.Workspaces.List(ctx, org, &tfe.WorkspaceListOptions{CurrentRunStatus: "errored"}))), []string{})

	resource := must(client.WorkspaceResources.List(ctx, app.ID, nil)).Items[0]
	equal(t, resource.Address+" in "+resource.Module, "terraform_data.echo in root")
	version := must(client.StateVersions.ReadCurrent(ctx, app.ID)).ID
	ask := func(path, name, value string) string {
		var body strings.Builder
		request := must(client.NewRequestWithAdditionalQueryParams("GET", path, nil, map[string][]string{name: {value}}))
		check(request.Do(ctx, &body))
		return body.String()
	}
	contains(t, ask("state-versions/"+version+"/differences", "from", version), `"data":[]`)
	contains(t, ask("state-versions/"+version+"/resource-history", "address", resource.Address), `"sign":"added"`)
}

func TestLookingIntoARepository(t *testing.T) {
	ctx, org, folder := t.Context(), organization(t), t.TempDir()
	script := `git init -q -b trunk && echo 'variable "region" {}' > main.tf && git add . &&
		git -c user.name=Test -c user.email=test@example.invalid commit -qm Start`
	setUp := exec.Command("sh", "-c", script)
	setUp.Dir = folder
	check(setUp.Run())

	options := tfe.WorkspaceCreateOptions{Name: tfe.String("app"), VCSRepo: &tfe.VCSRepoOptions{Identifier: &folder}}
	var survey strings.Builder
	check(must(client.NewRequest("POST", "organizations/"+org+"/repository-surveys", &options)).Do(ctx, &survey))
	contains(t, survey.String(), `"branches":["trunk"]`)
	app := must(client.Workspaces.Create(ctx, org, options))
	contains(t, raw(t, "GET", "workspaces/"+app.ID+"/missing-variables"), `"key":"region"`)
}
