//! The objects that take a job. The test itself plays the executor.

use super::objects::Objects;
use crate::support::*;

struct Job {
    client: Client,
    token: String,
}

impl Job {
    async fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let request = self.client.anonymous(method, &format!("/api/executor/v1/{path}")).bearer_auth(&self.token);
        Reply::to(if body.is_null() { request } else { request.json(&body) }).await.json()
    }

    /// It means to update one resource.
    async fn plan(&self) {
        let update = json!({
            "address": "a.b", "kind": "a", "deed": "update", "is_requested": false, "has_drifted": false, "keeps_id": true,
            "attributes": [], "wanted": "", "marks": [],
        });
        let intents = json!({"list": [update], "is_cut": false, "has_drift": false, "variables": "", "data": "", "failed_checks": 0});
        self.send("PUT", "job/intents", intents).await;
        self.send("PUT", "job/outcome", json!({"result": "planned", "changes": true, "counts": {}})).await;
    }
}

impl Objects<'_> {
    async fn claim(&mut self) -> Job {
        let executor = furrow_model::ids::ExecutorId::generate();
        let claim = json!({"executor": executor, "ticket": executor.uuid(), "address": "", "is_last": false});
        let pool = Job { client: Client::clone(self.server), token: self.get("pool_secret").await };
        Job { token: pool.send("POST", "claim", claim).await["token"].as_str().unwrap().to_owned(), ..pool }
    }

    /// Started by `admin`. It has planned, unless the route is one that stops it.
    pub(super) async fn run(&mut self) -> String {
        let (workspace, pool) = (self.workspace().await, self.get("pool_id").await);
        workspace.update(json!({"agent-pool-id": pool, "required-approvals": 1})).await;
        let has_policy = self.route.contains("{policy_check_id}") || self.route.ends_with("/override");
        if has_policy {
            let relationships =
                json!({"policies": links(&[&self.get("policy_id").await]), "workspaces": links(&[&workspace.id])});
            let set = self.fill("/policy-sets/{policy_set_id}").await;
            self.server.call("PATCH", &set, json!({"data": {"relationships": relationships}})).await.json();
        }
        let (run, job) = (workspace.run(json!({})).await, self.claim().await);
        if self.route.ends_with("force-cancel") {
            run.act("cancel").await.json();
        } else if !self.route.ends_with("cancel") {
            for artifact in
                ["plan-json", "redacted-plan"].into_iter().filter(|_| has_policy || self.route.contains("json-output"))
            {
                job.send("PUT", &format!("job/artifacts/{artifact}"), json!({})).await;
            }
            if self.route.ends_with("/changes") {
                job.send("PUT", "job/artifacts/review", Value::Null).await;
            }
            job.plan().await;
        }
        if has_policy { run.reaching("policy_override").await.id } else { run.id }
    }

    /// From an apply, which is then the workspace's baseline.
    pub(super) async fn finding(&mut self) -> String {
        let (workspace, pool) = (self.workspace().await, self.get("pool_id").await);
        workspace.update(json!({"agent-pool-id": pool})).await;
        workspace.run(json!({"auto-apply": true})).await;
        self.claim().await.plan().await;
        let apply = self.claim().await;
        apply
            .send(
                "PUT",
                "job/aftermath",
                json!({"is_complete": true, "id_changes": [{"address": "a.b", "from": "1", "to": "2"}]}),
            )
            .await;
        apply.send("PUT", "job/outcome", json!({"result": "applied", "counts": {}})).await;
        self.read("/workspaces/{workspace_id}/findings", "/0/id").await
    }

    pub(super) async fn assessment(&mut self) -> String {
        self.get("finding_id").await;
        self.workspace().await.act("assess").await.json();
        self.claim().await.plan().await;
        self.read("/workspaces/{workspace_id}/current-assessment-result", "/id").await
    }
}
