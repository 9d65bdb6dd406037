//! `include`, `sort` and filters, and attributes that are read back as they were written.

use crate::support::*;

#[tokio::test]
async fn an_unknown_include_sort_or_filter_is_refused_before_anything_changes() {
    let server = TestApp::start().await;
    let app = server.project("app", ECHO, json!({})).await;
    for (query, words) in
        [("include=moon", "include parameter"), ("sort=moon", "cannot be sorted"), ("filter[moon]=1", "no parameter")]
    {
        server.call("GET", &format!("/organizations/acme/workspaces?{query}"), Value::Null).await.refused(400, words);
    }
    server.send("PATCH", &app.path("?include=moon"), json!({"name": "renamed"})).await.refused(400, "include");
    assert_eq!(app.attributes().await["name"], "app");
}

#[tokio::test]
async fn includes_follow_relationships_and_show_only_what_the_caller_may_read() {
    let server = TestApp::start().await;
    let app = server.project("app", ECHO, json!({"auto-apply": true})).await;
    app.variable(json!({"key": "text", "value": "plain"})).await;
    server.plan_and_apply(&app.run(json!({})).await).await;
    let included = async |client: &Client| {
        let path = app.path("?include=project,outputs,vars,current_run.plan");
        let all = client.call("GET", &path, Value::Null).await.json()["included"].take();
        let mut types = Vec::from_iter(all.as_array().unwrap().iter().map(|it| text_of(&it["type"]).to_owned()));
        types.sort();
        types
    };
    assert_eq!(included(&server).await, ["plans", "projects", "runs", "vars", "workspace-outputs"]);
    let (reader, _) =
        server.member_of("outputs", &app, json!({"access": "custom", "state-versions": "read-outputs"})).await;
    // For one object, an empty list would pass for the truth. In a list, the other objects are still of use.
    reader.call("GET", &app.path("?include=vars"), Value::Null).await.refused(403, "variables");
    let list = reader.call("GET", "/organizations/acme/workspaces?include=outputs,vars", Value::Null).await.json();
    assert_eq!(
        Vec::from_iter(list["included"].as_array().unwrap().iter().map(|it| &it["type"])),
        ["workspace-outputs"]
    );
}

#[tokio::test]
async fn what_hcp_terraform_takes_and_does_no_harm_is_taken() {
    let (server, scanner) = (TestApp::start().await, Scanner::start().await);
    let app = server.project("app", ECHO, json!({})).await;
    server.send("PATCH", "/organizations/acme", json!({"stacks-enabled": true})).await.json();
    let team = async |name: &str| server.send("POST", "/organizations/acme/teams", json!({"name": name})).await;
    assert_eq!(team(" Cloud Admins ").await.attribute("name"), "Cloud Admins");
    team("a,b").await.refused(422, "single spaces");
    app.variable(json!({"key": "1PASSWORD", "category": "env"})).await;
    server
        .send("POST", &app.path("/vars"), json!({"key": "1st", "value": "[]", "hcl": true}))
        .await
        .refused(422, "A key starts");
    let stages = json!(["pre_apply", "pre_plan"]);
    app.attach(&scanner.register(&server, "scanner").await, json!({"enforcement-level": "advisory", "stages": stages}))
        .await;
    assert_eq!(server.list(&app.path("/tasks")).await[0]["attributes"]["stages"], stages);
}

#[tokio::test]
async fn a_workspace_is_read_back_as_it_was_written() {
    let server = TestApp::start().await;
    let written = json!({"terraform-version": "~> 1.11.0", "working-directory": "/envs/dev", "description": " Mine "});
    let app = server.project("app", ECHO, written.clone()).await;
    server
        .call("POST", &app.path("/relationships/tags"), json!({"data": [{"attributes": {"name": "old"}}]}))
        .await
        .json();
    server.call("PATCH", &app.path(""), json!({"data": {"relationships": {"tag-bindings": links(&[])}}})).await.json();
    let read = app.attributes().await;
    for (name, value) in written.as_object().unwrap() {
        assert_eq!(&read[name], value);
    }
    assert_eq!((&read["tag-names"], app.id.len()), (&json!(["old"]), "ws-".len() + 16));
    server.create("/organizations/acme/projects", json!({"name": "notes", "description": "one\ntwo"})).await;
    assert_has(&server.admin_session().await.page("/app/acme/projects").await.text, "\none\ntwo</textarea>");
    server.call("PATCH", &app.path("/tag-bindings"), json!({"data": [{"attributes": {"key": "old"}}]})).await.json();
    server.call("DELETE", &app.path("/relationships/tags"), links(&["tag-old"])).await.json();
    assert_eq!(server.list("/organizations/acme/workspaces?search[tags]=old").await.len(), 0);
    assert_eq!(server.job_of(&app.run(json!({})).await).await.job["spec"]["working_directory"], "envs/dev");
}
