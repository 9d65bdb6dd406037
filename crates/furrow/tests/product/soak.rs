//! Many runs, while servers, executors and Postgres are killed at random. `cargo soak` runs the long form.
//!
//! The seed fixes the order of the faults and the pauses between them, not where in a run each one lands.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use furrow_tools::postgres::Postgres;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;

use crate::support::*;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("FURROW_SOAK_{name}")).map_or(default, |text| text.parse().expect(name))
}

/// Returns code in which every run changes something, and reports that to the mailbox.
fn code(mailbox: &Mailbox) -> String {
    format!(
        r#"
        variable "round" {{}}
        resource "terraform_data" "it" {{
          triggers_replace = [var.round, timestamp()]
          provisioner "local-exec" {{ command = "{}; sleep 0.5" }}
        }}
        output "round" {{ value = var.round }}
        "#,
        mailbox.send("$TFC_RUN_ID")
    )
}

/// What the server has reported about one workspace during the test.
#[derive(Default)]
struct Witness {
    held: Vec<String>,
    states: BTreeMap<String, String>,
}

async fn download(client: &Client, version: &str) -> String {
    let reply = Reply::to(client.request("GET", &format!("/api/v2/state-versions/{version}/download"))).await;
    assert_eq!(reply.json()["version"], 4);
    reply.text
}

async fn drive(workspace: &Workspace, variable: &str, rounds: u64) -> Witness {
    let (client, mut witness) = (&workspace.client, Witness::default());
    for round in 0..rounds {
        client
            .send("PATCH", &workspace.path(&format!("/vars/{variable}")), json!({"value": round.to_string()}))
            .await
            .json();
        let run = workspace.run(json!({"auto-apply": true})).await;
        // A request that was repeated after a crash may have made two runs, so this waits for the lock and not the run.
        until("a workspace to come to rest", async || {
            let now = client.get(&workspace.path("")).await;
            if now["attributes"]["held"] == true {
                witness.held.push(now["relationships"]["locked-by"]["data"]["id"].as_str().unwrap().to_owned());
                workspace.act("unlock").await;
            }
            tokio::time::sleep(Duration::from_millis(400)).await;
            (now["attributes"]["locked"] == false).then_some(())
        })
        .await;
        if run.status().await == "applied" {
            assert_eq!(
                workspace.outputs().await["round"],
                round.to_string(),
                "{} applied, but its state is not current",
                run.id
            );
        }
        for version in client.list(&workspace.path("/state-versions?page[size]=1")).await {
            let id = version["id"].as_str().unwrap();
            witness.states.insert(id.to_owned(), download(client, id).await);
        }
    }
    witness
}

async fn check(workspace: &Workspace, witness: &Witness, applies: &[String], tally: &mut BTreeMap<String, u32>) {
    let client = &workspace.client;
    assert_eq!(workspace.attributes().await["locked"], false);
    for (id, text) in &witness.states {
        assert_eq!(&download(client, id).await, text, "{id} has changed");
    }
    let versions = client.list(&workspace.path("/state-versions?page[size]=100")).await;
    assert!(
        versions.is_sorted_by(
            |newer, older| newer["attributes"]["serial"].as_u64() > older["attributes"]["serial"].as_u64()
        )
    );

    for listed in client.list(&workspace.path("/runs?page[size]=100")).await {
        let run = Run { client: client.clone(), id: listed["id"].as_str().unwrap().to_owned() };
        let (status, times) = (run.status().await, applies.iter().filter(|id| **id == run.id).count());
        let has_state = versions.iter().any(|version| version["relationships"]["run"]["data"]["id"] == run.id);
        let was_held = witness.held.contains(&run.id);
        assert!(times <= 1, "{} applied {times} times", run.id);
        assert!(
            times == 0 || has_state || was_held,
            "{} changed something, and left neither a state nor a hold",
            run.id
        );
        if status == "applied" {
            assert!(times == 1 && has_state, "{}", run.id);
            assert_eq!(run.log("apply").await.matches("Apply complete!").count(), 1, "{}", run.id);
        } else if listed["attributes"]["error"]["code"] == "state-not-read" {
            assert_eq!(times, 0, "{}", run.id);
        } else {
            run.failure("executor-lost").await;
        }
        *tally.entry(if was_held { "held".into() } else { status }).or_default() += 1;
    }
}

#[tokio::test]
async fn no_state_is_lost_and_no_apply_repeats_while_processes_are_killed() {
    let (runs, width, seed) = (setting("RUNS", 24), setting("WORKSPACES", 4), setting("SEED", 1));
    let limit = Duration::from_secs(setting("SECONDS", 1200));
    let (shared, mailbox, start) = (scratch(), Mailbox::open(), Instant::now());
    let postgres = Postgres::start(&toolbox(), &shared.path().join("postgres")).await.unwrap();
    let (database, store, key) = (postgres.url(), format!("file://{}/store", shared.path().display()), "ef".repeat(32));
    let env = [
        ("FURROW_DATABASE_URL", &*database),
        ("FURROW_STORAGE_URL", &store),
        ("FURROW_MASTER_KEY", &key),
        ("FURROW_LOCAL_SLOTS", "0"),
        ("FURROW_LEASE", "4s"),
        ("FURROW_SLOTS", "2"),
    ];
    let first = Server::with(&env).await;
    let pool = first.pool("soak").await;
    let repo = first.repo("infra", &[("main.tf", &code(&mailbox))]);
    let mut servers = [Server::without_organization(&env).await, first];
    let mut workspaces = Vec::new();
    for number in 0..width as usize {
        let settings = json!({"engine": ENGINES[number / 2 % 2], "agent-pool-id": pool.id});
        let workspace = servers[number % 2].workspace(&format!("w{number}"), &repo, settings).await;
        let variable = workspace.variable(json!({"key": "round", "value": ""})).await;
        workspaces.push((Workspace { client: workspace.client.retrying(), ..workspace }, variable));
    }
    let mut executors = [servers[0].executor(&pool, "one", &[]).await, servers[1].executor(&pool, "one", &[]).await];

    let (is_done, mut tally) = (Cell::new(false), BTreeMap::<String, u32>::new());
    let work = async {
        let drivers = workspaces.iter().map(|(workspace, variable)| drive(workspace, variable, runs / width));
        let witnesses = futures::future::join_all(drivers).await;
        is_done.set(true);
        witnesses
    };
    let havoc = async {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_be_bytes().repeat(4));
        while !is_done.get() {
            tokio::time::sleep(Duration::from_millis(1000 + u64::from(random.next_u32() % 4000))).await;
            let side = random.next_u32() as usize % 2;
            let faults = ["server kills", "server kills", "executor kills", "machine kills", "Postgres kills"];
            let fault = faults[random.next_u32() as usize % faults.len()];
            match fault {
                "server kills" => servers[side].restart(Signal::KILL).await,
                "executor kills" => executors[side].signal(Signal::KILL),
                "machine kills" => executors[side].kill_with_descendants(),
                _ => {
                    kill_postgres(&shared.path().join("postgres"));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    servers[side].retrying().get("/organizations").await;
                }
            }
            if matches!(fault, "executor kills" | "machine kills") {
                executors[side].ended().await;
                executors[side] = servers[side].executor(&pool, "one", &[]).await;
            }
            *tally.entry(fault.into()).or_default() += 1;
        }
    };
    let (witnesses, ()) = tokio::time::timeout(limit, async { tokio::join!(work, havoc) }).await.expect("out of time");

    for ((workspace, _), witness) in workspaces.iter().zip(&witnesses) {
        check(workspace, witness, &mailbox.messages(), &mut tally).await;
    }
    println!("Seed {seed}, {runs} runs over {width} workspaces in {:.0?}: {tally:?}", start.elapsed());
    assert!(tally["applied"] > 0);
}
