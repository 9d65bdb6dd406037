use super::*;

const CHECK: &str = "furrow/acme/plan";

#[tokio::test]
async fn a_removal_fails_the_check_unless_the_same_change_stops_reading_or_an_admin_overrides() {
    let (it, db) = with_reader(json!({"apply-before-merge": true}), json!({})).await;
    let (number, head, run) = it.propose("alone", "# removed").await;
    remove(&it, &run).await;
    assert_eq!(it.status(&head, CHECK).0, "failure");
    it.host.says(number, "app: this was not previewed in db. Removed, and still read there: a.").await;
    run.act("apply").await.json();
    assert_has(&run.clone().is("planned_and_saved").await.waiting_for().await, "an admin's override");
    let (writer, _) = it.server.member_of("writer", &it.app, json!({"access": "write"})).await;
    let path = format!("/runs/{}/actions/override-removal", run.id);
    writer.call("POST", &path, json!({"comment": "Mine"})).await.refused(403, "");
    it.server.call("POST", &path, json!({"comment": " "})).await.refused(422, "needs a reason");
    it.server.furrow(&["run", "override-removal", &run.id, "--reason=db is retired"], "").await.exits(0, "");
    it.server.run_tasks().await;
    assert_eq!(it.status(&head, CHECK).0, "success");
    assert_has(&it.server.audit("filter[action]=run.override-removal").await[0].to_string(), "db is retired");
    run.is("apply_queued").await.act("cancel").await.json();

    for (text, still_used, expected) in [("# edited", &[("app", "a")][..], "failure"), ("# dropped", &[], "success")] {
        let (number, head) = it.host.propose(&it.infra, "both", &[("app/main.tf", text), ("db/main.tf", text)]);
        it.tell(number).await;
        remove(&it, &it.app.run_of(&head).await).await;
        assert_eq!(it.status(&head, CHECK).0, "pending");
        let job = it.server.job_of(&db.run_of(&head).await).await;
        job.read_outputs(still_used).await;
        job.plan_no_changes().await;
        it.server.run_tasks().await;
        assert_eq!(it.status(&head, CHECK).0, expected);
        assert_eq!(db.dependencies().await, [r#"app ["a"]"#]);
    }
}

#[tokio::test]
async fn a_removal_does_not_apply_by_itself_until_the_readers_new_code_has_let_go() {
    let (it, db) = with_reader(json!({"auto-apply": true}), json!({})).await;
    let push = async |files: &[(&str, &str)]| {
        let commit = it.infra.commit(files);
        db.refresh().await;
        it.server.run_tasks().await;
        let run = it.app.run_of(&commit).await;
        remove(&it, &run).await;
        run.is("planned").await
    };
    let run = push(&[("app/main.tf", "# removed")]).await;
    assert_has(&run.waiting_for().await, "waits for a confirmation");
    assert_eq!(run.attributes().await["actions"]["is-confirmable"], true);

    // A reader that the same commit edits may begin to use what it has not used before.
    let commit = it.infra.commit(&[("app/main.tf", "# swapped"), ("db/main.tf", "# swapped")]);
    db.refresh().await;
    it.server.run_tasks().await;
    let run = it.app.run_of(&commit).await;
    it.server.job_of(&run).await.plan_outputs(json!({"b": null}), 0).await;
    it.server.run_tasks().await;
    let job = it.server.job_of(&db.latest_run().await).await;
    job.read_outputs(&[("app", "b")]).await;
    job.plan_changes().await;
    it.server.run_tasks().await;
    assert_eq!(run.is("planned").await.attributes().await["removed-read-outputs"], json!(["b"]));

    // The reader has moved to an output that does not exist yet, so its plan fails.
    let run = push(&[("app/main.tf", "# renamed"), ("db/main.tf", "# renamed")]).await;
    let job = it.server.job_of(&db.latest_run().await).await;
    assert_eq!(
        (job.read_outputs(&[("app", "renamed")]).await, &job.job["plan_only"]),
        (json!({"a": "1"}), &json!(true))
    );
    job.fail().await;
    it.server.run_tasks().await;
    run.is("apply_queued").await;
}

#[tokio::test]
async fn the_comment_names_a_reader_elsewhere_only_if_nobody_is_kept_from_it_and_a_fork_waits() {
    let it = Following::start(Dialect::Github, json!({"global-remote-state": true})).await;
    let billing = applied(&it.server, "billing", &[("app", "text")], previewed()).await;
    let (number, head) = it.host.propose(&it.infra, "fork", &[("app/main.tf", "# fork")]);
    it.tell(number).await;
    assert_eq!((it.app.runs_of(&head).await.len(), count_runs(&billing).await), (0, 1));

    let comment_for = async |text, words| {
        let (number, _, run) = it.propose("own", text).await;
        it.server.job_of(&run).await.plan_outputs(json!({"text": "new"}), 0).await;
        it.server.run_tasks().await;
        it.server.next_job().await.plan_outputs(json!({}), 3).await;
        it.server.run_tasks().await;
        it.host.says(number, words).await
    };
    comment_for("# one", "- app: this replaces 3 resources in billing.").await;
    it.server.member_of("outsider", &it.app, json!({"access": "read"})).await;
    let comment = comment_for("# two", "not named here: 1").await;
    assert_lacks(&comment, "billing");
}
