//! Who may see and do what.

use crate::support::*;

fn names(list: Vec<Value>) -> Vec<String> {
    list.iter().map(|it| it["attributes"]["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn lists_hold_only_what_the_caller_may_see_and_a_change_counts_at_once() {
    let server = TestApp::start().await;
    server.create("/organizations", json!({"name": "rival"})).await;
    let (open, hidden) = (server.empty_workspace(ORG, "open").await, server.project("hidden", ECHO, json!({})).await);
    let project = server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "vault"})).await;
    server
        .call("PATCH", &hidden.path(""), json!({"data": {"relationships": {"project": link(&project)}}}))
        .await
        .json();
    server.create(&format!("/organizations/{ORG}/teams"), json!({"name": "secret"})).await;
    for workspace in [&open, &hidden] {
        let name = workspace.attributes().await["name"].take();
        let set =
            json!({"data": {"attributes": {"name": name}, "relationships": {"workspaces": links(&[&workspace.id])}}});
        server.call("POST", &format!("/organizations/{ORG}/varsets"), set).await.json();
    }
    hidden.run(json!({})).await;
    let consumers = open.path("/relationships/remote-state-consumers");
    server.call("POST", &consumers, links(&[&hidden.id])).await.json();

    let (keeper, team) = server.member_of("keeper", &open, json!({"access": "admin"})).await;
    let listed = async |what: &str| names(keeper.list(&format!("/organizations/{ORG}/{what}")).await);
    assert_eq!(names(keeper.list("/organizations").await), [ORG]);
    assert_eq!(listed("workspaces").await, ["open"]);
    assert_eq!(listed("projects").await, ["Default Project"]);
    assert_eq!(listed("varsets").await, ["open"]);
    assert_eq!(listed("teams").await, ["owners", "keeper"]);
    assert!(listed("runs/queue").await.is_empty() && keeper.list(&consumers).await.is_empty());
    for page in [
        "workspaces",
        "projects",
        "variable-sets",
        "teams",
        "members",
        "workspaces/open/state",
        "workspaces/open/access",
    ] {
        let page = keeper.page(&format!("/app/{ORG}/{page}")).await;
        assert_eq!(page.status, 200);
        [">hidden<", "vault", "secret<", "\"hidden,"].iter().for_each(|name| assert_lacks(&page.text, name));
    }
    keeper.call("PATCH", &consumers, links(&[])).await.json();
    assert_eq!(names(server.list(&consumers).await), ["hidden"], "what one cannot see, one does not remove");

    let grant = server.grant(&team, "project", &project, json!({"access": "read"})).await.id();
    assert_eq!(listed("workspaces").await, ["hidden", "open"]);
    assert_eq!(listed("varsets").await, ["hidden", "open"]);
    let moved = json!({"data": {"relationships": {"project": link(&project)}}});
    keeper.call("PATCH", &open.path(""), moved).await.refused(403, "move workspaces");
    server.call("DELETE", &format!("/team-projects/{grant}"), Value::Null).await.json();
    keeper.call("GET", &hidden.path(""), Value::Null).await.refused(404, "no such workspace");
}

#[tokio::test]
async fn objects_of_another_organization_cannot_be_attached_by_id() {
    let server = TestApp::start().await;
    server.create("/organizations", json!({"name": "rival"})).await;
    let (ours, theirs) = (server.project("app", ECHO, json!({})).await, server.empty_workspace("rival", "app").await);
    let (our_team, our_project) = (
        server.team("ops", &[]).await,
        server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "p"})).await,
    );
    let our_set = server.create(&format!("/organizations/{ORG}/varsets"), json!({"name": "set"})).await;
    let foreign = async |kind: &str| {
        server.create(&format!("/organizations/rival/{kind}"), json!({"name": "x", "email": "x@example.invalid"})).await
    };
    let (team, project, pool, member) = (
        foreign("teams").await,
        foreign("projects").await,
        foreign("agent-pools").await,
        foreign("organization-memberships").await,
    );
    let code = server.create(&theirs.path("/configuration-versions"), json!({})).await;
    let version = theirs.upload(&state("a", 1, "theirs"), false).await.id();
    let variable = theirs.variable(json!({"key": "a"})).await;
    let owner = server.person("owner").await;
    server.join(ORG, &owner, &[&server.owners(ORG).await]).await;
    let written = server.audit("").await.len();

    let related = |relationships: Value| json!({"data": {"attributes": {"name": "new", "access": "read", "email": "y@example.invalid"}, "relationships": relationships}});
    let org = |rest: &str| format!("/organizations/{ORG}/{rest}");
    let attempts = [
        ("PATCH", ours.path(""), related(json!({"project": link(&project)}))),
        ("POST", org("workspaces"), related(json!({"project": link(&project)}))),
        ("PATCH", ours.path(""), json!({"data": {"attributes": {"agent-pool-id": pool}}})),
        ("PATCH", ours.path(""), json!({"data": {"attributes": {"approval-team-id": team}}})),
        ("POST", ours.path("/relationships/remote-state-consumers"), links(&[&theirs.id])),
        ("PATCH", ours.path("/state-versions"), related(json!({"rollback-state-version": link(&version)}))),
        ("PATCH", ours.path(&format!("/vars/{variable}")), related(json!({}))),
        ("DELETE", ours.path(&format!("/vars/{variable}")), Value::Null),
        ("POST", "/runs".into(), related(json!({"workspace": link(&ours.id), "configuration-version": link(&code)}))),
        ("POST", "/team-workspaces".into(), related(json!({"workspace": link(&ours.id), "team": link(&team)}))),
        ("POST", "/team-workspaces".into(), related(json!({"workspace": link(&theirs.id), "team": link(&our_team)}))),
        ("POST", "/team-projects".into(), related(json!({"project": link(&our_project), "team": link(&team)}))),
        ("POST", "/team-projects".into(), related(json!({"project": link(&project), "team": link(&our_team)}))),
        ("POST", format!("/teams/{our_team}/relationships/organization-memberships"), links(&[&member])),
        ("POST", org("organization-memberships"), related(json!({"teams": links(&[&team])}))),
        ("POST", org("varsets"), related(json!({"workspaces": links(&[&theirs.id])}))),
        ("POST", format!("/varsets/{our_set}/relationships/workspaces"), links(&[&theirs.id])),
        ("POST", format!("/varsets/{our_set}/relationships/projects"), links(&[&project])),
    ];
    // A site administrator may see both, and still cannot join them.
    for caller in [&owner.client, &server] {
        for (method, path, body) in &attempts {
            let reply = caller.call(method, path, body.clone()).await;
            assert!(
                matches!(reply.status, 404 | 422) && reply.text.contains("no such"),
                "{method} {path} {body}: {}",
                reply.text
            );
        }
    }
    assert_eq!(server.audit("").await.len(), written);
}

#[tokio::test]
async fn only_an_owner_grants_more_access_than_they_have() {
    let server = TestApp::start().await;
    let workspace = server.empty_workspace(ORG, "app").await;
    let (manager, own) = server.member("manager", &["manage-organization-access"]).await;
    let (_, writers) = server.member_of("writer", &workspace, json!({"access": "write"})).await;
    let (owners, approvers, plain) =
        (server.owners(ORG).await, server.team("approvers", &[]).await, server.team("plain", &[]).await);
    workspace.update(json!({"approval-team-id": approvers})).await;
    let members = |team: &str| format!("/teams/{team}/relationships/users");
    for team in [&owners, &writers, &approvers] {
        manager.call("POST", &members(team), links(&["manager"])).await.refused(403, "may do more than you");
        manager.post(&format!("/teams/{team}/authentication-token")).await.refused(403, "may do more than you");
        manager
            .send("PATCH", &format!("/teams/{team}"), json!({"sso-team-id": "all"}))
            .await
            .refused(403, "may do more than you");
        manager.invite("a@example.invalid", &[team]).await.refused(403, "may do more than you");
    }
    manager.call("POST", &members(&plain), links(&["WRITER"])).await.json();
    let more = json!({"organization-access": {"manage-workspaces": true}});
    manager.send("PATCH", &format!("/teams/{own}"), more).await.refused(403, "do not have yourself");
    server.call("DELETE", &format!("/teams/{approvers}"), Value::Null).await.refused(409, "approves the runs of app");

    let project = server.list(&format!("/organizations/{ORG}/projects")).await[0]["id"].take();
    let project = project.as_str().unwrap();
    server
        .grant(&own, "project", project, json!({"access": "custom", "project-access": {"teams": "manage"}}))
        .await
        .json();
    manager.grant(&plain, "project", project, json!({"access": "write"})).await.refused(403, "do not have yourself");

    server.call("POST", &members(&owners), links(&["manager"])).await.json();
    manager.call("DELETE", &members(&owners), links(&["admin"])).await.json();
    manager.call("DELETE", &members(&owners), links(&["manager"])).await.refused(409, "without an owner");
}

#[tokio::test]
async fn only_its_holder_can_use_a_lock_though_anyone_can_see_its_id() {
    let server = TestApp::start().await;
    let workspace = server.empty_workspace(ORG, "app").await;
    let (writer, _) = server.member_of("writer", &workspace, json!({"access": "write"})).await;
    let lock = async |client: &Client, method| {
        Reply::to(client.request(method, &format!("/state/{ORG}/app/lock")).json(&json!({"ID": "one"}))).await
    };
    lock(&server, "LOCK").await.json();
    assert_eq!(lock(&writer, "LOCK").await.status, 423);
    lock(&writer, "UNLOCK").await.refused(409, "locked by User admin");
    Reply::to(writer.request("POST", &format!("/state/{ORG}/app?ID=one")).body(state("a", 1, "x")))
        .await
        .refused(409, "locked by");
    lock(&server, "UNLOCK").await.json();
}

#[tokio::test]
async fn tokens_of_teams_and_organizations_are_shown_once_expire_and_show_their_last_use() {
    let server = TestApp::start().await;
    let workspace = server.empty_workspace(ORG, "app").await;
    let (writer, team) = server.member_of("writer", &workspace, json!({"access": "write"})).await;
    let single = format!("/teams/{team}/authentication-token");
    writer.post(&single).await.refused(403, "manage this organization's teams");
    server.send("PATCH", &format!("/teams/{team}"), json!({"allow-member-token-management": true})).await.json();

    for (path, maker, name) in [
        (single, &writer.client, "api-team_writer"),
        (format!("/organizations/{ORG}/authentication-token"), &server, "api-org_acme"),
    ] {
        let first = Client::new(&server.url, &maker.post(&path).await.attribute("token"));
        assert_eq!(maker.get(&path).await["attributes"]["last-used-at"], Value::Null);
        assert_eq!(first.get("/account/details").await["attributes"]["username"], name);
        let shown = maker.get(&path).await["attributes"].take();
        assert!(shown["last-used-at"].is_string() && shown["token"].is_null(), "{shown}");
        let upload = first.send("POST", &workspace.path("/state-versions"), json!({})).await;
        if name == "api-org_acme" {
            first.in_workspace(&workspace).try_run(json!({})).await.refused(403, "No token of this kind may");
        }

        let soon = server.now() + MINUTE;
        let second =
            Client::new(&server.url, &maker.send("POST", &path, json!({"expired-at": soon})).await.attribute("token"));
        first.call("GET", "/account/details", Value::Null).await.refused(401, "wrong or expired");
        if name == "api-team_writer" {
            let late = Reply::to(
                server.anonymous("PUT", &upload.attribute("hosted-state-upload-url")).body(state("a", 1, "x")),
            )
            .await;
            late.refused(401, "wrong or expired");
        }
        second.get("/account/details").await;
        server.advance(2 * MINUTE).await;
        assert_eq!(second.call("GET", "/account/details", Value::Null).await.status, 401);
    }
}
