//! Starts the runs of one workspace, and checks afterwards what has become of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use crate::support::*;

pub type Tally = BTreeMap<String, u32>;

/// The codes with which a fault may end a run. None of them blames the code.
const CAUSES: [&str; 7] = [
    "executor-lost",
    "executor-failed",
    "disk-full",
    "state-not-read",
    "state-not-saved",
    "repository-unreachable",
    "superseded",
];

/// Returns code in which every run changes something, and reports that to the mailbox.
pub fn code(mailbox: &Mailbox) -> String {
    format!(
        r#"
        variable "round" {{ default = "" }}
        resource "terraform_data" "it" {{
          triggers_replace = [var.round, timestamp()]
          provisioner "local-exec" {{ command = "{}; sleep 0.3" }}
        }}
        output "round" {{ value = var.round }}
        "#,
        mailbox.send("$TFC_RUN_ID")
    )
}

/// What starts a workspace's runs.
pub enum Trigger {
    /// The API, after it has changed the variable with this id.
    Api(String),
    Push(Repo),
}

/// What the server has reported about one workspace during the test.
#[derive(Default)]
pub struct Witness {
    held: HashSet<String>,
    states: BTreeMap<String, String>,
    commits: Vec<String>,
}

async fn download(client: &Client, version: &str) -> String {
    let reply = Reply::to(client.request("GET", &format!("/api/v2/state-versions/{version}/download"))).await;
    assert_eq!(reply.json()["version"], 4);
    reply.text
}

impl Witness {
    /// Waits until no run has the workspace's lock. Meanwhile it does what a person would: it unlocks a held workspace,
    /// and confirms a plan that waits.
    pub async fn until_at_rest(&mut self, workspace: &Workspace) {
        until(&format!("{} to come to rest", workspace.id), async || {
            tokio::time::sleep(Duration::from_millis(400)).await;
            let now = workspace.client.get(&workspace.path("")).await;
            let Some(holder) = now["relationships"]["locked-by"]["data"]["id"].as_str() else { return Some(()) };
            let run = Run { client: workspace.client.clone(), id: holder.to_owned() };
            if now["attributes"]["held"] == true {
                self.held.insert(run.id);
                workspace.act("unlock").await;
            } else if run.attributes().await["actions"]["is-confirmable"] == true {
                run.act("apply").await;
            }
            None
        })
        .await
    }

    async fn start(&mut self, workspace: &Workspace, trigger: &Trigger, round: u64) -> Run {
        match trigger {
            Trigger::Api(variable) => {
                let path = workspace.path(&format!("/vars/{variable}"));
                workspace.client.send("PATCH", &path, json!({"value": round.to_string()})).await.json();
                workspace.run(json!({"auto-apply": true})).await
            }
            Trigger::Push(repo) => {
                let commit = repo.commit(&[("terraform.tfvars", &format!("round = \"{round}\""))]);
                self.commits.push(commit.clone());
                workspace.refresh().await;
                until(&format!("a run of {commit}"), async || {
                    // A retry of the former commit may be in the way.
                    self.until_at_rest(workspace).await;
                    workspace.runs_of(&commit).await.pop()
                })
                .await
            }
        }
    }

    pub async fn drive(workspace: &Workspace, trigger: &Trigger, rounds: u64) -> Self {
        let (client, mut witness) = (&workspace.client, Self::default());
        for round in 0..rounds {
            let run = witness.start(workspace, trigger, round).await;
            // A request that was repeated after a crash may have made two runs, so this waits for the lock and not the run.
            witness.until_at_rest(workspace).await;
            if run.status().await == "applied" {
                assert_eq!(
                    workspace.outputs().await["round"],
                    round.to_string(),
                    "the state of {} is not current",
                    run.id
                );
            }
            for version in client.list(&workspace.path("/state-versions?page[size]=1")).await {
                let id = text_of(&version["id"]);
                witness.states.insert(id.to_owned(), download(client, id).await);
            }
        }
        witness
    }

    /// Returns what is wrong. `applies` says how often each run has changed something.
    pub async fn check(&self, workspace: &Workspace, applies: &HashMap<String, u32>, tally: &mut Tally) -> Vec<String> {
        let client = &workspace.client;
        assert_eq!(workspace.attributes().await["locked"], false);
        for (id, text) in &self.states {
            assert_eq!(&download(client, id).await, text, "{id} has changed");
        }
        let versions = client.list_all(&workspace.path("/state-versions")).await;
        let serial = |version: &Value| version["attributes"]["serial"].as_u64();
        assert!(versions.is_sorted_by(|newer, older| serial(newer) > serial(older)));
        let writers = HashSet::<_>::from_iter(versions.iter().map(|it| &it["relationships"]["run"]["data"]["id"]));

        let (mut settled_commits, mut faults) = (HashSet::new(), Vec::new());
        for listed in client.list_all(&workspace.path("/runs")).await {
            let (run, attributes) =
                (Run { client: client.clone(), id: text_of(&listed["id"]).into() }, &listed["attributes"]);
            let (status, times) = (text_of(&attributes["status"]), applies.get(&run.id).copied().unwrap_or(0));
            let (has_state, was_held) = (writers.contains(&listed["id"]), self.held.contains(&run.id));
            let ending = attributes["error"]["code"].as_str().unwrap_or(status);
            let mut require =
                |holds: bool, what: &str| faults.extend((!holds).then(|| format!("{} {what}: {attributes}", run.id)));
            require(times <= 1, "applied more than once");
            require(times == 0 || has_state || was_held, "changed something, and left neither a state nor a hold");
            if status == "applied" {
                require(times == 1 && has_state, "did not really apply");
                let log = run.log("apply").await;
                require(
                    log.matches("Apply complete!").count() == 1 || log.contains("disk was full"),
                    &format!("logged {log:?}"),
                );
            } else {
                require(CAUSES.contains(&ending), "has not ended with a fault as its cause");
            }
            if matches!(status, "applied" | "errored") {
                settled_commits.extend(attributes["commit-sha"].as_str().map(str::to_owned));
            }
            *tally.entry(if was_held { format!("{ending}, held") } else { ending.into() }).or_default() += 1;
        }
        let unsettled = self.commits.iter().filter(|commit| !settled_commits.contains(*commit));
        faults.extend(unsettled.map(|commit| format!("{commit} has neither applied nor failed")));
        *tally.entry("commits pushed".into()).or_default() += self.commits.len() as u32;
        faults
    }
}
