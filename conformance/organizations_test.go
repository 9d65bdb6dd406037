package conformance

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func TestOrganizations(t *testing.T) {
	ctx, name := t.Context(), organization(t)
	equal(t, client.RemoteAPIVersion(), "2.6")
	listed := must(client.Organizations.List(ctx, nil)).Items
	equal(t, slices.ContainsFunc(listed, func(one *tfe.Organization) bool { return one.Name == name }), true)
	equal(t, must(client.Organizations.ReadEntitlements(ctx, name)).Operations, true)

	must(client.Organizations.Update(ctx, name, tfe.OrganizationUpdateOptions{Name: tfe.String("renamed")}))
	equal(t, must(client.Organizations.Read(ctx, "renamed")).Email, "ops@example.invalid")
	check(client.Organizations.Delete(ctx, "renamed"))
	fails(t, errorOf(client.Organizations.Read(ctx, "renamed")), tfe.ErrResourceNotFound)
}

func TestUserTokens(t *testing.T) {
	ctx := t.Context()
	user := must(client.Users.ReadCurrent(ctx))
	token := must(client.UserTokens.Create(ctx, user.ID, tfe.UserTokenCreateOptions{Description: "script"}))
	other := must(connect(token.Token))
	equal(t, must(other.Users.ReadCurrent(ctx)).Username, "admin")
	equal(t, must(client.UserTokens.Read(ctx, token.ID)).Token, "")
	equal(t, must(client.UserTokens.List(ctx, user.ID)).Items[0].Description, "script")
	check(client.UserTokens.Delete(ctx, token.ID))
	fails(t, errorOf(other.Users.ReadCurrent(ctx)), tfe.ErrUnauthorized)
}

func TestProjects(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	project := must(client.Projects.Create(ctx, org, tfe.ProjectCreateOptions{Name: "Payments"}))
	must(client.Projects.Update(ctx, project.ID, tfe.ProjectUpdateOptions{Description: tfe.String("Cards")}))
	equal(t, must(client.Projects.Read(ctx, project.ID)).Description, "Cards")
	equal(t, len(must(client.Projects.List(ctx, org, nil)).Items), 2)
	equal(t, must(client.Projects.List(ctx, org, &tfe.ProjectListOptions{Name: "payments"})).Items[0].ID, project.ID)

	workspace(t, org, "outside")
	must(client.Workspaces.Create(ctx, org, tfe.WorkspaceCreateOptions{Name: tfe.String("inside"), Project: project}))
	found := must(client.Workspaces.List(ctx, org, &tfe.WorkspaceListOptions{ProjectID: project.ID}))
	equal(t, names(found), []string{"inside"})
	contains(t, client.Projects.Delete(ctx, project.ID).Error(), "has workspaces")
	check(client.Workspaces.Delete(ctx, org, "inside"))
	check(client.Projects.Delete(ctx, project.ID))
}

func TestAgentPools(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	pool := must(client.AgentPools.Create(ctx, org, tfe.AgentPoolCreateOptions{Name: tfe.String("edge")}))
	must(client.AgentPools.Update(ctx, pool.ID, tfe.AgentPoolUpdateOptions{Name: tfe.String("core")}))
	equal(t, must(client.AgentPools.List(ctx, org, nil)).Items[0].Name, "core")
	token := must(client.AgentTokens.Create(ctx, pool.ID, tfe.AgentTokenCreateOptions{Description: tfe.String("rack")}))
	equal(t, must(client.AgentTokens.List(ctx, pool.ID)).Items[0].ID, token.ID)
	equal(t, must(client.AgentTokens.Read(ctx, token.ID)).Description, "rack")

	executor := exec.Command(os.Getenv("FURROW_BINARY"), "executor", "--name", "one", "--work-dir", t.TempDir())
	executor.Env = append(os.Environ(), "FURROW_EXECUTOR_TOKEN="+token.Token)
	check(executor.Start())
	t.Cleanup(func() { check(executor.Process.Kill()); _ = executor.Wait() })
	until(t, "the executor", func() bool { return must(client.AgentPools.Read(ctx, pool.ID)).AgentCount == 1 })
	agent := must(client.Agents.Read(ctx, must(client.Agents.List(ctx, pool.ID, nil)).Items[0].ID))
	equal(t, []string{agent.Name, agent.Status}, []string{"one", "idle"})
	contains(t, raw(t, "GET", "organizations/"+org+"/local-agents"), `"type":"agents"`)

	options := tfe.WorkspaceCreateOptions{Name: tfe.String("app"), ExecutionMode: tfe.String("agent"), AgentPoolID: &pool.ID}
	equal(t, must(client.Workspaces.Create(ctx, org, options)).AgentPool.ID, pool.ID)
	check(client.Workspaces.SafeDelete(ctx, org, "app"))
	check(client.AgentTokens.Delete(ctx, token.ID))
	check(client.AgentPools.Delete(ctx, pool.ID))
}
