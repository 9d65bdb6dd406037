//! Variables and variable sets.

use crate::support::*;

#[tokio::test]
async fn a_bad_variable_is_refused_with_its_cause() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    workspace.variable(json!({"key": "taken", "value": ""})).await;
    for (attributes, field, words) in [
        (json!({"key": "a", "value": "{\n  a = oops\n}", "hcl": true}), "value", "line 2, column 7"),
        (json!({"key": "a", "value": "x".repeat((1 << 20) + 1)}), "value", "1 MB"),
        (json!({"key": "taken"}), "key", "already been taken"),
        (json!({"key": "a b"}), "key", "starts with a letter"),
        (json!({"key": "HOME", "category": "env"}), "key", "Furrow sets HOME"),
        (json!({"key": "a", "category": "shell"}), "category", "terraform, env"),
    ] {
        let mut attributes = attributes;
        attributes["category"] = attributes.get("category").cloned().unwrap_or("terraform".into());
        let pointer = server.send("POST", &workspace.path("/vars"), attributes).await.refused(422, words);
        assert_eq!(pointer, format!("/data/attributes/{field}"));
    }
    assert_eq!(server.list(&workspace.path("/vars")).await.len(), 1);
}

#[tokio::test]
async fn a_run_keeps_the_values_that_it_was_created_with() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let variable = workspace.variable(json!({"key": "text", "value": "planned"})).await;
    let run = server.plan(&workspace.run(json!({})).await).await;
    server.send("PATCH", &workspace.path(&format!("/vars/{variable}")), json!({"value": "later"})).await.json();
    run.act("apply").await.json();
    server.apply(&run).await;
    assert_eq!(workspace.outputs().await["text"], "planned");
}

#[tokio::test]
async fn a_set_cannot_be_attached_to_another_organization() {
    let server = TestApp::start().await;
    server.create("/organizations", json!({"name": "other"})).await;
    let set = server.create("/organizations/other/varsets", json!({"name": "keys", "global": true})).await;
    server
        .create(&format!("/varsets/{set}/relationships/vars"), json!({"key": "a", "value": "b", "category": "env"}))
        .await;
    let workspace = server.project("app", ECHO, json!({})).await;
    assert_eq!(server.list(&workspace.path("/all-vars")).await.len(), 0);

    let own = server.list(&format!("/organizations/{ORG}/projects")).await[0]["id"].take();
    for (kind, id) in [("workspaces", json!(workspace.id)), ("projects", own)] {
        server
            .call("POST", &format!("/varsets/{set}/relationships/{kind}"), json!({"data": [{"id": id}]}))
            .await
            .refused(404, "There is no such");
    }
    let foreign = server.list("/organizations/other/projects").await[0]["id"].take();
    let relationships = json!({"project": {"data": {"id": foreign}}});
    server
        .call("PATCH", &workspace.path(""), json!({"data": {"relationships": relationships}}))
        .await
        .refused(404, "no such project");
}

#[tokio::test]
async fn a_set_is_created_with_its_variables_or_not_at_all() {
    let (server, sets) = (TestApp::start().await, format!("/organizations/{ORG}/varsets"));
    let create = async |key: &str| {
        let vars = json!({"data": [{"attributes": {"key": "a", "value": "1"}}, {"attributes": {"key": key}}]});
        server
            .call("POST", &sets, json!({"data": {"attributes": {"name": "s"}, "relationships": {"vars": vars}}}))
            .await
    };
    create("no good").await.refused(422, "A key starts");
    assert_eq!(create("b").await.data()["attributes"]["var-count"], 2);
}
