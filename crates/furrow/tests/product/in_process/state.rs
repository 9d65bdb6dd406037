//! The history of a state, its HTTP backend, and the deletion of workspaces that have one.

use crate::support::*;

#[tokio::test]
async fn the_history_only_grows_and_a_refused_write_is_kept() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let first = state("ours", 5, "first").replace(',', ",\r\n");
    let first_id = workspace.upload(&first, false).await.data()["id"].take();
    assert_eq!(workspace.upload(&first, false).await.data()["id"], first_id, "an identical retry succeeds");
    workspace.upload(&first.replace("1.5.0", "1.6.0"), false).await.refused(409, "already has serial 5");
    workspace.upload(&state("theirs", 9, "foreign"), false).await.refused(409, "Its lineage is theirs");
    workspace.upload("{\"serial\": 6", false).await.refused(422, "not a state file");
    assert_eq!(workspace.state().await, first);
    assert_eq!(workspace.candidates().await.len(), 2);

    workspace.upload(&state("theirs", 9, "foreign"), true).await.json();
    let rollback = json!({"data": {"relationships": {"rollback-state-version": {"data": {"id": first_id}}}}});
    assert_eq!(
        server.call("PATCH", &workspace.path("/state-versions"), rollback).await.data()["attributes"]["serial"],
        10
    );
    assert_eq!(workspace.outputs().await["text"], "first");

    let history = server.list(&workspace.path("/state-versions")).await;
    assert_eq!(history.iter().map(|version| version["attributes"]["serial"].clone()).collect::<Vec<_>>(), [10, 9, 5]);
    let oldest =
        Reply::to(server.request("GET", history[2]["attributes"]["hosted-state-download-url"].as_str().unwrap())).await;
    assert_eq!(oldest.text, first);
}

#[tokio::test]
async fn a_state_larger_than_any_other_body_is_streamed() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let large = state("ours", 1, "x")
        .replace("\"resources\"", &format!("\"padding\":\"{}\",\"resources\"", "a".repeat(12 << 20)));
    // Stay just over the limit, because a client that is still sending may not get to read the refusal.
    workspace.upload(&large[..3 << 20], false).await.refused(413, "4 MB");
    let prepared = server.send("POST", &workspace.path("/state-versions"), json!({"serial": 1})).await.data();
    let target = prepared["attributes"]["hosted-state-upload-url"].as_str().unwrap();
    Reply::to(server.anonymous("PUT", target).body(large.clone())).await.json();
    assert!(workspace.state().await == large);
}

#[tokio::test]
async fn the_backend_never_says_not_found_and_obeys_the_lock() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let call = async |method, path: &str, body: String| {
        Reply::to(server.anonymous(method, &format!("/state/{ORG}/{path}")).basic_auth("me", Some(TOKEN)).body(body))
            .await
    };
    assert_eq!(call("GET", "app", String::new()).await.status, 204);
    assert_eq!(call("GET", "missing", String::new()).await.status, 403);
    assert_eq!(Reply::to(server.anonymous("GET", &format!("/state/{ORG}/app"))).await.status, 401);

    let run = server.plan(&workspace.run(json!({})).await).await;
    assert_eq!(call("LOCK", "app/lock", json!({"ID": "mine"}).to_string()).await.status, 423);
    call("POST", "app", state("outside", 1, "sneaked in")).await.refused(409, &run.id);
    run.act("discard").await.json();
    call("LOCK", "app/lock", json!({"ID": "mine"}).to_string()).await.json();
    call("POST", "app?ID=mine", state("outside", 1, "locked")).await.json();
    call("UNLOCK", "app/lock", json!({"ID": "mine"}).to_string()).await.json();
    assert_eq!(workspace.outputs().await["text"], "locked");
}

#[tokio::test]
async fn a_workspace_with_resources_is_deleted_only_by_force_and_can_be_restored() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    server.plan_and_apply(&workspace.run(json!({"auto-apply": true})).await).await;
    let before = workspace.state().await;
    workspace.act("safe-delete").await.refused(409, "still manages resources (1)");
    server.call("DELETE", &workspace.path(""), Value::Null).await.json();
    server.call("GET", &workspace.path(""), Value::Null).await.refused(404, "no such workspace");
    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.refused(409, "have resources: app");

    server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": "app"})).await;
    assert_eq!(server.list(&format!("/organizations/{ORG}/deleted-workspaces")).await[0]["id"], workspace.id);
    workspace.act("restore").await.refused(422, "already been taken");
    server.call("POST", &workspace.path("/actions/restore"), json!({"name": "app-old"})).await.json();
    assert_eq!(workspace.state().await, before);
    assert_eq!(server.job_of(&workspace.run(json!({})).await).await.state().await, before);
}

#[tokio::test]
async fn a_recovery_candidate_with_resources_is_not_deleted_by_accident() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    workspace.upload(&state("ours", 1, "empty"), false).await.json();
    let foreign = state("theirs", 1, "x").replace("[]", r#"[{"mode": "managed", "instances": [{}]}]"#);
    workspace.upload(&foreign, false).await.refused(409, "recovery candidate");
    workspace.act("safe-delete").await.refused(409, "recovery candidate");
    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.refused(409, "app");

    let candidate = workspace.candidates().await[0]["id"].take();
    server.call("DELETE", &format!("/recovery-candidates/{}", candidate.as_str().unwrap()), Value::Null).await.json();
    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.json();
}

#[tokio::test]
async fn a_resource_history_is_paged_and_skips_encrypted_versions() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let mut version = String::new();
    for serial in 1..=60 {
        let encrypted = json!({"serial": serial, "lineage": "a", "encrypted_data": "AAAA"}).to_string();
        let text = if serial == 30 { encrypted } else { state("a", serial, if serial < 11 { "old" } else { "new" }) };
        version = workspace.upload(&text, false).await.id();
    }
    let (mut signs, mut next) =
        (Vec::new(), json!(format!("/api/v2/state-versions/{version}/resource-history?address=output.text")));
    while let Some(url) = next.as_str() {
        let mut answer = Reply::to(server.request("GET", url)).await.json();
        signs.extend(answer["data"].as_array().unwrap().iter().map(|change| change["attributes"]["sign"].clone()));
        next = answer["links"]["next"].take();
    }
    assert_eq!(signs, ["changed", "added"]);
}
