//! Workflows, policies, findings, drift and notifications, where a real engine or service is the point.

mod drift;
mod email;
mod findings;
mod pages;
mod policies;
mod run_tasks;
mod workflows;

use crate::support::*;

fn setting(label: &str, name: &str, value: &str) -> String {
    format!("resource \"store_setting\" \"{label}\" {{\n name = \"{name}\"\n value = {value}\n}}\n")
}

impl Workspace {
    /// Starts a run that needs no confirmation, and waits until it has applied.
    async fn apply_at_once(&self) -> Run {
        self.run(json!({"auto-apply": true})).await.reaching("applied").await
    }

    /// Returns the attributes of the open findings, each with its `id`.
    async fn findings(&self) -> Vec<Value> {
        let with_id = |mut it: Value| {
            it["attributes"]["id"] = it["id"].take();
            it["attributes"].take()
        };
        self.client.list(&self.path("/findings")).await.into_iter().map(with_id).collect()
    }

    /// Returns the kind and the address of each open finding.
    async fn found(&self) -> Vec<String> {
        self.findings().await.iter().map(|it| format!("{} {}", text_of(&it["kind"]), text_of(&it["address"]))).collect()
    }
}

impl Client {
    async fn answer(&self, finding: &Value, action: &str) -> Reply {
        self.post(&format!("/findings/{}/actions/{action}", text_of(&finding["id"]))).await
    }

    async fn try_workflow(&self, name: &str, source: &str) -> Reply {
        self.send("POST", &format!("/organizations/{ORG}/workflows"), json!({"name": name, "source": source})).await
    }
}
