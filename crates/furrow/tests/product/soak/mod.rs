//! Many runs, while processes, disks, networks and git hosts fail at random. `cargo soak` runs the long form.
//!
//! The seed fixes the order of the faults and the pauses between them, not where in a run each one lands.

mod faults;
mod network;
mod workspaces;

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::join_all;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use self::faults::{FAULTS, Installation};
use self::workspaces::{Tally, Trigger, Witness};
use crate::support::*;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("FURROW_SOAK_{name}")).map_or(default, |text| text.parse().expect(name))
}

/// Creates workspaces for both engines on both servers. One in five applies what is pushed to a repository of its own.
async fn create_workspaces(installation: &Installation, count: usize, code: &str) -> Vec<(Workspace, Trigger)> {
    let (shared, mut all) = (installation.git.repo("shared", &[("main.tf", code)]), Vec::new());
    for number in 0..count {
        let (server, name) = (&installation.sides[number % 2].server, format!("w{number}"));
        let own = number.is_multiple_of(5).then(|| installation.git.repo(&name, &[("main.tf", code)]));
        let settings =
            json!({"engine": ENGINES[number / 2 % 2], "agent-pool-id": installation.pool.id, "auto-apply": true});
        let workspace = server.workspace(&name, own.as_ref().unwrap_or(&shared), settings).await;
        let trigger = match own {
            Some(repo) => {
                // Pushes start runs only after the first one.
                workspace.run(json!({"auto-apply": true})).await.reaching("applied").await;
                Trigger::Push(repo)
            }
            None => Trigger::Api(workspace.variable(json!({"key": "round", "value": ""})).await),
        };
        all.push((Workspace { client: workspace.client.retrying(), ..workspace }, trigger));
    }
    all
}

#[tokio::test]
async fn no_state_is_lost_and_no_apply_repeats_while_everything_fails_in_turn() {
    let (runs, width, seed) = (setting("RUNS", 25), setting("WORKSPACES", 5), setting("SEED", 1));
    let (longest_pause, longest_fault) = (setting("PAUSE", 2), setting("FAULT", 5));
    let (mailbox, start) = (Mailbox::open(), Instant::now());
    let mut installation = Installation::start(runs, width.div_ceil(5).max(2)).await;
    let workspaces = create_workspaces(&installation, width as usize, &workspaces::code(&mailbox)).await;

    let (is_done, mut faults, mut tally) = (Cell::new(false), Tally::new(), Tally::new());
    let drivers = workspaces.iter().map(|(workspace, trigger)| Witness::drive(workspace, trigger, runs / width));
    let work = join_all(drivers).inspect(|_| is_done.set(true));
    let havoc = async {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_be_bytes().repeat(4));
        let (mut below, mut remaining) = (|limit: u64| random.next_u64() % limit, Vec::new());
        while !is_done.get() {
            tokio::time::sleep(Duration::from_millis(below(1000 * longest_pause))).await;
            // Every kind comes once before any comes again.
            if remaining.is_empty() {
                remaining = FAULTS.to_vec();
            }
            let fault = remaining.swap_remove(below(remaining.len() as u64) as usize);
            let (side, time) = (below(2) as usize, Duration::from_millis(below(1000 * longest_fault)));
            println!("{:.0?}, {} applies: {fault:?} on side {side}, {time:.1?}", start.elapsed(), mailbox.count());
            Box::pin(installation.suffer(fault, side, time)).await;
            *faults.entry(format!("{fault:?}")).or_default() += 1;
        }
    };
    let (mut witnesses, ()) = tokio::join!(work, havoc);

    // The next poll starts a new run for a commit whose run has met a fault.
    tokio::time::sleep(Duration::from_secs(6)).await;
    join_all(workspaces.iter().zip(&mut witnesses).map(|((workspace, _), it)| it.until_at_rest(workspace))).await;
    let mut applies = HashMap::new();
    mailbox.messages().into_iter().for_each(|run| *applies.entry(run).or_default() += 1);
    println!("Seed {seed}, {runs} rounds over {width} workspaces in {:.0?}. Faults: {faults:?}", start.elapsed());
    let mut wrong = Vec::new();
    for ((workspace, _), witness) in workspaces.iter().zip(&witnesses) {
        wrong.extend(witness.check(workspace, &applies, &mut tally).await);
    }
    println!("Runs: {tally:?}");
    assert!(wrong.is_empty() && tally["applied"] > 0, "{}", wrong.join("\n"));
}
