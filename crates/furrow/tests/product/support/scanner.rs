//! A stand-in for a run task's service, built from HCP Terraform's documentation of run tasks.

use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode};

use super::{Client, ORG, Reply, Value, Workspace, host_routes, json, link, text_of, until};

const KEY: &str = "the scanner's key";

/// Keeps the requests that have a right signature. The test gives the verdicts.
#[derive(Clone)]
pub struct Scanner {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

/// One request to the scanner.
pub struct Scan {
    pub payload: Value,
    client: Client,
}

impl Scanner {
    pub async fn start() -> Self {
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let kept = requests.clone();
        let take = async move |headers: HeaderMap, body: String| {
            let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, KEY.as_bytes()), body.as_bytes());
            if headers["x-tfc-task-signature"] != hex::encode(signature) {
                return StatusCode::UNAUTHORIZED;
            }
            kept.lock().unwrap().push(serde_json::from_str(&body).unwrap());
            StatusCode::OK
        };
        Self { url: format!("http://{}", host_routes(axum::Router::new().fallback(take)).await), requests }
    }

    /// Creates a run task that calls this scanner, and returns its id.
    pub async fn register(&self, server: &Client, name: &str) -> String {
        let attributes = json!({"name": name, "url": self.url, "hmac-key": KEY});
        server.create(&format!("/organizations/{ORG}/tasks"), attributes).await
    }

    pub fn is_idle(&self) -> bool {
        self.requests.lock().unwrap().iter().all(|it| it["stage"] == "test")
    }

    /// Waits for the next request, which must be for `stage`.
    pub async fn next(&self, server: &Client, stage: &str) -> Scan {
        let take = async || {
            let mut requests = self.requests.lock().unwrap();
            requests.iter().position(|it| it["stage"] != "test").map(|at| requests.remove(at))
        };
        let payload = until("a run task's request", take).await;
        assert_eq!(payload["stage"], stage);
        let mut client = server.clone();
        client.token = text_of(&payload["access_token"]).to_owned();
        Scan { payload, client }
    }
}

impl Scan {
    /// Makes a request to the path with the task's token.
    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, path)
    }

    /// The path of one of the payload's addresses.
    pub fn path(&self, field: &str) -> String {
        url::Url::parse(text_of(&self.payload[field])).unwrap().path().to_owned()
    }

    pub async fn report(&self, status: &str, message: &str, outcomes: &[Value]) -> Reply {
        let outcomes =
            Vec::from_iter(outcomes.iter().map(|it| json!({"type": "task-result-outcomes", "attributes": it})));
        let attributes = json!({"status": status, "message": message});
        let data = json!({"type": "task-results", "attributes": attributes, "relationships": {"outcomes": {"data": outcomes}}});
        Reply::to(self.request("PATCH", &self.path("task_result_callback_url")).json(&json!({"data": data}))).await
    }

    pub async fn pass(&self) {
        assert_eq!(self.report("passed", "Nothing found", &[]).await.status, 200);
    }

    pub async fn fail(&self) {
        assert_eq!(self.report("failed", "An open bucket", &[]).await.status, 200);
    }
}

impl Workspace {
    /// Attaches a run task, and returns the id of the workspace task.
    pub async fn attach(&self, task: &str, attributes: Value) -> String {
        let data = json!({"attributes": attributes, "relationships": {"task": link(task)}});
        self.client.call("POST", &self.path("/tasks"), json!({"data": data})).await.id()
    }
}
