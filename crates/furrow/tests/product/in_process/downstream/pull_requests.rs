use super::*;

/// Opens a pull request that edits both workspaces, and plays a plan of `app` that changes `a`.
async fn change_both(it: &Following, text: &str) -> (Run, String) {
    let (number, head) = it.host.propose(&it.infra, "both", &[("app/main.tf", text), ("db/main.tf", text)]);
    it.tell(number).await;
    let run = it.app.run_of(&head).await;
    it.server.job_of(&run).await.plan_outputs(json!({"a": "new"}), 0).await;
    it.server.run_tasks().await;
    (run, head)
}

#[tokio::test]
async fn a_preview_of_a_pull_requests_code_gets_past_no_scanner_and_no_withheld_variable() {
    let (it, db) = with_reader(json!({}), previewed()).await;
    let withheld = db.variable(json!({"key": "text", "value": "x", "withheld-from-pull-requests": true})).await;
    let (run, head) = change_both(&it, "# one").await;
    for own in db.runs_of(&head).await.iter().rev() {
        let job = it.server.job_of(own).await;
        assert_eq!(job.job["variables"], json!([]));
        job.plan_no_changes().await;
    }
    it.server.run_tasks().await;
    assert_eq!(run.settled_effects().await, ["db not-previewed"]);
    assert_has(text_of(&run.effects().await[0]["reason"]), "withheld");

    it.server.call("DELETE", &db.path(&format!("/vars/{withheld}")), Value::Null).await.json();
    let scanner = Scanner::start().await;
    db.attach(
        &scanner.register(&it.server, "scan").await,
        json!({"stages": ["pre_plan"], "enforcement-level": "mandatory"}),
    )
    .await;
    let (run, _) = change_both(&it, "# two").await;
    for _ in ["its own run", "the preview"] {
        scanner.next(&it.server, "pre_plan").await.fail().await;
    }
    it.server.run_tasks().await;
    assert_eq!(run.settled_effects().await, ["db failed"]);
}

#[tokio::test]
async fn an_approval_from_before_the_merge_applies_no_removal() {
    let (it, db) = with_reader(json!({"apply-after-merge": true}), json!({})).await;
    let (number, _, run) = it.propose("topic", "# removed").await;
    remove(&it, &run).await;
    let decision = json!({"decision": "approve-for-merge", "run-ids": [run.id]});
    let decided =
        it.server.send("POST", &format!("/change-sets/{}/decisions", run.related("change-set").await), decision).await;
    assert_eq!(decided.data()[0]["attributes"]["refusal"], Value::Null);
    it.host.merge(&it.infra, number);
    it.tell(number).await;
    db.refresh().await;
    it.server.run_tasks().await;
    let merged = it.app.latest_run().await;
    remove(&it, &merged).await;
    assert_has(
        text_of(&merged.is("planned").await.attributes().await["held-back"]),
        "the earlier approvals do not apply it",
    );
}

#[tokio::test]
async fn a_reader_does_not_wait_for_a_run_that_waits_for_a_pull_request() {
    let (it, db) = with_reader(json!({"apply-before-merge": true}), json!({})).await;
    let (number, _, run) = it.propose("topic", "# proposed").await;
    it.server.plan(&run).await.act("apply").await.json();
    it.server.job_of(&run).await.apply_outputs(json!({"a": "1"})).await;
    let commit = it.infra.commit(&[("app/main.tf", "# pushed"), ("db/main.tf", "# pushed")]);
    db.refresh().await;
    it.server.run_tasks().await;
    assert_has(&it.app.run_of(&commit).await.is("pending").await.waiting_for().await, &format!("#{number}"));
    db.run_of(&commit).await.is("plan_queued").await;
}
