//! What the retention periods delete, and what they keep.

use crate::support::*;

#[tokio::test]
async fn old_logs_plans_and_uploads_are_deleted_with_a_notice_unless_they_are_needed() {
    let server = TestApp::with(&["--log-retention=2d", "--plan-retention=2d", "--upload-retention=2d"]).await;
    let app = server.empty_workspace(ORG, "app").await;
    let (reader, _) = server.member_of("reader", &app, json!({"access": "read"})).await;
    let mut applied = Vec::new();
    for _ in 0..2 {
        app.upload_empty_code().await;
        let run = server.plan(&app.run(json!({"auto-apply": true})).await).await;
        let mut apply = server.job_of(&run).await;
        apply.say("Apply complete!\n").await;
        apply.apply().await;
        applied.push(run);
    }
    let (old, waiting) = (&applied[0], app.run(json!({})).await);
    let mut plan = server.job_of(&waiting).await;
    plan.say("terraform_data.echo will be created\n").await;
    plan.store_plan().await;
    plan.plan_changes().await;
    server.advance(3 * DAY).await;
    server.discard_old().await;

    let uploads = server.list(&app.path("/configuration-versions")).await;
    assert_eq!(uploads[1]["attributes"]["status"], "archived");
    assert_eq!(uploads[0]["attributes"]["status"], "uploaded");
    let download = format!("/configuration-versions/{}/download", uploads[1]["id"].as_str().unwrap());
    server.call("GET", &download, Value::Null).await.refused(409, "--upload-retention");
    assert_has(&old.log("apply").await, "--log-retention");
    let plan = old.related("plan").await;
    server.call("GET", &format!("/plans/{plan}/json-output"), Value::Null).await.refused(409, "--plan-retention");
    assert_has(&reader.page(&old.page()).await.text, "terraform_data.echo");
    assert_has(&reader.page(&format!("{}/logs/apply", old.page())).await.text, "--log-retention");
    assert_has(&waiting.log("plan").await, "terraform_data.echo");
    waiting.act("apply").await.json();
    server.apply(&waiting).await;
}
