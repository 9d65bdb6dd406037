//! A run applies without a confirmation only if it is what was last asked for.

use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn a_run_from_before_a_change_of_auto_apply_or_of_the_code_waits_for_confirmation() {
    let scene = AutoApplyScene::on(TestApp::start().await).await;
    let workspace = &scene.workspace;
    for change in [json!({"auto-apply": false}), json!({"working-directory": "other"})] {
        workspace.run(json!({})).await;
        workspace.update(change).await;
        scene.assert_waits("Since the run was started").await.act("discard").await.json();
        workspace.update(json!({"auto-apply": true})).await;
    }
    workspace.run(json!({})).await;
    workspace.update(json!({"description": "Changes no run"})).await;
    let (queued, outcome) = scene.plan().await;
    assert_eq!(outcome, r#""apply_queued" null"#);

    // Turning auto-apply off also stops an apply that waits for an executor.
    workspace.update(json!({"auto-apply": false})).await;
    workspace.run(json!({"plan-only": true})).await;
    scene.claim().await.plan_changes().await;
    assert_eq!(queued.status().await, "planned");
}

#[tokio::test]
async fn a_module_that_is_cleared_and_set_again_under_another_label_keeps_its_resources() {
    let scene = AutoApplyScene::on(TestApp::start().await).await;
    let module = |name: &str| json!({"source": "git::https://git.invalid/net.git", "name": name});
    for module in [module("old"), Value::Null, module("new")] {
        scene.workspace.update(json!({"module": module})).await;
    }
    scene.workspace.run(json!({})).await;
    assert_has(&scene.claim().await.job["spec"]["code"].to_string(), r#"["old"]"#);
}

#[tokio::test]
async fn run_again_on_an_old_upload_waits_for_confirmation() {
    let scene = AutoApplyScene::on(TestApp::start().await).await;
    let browser = scene.server.admin_session().await;
    let again = format!("{}/again", scene.workspace.run(json!({})).await.page());
    scene.assert_applies().await;
    assert_eq!(browser.submit(&again, &[]).await.status, 303);
    scene.assert_applies().await;

    scene.workspace.upload_empty_code().await;
    assert_eq!(browser.submit(&again, &[]).await.status, 303);
    scene.assert_waits("not the workspace's current code").await;
}

#[tokio::test]
async fn runs_behind_a_lost_apply_wait_for_confirmation_and_those_behind_a_persons_lock_do_not() {
    let scene = AutoApplyScene::on(TestApp::start().await).await;
    let workspace = &scene.workspace;
    workspace.act("lock").await.json();
    workspace.run(json!({})).await;
    workspace.act("unlock").await.json();
    scene.assert_applies().await;

    let saved = workspace.run(json!({"save-plan": true})).await;
    scene.claim().await.plan_changes().await;
    workspace.run(json!({})).await;
    scene.plan().await;
    let apply = scene.claim().await;
    saved.act("apply").await.json();
    workspace.run(json!({})).await;
    let problem = json!({"code": "executor-lost", "summary": "Lost", "detail": ""});
    apply.put("outcome", json!({"result": "incomplete", "problem": problem, "counts": {}}).to_string()).await;
    workspace.run(json!({"auto-apply": true})).await;
    workspace.act("unlock").await.json();
    assert_eq!(saved.attributes().await["error"]["code"], "stale-plan");
    for _ in 0..2 {
        scene.assert_waits("behind an apply that was lost").await.act("discard").await.json();
    }
    workspace.run(json!({})).await;
    scene.assert_applies().await;
}

#[tokio::test]
async fn a_destroy_that_is_over_an_hour_late_waits_for_confirmation() {
    let scene = AutoApplyScene::on(TestApp::start().await).await;
    let (server, workspace) = (&scene.server, &scene.workspace);
    let destroy_falls_due = async |late_by| {
        let due = server.now() + MINUTE;
        workspace.update(json!({"auto-destroy-at": due})).await;
        server.advance_past(due + late_by).await;
        server.tick().await;
    };
    destroy_falls_due(50 * MINUTE).await;
    scene.assert_applies().await;

    destroy_falls_due(70 * MINUTE).await;
    scene.assert_waits("more than an hour late").await.act("discard").await.json();

    // The run starts on time, and then waits for an executor.
    destroy_falls_due(Duration::ZERO).await;
    server.advance(2 * HOUR).await;
    scene.assert_waits("more than an hour late").await.act("discard").await.json();

    // The run is planned on time, and its apply waits for an executor.
    destroy_falls_due(Duration::ZERO).await;
    let (queued, _) = scene.plan().await;
    server.advance(2 * HOUR).await;
    let other = workspace.run(json!({"plan-only": true})).await;
    scene.claim().await.plan_changes().await;
    assert_eq!([queued.status().await, other.status().await], ["planned", "planned_and_finished"]);
    queued.act("discard").await.json();

    // The destroy is postponed while the workspace is locked.
    workspace.act("lock").await.json();
    destroy_falls_due(Duration::ZERO).await;
    server.advance(2 * HOUR).await;
    server.tick().await;
    workspace.act("unlock").await.json();
    server.advance(11 * MINUTE).await;
    server.tick().await;
    scene.assert_waits("more than an hour late").await;
}

#[tokio::test]
async fn a_waiting_plan_says_when_its_variables_have_changed() {
    let scene = AutoApplyScene::on(TestApp::start().await).await;
    let (server, workspace) = (&scene.server, &scene.workspace);
    let (blind, _) = server.member_of("blind", workspace, json!({"access": "custom"})).await;
    let (reader, _) = server.member_of("reader", workspace, json!({"access": "read"})).await;
    let size = workspace.path(&format!("/vars/{}", workspace.variable(json!({"key": "size", "value": "1"})).await));
    let run = workspace.run(json!({"auto-apply": false, "variables": [{"key": "own", "value": "1"}]})).await;
    scene.plan().await;
    let has_changed = async || run.attributes().await["variables-changed"] == true;
    workspace.variable(json!({"key": "own", "value": "overridden by the run's"})).await;
    server.send("PATCH", &size, json!({"description": "No new value"})).await.json();
    assert!(!has_changed().await);
    server.send("PATCH", &size, json!({"value": "2"})).await.json();
    assert!(has_changed().await);
    server.send("PATCH", &size, json!({"value": "1"})).await.json();
    assert!(!has_changed().await);

    let set = server.create(&format!("/organizations/{ORG}/varsets"), json!({"name": "all", "global": true})).await;
    server.create(&format!("/varsets/{set}/relationships/vars"), json!({"key": "REGION", "category": "env"})).await;
    assert_has(&reader.page(&run.page()).await.text, "since this run was started: <code>REGION</code>");
    assert_has(&blind.page(&run.page()).await.text, "since this run was started.");
    server.furrow(&["run", "show", &run.id], "").await.exits(0, "Variables have changed");
}
