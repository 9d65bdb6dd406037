//! What Furrow does around runs: workflows, policies, findings, drift, schedules and notifications.

mod drift;
mod findings;
mod notifications;
mod pages;
mod policies;
mod schedules;
mod workflows;

use crate::support::*;

fn setting(label: &str, name: &str, value: &str) -> String {
    format!("resource \"store_setting\" \"{label}\" {{\n name = \"{name}\"\n value = {value}\n}}\n")
}

impl Workspace {
    /// A run that nobody has to confirm, once it has applied.
    async fn apply_at_once(&self) -> Run {
        self.run(json!({"auto-apply": true})).await.reaching("applied").await
    }

    /// The attributes of the open ones, each with its `id`.
    async fn findings(&self) -> Vec<Value> {
        let with_id = |mut it: Value| {
            it["attributes"]["id"] = it["id"].take();
            it["attributes"].take()
        };
        self.client.list(&self.path("/findings")).await.into_iter().map(with_id).collect()
    }

    /// The kind and the address of each.
    async fn found(&self) -> Vec<String> {
        self.findings().await.iter().map(|it| format!("{} {}", text(&it["kind"]), text(&it["address"]))).collect()
    }
}

impl Client {
    async fn answer(&self, finding: &Value, action: &str) -> Reply {
        self.post(&format!("/findings/{}/actions/{action}", text(&finding["id"]))).await
    }

    async fn try_workflow(&self, name: &str, source: &str) -> Reply {
        self.send("POST", &format!("/organizations/{ORG}/workflows"), json!({"name": name, "source": source})).await
    }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}
