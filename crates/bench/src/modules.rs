//! Measures plans of code that uses modules. The first round warms up both sides and is not counted.

use std::fs;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::bare::{self, Engine, Repository};
use crate::context::Bench;
use crate::figures::{Samples, Target, timed};
use crate::host::Host;
use crate::runs::{SLOTS, code, plan, settle};
use crate::server::{Server, poll_until, text};

/// Plans a root that calls five modules from git and five from a registry, each of its own repository.
pub async fn remote(bench: &Bench) -> Result<()> {
    let (host, mut calls) = (Host::start(bench).await?, String::new());
    for name in (0..10).map(|at| format!("m{at}")) {
        let module = Repository::create(bench, host.folder.path().join(format!("{name}.git"))).await?;
        module.commit([("main.tf".into(), code(0, ""))]).await?;
        bare::output(bench.command("git").args(["tag", "v1.0.0", "main"]).current_dir(&module.path)).await?;
        let source = match name.as_str() < "m5" {
            true => format!("source = \"git::{}?ref=v1.0.0\"", host.clone_url(&name)),
            false => format!("source = \"{}/acme/{name}/any\"\n version = \"~> 1.0\"", host.address),
        };
        calls += &format!("module \"{name}\" {{\n {source}\n}}\n");
    }
    let server = Server::start_with(bench, &[], host.env()).await?;
    let (repository, clone) = (Repository::create(bench, server.path("origin")).await?, server.path("clone"));
    repository.commit([("modules.tf".into(), calls)]).await?;
    let workspace = server.create_workspace("app", &repository.path, json!({})).await?;
    let engine = Engine { bench, folder: clone.clone(), state: server.path("state"), env: host.env() };
    let mut plans = Samples::default();
    for round in 0..=7 {
        repository.commit([("main.tf".into(), code(round, ""))]).await?;
        settle().await;
        let (ours, run) = timed(plan(&server, &workspace)).await?;
        server.act(&run, "discard").await?;
        settle().await;
        let (bare, ()) = timed(repository.shallow_clone(&clone).and_then(|()| engine.plan())).await?;
        fs::remove_dir_all(&clone)?;
        if round > 0 {
            plans.add(ours, bare);
        }
    }
    plans.print("10 remote modules, 50 ms away: run created to plan ready", "ms", Target::AtMost(0.5));
    server.print_stage_times().await
}

/// Pushes a change to a module that 50 workspaces call. The server notices the push by polling once a second.
pub async fn shared(bench: &Bench) -> Result<()> {
    const WORKSPACES: usize = 50;
    let host = &Host::start(bench).await?;
    let flags = [&format!("--local-slots={SLOTS}"), "--vcs-poll-interval=1s"];
    let server = &Server::start_with(bench, &flags, host.env()).await?;
    let (repository, url) =
        (Repository::create(bench, host.folder.path().join("infra.git")).await?, &host.clone_url("infra"));
    let call = r#"module "app" { source = "../modules/app" }"#;
    let module = |release| ("modules/app/main.tf".to_owned(), code(release, ""));
    repository.commit((0..WORKSPACES).map(|at| (format!("w{at}/main.tf"), call.to_owned())).chain([module(0)])).await?;
    for name in (0..WORKSPACES).map(|at| format!("w{at}")) {
        let workspace = server.create_workspace(&name, url, json!({"working-directory": name})).await?;
        server.act(&plan(server, &workspace).await?, "discard").await?;
    }
    let mut times = Samples::default();
    for release in 1..=4 {
        settle().await;
        let planned = async |count: usize| -> Result<Option<Vec<Value>>> {
            let newest = server.get(&format!("/organizations/acme/runs?page[size]={count}")).await?;
            Ok(newest
                .as_array()
                .filter(|runs| runs.iter().all(|run| run["attributes"]["status"] == "planned"))
                .cloned())
        };
        // Ask only for the newest run at first, because that takes much less of the processors.
        let push = async {
            repository.commit([module(release)]).await?;
            poll_until(async || planned(1).await).await?;
            poll_until(async || planned(WORKSPACES).await).await
        };
        let (ours, runs) = timed(push).await?;
        for run in runs {
            ensure!(run["attributes"]["has-changes"] == true, "a plan has no changes");
            server.act(&text(&run["id"])?, "discard").await?;
        }
        let one = async |at: usize| {
            let (clone, state) = (server.path(&format!("clone-{at}")), server.path("no-state"));
            bare::output(bench.command("git").args(["clone", "--depth", "1", url]).arg(&clone).envs(host.env()))
                .await?;
            Engine { bench, folder: clone.join(format!("w{at}")), state, env: Vec::new() }.plan().await?;
            anyhow::Ok(tokio::fs::remove_dir_all(clone).await?)
        };
        settle().await;
        let (bare, ()) = timed(stream::iter(0..WORKSPACES).map(one).buffer_unordered(SLOTS).try_collect()).await?;
        if release > 1 {
            times.add(ours, bare);
        }
    }
    times.print("A push to a module that 50 workspaces share, until all plans are ready", "ms", Target::AtMost(0.6));
    Ok(())
}
