//! The order of the runs of workspaces that depend on each other.

use crate::support::*;

async fn depend(workspace: &Workspace, source: &Workspace) -> Reply {
    let data = json!({"data": {"relationships": {"sourceable": link(&source.id)}}});
    workspace.client.call("POST", &workspace.path("/run-triggers"), data).await
}

#[tokio::test]
async fn a_dependent_plans_once_after_all_upstream_and_not_after_a_failure() {
    let server = TestApp::start().await;
    let repo = server.repo("infra", &[("net/main.tf", ""), ("db/main.tf", ""), ("app/main.tf", ""), ("team", "red")]);
    let applied = async |name: &str, also_reads: &[&str]| {
        let settings =
            json!({"working-directory": name, "trigger-prefixes": also_reads, "observed-paths-enabled": false});
        let workspace = server.workspace(name, &repo, settings).await;
        server.plan_and_apply(&workspace.run(json!({"auto-apply": true})).await).await;
        workspace
    };
    let (net, db, app) =
        (&applied("net", &["/team"]).await, &applied("db", &[]).await, &applied("app", &["/team"]).await);
    let push = async |files: &[(&str, &str)]| {
        let commit = repo.commit(files);
        server.poll_repositories().await;
        commit
    };
    for (workspace, source) in [(db, net), (app, db), (app, net)] {
        depend(workspace, source).await.json();
    }
    depend(net, app).await.refused(422, "cycle");
    depend(net, net).await.refused(422, "cycle");

    // The commit does not concern db, which still runs once net has applied.
    let commit = push(&[("team", "blue")]).await;
    let first = server.plan(&net.run_of(&commit).await).await.is("planned").await;
    let last = app.run_of(&commit).await;
    assert_eq!((last.status().await.as_str(), db.runs_of(&commit).await.len()), ("pending", 0));
    assert_has(&last.waiting_for().await, "net");
    first.act("apply").await.json();
    server.apply(&first).await;
    assert_eq!(last.status().await, "pending");
    server.plan_no_changes(&db.run_of(&commit).await).await;
    server.plan(&last).await.act("apply").await.json();
    server.apply(&last).await;
    assert_eq!((app.runs_of(&commit).await.len(), db.runs_of(&commit).await.len()), (1, 1));

    let commit = push(&[("team", "green"), ("net/main.tf", "broken {")]).await;
    server.job_of(&net.run_of(&commit).await).await.fail().await;
    server.run_tasks().await;
    let stopped = app.run_of(&commit).await.is("discarded").await;
    assert_eq!(stopped.attributes().await["error"]["code"], "upstream-stopped");
    assert!(db.runs_of(&commit).await.is_empty());

    // After the fix, net has nothing to apply, but app still has.
    let commit = push(&[("net/main.tf", "# Fixed")]).await;
    server.plan_no_changes(&net.run_of(&commit).await).await;
    server.plan(&app.run_of(&commit).await).await.is("planned").await;
}
