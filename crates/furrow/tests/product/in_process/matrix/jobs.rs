//! The objects that need a job. The test itself plays the executor.

use super::objects::Objects;
use crate::support::*;

/// Plans to update one resource.
async fn plan_update(job: &Played) {
    job.put("intents", planned_update("a.b").to_string()).await;
    job.plan_changes().await;
}

impl Objects<'_> {
    pub(super) async fn claim(&mut self) -> Played {
        Played::claim(Client::clone(self.server), &self.get("pool_secret").await).await
    }

    /// Starts a run as `admin`, and ends its plan unless the route is one that cancels it.
    pub(super) async fn run(&mut self) -> String {
        let (workspace, pool) = (self.workspace().await, self.get("pool_id").await);
        workspace.update(json!({"agent-pool-id": pool, "required-approvals": 1})).await;
        let has_task = ["/task-", "/override-tasks"].iter().any(|part| self.route.contains(part));
        if has_task {
            self.get("workspace_task_id").await;
        }
        let has_policy = self.route.contains("{policy_check_id}") || self.route.ends_with("/override") && !has_task;
        if has_policy {
            let relationships =
                json!({"policies": links(&[&self.get("policy_id").await]), "workspaces": links(&[&workspace.id])});
            let set = self.fill("/policy-sets/{policy_set_id}").await;
            self.server.call("PATCH", &set, json!({"data": {"relationships": relationships}})).await.json();
        }
        if self.route.ends_with("/override-freeze") {
            self.freeze().await;
        }
        let (run, job) = (workspace.run(json!({})).await, self.claim().await);
        if self.route.ends_with("force-cancel") {
            run.act("cancel").await.json();
        } else if !self.route.ends_with("cancel") {
            for artifact in
                ["plan-json", "redacted-plan"].into_iter().filter(|_| has_policy || self.route.contains("json-output"))
            {
                job.put(&format!("artifacts/{artifact}"), "{}").await;
            }
            if self.route.ends_with("/changes") {
                job.put("artifacts/review", "").await;
            }
            if self.route.contains("/ingress-attributes") {
                job.bind(Some("a".repeat(40))).await;
            }
            if self.route.contains("/cost-estimates/") {
                let cost =
                    json!({"prior": 0, "proposed": 100, "currency": "USD", "resources": 1, "matched_resources": 1});
                job.put("reports", json!({"position": 0, "title": "Cost", "markdown": "", "cost": cost}).to_string())
                    .await;
            }
            if self.route.ends_with("/override-removal") {
                let (reader, source) = (self.get("source_id").await, &workspace.id);
                let [reader, source] =
                    [&reader, source].map(|id| id.parse::<furrow_model::ids::WorkspaceId>().unwrap().uuid());
                let link = format!(
                    "INSERT INTO observed_dependencies VALUES ('{reader}', '{source}', '{{a}}', true, 0, 0) ON CONFLICT DO NOTHING"
                );
                self.server.sql(&link).await.exits(0, "");
                job.plan_outputs(json!({"a": null}), 0).await;
                return run.id;
            }
            plan_update(&job).await;
        }
        if has_task {
            self.server.run_tasks().await;
            let scan = self.scanner.next(self.server, "post_plan").await;
            scan.report("failed", "", &[json!({"outcome-id": "one"})]).await;
            return run.is("post_plan_awaiting_decision").await.id;
        }
        if has_policy {
            self.server.run_tasks().await;
            return run.is("policy_override").await.id;
        }
        run.id
    }

    /// Creates a finding from an apply, which then is the workspace's baseline.
    pub(super) async fn finding(&mut self) -> String {
        let (workspace, pool) = (self.workspace().await, self.get("pool_id").await);
        workspace.update(json!({"agent-pool-id": pool})).await;
        workspace.run(json!({"auto-apply": true})).await;
        plan_update(&self.claim().await).await;
        let apply = self.claim().await;
        let report = json!({"is_complete": true, "id_changes": [{"address": "a.b", "from": "1", "to": "2"}]});
        apply.put("aftermath", report.to_string()).await;
        apply.end_apply().await;
        self.read("/workspaces/{workspace_id}/findings", "/0/id").await
    }

    pub(super) async fn assessment(&mut self) -> String {
        self.get("finding_id").await;
        self.workspace().await.act("assess").await.json();
        plan_update(&self.claim().await).await;
        self.read("/workspaces/{workspace_id}/current-assessment-result", "/id").await
    }
}
