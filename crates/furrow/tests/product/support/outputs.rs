//! Played jobs that read and change outputs.

use super::*;

/// In a plan, stands for a value that is known only after the apply.
pub const UNKNOWN: &str = "?";

impl Played {
    /// Reads each source's state as `terraform_remote_state` does, and reports the output that the code uses of it, or
    /// `*` for any. Returns the last source's outputs.
    pub async fn read_outputs(&self, uses: &[(&str, &str)]) -> Value {
        let mut outputs = json!({});
        for (source, _) in uses {
            let state = Reply::to(self.engine().request("GET", &format!("/state/{ORG}/{source}"))).await.json();
            outputs =
                state["outputs"].as_object().unwrap().iter().map(|(name, it)| (name, it["value"].clone())).collect();
        }
        self.report_uses(uses).await;
        outputs
    }

    pub async fn report_uses(&self, uses: &[(&str, &str)]) {
        let list =
            uses.iter().map(|(source, output)| json!([{"workspace": source}, (*output != "*").then_some([output])]));
        self.put("output-uses", json!({"list": Value::from_iter(list), "is_deferred": false}).to_string()).await;
    }

    /// Ends a plan that gives these outputs new texts, or removes those that are null. It replaces `replaced` resources.
    pub async fn plan_outputs(&self, outputs: Value, replaced: u32) {
        let mut plan = json!({"planned_values": {"outputs": {}}, "output_changes": {}});
        for (name, value) in outputs.as_object().unwrap() {
            plan["output_changes"][name] =
                json!({"actions": [if value.is_null() { "delete" } else { "update" }], "before": ""});
            if !value.is_null() {
                plan["planned_values"]["outputs"][name] =
                    if value == UNKNOWN { json!({}) } else { json!({"type": "string", "value": value}) };
            }
        }
        self.put("artifacts/plan-json", plan.to_string()).await;
        let items =
            Vec::from_iter((replaced > 0).then(|| json!({"action": "replace", "what": "db", "count": replaced})));
        let (counts, outline) =
            (json!({"add": replaced, "destroy": replaced}), json!({"items": items, "is_cut": false}));
        self.put(
            "outcome",
            json!({"result": "planned", "changes": true, "counts": counts, "outline": outline, "fingerprint": outputs.to_string()}).to_string(),
        )
        .await;
    }

    /// Ends an apply that leaves exactly these outputs.
    pub async fn apply_outputs(&self, outputs: Value) {
        let previous: Value = serde_json::from_str(&self.state().await).unwrap_or_default();
        self.save_state(state_with(previous["serial"].as_u64().unwrap_or(0) + 1, outputs)).await;
        self.end_apply().await;
    }
}

pub fn state_with(serial: u64, outputs: Value) -> String {
    let outputs =
        outputs.as_object().unwrap().iter().map(|(name, value)| (name, json!({"type": "string", "value": value})));
    json!({"version": 4, "serial": serial, "lineage": "played", "outputs": Value::from_iter(outputs), "resources": []})
        .to_string()
}

impl TestApp {
    /// Plays a run that reads `uses`, and applies `outputs`.
    pub async fn apply_reading(&self, run: &Run, uses: &[(&str, &str)], outputs: Value) {
        let plan = self.job_of(run).await;
        plan.read_outputs(uses).await;
        plan.plan_changes().await;
        self.job_of(run).await.apply_outputs(outputs).await;
        self.run_tasks().await;
    }
}

impl Run {
    pub async fn effects(&self) -> Vec<Value> {
        let all = self.client.list(&format!("/runs/{}/downstream-effects", self.id)).await;
        all.into_iter().map(|mut it| it["attributes"].take()).collect()
    }

    /// Returns each effect as its workspace and its status, once none is pending.
    pub async fn settled_effects(&self) -> Vec<String> {
        until("the previews", async || (self.attributes().await["previews-pending"] == false).then_some(())).await;
        self.effects()
            .await
            .iter()
            .map(|it| format!("{} {}", text_of(&it["workspace-name"]), text_of(&it["status"])))
            .collect()
    }
}

impl Workspace {
    /// Returns each observed dependency as its source and the outputs that are used.
    pub async fn dependencies(&self) -> Vec<String> {
        let all = self.client.list(&self.path("/observed-dependencies")).await;
        all.iter()
            .map(|it| format!("{} {}", text_of(&it["attributes"]["workspace-name"]), it["attributes"]["outputs"]))
            .collect()
    }
}

impl Installation {
    /// Adds this many workspaces in 20 projects. The first ten read the workspace `net`, and each other one reads one of those.
    pub async fn add_readers(&self, count: u32) {
        let sql = format!(
            "INSERT INTO projects (id, organization_id, name, description, is_default)
             SELECT uuidv7(), organization_id, 'team-' || n, '', false FROM workspaces, generate_series(0, 19) n WHERE name = 'net';
             CREATE TEMP TABLE copies AS SELECT uuidv7() AS id, p.organization_id, p.id AS project_id, n
             FROM generate_series(1, {count}) n JOIN projects p ON p.name = 'team-' || n % 20;
             INSERT INTO workspaces (id, organization_id, project_id, name, global_remote_state)
             SELECT id, organization_id, project_id, 'reader-' || n, true FROM copies;
             INSERT INTO observed_dependencies SELECT c.id, s.id, '{{a}}', false, 0, 0 FROM copies c
             JOIN workspaces s ON s.name = CASE WHEN n <= 10 THEN 'net' ELSE 'reader-' || n % 10 + 1 END"
        );
        self.sql(&sql).await.exits(0, "");
    }
}
