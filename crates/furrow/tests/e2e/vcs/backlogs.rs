//! Every change on a branch ends applied, failed for a cause of its own, or declined by a person.

use super::code;
use crate::support::*;

/// Polls, and waits until the server has done all that follows from it.
async fn poll(server: &Server, workspace: &Workspace) {
    workspace.refresh().await;
    server.outbox_drained().await;
}

#[tokio::test]
async fn a_run_by_hand_handles_a_commit_only_once_it_has_applied() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("main.tf", &code("one"))]);
    let app = server.workspace("app", &repo, json!({"auto-apply": true})).await;
    app.run(json!({})).await.reaching("applied").await;
    poll(&server, &app).await;

    let commit = repo.commit(&[("main.tf", &code("two"))]);
    let by_hand = app.run(json!({"auto-apply": false})).await.reaching("planned").await;
    poll(&server, &app).await;
    by_hand.act("discard").await.json();
    server.outbox_drained().await;
    assert_eq!(app.runs_of(&commit).await.len(), 1, "neither the poll nor the discard starts a run");

    app.refresh().await;
    let second = app.nth_run_of(&commit, 2).await.reaching("planned").await;
    assert_has(&second.attributes().await["held-back"].to_string(), "started by hand was discarded");
    second.act("discard").await.json();
    poll(&server, &app).await;
    assert_eq!(app.runs_of(&commit).await.len(), 2, "a person has declined the push itself");

    let commit = repo.commit(&[("main.tf", &code("three"))]);
    app.run(json!({})).await.reaching("applied").await;
    poll(&server, &app).await;
    assert_eq!(app.runs_of(&commit).await.len(), 1);
}

#[tokio::test]
async fn a_commit_that_is_reworded_while_it_plans_is_still_applied() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("main.tf", &code("one"))]);
    let app = server.workspace("app", &repo, json!({"auto-apply": true})).await;
    app.run(json!({})).await.reaching("applied").await;
    poll(&server, &app).await;

    let slow = format!(
        "data \"external\" \"slow\" {{ program = [\"sh\", \"-c\", \"({}) >&2; echo {{}}\"] }}",
        server.gate("plan")
    );
    let commit = repo.commit(&[("main.tf", &code("two")), ("slow.tf", &slow)]);
    app.refresh().await;
    let first = app.run_of(&commit).await;
    first.logs("plan", "data.external.slow").await;
    repo.git(&["commit", "--quiet", "--amend", "--message=Reworded"]);
    server.open("plan");
    first.failure("commit-gone").await;

    app.refresh().await;
    app.run_of(&repo.head()).await.reaching("applied").await;
    assert_eq!(app.outputs().await["text"], "two");
}
