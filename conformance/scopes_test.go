package conformance

import (
	"strings"
	"sync/atomic"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestProjectAndOrganizationTags(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	app, other := workspace(t, organization, "app"), workspace(t, organization, "other")
	bindings := tfe.ProjectAddTagBindingsOptions{TagBindings: []*tfe.TagBinding{{Key: "team", Value: "payments"}}}
	must(client.Projects.AddTagBindings(ctx, app.Project.ID, bindings))
	equal(t, must(client.Projects.ListTagBindings(ctx, app.Project.ID))[0].Value, "payments")
	equal(t, must(client.Projects.ListEffectiveTagBindings(ctx, app.Project.ID))[0].Key, "team")
	equal(t, must(client.Workspaces.ListEffectiveTagBindings(ctx, app.ID))[0].Key, "team")

	check(client.Workspaces.AddTags(ctx, app.ID, tfe.WorkspaceAddTagsOptions{Tags: []*tfe.Tag{{Name: "old"}}}))
	tag := must(client.OrganizationTags.List(ctx, organization, nil)).Items[0]
	check(client.OrganizationTags.AddWorkspaces(ctx, tag.ID, tfe.AddWorkspacesToTagOptions{WorkspaceIDs: []string{other.ID}}))
	equal(t, must(client.OrganizationTags.List(ctx, organization, nil)).Items[0].InstanceCount, 2)
	check(client.OrganizationTags.Delete(ctx, organization, tfe.OrganizationTagsDeleteOptions{IDs: []string{tag.ID}}))
	equal(t, len(must(client.Workspaces.ReadByID(ctx, other.ID)).TagNames), 0)
}

func TestConnectionProjects(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	url, _ := forge(t, new(atomic.Bool), new(atomic.Value))
	made, projects := connection(t, organization, url), must(client.Projects.List(ctx, organization, nil)).Items
	check(client.OAuthClients.AddProjects(ctx, made.ID, tfe.OAuthClientAddProjectsOptions{Projects: projects}))
	equal(t, must(client.OAuthClients.Read(ctx, made.ID)).Projects[0].ID, projects[0].ID)
	check(client.OAuthClients.RemoveProjects(ctx, made.ID, tfe.OAuthClientRemoveProjectsOptions{Projects: projects}))
	equal(t, len(must(client.OAuthClients.Read(ctx, made.ID)).Projects), 0)
}

func TestNotificationOwners(t *testing.T) {
	ctx, organization := t.Context(), organization(t)
	project := must(client.Projects.List(ctx, organization, nil)).Items[0]
	team := must(client.Teams.List(ctx, organization, nil)).Items[0]
	url, _ := scanner(t)
	for _, owner := range []string{"projects/" + project.ID, "teams/" + team.ID, "organizations/" + organization} {
		send("POST", owner+"/notification-configurations", `{"data": {"attributes": {"name": "chat", "destination-type": "slack", "url": "`+url+`"}}}`)
		kind, id, _ := strings.Cut(owner, "/")
		contains(t, raw(t, "GET", owner+"/notification-configurations"), `"subscribable":{"data":{"type":"`+kind+`","id":"`+id+`"}}`)
	}
}
