package conformance

import (
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestWorkspaces(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	created := must(client.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{
		Name:             tfe.String("app"),
		TerraformVersion: tfe.String("1.9.0"),
		WorkingDirectory: tfe.String("/envs/dev"),
		VCSRepo:          &tfe.VCSRepoOptions{Identifier: tfe.String("https://git.example/infra"), Branch: tfe.String("main")},
	}))
	equal(t, []string{created.TerraformVersion, created.WorkingDirectory, created.VCSRepo.Branch}, []string{"1.9.0", "/envs/dev", "main"})
	equal(t, created.Permissions.CanQueueRun && created.Project != nil && created.Organization.Name == org, true)
	contains(t, errorOf(client.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{Name: tfe.String("app")})).Error(), "already been taken")

	must(client.Workspaces.Update(ctx, org, "app", tfe.WorkspaceUpdateOptions{AutoApply: tfe.Bool(true)}))
	must(client.Workspaces.UpdateByID(ctx, created.ID, tfe.WorkspaceUpdateOptions{ExecutionMode: tfe.String("local")}))
	must(client.Workspaces.RemoveVCSConnectionByID(ctx, created.ID))
	read := must(client.Workspaces.Read(ctx, org, "app"))
	equal(t, read.AutoApply && read.ExecutionMode == "local" && read.VCSRepo == nil, true)

	must(client.Workspaces.Lock(ctx, created.ID, tfe.WorkspaceLockOptions{Reason: tfe.String("Moving")}))
	fails(t, errorOf(client.Workspaces.Lock(ctx, created.ID, tfe.WorkspaceLockOptions{})), tfe.ErrWorkspaceLocked)
	fails(t, client.Workspaces.SafeDeleteByID(ctx, created.ID), tfe.ErrWorkspaceLockedCannotDelete)
	equal(t, must(client.Workspaces.ForceUnlock(ctx, created.ID)).Locked, false)
	fails(t, errorOf(client.Workspaces.Unlock(ctx, created.ID)), tfe.ErrWorkspaceNotLocked)

	check(client.Workspaces.SafeDeleteByID(ctx, created.ID))
	contains(t, raw(t, "GET", "organizations/"+org+"/deleted-workspaces"), created.ID)
	raw(t, "POST", "workspaces/"+created.ID+"/actions/restore")
	equal(t, must(client.Workspaces.ReadByID(ctx, created.ID)).Name, "app")
	check(client.Workspaces.DeleteByID(ctx, created.ID))
	fails(t, errorOf(client.Workspaces.ReadByID(ctx, created.ID)), tfe.ErrResourceNotFound)
}

func TestTagsAndSearch(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	web, db := workspace(t, org, "web-prod"), workspace(t, org, "db-prod")
	workspace(t, org, "prod-tools")
	check(client.Workspaces.AddTags(ctx, web.ID, tfe.WorkspaceAddTagsOptions{Tags: []*tfe.Tag{{Name: "app"}, {Name: "old"}}}))
	tags := must(client.Workspaces.ListTags(ctx, web.ID, nil)).Items
	check(client.Workspaces.RemoveTags(ctx, web.ID, tfe.WorkspaceRemoveTagsOptions{Tags: []*tfe.Tag{{ID: tags[1].ID}}}))
	bindings := []*tfe.TagBinding{{Key: "tier", Value: "data"}, {Key: "app"}}
	equal(t, len(must(client.Workspaces.AddTagBindings(ctx, db.ID, tfe.WorkspaceAddTagBindingsOptions{TagBindings: bindings}))), 2)
	equal(t, must(client.Workspaces.ListTagBindings(ctx, db.ID))[1].Value, "data")
	equal(t, len(must(client.Workspaces.ListEffectiveTagBindings(ctx, web.ID))), 0)

	search := func(options tfe.WorkspaceListOptions) []string {
		return names(must(client.Workspaces.List(ctx, org, &options)))
	}
	equal(t, search(tfe.WorkspaceListOptions{Tags: "app"}), []string{"db-prod", "web-prod"})
	equal(t, search(tfe.WorkspaceListOptions{Tags: "app", ExcludeTags: "tier"}), []string{"web-prod"})
	equal(t, search(tfe.WorkspaceListOptions{TagBindings: bindings[:1]}), []string{"db-prod"})
	equal(t, search(tfe.WorkspaceListOptions{TagBindings: []*tfe.TagBinding{{Key: "tier", Value: "web"}}}), []string{})
	equal(t, search(tfe.WorkspaceListOptions{WildcardName: "*-prod"}), []string{"db-prod", "web-prod"})
	page := must(client.Workspaces.List(ctx, org, &tfe.WorkspaceListOptions{ListOptions: tfe.ListOptions{PageSize: 2}}))
	equal(t, *page.Pagination, tfe.Pagination{CurrentPage: 1, NextPage: 2, TotalPages: 2, TotalCount: 3})

	check(client.Workspaces.DeleteAllTagBindings(ctx, db.ID))
	equal(t, search(tfe.WorkspaceListOptions{Tags: "app"}), []string{"web-prod"})
}

func TestRemoteStateConsumers(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	producer, a, b := workspace(t, org, "network").ID, []*tfe.Workspace{workspace(t, org, "a")}, []*tfe.Workspace{workspace(t, org, "b")}
	consumers := func() []string { return names(must(client.Workspaces.ListRemoteStateConsumers(ctx, producer, nil))) }
	check(client.Workspaces.AddRemoteStateConsumers(ctx, producer, tfe.WorkspaceAddRemoteStateConsumersOptions{Workspaces: a}))
	equal(t, consumers(), []string{"a"})
	check(client.Workspaces.UpdateRemoteStateConsumers(ctx, producer, tfe.WorkspaceUpdateRemoteStateConsumersOptions{Workspaces: b}))
	equal(t, consumers(), []string{"b"})
	check(client.Workspaces.RemoveRemoteStateConsumers(ctx, producer, tfe.WorkspaceRemoveRemoteStateConsumersOptions{Workspaces: b}))
	equal(t, consumers(), []string{})
}
