//! Workspaces and runs, as the API shows them.

use base64::prelude::*;

use super::{Client, Reply, Value, json, until};

const FINAL: [&str; 6] = ["applied", "planned_and_finished", "policy_soft_failed", "errored", "canceled", "discarded"];

#[derive(Clone)]
pub struct Workspace {
    pub client: Client,
    pub id: String,
}

impl Workspace {
    pub fn path(&self, rest: &str) -> String {
        format!("/workspaces/{}{rest}", self.id)
    }

    pub async fn attributes(&self) -> Value {
        self.client.get(&self.path("")).await["attributes"].take()
    }

    pub async fn update(&self, attributes: Value) {
        self.client.send("PATCH", &self.path(""), attributes).await.data();
    }

    pub async fn act(&self, action: &str) -> Reply {
        self.client.post(&self.path(&format!("/actions/{action}"))).await
    }

    pub async fn variable(&self, mut attributes: Value) -> String {
        if attributes["category"].is_null() {
            attributes["category"] = "terraform".into();
        }
        self.client.create(&self.path("/vars"), attributes).await
    }

    pub async fn set_env(&self, pairs: &[(&str, &str)]) {
        for (key, value) in pairs {
            self.variable(json!({"key": key, "value": value, "category": "env"})).await;
        }
    }

    pub async fn try_run(&self, attributes: Value) -> Reply {
        let relationships = json!({"workspace": {"data": {"type": "workspaces", "id": self.id}}});
        self.client
            .call("POST", "/runs", json!({"data": {"attributes": attributes, "relationships": relationships}}))
            .await
    }

    pub async fn run(&self, attributes: Value) -> Run {
        Run {
            client: self.client.clone(),
            id: self.try_run(attributes).await.data()["id"].as_str().unwrap().to_owned(),
        }
    }

    pub async fn latest_run(&self) -> Run {
        Run {
            client: self.client.clone(),
            id: self.client.list(&self.path("/runs")).await[0]["id"].as_str().unwrap().to_owned(),
        }
    }

    /// Starts a run, and waits until it needs a confirmation.
    pub async fn plan(&self) -> Run {
        self.run(json!({})).await.reaching("planned").await
    }

    pub async fn apply(&self) -> Run {
        let run = self.plan().await;
        run.act("apply").await.json();
        run.reaching("applied").await
    }

    /// Starts a run, and waits until its apply has reached the gate.
    pub async fn apply_until(&self, gate: &str) -> Run {
        let run = self.run(json!({"auto-apply": true})).await;
        run.logs("apply", &format!("): at gate {gate}")).await;
        run
    }

    pub async fn outputs(&self) -> Value {
        let mut outputs = json!({});
        for output in self.client.list(&self.path("/current-state-version-outputs")).await {
            let whole = self.client.get(&format!("/state-version-outputs/{}", output["id"].as_str().unwrap())).await;
            outputs[whole["attributes"]["name"].as_str().unwrap()] = whole["attributes"]["value"].clone();
        }
        outputs
    }

    /// Returns the current state's text, which is empty if there is none.
    pub async fn state(&self) -> String {
        Reply::to(self.client.request("GET", &format!("/state/-/{}", self.id))).await.text
    }

    /// Returns the names of the resources in the current state.
    pub async fn resources(&self) -> Vec<String> {
        let state: Value = serde_json::from_str(&self.state().await).unwrap_or_default();
        let resources = state["resources"].as_array().into_iter().flatten();
        resources.map(|resource| resource["name"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn upload(&self, state: &str, force: bool) -> Reply {
        let attributes = json!({"state": BASE64_STANDARD.encode(state), "force": force});
        self.client.send("POST", &self.path("/state-versions"), attributes).await
    }

    /// Uploads code that is an empty archive, without starting a run.
    pub async fn upload_empty_code(&self) -> String {
        let path = self.path("/configuration-versions");
        let version = self.client.send("POST", &path, json!({"auto-queue-runs": false})).await;
        let archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        let archive = archive.into_inner().unwrap().finish().unwrap();
        Reply::to(self.client.anonymous("PUT", &version.attribute("upload-url")).body(archive)).await.json();
        version.id()
    }

    pub async fn candidates(&self) -> Vec<Value> {
        self.client.list(&self.path("/recovery-candidates")).await
    }
}

#[derive(Clone)]
pub struct Run {
    pub client: Client,
    pub id: String,
}

impl Run {
    pub async fn attributes(&self) -> Value {
        self.client.get(&format!("/runs/{}", self.id)).await["attributes"].take()
    }

    /// Returns the id of the run's `plan`, `apply` or `change-set`.
    pub async fn related(&self, name: &str) -> String {
        let run = self.client.get(&format!("/runs/{}", self.id)).await;
        run["relationships"][name]["data"]["id"].as_str().unwrap().to_owned()
    }

    pub async fn status(&self) -> String {
        self.attributes().await["status"].as_str().unwrap().to_owned()
    }

    pub async fn act(&self, action: &str) -> Reply {
        self.client.post(&format!("/runs/{}/actions/{action}", self.id)).await
    }

    pub async fn waiting_for(&self) -> String {
        self.attributes().await["waiting-for"].as_str().unwrap_or_default().to_owned()
    }

    /// Returns a line for each resource of the apply: its address, its status, and "missing" if it is not in the state.
    pub async fn resources(&self) -> Vec<String> {
        let apply = self.related("apply").await;
        let describe = |resource: &Value| {
            let missing = if resource["attributes"]["missing-from-state"] == true { " missing" } else { "" };
            format!(
                "{} {}{missing}",
                resource["id"].as_str().unwrap(),
                resource["attributes"]["status"].as_str().unwrap()
            )
        };
        self.client.list(&format!("/applies/{apply}/resources")).await.iter().map(describe).collect()
    }

    /// Asserts that the run has this status already.
    pub async fn is(self, wanted: &str) -> Self {
        let attributes = self.attributes().await;
        assert_eq!(attributes["status"], wanted, "{attributes:#}");
        self
    }

    /// Waits for `wanted`, and fails with the logs if the run ends otherwise.
    pub async fn reaching(self, wanted: &str) -> Self {
        let is_settled = |status: &String| status == wanted || FINAL.contains(&status.as_str());
        let status = until(wanted, async || Some(self.status().await).filter(is_settled)).await;
        if status != wanted {
            panic!("the run is {status}, not {wanted}:\n{}{}", self.log("plan").await, self.log("apply").await);
        }
        self
    }

    /// Waits for the run to fail with `code`, and returns the message.
    pub async fn failure(&self, code: &str) -> String {
        let error = self.clone().reaching("errored").await.attributes().await["error"].take();
        assert_eq!(error["code"], code, "{error:#}");
        format!("{}\n{}", error["summary"].as_str().unwrap(), error["detail"].as_str().unwrap())
    }

    /// Returns the attributes of the run's `plan` or `apply`.
    pub async fn step(&self, kind: &str) -> Value {
        let run = self.client.call("GET", &format!("/runs/{}?include={kind}", self.id), Value::Null).await;
        run.json()["included"][0]["attributes"].take()
    }

    /// Returns the numbers of additions, changes and destructions.
    pub async fn counts(&self, kind: &str) -> [u64; 3] {
        let step = self.step(kind).await;
        ["additions", "changes", "destructions"].map(|name| step[format!("resource-{name}")].as_u64().unwrap())
    }

    pub async fn log(&self, kind: &str) -> String {
        Reply::to(self.client.anonymous("GET", self.step(kind).await["log-read-url"].as_str().unwrap())).await.text
    }

    /// Waits for `text` to appear in a log.
    pub async fn logs(&self, kind: &str, text: &str) {
        until(text, async || {
            let (status, log) = (self.status().await, self.log(kind).await);
            if !log.contains(text) && FINAL.contains(&status.as_str()) {
                panic!("the run is {status} and never logged {text:?}:\n{}{log}", self.log("plan").await);
            }
            log.contains(text).then_some(())
        })
        .await
    }

    pub async fn events(&self, kind: &str) -> Vec<Value> {
        let url = self.step(kind).await["events-read-url"].take();
        let text = Reply::to(self.client.anonymous("GET", url.as_str().unwrap())).await.text;
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
