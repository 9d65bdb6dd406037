//! Trying a workflow that is not saved.

use crate::support::*;

#[tokio::test]
async fn a_workflow_is_tried_in_a_plan_only_run_of_a_past_commit() {
    let server = TestApp::start().await;
    let repo = GitHost::start(server.path("git")).repo("infra", &[("main.tf", ECHO)]);
    let (workspace, commit) = (server.workspace("app", &repo, json!({"auto-apply": true})).await, repo.head());
    let past = server.plan_and_apply(&workspace.run(json!({})).await).await;
    repo.commit(&[("later.tf", "")]);
    let try_out = async |source: &str| {
        server.send("POST", &format!("/runs/{}/workflow-trials", past.id), json!({"source": source})).await
    };

    try_out("steps:\n- type: plan\n- type: aply").await.refused(422, "Line 3");
    try_out("steps:\n- type: script\n  run: echo").await.refused(422, "no plan step");
    let id = try_out("steps:\n- type: plan\n  after: echo tried\n- type: apply").await.id();
    let trial = Run { client: Client::clone(&server), id };
    let job = server.job_of(&trial).await.job;
    let again = server.admin_session().await.submit(&format!("{}/again", trial.page()), &[]).await;
    assert_eq!(again.status, 409, "it would not run the draft");
    assert_eq!(json!([job["plan_only"], job["spec"]["code"]["repository"]["commit"]]), json!([true, commit]));
    assert_has(&job["spec"]["workflow"].to_string(), "echo tried");
    assert_eq!(server.list("/organizations/acme/workflows").await.len(), 0);
}
