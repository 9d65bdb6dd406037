//! The test itself as an executor.

use furrow_model::ids::ExecutorId;
use serde_json::Value;

use super::{Client, Reply, json};

/// A job that the test has claimed.
pub struct Played {
    client: Client,
    token: String,
    /// What the server handed out.
    pub job: Value,
    /// In bytes.
    pub log_size: usize,
}

impl Played {
    /// Takes the pool's next job.
    pub async fn claim(client: Client, pool_token: &str) -> Self {
        Self::claim_with_revision(client, pool_token, furrow_model::protocol::REVISION).await
    }

    /// The same, as an executor that speaks this revision of the protocol.
    pub async fn claim_with_revision(client: Client, pool_token: &str, revision: u32) -> Self {
        let executor = ExecutorId::generate();
        let claim = json!({"executor": executor, "ticket": executor.uuid(), "address": "", "is_last": false, "revision": revision});
        let job =
            Reply::to(client.anonymous("POST", "/api/executor/v1/claim").bearer_auth(pool_token).json(&claim)).await;
        let job = job.json();
        Self { token: job["token"].as_str().unwrap().to_owned(), job, client, log_size: 0 }
    }

    /// `path` is below the job's own.
    pub async fn put(&self, path: &str, body: impl Into<reqwest::Body>) {
        let request = self.client.anonymous("PUT", &format!("/api/executor/v1/job/{path}")).bearer_auth(&self.token);
        Reply::to(request.header("content-type", "application/json").body(body)).await.json();
    }

    /// Ends a plan that has changes.
    pub async fn plan_changes(&self) {
        self.put("outcome", json!({"result": "planned", "changes": true, "counts": {}}).to_string()).await;
    }

    pub async fn say(&mut self, text: &str) {
        for piece in text.as_bytes().chunks(1 << 20) {
            self.put(&format!("streams/log/{}", self.log_size), piece.to_vec()).await;
            self.log_size += piece.len();
        }
    }
}
