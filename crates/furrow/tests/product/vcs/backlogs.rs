//! Every change on a branch ends applied, failed for a cause of its own, or declined by a person.

use super::code;
use crate::support::*;

/// Polls, and waits until the server has done all that follows from it.
async fn poll(server: &Server, workspace: &Workspace) {
    workspace.refresh().await;
    server.repository_tasks_done().await;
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
