//! Ways in which someone might gain more access than they were given.

use crate::support::*;

#[tokio::test]
async fn an_invitation_gives_only_what_its_inviter_could_give_now() {
    let server = TestApp::start().await;
    let ((clerk, _), owners) = (server.member("clerk", &["manage-membership"]).await, server.owners(ORG).await);
    let invitation = clerk.invite("chief@example.invalid", &[]).await;
    let path = format!("/teams/{owners}/relationships/organization-memberships");
    server.call("POST", &path, links(&[&invitation.id()])).await.refused(409, "has the link");

    let link = invitation.attribute("invitation-url");
    assert_eq!(server.page(&link).await.status, 200);
    server.post(&format!("/admin/users/{}/actions/suspend", clerk.id)).await.json();
    assert_eq!(server.submit(&link, &[("username", "spare"), ("password", PASSWORD)]).await.status, 403);
}

#[tokio::test]
async fn approvers_pools_and_moves_take_admin_access_to_the_workspace() {
    let server = TestApp::start().await;
    let pool = server.pool("edge").await;
    let workspace = server.project("hidden", ECHO, json!({"required-approvals": 1, "agent-pool-id": pool.id})).await;
    let (keeper, team) = server.member("keeper", &["manage-organization-access", "manage-agent-pools"]).await;
    let tokens = format!("/agent-pools/{}/authentication-tokens", pool.id);
    keeper.send("POST", &tokens, json!({"description": "mine"})).await.refused(403, "admin access to each");
    assert_lacks(&keeper.call("DELETE", &format!("/agent-pools/{}", pool.id), Value::Null).await.text, "hidden");
    let dormant = json!({"organization-access": {"manage-policies": true}});
    keeper.send("PATCH", &format!("/teams/{team}"), dormant).await.refused(403, "manage this organization");

    server.grant(&team, "workspace", &workspace.id, json!({"access": "write"})).await.json();
    keeper.invite("twin@example.invalid", &[&team]).await.refused(403, "approves runs");
    workspace.update(json!({"approval-team-id": team})).await;
    keeper.invite("twin@example.invalid", &[&team]).await.refused(403, "approves runs");

    let here = server.list(&format!("/organizations/{ORG}/projects")).await[0]["id"].as_str().unwrap().to_owned();
    let there = server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "own"})).await;
    let custom = json!({"access": "custom", "workspace-access": {"move": true, "delete": true}});
    server.grant(&team, "project", &here, custom).await.json();
    server.grant(&team, "project", &there, json!({"access": "admin"})).await.json();
    let moved = json!({"data": {"relationships": {"project": link(&there)}}});
    keeper.call("PATCH", &workspace.path(""), moved).await.refused(403, "takes admin access");
    // The right is checked before the value, and a value that is only sent back needs none.
    for change in [json!({"auto-apply": true}), json!({"required-approvals": 99}), json!({"name": "not a name"})] {
        keeper.send("PATCH", &workspace.path(""), change).await.refused(403, "manage this workspace");
    }
    let mut unchanged = workspace.attributes().await;
    unchanged.as_object_mut().unwrap().remove("terraform-version");
    keeper.send("PATCH", &workspace.path(""), unchanged).await.json();
    keeper.call("DELETE", &workspace.path(""), Value::Null).await.refused(403, "manage this workspace");
}

#[tokio::test]
async fn an_unverified_email_a_lookalike_name_a_team_token_and_an_old_session_gain_no_access() {
    let mut server = TestApp::start().await;
    let (iris, team) = server.member("iris", &[]).await;
    iris.send("PATCH", "/account/update", json!({"email": "chief@example.invalid"})).await.json();
    let found = format!("/organizations/{ORG}/organization-memberships?filter[email]=chief@example.invalid");
    assert_eq!(server.list(&found).await.len(), 0);
    assert_eq!(server.sign_in("İris", PASSWORD).await.status, 401);

    server.send("PATCH", &format!("/teams/{team}"), json!({"allow-member-token-management": true})).await.json();
    let tokens = format!("/teams/{team}/authentication-token");
    Client::new(&server.url, &iris.post(&tokens).await.attribute("token")).post(&tokens).await.refused(403, "may not");

    let session = server.admin_session().await;
    server.restart(&[]).await;
    server.set_admin_password(PASSWORD).await;
    assert_eq!(session.page("/account").await.status, 200);
    server.set_admin_password("another password").await;
    assert_eq!(session.page("/account").await.status, 303);
}

#[tokio::test]
async fn a_move_that_shares_the_state_the_variables_or_the_secrets_takes_admin_access() {
    let server = TestApp::start().await;
    let (app, pool) = (server.project("app", ECHO, json!({})).await, server.pool("edge").await);
    let here = text_of(&server.list("/organizations/acme/projects").await[0]["id"]).to_owned();
    let (mover, team) = server.member("mover", &[]).await;
    let access = |sets| json!({"access": "custom", "workspace-access": {"move": true}, "project-access": {"variable-sets": sets}});
    server.grant(&team, "project", &here, access("none")).await.json();
    let move_to = async |project: Value, sets| {
        let there = server.create("/organizations/acme/projects", project).await;
        server.grant(&team, "project", &there, access(sets)).await.json();
        mover.call("PATCH", &app.path(""), json!({"data": {"relationships": {"project": link(&there)}}})).await
    };
    move_to(json!({"name": "sets"}), "write").await.refused(403, "takes admin access");
    let pooled = json!({"name": "pooled", "default-execution-mode": "agent", "default-agent-pool-id": pool.id});
    move_to(pooled, "none").await.refused(403, "would happen elsewhere");
    app.update(json!({"project-remote-state": true})).await;
    move_to(json!({"name": "readers"}), "none").await.refused(403, "takes admin access");
    app.update(json!({"project-remote-state": false})).await;
    assert_eq!(move_to(json!({"name": "plain"}), "none").await.status, 200);
}

#[tokio::test]
async fn a_run_task_is_redirected_only_by_those_who_may_read_every_run_that_will_call_it() {
    let (server, scanner) = (TestApp::start().await, Scanner::start().await);
    let (app, (manager, _)) =
        (server.project("app", ECHO, json!({})).await, server.member("manager", &["manage-run-tasks"]).await);
    let task = format!("/tasks/{}", scanner.register(&server, "scanner").await);
    let global = json!({"enabled": true, "stages": ["pre_apply"], "enforcement-level": "mandatory"});
    server.send("PATCH", &task, json!({"global-configuration": global})).await.json();
    let run = server.plan(&app.run(json!({})).await).await;

    let (url, local) = (format!("{}/mine", scanner.url), json!({"enabled": false}));
    manager
        .send("PATCH", &task, json!({"url": url, "global-configuration": local}))
        .await
        .refused(403, "read the state");
    manager.send("PATCH", &task, json!({"global-configuration": local})).await.json();
    manager.send("PATCH", &task, json!({"url": url})).await.refused(403, "read the state");
    run.act("discard").await.json();
    assert_eq!(manager.send("PATCH", &task, json!({"url": url})).await.attribute("url"), url);
}
