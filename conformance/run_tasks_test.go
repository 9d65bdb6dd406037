package conformance

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

// scanner stands in for a run task's service, and hands on each request that is not a test.
func scanner(t *testing.T) (string, chan tfe.RunTaskRequest) {
	requests := make(chan tfe.RunTaskRequest, 8)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var payload tfe.RunTaskRequest
		check(json.NewDecoder(request.Body).Decode(&payload))
		if payload.Stage != "test" {
			requests <- payload
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func TestRunTasks(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	app := workspace(t, organization, "app")
	url, requests := scanner(t)
	task := must(client.RunTasks.Create(ctx, organization, tfe.RunTaskCreateOptions{Name: "scanner", URL: url, Category: "task"}))
	equal(t, must(client.RunTasks.Update(ctx, task.ID, tfe.RunTaskUpdateOptions{Description: tfe.String("Buckets")})).Description, "Buckets")
	equal(t, must(client.RunTasks.List(ctx, organization, nil)).Items[0].URL, url)
	attached := must(client.RunTasks.AttachToWorkspace(ctx, app.ID, task.ID, tfe.Mandatory))
	send("PATCH", "workspaces/"+app.ID+"/tasks/"+attached.ID, `{"data": {"attributes": {"overridable": true}}}`)
	equal(t, must(client.WorkspaceRunTasks.Read(ctx, app.ID, attached.ID)).Stages, []tfe.Stage{tfe.PostPlan})
	equal(t, must(client.WorkspaceRunTasks.List(ctx, app.ID, nil)).Items[0].RunTask.ID, task.ID)
	contains(t, raw(t, "GET", "workspace-tasks/"+attached.ID), `"overridable":true`)
	include := &tfe.RunTaskReadOptions{Include: []tfe.RunTaskIncludeOpt{tfe.RunTaskWorkspace}}
	equal(t, must(client.RunTasks.ReadWithOptions(ctx, task.ID, include)).WorkspaceRunTasks[0].Workspace.Name, "app")

	upload(t, app, echo)
	run := reaching(t, must(client.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app})), tfe.RunPostPlanRunning)
	request := <-requests
	outcome := &tfe.TaskResultOutcome{OutcomeID: "S3-1", Tags: map[string][]*tfe.TaskResultTag{"Severity": {{Label: "High", Level: "error"}}}}
	verdict := tfe.TaskResultCallbackRequestOptions{Status: tfe.TaskFailed, Message: "Open", Outcomes: []*tfe.TaskResultOutcome{outcome}}
	check(client.RunTasksIntegration.Callback(ctx, request.TaskResultCallbackURL, request.AccessToken, verdict))
	equal(t, must(client.TaskResults.Read(ctx, request.TaskResultID)).Message, "Open")
	found := idIn(raw(t, "GET", "task-results/"+request.TaskResultID+"/outcomes"), "taskrso")
	contains(t, raw(t, "GET", "task-result-outcomes/"+found), `"label":"High"`)
	stage := must(client.TaskStages.List(ctx, run.ID, nil)).Items[0]
	equal(t, must(client.TaskStages.Read(ctx, stage.ID, nil)).Status, tfe.TaskStageAwaitingOverride)
	equal(t, must(client.TaskStages.Override(ctx, stage.ID, tfe.TaskStageOverrideOptions{})).Status, tfe.TaskStagePassed)
	equal(t, must(client.Runs.Read(ctx, run.ID)).Actions.IsConfirmable, true)

	check(client.WorkspaceRunTasks.Delete(ctx, app.ID, attached.ID))
	check(client.RunTasks.Delete(ctx, task.ID))
}

func TestCostEstimates(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	app := workspace(t, organization, "app")
	source := `steps: [{type: plan, after: "echo '{\"totalMonthlyCost\": \"12.5\"}' > $FURROW_COST"}, {type: apply}]`
	document := must(json.Marshal(map[string]any{"data": map[string]any{"attributes": map[string]string{"name": "costs", "source": source}}}))
	workflow := idIn(send("POST", "organizations/"+organization+"/workflows", string(document)), "wf")
	send("PATCH", "workspaces/"+app.ID, `{"data": {"attributes": {"workflow-id": "`+workflow+`"}}}`)
	upload(t, app, echo)
	run := must(client.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, PlanOnly: tfe.Bool(true)}))
	estimate := must(client.CostEstimates.Read(ctx, reaching(t, run, tfe.RunPlannedAndFinished).CostEstimate.ID))
	equal(t, estimate.Status == tfe.CostEstimateFinished && estimate.DeltaMonthlyCost == "12.50", true)
	contains(t, text(must(client.CostEstimates.Logs(ctx, estimate.ID))), "12.50")
}
