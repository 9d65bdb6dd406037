//! Workspaces that read each other's outputs.

mod links;
mod map;
mod previews;
mod pull_requests;
mod removals;

use crate::support::*;

/// Creates a workspace that shares its state, and applies it. It reads `uses`, and has the outputs `a` and `b`.
async fn applied(server: &TestApp, name: &str, uses: &[(&str, &str)], mut settings: Value) -> Workspace {
    settings["global-remote-state"] = true.into();
    let workspace = server.project(name, "", settings).await;
    server.apply_reading(&workspace.run(json!({"auto-apply": true})).await, uses, json!({"a": "1", "b": "1"})).await;
    workspace
}

/// Starts a run, and plays a plan that changes these outputs.
async fn planning(server: &TestApp, workspace: &Workspace, attributes: Value, outputs: Value) -> Run {
    let run = workspace.run(attributes).await;
    server.job_of(&run).await.plan_outputs(outputs, 0).await;
    server.run_tasks().await;
    run
}

async fn count_runs(workspace: &Workspace) -> usize {
    workspace.client.list(&workspace.path("/runs")).await.len()
}

fn previewed() -> Value {
    json!({"upstream-previews": true})
}

/// `app` shares the output `a`, and `db` in the same repository reads it.
async fn with_reader(of_app: Value, of_db: Value) -> (Following, Workspace) {
    let it = Following::start(Dialect::Github, of_app).await;
    it.app.update(json!({"global-remote-state": true})).await;
    it.server.apply_reading(&it.app.run(json!({"auto-apply": true})).await, &[], json!({"a": "1"})).await;
    let db = it.workspace("db", of_db).await;
    it.server.apply_reading(&db.run(json!({"auto-apply": true})).await, &[("app", "a")], json!({})).await;
    (it, db)
}

async fn remove(it: &Following, run: &Run) {
    it.server.job_of(run).await.plan_outputs(json!({"a": null}), 0).await;
    it.server.run_tasks().await;
}
