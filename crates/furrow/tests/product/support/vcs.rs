//! Connections, and what pushes and pull requests lead to.

use super::{Client, ORG, Reply, Run, Server, Value, Workspace, json, until};

impl Client {
    pub async fn try_connect(&self, attributes: Value) -> Reply {
        self.send("POST", &format!("/organizations/{ORG}/oauth-clients"), attributes).await
    }

    /// Creates a connection, and returns the id of its token. With `oc-` in place of `ot-`, that is the connection's
    /// id.
    pub async fn connect(&self, attributes: Value) -> String {
        self.try_connect(attributes).await.data()["relationships"]["oauth-tokens"]["data"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub async fn ssh_key(&self, name: &str, value: &str) -> String {
        self.create(&format!("/organizations/{ORG}/ssh-keys"), json!({"name": name, "value": value})).await
    }

    pub async fn try_follow(&self, name: &str, token: &str, identifier: &str, mut settings: Value) -> Reply {
        settings["name"] = name.into();
        settings["vcs-repo"] = json!({"oauth-token-id": token, "identifier": identifier});
        self.send("POST", &format!("/organizations/{ORG}/workspaces"), settings).await
    }

    /// Creates a workspace whose repository is read through a connection.
    pub async fn follow(&self, name: &str, token: &str, identifier: &str, settings: Value) -> Workspace {
        Workspace { client: self.clone(), id: self.try_follow(name, token, identifier, settings).await.id() }
    }
}

impl Server {
    /// Waits until no repository task is due, so that only the test causes the next call to a git host.
    pub async fn repository_tasks_done(&self) {
        let due = async || {
            self.sql("SELECT detail FROM tasks WHERE kind = 'repository' AND due_at <= now()").await.exits(0, "").out
        };
        until("the repositories' tasks", async || due().await.trim().is_empty().then_some(())).await;
    }
}

impl Workspace {
    /// Returns the API path of the workspace's repository.
    pub async fn repository(&self) -> String {
        let id = self.client.get(&self.path("")).await["relationships"]["repository"]["data"]["id"].take();
        format!("/repositories/{}", id.as_str().unwrap())
    }

    pub async fn refresh(&self) {
        self.client.post(&format!("{}/actions/refresh", self.repository().await)).await.json();
    }

    /// Waits for an attribute of its repository, at a JSON pointer.
    pub async fn repository_has(&self, pointer: &str) -> String {
        let path = self.repository().await;
        until(pointer, async || Some(self.client.get(&path).await["attributes"].pointer(pointer)?.as_str()?.to_owned()))
            .await
    }

    /// Returns the commit's runs, newest first.
    pub async fn runs_of(&self, commit: &str) -> Vec<Run> {
        let all = self.client.list(&self.path("/runs")).await;
        let of_commit = all.iter().filter(|run| run["attributes"]["commit-sha"] == commit);
        of_commit.map(|run| Run { client: self.client.clone(), id: run["id"].as_str().unwrap().to_owned() }).collect()
    }

    /// Waits for the commit's run of this number, counted from 1.
    pub async fn nth_run_of(&self, commit: &str, number: usize) -> Run {
        until(&format!("run {number} of {commit}"), async || {
            self.runs_of(commit).await.into_iter().rev().nth(number - 1)
        })
        .await
    }

    pub async fn run_of(&self, commit: &str) -> Run {
        self.nth_run_of(commit, 1).await
    }

    /// Waits for a delivery that skipped the workspace with these words, and returns the delivery's id.
    pub async fn skipped(&self, words: &str) -> String {
        let path = format!("{}/deliveries", self.repository().await);
        let fits = |it: &Value| {
            it["workspace-id"] == self.id && it["run-id"].is_null() && it["reason"].as_str().unwrap().contains(words)
        };
        let has_it = |delivery: &Value| delivery["attributes"]["outcomes"].as_array().unwrap().iter().any(fits);
        until(words, async || self.client.list(&path).await.into_iter().find(has_it)).await["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Waits for a pull request that needs an approval of this commit, and returns the path that gives it.
    pub async fn fork_waiting(&self, commit: &str) -> String {
        let path = format!("{}/pull-requests", self.repository().await);
        let waits = |it: &Value| it["attributes"]["needs-approval"] == true && it["attributes"]["commit-sha"] == commit;
        let pull = until("a fork", async || self.client.list(&path).await.into_iter().find(waits)).await;
        format!("/pull-requests/{}/actions/approve", pull["id"].as_str().unwrap())
    }
}
