//! A workspace with auto-apply, for which the test plays the executor.

use std::ops::Deref;

use super::{Client, Installation, ORG, Played, Pool, Run, Workspace, json, state};

pub struct AutoApplyScene<S> {
    pub server: S,
    pub pool: Pool,
    pub workspace: Workspace,
}

impl<S: Deref<Target = Installation>> AutoApplyScene<S> {
    /// Creates the workspace, with uploaded code and a state that has a resource.
    pub async fn on(server: S) -> Self {
        let pool = server.pool("edge").await;
        let settings = json!({"name": "app", "auto-apply": true, "agent-pool-id": pool.id});
        let id = server.create(&format!("/organizations/{ORG}/workspaces"), settings).await;
        let workspace = Workspace { client: Client::clone(&server), id };
        let resources = r#""resources":[{"mode": "managed", "type": "a", "name": "b", "instances": [{}]}]"#;
        workspace.upload(&state("a", 1, "").replace(r#""resources":[]"#, resources), false).await.json();
        workspace.upload_empty_code().await;
        Self { server, pool, workspace }
    }

    pub async fn claim(&self) -> Played {
        Played::claim(Client::clone(&self.server), &self.pool.token).await
    }

    /// Plans the next run. Returns it with its status and the reason why it was held back.
    pub async fn plan(&self) -> (Run, String) {
        self.claim().await.plan_changes().await;
        let current =
            self.server.get(&self.workspace.path("")).await["relationships"]["current-run"]["data"]["id"].take();
        let run = Run { client: Client::clone(&self.server), id: current.as_str().unwrap().to_owned() };
        let attributes = run.attributes().await;
        (run, format!("{} {}", attributes["status"], attributes["held-back"]))
    }

    pub async fn assert_applies(&self) {
        let (run, outcome) = self.plan().await;
        assert_eq!(outcome, r#""apply_queued" null"#);
        run.act("cancel").await.json();
    }

    pub async fn assert_waits(&self, why: &str) -> Run {
        let (run, outcome) = self.plan().await;
        assert!(outcome.starts_with("\"planned\"") && outcome.contains(why), "{outcome}");
        run
    }
}
