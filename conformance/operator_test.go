package conformance

import (
	"net/http"
	"os"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

// These tests make the calls of HashiCorp's Kubernetes operator, and check the fields on which it relies.

var firstPage = tfe.ListOptions{PageNumber: 1, PageSize: 100}

func operator() *tfe.Client {
	return must(tfe.NewClient(&tfe.Config{
		Address: address, Token: os.Getenv("FURROW_TOKEN"), HTTPClient: &http.Client{Transport: &traffic},
		Headers: http.Header{"User-Agent": {"HCPTerraformOperator/v2.12.0"}},
	}))
}

func TestOperatorSettings(t *testing.T) {
	ctx, org, op := t.Context(), organization(t), operator()
	equal(t, []string{op.AppName(), op.RemoteTFEVersion()}, []string{"Furrow", ""})
	equal(t, must(op.Organizations.Read(ctx, org)).Name, org)
	pool := must(op.AgentPools.Create(ctx, org, tfe.AgentPoolCreateOptions{Name: tfe.String("far")}))
	project := must(op.Projects.Create(ctx, org, tfe.ProjectCreateOptions{Name: "Platform"}))
	equal(t, must(op.AgentPools.List(ctx, org, &tfe.AgentPoolListOptions{ListOptions: firstPage, Query: "far"})).Items[0].ID, pool.ID)
	equal(t, must(op.Projects.List(ctx, org, &tfe.ProjectListOptions{ListOptions: firstPage, Name: "Platform"})).Items[0].ID, project.ID)

	// The pool has no executor, so no version is known. Its status takes an empty one, but not "latest".
	app := must(op.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{
		Name: tfe.String("app"), Description: tfe.String(""), TerraformVersion: tfe.String(""), WorkingDirectory: tfe.String(""),
		AllowDestroyPlan: tfe.Bool(true), AutoApply: tfe.Bool(false), AutoApplyRunTrigger: tfe.Bool(false), GlobalRemoteState: tfe.Bool(false),
		ExecutionMode: tfe.String("agent"), AgentPoolID: &pool.ID, Project: &tfe.Project{ID: project.ID},
	}))
	equal(t, []string{app.TerraformVersion, app.AgentPool.ID, app.Project.ID}, []string{"", pool.ID, project.ID})
	equal(t, must(client.Workspaces.ReadByID(ctx, app.ID)).TerraformVersion, "latest")
	pinned := must(op.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{Name: tfe.String("pinned"), TerraformVersion: tfe.String("1.5.7")}))
	equal(t, pinned.TerraformVersion, "1.5.7")
	contains(t, raw(t, "GET", "workspaces/"+pinned.ID), `"engine":"terraform"`)

	equal(t, must(op.Workspaces.ReadByID(ctx, app.ID)).UpdatedAt, app.UpdatedAt)
	check(op.Workspaces.AddTags(ctx, app.ID, tfe.WorkspaceAddTagsOptions{Tags: []*tfe.Tag{{Name: "env:prod"}, {Name: "old"}}}))
	check(op.Workspaces.RemoveTags(ctx, app.ID, tfe.WorkspaceRemoveTagsOptions{Tags: []*tfe.Tag{{Name: "old"}}}))
	updated := must(op.Workspaces.UpdateByID(ctx, app.ID, tfe.WorkspaceUpdateOptions{
		ExecutionMode: tfe.String("remote"), FileTriggersEnabled: tfe.Bool(true), SpeculativeEnabled: tfe.Bool(false), TriggerPatterns: []string{"/a/**"},
	}))
	equal(t, []any{updated.TagNames, len(updated.TriggerPatterns), updated.UpdatedAt.Before(app.UpdatedAt)}, []any{[]string{"env:prod"}, 1, false})

	// A failure of any of these would end each of its passes.
	inbound := &tfe.RunTriggerListOptions{ListOptions: firstPage, RunTriggerType: tfe.RunTriggerInbound, Include: []tfe.RunTriggerIncludeOpt{tfe.RunTriggerSourceable}}
	equal(t, []int{
		len(must(op.RunTriggers.List(ctx, app.ID, inbound)).Items),
		len(must(op.TeamAccess.List(ctx, &tfe.TeamAccessListOptions{ListOptions: firstPage, WorkspaceID: app.ID})).Items),
		len(must(op.NotificationConfigurations.List(ctx, app.ID, &tfe.NotificationConfigurationListOptions{ListOptions: firstPage})).Items),
		len(must(op.RunTasks.List(ctx, org, &tfe.RunTaskListOptions{ListOptions: firstPage})).Items),
	}, []int{0, 0, 0, 0})
	tasks := must(op.WorkspaceRunTasks.List(ctx, app.ID, &tfe.WorkspaceRunTaskListOptions{ListOptions: firstPage}))
	equal(t, []int{len(tasks.Items), tasks.NextPage}, []int{0, 0})
	task := tfe.WorkspaceRunTaskCreateOptions{EnforcementLevel: tfe.Advisory, RunTask: &tfe.RunTask{ID: "task-1"}}
	equal(t, errorOf(op.WorkspaceRunTasks.Create(ctx, app.ID, task)) != nil, true)

	must(op.RunTriggers.Create(ctx, app.ID, tfe.RunTriggerCreateOptions{Sourceable: &tfe.Workspace{ID: pinned.ID}}))
	equal(t, must(op.RunTriggers.List(ctx, app.ID, inbound)).Items[0].SourceableChoice.Workspace.ID, pinned.ID)
	_, member := person(t, org, "notified")
	members := must(op.OrganizationMemberships.List(ctx, org, &tfe.OrganizationMembershipListOptions{ListOptions: firstPage, Emails: []string{member.Email}}))
	equal(t, each(members.Items, func(one *tfe.OrganizationMembership) string { return one.User.ID }), []string{member.User.ID})

	ops, key := team(t, org, "ops"), must(op.SSHKeys.Create(ctx, org, tfe.SSHKeyCreateOptions{Name: tfe.String("key"), Value: tfe.String(privateKey(t))}))
	access := must(op.TeamAccess.Add(ctx, tfe.TeamAccessAddOptions{
		Team: ops, Workspace: app, Access: tfe.Access(tfe.AccessCustom), Runs: tfe.RunsPermission(tfe.RunsPermissionPlan),
		RunTasks: tfe.Bool(true), SentinelMocks: tfe.SentinelMocksPermission(tfe.SentinelMocksPermissionRead),
	}))
	equal(t, []any{access.RunTasks, access.SentinelMocks}, []any{true, tfe.SentinelMocksPermissionRead})
	must(op.Workspaces.AssignSSHKey(ctx, app.ID, tfe.WorkspaceAssignSSHKeyOptions{SSHKeyID: &key.ID}))
	equal(t, must(op.Workspaces.ReadByID(ctx, app.ID)).SSHKey.ID, key.ID)
	set := must(op.VariableSets.Create(ctx, org, &tfe.VariableSetCreateOptions{Name: tfe.String("shared"), Global: tfe.Bool(false)}))
	for prefix, id := range map[string]string{"ws": app.ID, "prj": project.ID, "apool": pool.ID, "sshkey": key.ID, "varset": set.ID, "team": ops.ID} {
		matches(t, id, "^"+prefix+"-[a-zA-Z0-9]+$")
	}
}

func TestOperatorVariables(t *testing.T) {
	ctx, op, app := t.Context(), operator(), workspace(t, organization(t), "app")
	options := tfe.VariableCreateOptions{Key: tfe.String("key"), Value: tfe.String("hush"), Sensitive: tfe.Bool(true), Category: tfe.Category(tfe.CategoryTerraform)}
	made := must(op.Variables.Create(ctx, app.ID, options))
	equal(t, must(op.Workspaces.ReadByID(ctx, app.ID)).Variables[0].ID, made.ID)
	equal(t, must(op.Workspaces.UpdateByID(ctx, app.ID, tfe.WorkspaceUpdateOptions{AutoApply: tfe.Bool(true)})).Variables[0].ID, made.ID)
	listed := func() string {
		return must(op.Variables.List(ctx, app.ID, &tfe.VariableListOptions{ListOptions: firstPage})).Items[0].VersionID
	}
	equal(t, listed(), made.VersionID)
	// Even for the same value, or it would confirm a guess.
	edited := must(op.Variables.Update(ctx, app.ID, made.ID, tfe.VariableUpdateOptions{Value: options.Value}))
	equal(t, []bool{edited.VersionID == made.VersionID, edited.VersionID == listed()}, []bool{false, true})
}

func TestOperatorRunsAndOutputs(t *testing.T) {
	ctx, org, op := t.Context(), organization(t), operator()
	app := must(op.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{Name: tfe.String("app"), AutoApply: tfe.Bool(true)}))
	version := upload(t, app, echo+"output \"key\" {\n value = \"hush\"\n sensitive = true\n}")
	run := reaching(t, must(op.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, ConfigurationVersion: version})), tfe.RunApplied)
	app = must(op.Workspaces.Read(ctx, org, "app"))
	equal(t, app.CurrentRun.ID, run.ID)
	matches(t, app.TerraformVersion, `^\d\.\d+\.\d+$`)

	values := func(reader *tfe.Client) []any {
		outputs := must(reader.StateVersions.ListOutputs(ctx, app.CurrentStateVersion.ID, &tfe.StateVersionOutputsListOptions{ListOptions: firstPage}))
		return each(outputs.Items, func(output *tfe.StateVersionOutput) any { return output.Value })
	}
	equal(t, values(op), []any{"hush", "one"})
	readers := team(t, org, "readers")
	must(client.TeamAccess.Add(ctx, tfe.TeamAccessAddOptions{
		Team: readers, Workspace: app, Access: tfe.Access(tfe.AccessCustom), StateVersions: tfe.StateVersionsPermission(tfe.StateVersionsPermissionReadOutputs),
	}))
	reader, _ := person(t, org, "outputs-only", readers)
	equal(t, values(reader), []any{nil, "one"})

	must(op.Workspaces.UpdateByID(ctx, app.ID, tfe.WorkspaceUpdateOptions{TerraformVersion: tfe.String("0.0.1")}))
	trial := tfe.RunCreateOptions{Workspace: app, PlanOnly: tfe.Bool(true), TerraformVersion: &app.TerraformVersion}
	equal(t, reaching(t, must(op.Runs.Create(ctx, trial)), tfe.RunPlannedAndFinished).TerraformVersion, app.TerraformVersion)
	must(op.Workspaces.UpdateByID(ctx, app.ID, tfe.WorkspaceUpdateOptions{TerraformVersion: tfe.String("")}))
	destroy := must(op.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, IsDestroy: tfe.Bool(true)}))
	equal(t, destroy.ConfigurationVersion.ID, version.ID)
	equal(t, reaching(t, destroy, tfe.RunApplied).IsDestroy, true)
	check(op.Workspaces.SafeDeleteByID(ctx, app.ID))
}

func TestOperatorRunsWithoutAnUpload(t *testing.T) {
	ctx, org, op := t.Context(), organization(t), operator()
	// The lock keeps the run from starting, so the repository need not exist.
	repository := &tfe.VCSRepoOptions{Identifier: tfe.String(address + "/infra.git")}
	app := must(op.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{Name: tfe.String("app"), VCSRepo: repository}))
	must(op.Workspaces.Lock(ctx, app.ID, tfe.WorkspaceLockOptions{}))
	run := must(op.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, RefreshOnly: tfe.Bool(true)}))
	equal(t, must(op.Runs.Read(ctx, run.ID)).ConfigurationVersion.ID, run.ConfigurationVersion.ID)
	equal(t, must(op.ConfigurationVersions.Read(ctx, run.ConfigurationVersion.ID)).Status, tfe.ConfigurationUploaded)
	outsider, _ := person(t, org, "no-access")
	fails(t, errorOf(outsider.ConfigurationVersions.Read(ctx, run.ConfigurationVersion.ID)), tfe.ErrResourceNotFound)

	// Furrow's own operator relies on this.
	type once struct {
		ID        string         `jsonapi:"primary,runs"`
		Message   string         `jsonapi:"attr,message"`
		Once      bool           `jsonapi:"attr,once"`
		Version   string         `jsonapi:"attr,terraform-version,omitempty"`
		Workspace *tfe.Workspace `jsonapi:"relation,workspace"`
	}
	start := func(message, version string) (string, error) {
		var made tfe.Run
		err := must(op.NewRequest("POST", "runs", &once{Message: message, Once: true, Version: version, Workspace: app})).Do(ctx, &made)
		return made.ID, err
	}
	ids := make(chan string)
	for range 4 {
		go func() { ids <- must(start("Once", "")) }()
	}
	first := <-ids
	equal(t, []string{<-ids, <-ids, <-ids}, []string{first, first, first})
	equal(t, must(start("Another", "")) == first, false)
	contains(t, errorOf(start(" ", "")).Error(), "known by its message")
	contains(t, errorOf(start("Trial", "1.9.0")).Error(), "Only a plan-only run")
	check(op.Workspaces.DeleteByID(ctx, app.ID))
}
