//! What workspaces inherit from their project and organization, and the scopes of pools, connections and sets.

use crate::support::*;

async fn patch(client: &Client, path: &str, attributes: Value, relationships: Value) -> Reply {
    client.call("PATCH", path, json!({"data": {"attributes": attributes, "relationships": relationships}})).await
}

/// Creates a project, and moves the workspace into it.
async fn move_to_new_project(workspace: &Workspace, name: &str) -> String {
    let id = workspace.client.create("/organizations/acme/projects", json!({"name": name})).await;
    patch(&workspace.client, &workspace.path(""), json!({}), json!({"project": link(&id)})).await.json();
    id
}

#[tokio::test]
async fn the_nearest_default_decides_where_runs_happen_until_a_workspace_chooses() {
    let server = TestApp::start().await;
    let (pool, app) = (server.pool("inner").await, server.project("app", ECHO, json!({})).await);
    let own = server.project("own", ECHO, json!({"execution-mode": "remote"})).await;
    let default = json!({"default-agent-pool": link(&pool.id)});
    patch(&server, "/organizations/acme", json!({"default-execution-mode": "agent"}), default).await.json();
    let mode = async |it: &Workspace| it.attributes().await["execution-mode"].take();
    assert_eq!([mode(&app).await, mode(&own).await], ["agent", "remote"]);
    let run = app.run(json!({})).await;
    let job = Played::claim(Client::clone(&server), &pool.token).await;
    assert_eq!(job.job["run"], run.id);
    job.plan_no_changes().await;
    assert_eq!(server.call("DELETE", &format!("/agent-pools/{}", pool.id), Value::Null).await.status, 409);

    let project = move_to_new_project(&app, "laptops").await;
    server.send("PATCH", &format!("/projects/{project}"), json!({"default-execution-mode": "local"})).await.json();
    assert_eq!(mode(&app).await, "local");
    own.update(json!({"setting-overwrites": {"execution-mode": false}})).await;
    assert_eq!(mode(&own).await, "agent");
}

#[tokio::test]
async fn enforced_assessments_check_workspaces_that_have_not_asked_for_them() {
    let server = TestApp::start().await;
    let app = server.project("app", ECHO, json!({"auto-apply": true})).await;
    server.plan_and_apply(&app.run(json!({})).await).await;
    server.send("PATCH", "/organizations/acme", json!({"assessments-enforced": true})).await.json();
    server.advance(DAY).await;
    server.tick().await;
    assert_eq!(server.next_job().await.job["workspace_name"], "app");
}

#[tokio::test]
async fn a_pool_or_a_connection_with_a_scope_serves_no_other_workspace() {
    let server = TestApp::start().await;
    let (pool, app) = (server.pool("inner").await, server.project("app", ECHO, json!({})).await);
    let (other, project) = (server.project("other", ECHO, json!({})).await, move_to_new_project(&app, "inside").await);
    let (path, scoped) = (format!("/agent-pools/{}", pool.id), json!({"organization-scoped": false}));
    patch(&server, &path, scoped.clone(), json!({"allowed-projects": links(&[&project])})).await.json();
    server.furrow(&["pool", "set-scope", "acme", "inner", "--project", " INSIDE "], "").await.exits(0, &project);
    server
        .furrow(&["pool", "set-scope", "acme", "inner", "--project", "absent"], "")
        .await
        .exits(1, "no project named");
    let choice = json!({"agent-pool-id": pool.id});
    app.update(choice.clone()).await;
    server.send("PATCH", &other.path(""), choice).await.refused(422, "pool");
    for (name, count) in [("app", 1), ("other", 0)] {
        let usable = format!("/organizations/acme/agent-pools?filter[allowed_workspaces][name]={name}");
        assert_eq!(server.list(&usable).await.len(), count);
    }
    patch(&server, &path, json!({}), json!({"allowed-projects": links(&[])})).await.json();
    assert_has(&app.try_run(json!({})).await.text, "pool");
    patch(&server, &path, json!({}), json!({"allowed-workspaces": links(&[&app.id])})).await.json();

    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    host.repo("infra", &[("main.tf", ECHO)]);
    let token = server.connect(host.settings.clone()).await;
    let path = format!("/oauth-clients/{}", token.replace("ot-", "oc-"));
    patch(&server, &path, scoped, json!({"projects": links(&[&project])})).await.json();
    let source = json!({"vcs-repo": {"oauth-token-id": token, "identifier": "acme/infra"}});
    app.update(source.clone()).await;
    server.send("PATCH", &other.path(""), source.clone()).await.refused(422, "connection");
    let (repositories, admin) = (format!("/oauth-tokens/{token}/repositories"), json!({"access": "admin"}));
    assert_eq!(server.member_of("insider", &app, admin.clone()).await.0.list(&repositories).await.len(), 1);
    let (outsider, _) = server.member_of("outsider", &other, admin).await;
    outsider.call("GET", &repositories, Value::Null).await.refused(403, "limited to projects");
    outsider.send("PATCH", &other.path(""), source).await.refused(403, "limited to projects");
}

#[tokio::test]
async fn a_project_gives_its_workspaces_tags_variables_and_notifications() {
    let server = TestApp::start().await;
    let (app, other) = (server.project("app", ECHO, json!({})).await, server.project("other", ECHO, json!({})).await);
    let project = move_to_new_project(&app, "payments").await;
    let tags = json!({"data": [{"attributes": {"key": "team", "value": "payments"}}]});
    server.call("PATCH", &format!("/projects/{project}/tag-bindings"), tags).await.json();
    let tagged = server.list("/organizations/acme/workspaces?filter[tagged][0][key]=team").await;
    assert_eq!(Vec::from_iter(tagged.iter().map(|it| text_of(&it["id"]))), [&app.id]);

    let parent = json!({"data": {"type": "projects", "id": project}});
    let set =
        json!({"attributes": {"name": "own"}, "relationships": {"parent": parent, "projects": links(&[&project])}});
    let set = server.call("POST", "/organizations/acme/varsets", json!({"data": set})).await.id();
    server.create(&format!("/varsets/{set}/relationships/vars"), json!({"key": "text", "value": "inherited"})).await;
    let outside = server.call("POST", &format!("/varsets/{set}/relationships/workspaces"), links(&[&other.id])).await;
    outside.refused(422, "project");

    let (_, team) = server.member_of("watchers", &other, json!({"access": "read"})).await;
    let heard = std::sync::Arc::<std::sync::Mutex<Vec<String>>>::default();
    let kept = heard.clone();
    let take = async move |uri: axum::http::Uri, axum::Json(body): axum::Json<Value>| {
        kept.lock().unwrap().extend(body["workspace_name"].as_str().map(|name| format!("{} {name}", uri.path())));
    };
    let host = host_routes(axum::Router::new().fallback(take)).await;
    for (kind, id) in [("projects", &project), ("teams", &team)] {
        let url = format!("http://{host}/{kind}");
        let hook = json!({"name": kind, "destination-type": "generic", "url": url, "enabled": true, "triggers": ["run:needs_attention"]});
        server.create(&format!("/{kind}/{id}/notification-configurations"), hook).await;
    }
    heard.lock().unwrap().clear();
    for (workspace, is_inherited) in [(&app, true), (&other, false)] {
        let job = server.job_of(&workspace.run(json!({})).await).await;
        assert_eq!(job.text() == "inherited", is_inherited);
        job.plan_changes().await;
        server.run_tasks().await;
    }
    assert_eq!(*heard.lock().unwrap(), ["/projects app", "/teams other"]);
}

#[tokio::test]
async fn a_new_token_lasts_two_years_unless_it_is_a_pools() {
    let server = TestApp::start().await;
    let (team, pool) = (server.team("robots", &[]).await, server.pool("inner").await);
    for path in [format!("/teams/{team}/authentication-token"), "/organizations/acme/authentication-token".into()] {
        let end: chrono::DateTime<chrono::Utc> = server.post(&path).await.attribute("expired-at").parse().unwrap();
        assert!((729..=731).contains(&(end - server.now()).num_days()), "{end}");
    }
    let tokens = server.list(&format!("/agent-pools/{}/authentication-tokens", pool.id)).await;
    assert_eq!(tokens[0]["attributes"]["expired-at"], Value::Null);
}
