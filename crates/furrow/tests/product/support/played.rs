//! The test itself as an executor. Its reports are those that an engine would cause for [`super::ECHO`].

use furrow_model::ids::ExecutorId;
use furrow_model::plan::review;
use serde_json::Value;

use super::{Client, Reply, json, state};

/// A job that the test has claimed.
pub struct Played {
    client: Client,
    token: String,
    /// The job as the server handed it out.
    pub job: Value,
    /// How many bytes of the log have been sent.
    pub log_size: usize,
}

impl Played {
    /// Takes the pool's next job.
    pub async fn claim(client: Client, pool_token: &str) -> Self {
        Self::claim_with_revision(client, pool_token, furrow_model::protocol::REVISION).await
    }

    /// Takes the pool's next job as an executor that speaks this revision of the protocol.
    pub async fn claim_with_revision(client: Client, pool_token: &str, revision: u32) -> Self {
        let executor = ExecutorId::generate();
        let claim = json!({"executor": executor, "ticket": executor.uuid(), "address": "", "is_last": false, "revision": revision});
        let job =
            Reply::to(client.anonymous("POST", "/api/executor/v1/claim").bearer_auth(pool_token).json(&claim)).await;
        let job = job.json();
        Self { token: job["token"].as_str().expect("no job is queued").to_owned(), job, client, log_size: 0 }
    }

    /// Sends a report. `path` is relative to the job's routes.
    pub async fn put(&self, path: &str, body: impl Into<reqwest::Body>) {
        let request = self.client.anonymous("PUT", &format!("/api/executor/v1/job/{path}")).bearer_auth(&self.token);
        Reply::to(request.header("content-type", "application/json").body(body)).await.json();
    }

    /// Reports the commit and the engine version that the run uses.
    pub async fn bind(&self, commit: Option<String>) {
        let commit = commit.map(|id| json!({"id": id, "summary": "Change", "author": "Test"}));
        self.put("binding", json!({"commit": commit, "engine_version": "1.10.0"}).to_string()).await;
    }

    /// Returns the value that the job has for the variable `text`, or its default.
    pub fn text(&self) -> String {
        let Some(variable) = self.job["variables"].as_array().unwrap().iter().find(|it| it["key"] == "text") else {
            return "one".into();
        };
        let value = variable["value"].as_str().unwrap();
        if variable["hcl"] == true { serde_json::from_str(value).unwrap() } else { value.to_owned() }
    }

    /// Stores the JSON of a plan that creates `terraform_data.echo`, and the review that the run's page shows.
    pub async fn store_plan(&self) {
        let resource = json!({
            "address": "terraform_data.echo", "mode": "managed", "type": "terraform_data", "name": "echo",
            "change": {"actions": ["create"], "before": null, "after": {"input": self.text()}},
        });
        let plan = json!({"variables": {"text": {"value": self.text()}}, "resource_changes": [resource]}).to_string();
        let mut reviewed = Vec::new();
        review::write(plan.as_bytes(), &|text| text.into(), &mut reviewed).unwrap();
        self.put("artifacts/plan-json", plan).await;
        self.put("artifacts/review", reviewed).await;
    }

    /// Ends a plan that has changes.
    pub async fn plan_changes(&self) {
        self.put("outcome", json!({"result": "planned", "changes": true, "counts": {}}).to_string()).await;
    }

    pub async fn plan_no_changes(&self) {
        self.put("outcome", json!({"result": "planned", "changes": false, "counts": {}}).to_string()).await;
    }

    /// Ends the job as if the engine had failed.
    pub async fn fail(&self) {
        let problem = json!({"code": "engine-failed", "summary": "The engine failed", "detail": ""});
        self.put("outcome", json!({"result": "failed", "problem": problem, "counts": {}}).to_string()).await;
    }

    /// Returns a client with the token that the job's engine has.
    pub fn engine(&self) -> Client {
        Client::new(&self.client.url, self.job["state_token"].as_str().unwrap())
    }

    fn state_request(&self, method: &str) -> reqwest::RequestBuilder {
        self.client.anonymous(method, &format!("/api/executor/v1/engine/{}/state", self.engine().token))
    }

    /// Returns the state that the job's engine reads, which is empty if there is none.
    pub async fn state(&self) -> String {
        Reply::to(self.state_request("GET")).await.text
    }

    pub async fn save_state(&self, state: String) {
        Reply::to(self.state_request("POST").body(state)).await.json();
    }

    /// Saves the next state and ends the apply. The state has the resource `echo`, unless the run destroys.
    pub async fn apply(&self) {
        let previous: Value = serde_json::from_str(&self.state().await).unwrap_or_default();
        let serial = previous["serial"].as_u64().unwrap_or(0) as u32 + 1;
        let mut next: Value = serde_json::from_str(&state("played", serial, &self.text())).unwrap();
        if self.job["spec"]["options"]["destroy"] != true {
            next["resources"] =
                json!([{"mode": "managed", "type": "terraform_data", "name": "echo", "instances": [{}]}]);
        }
        self.save_state(next.to_string()).await;
        self.end_apply().await;
    }

    pub async fn end_apply(&self) {
        self.put("outcome", json!({"result": "applied", "counts": {}}).to_string()).await;
    }

    /// Appends to the job's log.
    pub async fn say(&mut self, text: &str) {
        for piece in text.as_bytes().chunks(1 << 20) {
            self.put(&format!("streams/log/{}", self.log_size), piece.to_vec()).await;
            self.log_size += piece.len();
        }
    }
}

/// Returns the planned changes of a plan that updates the attribute `input` of one resource.
pub fn planned_update(address: &str) -> Value {
    let update = json!({
        "address": address, "kind": address.split('.').next(), "deed": "update", "is_requested": false,
        "has_drifted": false, "keeps_id": true, "wanted": "", "marks": [],
        "attributes": [{"path": "input", "found": "before", "wanted": null, "is_common": false}],
    });
    json!({"list": [update], "is_cut": false, "has_drift": false, "variables": "", "data": "", "failed_checks": 0})
}
