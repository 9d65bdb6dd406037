package conformance

import (
	"strings"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestBulkActions(t *testing.T) {
	organization := organization(t)
	app := workspace(t, organization, "app")
	lock := `{"data": {"attributes": {"operation": "lock", "filter": {}}}}`
	id := idIn(send("POST", "organizations/"+organization+"/bulk-actions", lock), "bulk")
	until(t, "the bulk action", func() bool { return strings.Contains(raw(t, "GET", "bulk-actions/"+id), `"finished"`) })
	equal(t, must(client.Workspaces.ReadByID(t.Context(), app.ID)).Locked, true)
	contains(t, raw(t, "GET", "workspaces/"+app.ID+"/effective-access"), `"team":"owners"`)
}

func TestTrials(t *testing.T) {
	app := workspace(t, organization(t), "app")
	code := upload(t, app, `resource "terraform_data" "it" {}`)
	options := tfe.RunCreateOptions{Workspace: app, ConfigurationVersion: code, PlanOnly: tfe.Bool(true)}
	run := reaching(t, must(client.Runs.Create(t.Context(), options)), tfe.RunPlannedAndFinished)
	contains(t, raw(t, "GET", "runs/"+run.ID+"/test-results"), `"data":[]`)
	policy := `{"data": {"attributes": {"source": "package it\ndeny contains input.plan.resource_changes[_].address"}}}`
	contains(t, send("POST", "runs/"+run.ID+"/policy-trials", policy), `"messages":["terraform_data.it"]`)
	workflow := `{"data": {"attributes": {"source": "steps: [{type: plan}]"}}}`
	trial := idIn(send("POST", "runs/"+run.ID+"/workflow-trials", workflow), "run")
	reaching(t, &tfe.Run{ID: trial}, tfe.RunPlannedAndFinished)
}
