package conformance

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	tfe "github.com/hashicorp/go-tfe"
)

func TestPolicies(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	app, other := workspace(t, organization, "app"), workspace(t, organization, "other")
	mandatory, source := tfe.EnforcementMode(tfe.EnforcementMandatory), "package rules\n\ndeny contains \"no\"\n"
	policy := must(client.Policies.Create(ctx, organization, tfe.PolicyCreateOptions{
		Name: tfe.String("never"), Kind: tfe.OPA, Query: tfe.String("data.rules.deny"), EnforcementLevel: mandatory,
	}))
	check(client.Policies.Upload(ctx, policy.ID, []byte(source)))
	equal(t, string(must(client.Policies.Download(ctx, policy.ID))), source)
	equal(t, must(client.Policies.Update(ctx, policy.ID, tfe.PolicyUpdateOptions{Description: tfe.String("No")})).Description, "No")
	equal(t, must(client.Policies.Read(ctx, policy.ID)).EnforcementLevel, tfe.EnforcementMandatory)
	equal(t, len(must(client.Policies.List(ctx, organization, &tfe.PolicyListOptions{Search: "NEV", Kind: tfe.OPA})).Items), 1)
	sentinel := tfe.PolicyCreateOptions{Name: tfe.String("old"), Kind: tfe.Sentinel, EnforcementLevel: mandatory}
	contains(t, errorOf(client.Policies.Create(ctx, organization, sentinel)).Error(), "only Rego")

	set := must(client.PolicySets.Create(ctx, organization, tfe.PolicySetCreateOptions{
		Name: tfe.String("house"), Kind: tfe.OPA, Policies: []*tfe.Policy{policy}, Workspaces: []*tfe.Workspace{other},
	}))
	check(client.PolicySets.AddWorkspaces(ctx, set.ID, tfe.PolicySetAddWorkspacesOptions{Workspaces: []*tfe.Workspace{app}}))
	check(client.PolicySets.RemoveWorkspaces(ctx, set.ID, tfe.PolicySetRemoveWorkspacesOptions{Workspaces: []*tfe.Workspace{other}}))
	equal(t, *must(client.PolicySets.Update(ctx, set.ID, tfe.PolicySetUpdateOptions{Overridable: tfe.Bool(true)})).Overridable, true)
	equal(t, must(client.PolicySets.Read(ctx, set.ID)).Workspaces[0].ID, app.ID)
	equal(t, must(client.PolicySets.List(ctx, organization, nil)).Items[0].PolicyCount, 1)

	upload(t, app, echo)
	run := reaching(t, must(client.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app})), tfe.RunPolicyOverride)
	checked := must(client.PolicyChecks.List(ctx, run.ID, nil)).Items[0]
	equal(t, checked.ID == run.PolicyChecks[0].ID && checked.Result.SoftFailed == 1 && checked.Permissions.CanOverride, true)
	contains(t, text(must(client.PolicyChecks.Logs(ctx, checked.ID))), "house/never")
	contains(t, errorOf(client.PolicyChecks.Override(ctx, checked.ID)).Error(), "needs a reason")
	send("POST", "policy-checks/"+checked.ID+"/actions/override", `{"comment": "Once"}`)
	equal(t, must(client.Runs.Read(ctx, run.ID)).Actions.IsConfirmable, true)
	check(client.PolicySets.Delete(ctx, set.ID))
	check(client.Policies.Delete(ctx, policy.ID))
}

func TestNotifications(t *testing.T) {
	ctx, app := t.Context(), workspace(t, organization(t), "app")
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer receiver.Close()
	notifications := client.NotificationConfigurations
	made := must(notifications.Create(ctx, app.ID, tfe.NotificationConfigurationCreateOptions{
		DestinationType: tfe.NotificationDestination(tfe.NotificationDestinationTypeGeneric),
		Enabled:         tfe.Bool(false), Name: tfe.String("hook"), Token: tfe.String("secret"), URL: &receiver.URL,
		Triggers: []tfe.NotificationTriggerType{tfe.NotificationTriggerErrored, tfe.NotificationTriggerAssessmentDrifted},
	}))
	equal(t, must(notifications.Update(ctx, made.ID, tfe.NotificationConfigurationUpdateOptions{Enabled: tfe.Bool(true)})).Enabled, true)
	response := must(notifications.Verify(ctx, made.ID)).DeliveryResponses[0]
	equal(t, response.Code == "200" && response.Successful == "true" && !response.SentAt.IsZero(), true)
	equal(t, must(notifications.Read(ctx, made.ID)).Triggers, []string{"run:errored", "assessment:drifted"})
	equal(t, must(notifications.List(ctx, app.ID, nil)).Items[0].SubscribableChoice.Workspace.ID, app.ID)
	check(notifications.Delete(ctx, made.ID))
}

func TestUpkeep(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	app, base := workspace(t, organization, "app"), "organizations/"+organization
	source := `"source": "steps: [{type: plan, after: 'echo fine > $FURROW_REPORT'}, {type: apply}]"`
	workflow := idIn(send("POST", base+"/workflows", `{"data": {"attributes": {"name": "a", `+source+`}}}`), "wf")
	send("PATCH", "workflows/"+workflow, `{"data": {"attributes": {"name": "b"}}}`)
	contains(t, raw(t, "GET", "workflows/"+workflow)+raw(t, "GET", base+"/workflows"), `"name":"b"`)
	send("PATCH", "workspaces/"+app.ID, `{"data": {"attributes": {"convergence-check": true, "workflow-id": "`+workflow+`"}}}`)
	upload(t, app, `resource "terraform_data" "clock" { input = timestamp() }`)
	run := reaching(t, must(client.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, AutoApply: tfe.Bool(true)})), tfe.RunApplied)
	contains(t, raw(t, "GET", "runs/"+run.ID+"/reports"), "fine")

	finding := idIn(raw(t, "GET", "workspaces/"+app.ID+"/findings"), "fnd")
	for _, path := range []string{base + "/findings", "runs/" + run.ID + "/findings", "findings/" + finding} {
		contains(t, raw(t, "GET", path), "never-converges")
	}
	for _, action := range []string{"acknowledge", "mute", "unmute"} {
		contains(t, raw(t, "POST", "findings/"+finding+"/actions/"+action), finding)
	}

	reaching(t, &tfe.Run{ID: idIn(raw(t, "POST", "workspaces/"+app.ID+"/actions/assess"), "run")}, tfe.RunPlannedAndFinished)
	result := idIn(raw(t, "GET", "workspaces/"+app.ID+"/current-assessment-result"), "asmtres")
	for _, path := range []string{base + "/assessment-results", "workspaces/" + app.ID + "/assessment-results", "assessment-results/" + result} {
		contains(t, raw(t, "GET", path), `"drifted":false`)
	}
	for _, path := range []string{base + "/drift-statuses", "workspaces/" + app.ID + "/drift-status"} {
		contains(t, raw(t, "GET", path), `"status":"clean"`)
	}
	later := time.Now().Add(72 * time.Hour).UTC().Truncate(time.Second)
	updated := must(client.Workspaces.UpdateByID(ctx, app.ID, tfe.WorkspaceUpdateOptions{AutoDestroyAt: tfe.NullableTime(later)}))
	equal(t, must(updated.AutoDestroyAt.Get()).Equal(later), true)

	schedule := "schedules/" + idIn(send("POST", "workspaces/"+app.ID+"/schedules", `{"data": {"attributes": {"cron": "@yearly"}}}`), "sch")
	send("PATCH", schedule, `{"data": {"attributes": {"enabled": false}}}`)
	contains(t, raw(t, "GET", schedule)+raw(t, "GET", "workspaces/"+app.ID+"/schedules"), `"enabled":false`)
	raw(t, "DELETE", schedule)
	send("PATCH", "workspaces/"+app.ID, `{"data": {"attributes": {"workflow-id": null}}}`)
	raw(t, "DELETE", "workflows/"+workflow)
}
