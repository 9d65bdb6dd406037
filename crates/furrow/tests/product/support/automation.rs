//! Policies and notifications.

use super::{Client, ORG, Reply, Value, Workspace, json, links};

/// Returns a policy that denies every resource whose input is `word`.
pub fn deny_input(word: &str) -> String {
    format!(
        "package terraform\n\ndeny contains message if {{\n some it in input.plan.resource_changes\n it.change.after.input == {word:?}\n \
         message := sprintf(\"%s in %s is {word}\", [it.address, input.run.workspace.name])\n}}\n"
    )
}

impl Client {
    pub async fn try_policy(&self, name: &str, level: &str, source: &str) -> Reply {
        self.send(
            "POST",
            &format!("/organizations/{ORG}/policies"),
            json!({"name": name, "enforcement-level": level, "source": source}),
        )
        .await
    }

    pub async fn global_policy_set(&self, policies: &[&str]) -> String {
        let data =
            json!({"attributes": {"name": "house", "global": true}, "relationships": {"policies": links(policies)}});
        self.call("POST", &format!("/organizations/{ORG}/policy-sets"), json!({"data": data})).await.id()
    }
}

impl Workspace {
    pub async fn try_notification(&self, kind: &str, triggers: &[&str], mut more: Value) -> Reply {
        for (name, value) in [
            ("name", json!(kind)),
            ("destination-type", json!(kind)),
            ("enabled", json!(true)),
            ("triggers", json!(triggers)),
        ] {
            more[name] = value;
        }
        self.client.send("POST", &self.path("/notification-configurations"), more).await
    }
}
