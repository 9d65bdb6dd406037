package conformance

import (
	"sync/atomic"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestRunTriggers(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	network, app := workspace(t, organization, "network"), workspace(t, organization, "app")
	made := must(client.RunTriggers.Create(ctx, app.ID, tfe.RunTriggerCreateOptions{Sourceable: network}))
	equal(t, must(client.RunTriggers.Read(ctx, made.ID)).SourceableName, "network")
	outbound := &tfe.RunTriggerListOptions{RunTriggerType: tfe.RunTriggerOutbound}
	equal(t, must(client.RunTriggers.List(ctx, network.ID, outbound)).Items[0].WorkspaceName, "app")
	updated := must(client.Workspaces.UpdateByID(ctx, app.ID, tfe.WorkspaceUpdateOptions{AutoApplyRunTrigger: tfe.Bool(true)}))
	equal(t, updated.AutoApplyRunTrigger, true)
	check(client.RunTriggers.Delete(ctx, made.ID))
	fails(t, errorOf(client.RunTriggers.Read(ctx, made.ID)), tfe.ErrResourceNotFound)
}

func TestDiscovery(t *testing.T) {
	organization := organization(t)
	base := "organizations/" + organization
	url, _ := forge(t, new(atomic.Bool), new(atomic.Value))
	token := connection(t, organization, url).OAuthTokens[0].ID
	search := `{"data": {"attributes": {"vcs-repo": {"identifier": "acme/infra", "oauth-token-id": "` + token + `"}}}}`
	contains(t, send("POST", base+"/workspace-proposals", search), `"proposals":[]`)
	contains(t, send("POST", base+"/workspace-proposals/actions/accept", search), `"data":[]`)
	contains(t, send("POST", base+"/first-runs", "{}"), `"data":[]`)
	rule := idIn(send("POST", base+"/discovery-rules", search), "rule")
	contains(t, raw(t, "GET", base+"/discovery-rules"), rule)
	raw(t, "DELETE", "discovery-rules/"+rule)
}

func TestDownstreamEffects(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	network, app := workspace(t, org, "network"), workspace(t, org, "app")
	must(client.Workspaces.UpdateByID(ctx, network.ID, tfe.WorkspaceUpdateOptions{GlobalRemoteState: tfe.Bool(true)}))
	start := func(in *tfe.Workspace, code string) *tfe.Run {
		options := tfe.RunCreateOptions{Workspace: in, ConfigurationVersion: upload(t, in, code), AutoApply: tfe.Bool(true)}
		return must(client.Runs.Create(ctx, options))
	}
	reaching(t, start(network, `output "zone" { value = "a" }`), tfe.RunApplied)
	reaching(t, start(app, `data "terraform_remote_state" "it" {
		backend = "remote"
		config  = { hostname = "localterraform.com", organization = "`+org+`", workspaces = { name = "network" } }
	}
	output "zone" { value = data.terraform_remote_state.it.outputs.zone }`), tfe.RunApplied)
	contains(t, raw(t, "GET", "workspaces/"+app.ID+"/observed-dependencies"), `"workspace-name":"network"`)
	contains(t, raw(t, "GET", "workspaces/"+network.ID+"/observed-dependents"), `"reader-name":"app"`)
	contains(t, raw(t, "GET", "organizations/"+org+"/observed-dependencies"), `"outputs":["zone"]`)
	run := reaching(t, start(network, `output "region" { value = "a" }`), tfe.RunPlanned)
	contains(t, raw(t, "GET", "runs/"+run.ID+"/downstream-effects"), `"removed-outputs":["zone"]`)
	equal(t, send("POST", "runs/"+run.ID+"/actions/override-removal", `{"comment": "It is unused"}`), "")
	reaching(t, run, tfe.RunApplied)
}
