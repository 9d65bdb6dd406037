package conformance

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"testing"
	"time"

	tfe "github.com/hashicorp/go-tfe"
)

const password = "a password of some length"

var secret = regexp.MustCompile(`furrow_[0-9a-f]{64}`)

// person joins the organization by invitation, and returns a client of their own.
func person(t *testing.T, organization, name string, teams ...*tfe.Team) (*tfe.Client, *tfe.OrganizationMembership) {
	options := tfe.OrganizationMembershipCreateOptions{Email: tfe.String(name + "@example.invalid"), Teams: teams}
	var invitation struct {
		ID     string `jsonapi:"primary,organization-memberships"`
		Status string `jsonapi:"attr,status"`
		URL    string `jsonapi:"attr,invitation-url"`
	}
	check(must(client.NewRequest("POST", "organizations/"+organization+"/organization-memberships", &options)).Do(t.Context(), &invitation))
	equal(t, invitation.Status, "invited")
	browser := &http.Client{Jar: must(cookiejar.New(nil))}
	must(browser.PostForm(invitation.URL, url.Values{"username": {name}, "password": {password}})).Body.Close()
	page := must(browser.PostForm(address+"/account/tokens", url.Values{"description": {"test"}}))
	defer page.Body.Close()
	equal(t, page.StatusCode, http.StatusOK)
	return must(connect(secret.FindString(text(page.Body)))), must(client.OrganizationMemberships.Read(t.Context(), invitation.ID))
}

func team(t *testing.T, organization, name string) *tfe.Team {
	return must(client.Teams.Create(t.Context(), organization, tfe.TeamCreateOptions{Name: &name}))
}

func TestTeamsAndMembers(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	ops := must(client.Teams.Create(ctx, org, tfe.TeamCreateOptions{
		Name: tfe.String("ops"), SSOTeamID: tfe.String("group"),
		OrganizationAccess: &tfe.OrganizationAccessOptions{ManageWorkspaces: tfe.Bool(true), ManagePolicies: tfe.Bool(false)},
	}))
	equal(t, []string{ops.Visibility, ops.SSOTeamID}, []string{"secret", "group"})
	ops = must(client.Teams.Update(ctx, ops.ID, tfe.TeamUpdateOptions{Visibility: tfe.String("organization")}))
	equal(t, []bool{ops.OrganizationAccess.ManageWorkspaces, ops.OrganizationAccess.ManageTeams}, []bool{true, false})

	own, member := person(t, org, "first", ops)
	equal(t, member.Status, tfe.OrganizationMembershipActive)
	equal(t, must(own.Users.UpdateCurrent(ctx, tfe.UserUpdateOptions{Email: tfe.String("new@example.invalid")})).ID, member.User.ID)
	contains(t, raw(t, "GET", "users/"+member.User.ID), "new@example.invalid")
	invited := must(client.OrganizationMemberships.Create(ctx, org, tfe.OrganizationMembershipCreateOptions{Email: tfe.String("b@example.invalid")}))
	check(client.TeamMembers.Add(ctx, ops.ID, tfe.TeamMemberAddOptions{OrganizationMembershipIDs: []string{invited.ID}}))
	check(client.TeamMembers.Add(ctx, ops.ID, tfe.TeamMemberAddOptions{Usernames: []string{"admin"}}))
	equal(t, each(must(client.TeamMembers.List(ctx, ops.ID)), func(user *tfe.User) string { return user.Username }), []string{"admin", "first"})
	equal(t, len(must(client.TeamMembers.ListOrganizationMemberships(ctx, ops.ID))), 3)

	listed := must(client.OrganizationMemberships.List(ctx, org, &tfe.OrganizationMembershipListOptions{
		Status: tfe.OrganizationMembershipInvited, Include: []tfe.OrgMembershipIncludeOpt{tfe.OrgMembershipUser, tfe.OrgMembershipTeam},
	})).Items
	equal(t, []any{len(listed), listed[0].User.Email, listed[0].Teams[0].Name}, []any{1, "b@example.invalid", "ops"})
	check(client.TeamMembers.Remove(ctx, ops.ID, tfe.TeamMemberRemoveOptions{Usernames: []string{"admin"}}))
	check(client.TeamMembers.Remove(ctx, ops.ID, tfe.TeamMemberRemoveOptions{OrganizationMembershipIDs: []string{invited.ID}}))
	equal(t, must(own.Teams.List(ctx, org, &tfe.TeamListOptions{Names: []string{"ops"}})).Items[0].UserCount, 1)
	check(client.OrganizationMemberships.Delete(ctx, member.ID))
	fails(t, errorOf(own.Teams.Read(ctx, ops.ID)), tfe.ErrResourceNotFound)
	check(client.Teams.Delete(ctx, ops.ID))
}

func TestTeamAccess(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	ops, app := team(t, org, "ops"), workspace(t, org, "app")
	access := must(client.TeamAccess.Add(ctx, tfe.TeamAccessAddOptions{Team: ops, Workspace: app, Access: tfe.Access(tfe.AccessWrite)}))
	equal(t, []any{access.Runs, access.WorkspaceLocking}, []any{tfe.RunsPermissionApply, true})
	must(client.TeamAccess.Update(ctx, access.ID, tfe.TeamAccessUpdateOptions{
		Access: tfe.Access(tfe.AccessCustom), StateVersions: tfe.StateVersionsPermission(tfe.StateVersionsPermissionReadOutputs), WorkspaceLocking: tfe.Bool(true),
	}))
	access = must(client.TeamAccess.Read(ctx, access.ID))
	equal(t, []any{access.Runs, access.StateVersions, access.WorkspaceLocking}, []any{tfe.RunsPermissionRead, tfe.StateVersionsPermissionReadOutputs, true})
	equal(t, must(client.TeamAccess.List(ctx, &tfe.TeamAccessListOptions{WorkspaceID: app.ID})).Items[0].Team.ID, ops.ID)
	check(client.TeamAccess.Remove(ctx, access.ID))

	wide := must(client.TeamProjectAccess.Add(ctx, tfe.TeamProjectAccessAddOptions{Team: ops, Project: app.Project, Access: tfe.TeamProjectAccessMaintain}))
	equal(t, []bool{wide.WorkspaceAccess.WorkspaceCreatePermission, wide.WorkspaceAccess.WorkspaceMovePermission}, []bool{true, false})
	must(client.TeamProjectAccess.Update(ctx, wide.ID, tfe.TeamProjectAccessUpdateOptions{
		Access:          tfe.ProjectAccess(tfe.TeamProjectAccessCustom),
		ProjectAccess:   &tfe.TeamProjectAccessProjectPermissionsOptions{Settings: tfe.ProjectSettingsPermission(tfe.ProjectSettingsPermissionUpdate)},
		WorkspaceAccess: &tfe.TeamProjectAccessWorkspacePermissionsOptions{Move: tfe.Bool(true)},
	}))
	wide = must(client.TeamProjectAccess.Read(ctx, wide.ID))
	equal(t, []any{wide.ProjectAccess.ProjectSettingsPermission, wide.WorkspaceAccess.WorkspaceMovePermission}, []any{tfe.ProjectSettingsPermissionUpdate, true})
	equal(t, len(must(client.TeamProjectAccess.List(ctx, tfe.TeamProjectAccessListOptions{ProjectID: app.Project.ID})).Items), 1)
	check(client.TeamProjectAccess.Remove(ctx, wide.ID))
}

func TestTeamAndOrganizationTokens(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	ops, end := team(t, org, "ops"), time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	single := must(client.TeamTokens.Create(ctx, ops.ID))
	named := must(client.TeamTokens.CreateWithOptions(ctx, ops.ID, tfe.TeamTokenCreateOptions{Description: tfe.String("CI"), ExpiredAt: &end}))
	equal(t, must(client.TeamTokens.Read(ctx, ops.ID)).ID, single.ID)
	equal(t, must(client.TeamTokens.ReadByID(ctx, named.ID)).ExpiredAt, end)
	equal(t, each(must(client.TeamTokens.List(ctx, org, nil)).Items, func(token *tfe.TeamToken) string { return token.Team.ID }), []string{ops.ID, ops.ID})
	equal(t, must(must(connect(single.Token)).Users.ReadCurrent(ctx)).IsServiceAccount, true)
	check(client.TeamTokens.Delete(ctx, ops.ID))
	check(client.TeamTokens.DeleteByID(ctx, named.ID))

	general := must(client.OrganizationTokens.Create(ctx, org))
	equal(t, must(client.OrganizationTokens.Read(ctx, org)).CreatedBy.User.ID, must(client.Users.ReadCurrent(ctx)).ID)
	kind := tfe.AuditTrailToken
	auditor := must(connect(must(client.OrganizationTokens.CreateWithOptions(ctx, org, tfe.OrganizationTokenCreateOptions{TokenType: &kind})).Token))
	must(must(connect(general.Token)).Teams.Read(ctx, ops.ID))
	check(client.OrganizationTokens.Delete(ctx, org))

	trail := must(auditor.AuditTrails.List(ctx, &tfe.AuditTrailListOptions{Since: time.Now().Add(-time.Hour), ListOptions: &tfe.ListOptions{PageSize: 1}}))
	equal(t, []string{trail.Items[0].Resource.ID, trail.Items[0].Resource.Action, trail.Items[0].Auth.Description}, []string{general.ID, "revoke", "admin"})
	equal(t, trail.NextPage, 2)
	for _, path := range []string{"organizations/" + org + "/audit-entries", "admin/audit-entries"} {
		contains(t, raw(t, "GET", path), general.ID)
		contains(t, raw(t, "GET", path+"/export"), general.ID)
	}
}

func TestApprovalAndIdentity(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	app := workspace(t, org, "app")
	rule := struct {
		Type  string `jsonapi:"primary,workspaces"`
		Count int    `jsonapi:"attr,required-approvals"`
	}{Count: 1}
	check(must(client.NewRequest("PATCH", "workspaces/"+app.ID, &rule)).Do(ctx, nil))
	reviewer, _ := person(t, org, "reviewer", must(client.Teams.List(ctx, org, nil)).Items[0])
	run := must(client.Runs.Create(ctx, tfe.RunCreateOptions{Workspace: app, ConfigurationVersion: upload(t, app, `output "a" { value = 1 }`)}))
	check(client.Runs.Apply(ctx, reaching(t, run, tfe.RunPlanned).ID, tfe.RunApplyOptions{}))
	equal(t, reaching(t, run, tfe.RunPlanned).Actions.IsConfirmable, false)
	check(must(reviewer.NewRequest("POST", "runs/"+run.ID+"/actions/approve", nil)).Do(ctx, nil))
	reaching(t, run, tfe.RunApplied)

	contains(t, raw(t, "GET", "workspaces/"+app.ID+"/workload-identities"), "workspace:app:run_phase:plan")
	check(client.Admin.Settings.OIDC.RotateKey(ctx))
	contains(t, raw(t, "GET", "admin/oidc-settings/keys"), "retired")
	check(client.Admin.Settings.OIDC.TrimKey(ctx))
	raw(t, "POST", "admin/restore/actions/resume")
	contains(t, raw(t, "GET", "admin/restore"), `"auto-apply-paused":false`)
}

func TestUsers(t *testing.T) {
	ctx := t.Context()
	own, member := person(t, organization(t), "leaver")
	id := member.User.ID
	var sessions struct {
		*tfe.Pagination
		Items []*struct {
			ID string `jsonapi:"primary,sessions"`
		}
	}
	check(must(own.NewRequest("GET", "account/sessions", nil)).Do(ctx, &sessions))
	check(must(own.NewRequest("DELETE", "account/sessions/"+sessions.Items[0].ID, nil)).Do(ctx, nil))
	change := struct {
		Type    string `jsonapi:"primary,users"`
		Current string `jsonapi:"attr,current_password"`
		New     string `jsonapi:"attr,password"`
	}{Current: password, New: password + "!"}
	check(must(own.NewRequest("PATCH", "account/password", &change)).Do(ctx, nil))

	equal(t, must(client.Admin.Users.GrantAdmin(ctx, id)).IsAdmin, true)
	equal(t, must(client.Admin.Users.RevokeAdmin(ctx, id)).IsAdmin, false)
	must(client.Admin.Users.Suspend(ctx, id))
	equal(t, must(client.Admin.Users.List(ctx, &tfe.AdminUserListOptions{SuspendedUsers: "true"})).Items[0].Username, "leaver")
	fails(t, errorOf(own.Users.ReadCurrent(ctx)), tfe.ErrUnauthorized)
	equal(t, must(client.Admin.Users.Unsuspend(ctx, id)).IsSuspended, false)
	contains(t, raw(t, "POST", "admin/users/"+id+"/actions/reset_password"), "/reset/")
	contains(t, raw(t, "POST", "admin/users/"+id+"/actions/sign_out"), id)
	check(client.Admin.Users.Delete(ctx, id))
	var created tfe.User
	check(must(client.NewRequest("POST", "admin/users", &tfe.UserUpdateOptions{Username: tfe.String("leaver")})).Do(ctx, &created))
	equal(t, created.ID != id, true)
}
