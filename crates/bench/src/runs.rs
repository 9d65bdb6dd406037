//! Measures whole runs against the bare commands. Where runs are timed one by one, the first round warms up both sides
//! and is not counted.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use furrow_tools::PackageSet;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::json;

use crate::bare::{self, Engine, Repository};
use crate::context::Bench;
use crate::figures::{Samples, Target, print_amount, timed};
use crate::server::Server;

/// The default of `--local-slots`.
pub const SLOTS: usize = 4;

const AWS: &str = r#"
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "fake"
  secret_key                  = "fake"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_region_validation      = true
  skip_requesting_account_id  = true
}
resource "aws_sqs_queue" "jobs" { name = "jobs" }
"#;

/// Returns a configuration with one resource, which each new `release` replaces.
pub fn code(release: usize, more: &str) -> String {
    format!(
        "variable \"release\" {{ default = {release} }}\n\
         resource \"terraform_data\" \"app\" {{\n triggers_replace = var.release\n {more}\n}}\n\
         output \"id\" {{ value = terraform_data.app.id }}\n"
    )
}

/// Plans and applies a new commit in each round, in a repository that also holds `files`. Returns the plan times and
/// the apply times.
async fn measure_rounds(
    bench: &Bench,
    server: &Server<'_>,
    count: usize,
    files: impl IntoIterator<Item = (String, String)>,
    more: &str,
) -> Result<(Samples, Samples)> {
    let repository = Repository::create(bench, server.path("origin")).await?;
    repository.commit(files).await?;
    let workspace = server.create_workspace("app", &repository.path, json!({"working-directory": "app"})).await?;
    let (mut plans, mut applies, clone) = (Samples::default(), Samples::default(), server.path("clone"));
    let engine = Engine { bench, folder: clone.join("app"), state: server.path("state"), env: Vec::new() };
    for round in 0..=count {
        repository.commit([("app/main.tf".into(), code(round, more))]).await?;
        settle().await;
        let (plan, run) = timed(plan(server, &workspace)).await?;
        settle().await;
        let (apply, ()) = timed(apply(server, &run)).await?;
        settle().await;
        let (bare_plan, ()) = timed(repository.shallow_clone(&clone).and_then(|()| engine.plan())).await?;
        settle().await;
        let (bare_apply, ()) = timed(engine.apply()).await?;
        fs::remove_dir_all(&clone)?;
        if round > 0 {
            plans.add(plan, bare_plan);
            applies.add(apply, bare_apply);
        }
    }
    Ok((plans, applies))
}

pub async fn plan(server: &Server<'_>, workspace: &str) -> Result<String> {
    let run = server.start_run(workspace, json!({})).await?;
    server.wait(&run, "planned").await.map(|()| run)
}

async fn apply(server: &Server<'_>, run: &str) -> Result<()> {
    server.act(run, "apply").await?;
    server.wait(run, "applied").await
}

/// Pauses and flushes the disk, so that neither side pays for the other's clean-up or writes.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(200)).await;
    rustix::fs::sync();
}

pub async fn small(bench: &Bench) -> Result<()> {
    let server = Server::start(bench, &[]).await?;
    let (plans, applies) = measure_rounds(bench, &server, 15, [], "").await?;
    plans.print("Small repository: run created to plan ready", "ms", Target::AtMost(1.25));
    applies.print("Small repository: confirmed to applied", "ms", Target::AtMost(1.6));
    server.print_stage_times().await?;
    print_amount("Server and executor right after those runs, without Postgres", server.memory("Pss:")?, "MB", None);
    tokio::time::sleep(Duration::from_secs(15)).await;
    print_amount("The same when idle, 15 seconds later", server.memory("Pss:")?, "MB", Some(50.0));
    print_amount("Of that, not mapped from the program's files", server.memory("Anonymous:")?, "MB", None);
    Ok(())
}

pub async fn slow(bench: &Bench) -> Result<()> {
    let (server, pause) = (Server::start(bench, &[]).await?, r#"provisioner "local-exec" { command = "sleep 3" }"#);
    let (_, applies) = measure_rounds(bench, &server, 3, [], pause).await?;
    applies.print("An apply of three seconds: confirmed to applied", "ms", Target::AtMost(1.1));
    Ok(())
}

pub async fn large(bench: &Bench) -> Result<()> {
    // Each file has 10 KB, which git compresses to about half.
    let text = || String::from_iter((0..277).map(|_| format!("{}\n", uuid::Uuid::new_v4())));
    let files = (0..20_000).map(|at| (format!("data/{}/{at}.txt", at / 20), text()));
    let server = Server::start(bench, &[]).await?;
    let (plans, _) = measure_rounds(bench, &server, 5, files, "").await?;
    plans.print("20,000 files, 200 MB, one new commit: run created to plan ready", "ms", Target::AtMost(0.15));
    server.print_stage_times().await
}

pub async fn aws(bench: &Bench) -> Result<()> {
    let set = PackageSet::parse("bench-aws", include_str!("../../tools/locks/bench-aws.lock"))?;
    let (installed, folder) = (bench.toolbox.install(&set).await?, bench.folder()?);
    let [mirror, cache, root, settings] = ["mirror", "cache", "root", "tofurc"].map(|name| folder.path().join(name));
    [&mirror, &cache, &root].into_iter().try_for_each(fs::create_dir)?;
    let mut copy = bench.command("cp");
    copy.arg("-rL").arg(installed.join("plugins/registry.terraform.io")).arg(mirror.join("registry.opentofu.org"));
    bare::output(&mut copy).await?;
    fs::write(&settings, format!("provider_installation {{\n filesystem_mirror {{ path = {} }}\n}}\n", json!(mirror)))?;
    let env = [("TF_CLI_CONFIG_FILE", &settings), ("TF_PLUGIN_CACHE_DIR", &cache)];
    let env = env.map(|(name, path)| (name, path.display().to_string())).into();
    let engine = Engine { bench, folder: root.clone(), state: folder.path().join("state"), env };
    fs::write(root.join("main.tf"), AWS)?;
    engine.run(&["init"]).await?;

    let server = Server::start(bench, &[&format!("--provider-mirror={}", mirror.display())]).await?;
    let repository = Repository::create(bench, server.path("origin")).await?;
    let lock = ".terraform.lock.hcl";
    repository.commit([("main.tf".into(), AWS.into()), (lock.into(), fs::read_to_string(root.join(lock))?)]).await?;
    let (workspace, mut plans) =
        (server.create_workspace("app", &repository.path, json!({})).await?, Samples::default());
    for round in 0..=5 {
        settle().await;
        let (ours, run) = timed(plan(&server, &workspace)).await?;
        server.act(&run, "discard").await?;
        fs::remove_dir_all(root.join(".terraform"))?;
        settle().await;
        let (bare, ()) = timed(engine.plan()).await?;
        if round > 0 {
            plans.add(ours, bare);
        }
    }
    plans.print("AWS provider with a lock file: run created to plan ready", "ms", Target::AtMost(0.55));
    server.print_stage_times().await
}

pub async fn throughput(bench: &Bench) -> Result<()> {
    const WORKSPACES: usize = 50;
    const RUNS_PER_WORKSPACE: usize = 4;
    let server = &Server::start(bench, &[&format!("--local-slots={SLOTS}")]).await?;
    let repository = &Repository::create(bench, server.path("origin")).await?;
    repository.commit((0..WORKSPACES).map(|at| (format!("w{at}/main.tf"), code(0, "")))).await?;
    let mut workspaces = Vec::new();
    for name in (0..WORKSPACES).map(|at| format!("w{at}")) {
        let settings = json!({"working-directory": name, "auto-apply": true});
        workspaces.push(server.create_workspace(&name, &repository.path, settings).await?);
    }
    let mut rates = Samples::default();
    for releases in (0..3).map(|round| round * RUNS_PER_WORKSPACE..(round + 1) * RUNS_PER_WORKSPACE) {
        let ours = async {
            let mut runs = Vec::new();
            for release in releases.clone() {
                let attributes = json!({"variables": [{"key": "release", "value": release.to_string()}]});
                for workspace in &workspaces {
                    runs.push(server.start_run(workspace, attributes.clone()).await?);
                }
            }
            // Wait for the last run first, so that hardly any requests are made while the runs execute.
            stream::iter(runs.iter().rev()).then(|run| server.wait(run, "applied")).try_collect::<()>().await
        };
        let one = async |release: usize, at: usize| {
            let (clone, state) = (server.path(&format!("clone-{release}-{at}")), server.path(&format!("state-{at}")));
            let env = vec![("TF_VAR_release", release.to_string())];
            let engine = Engine { bench, folder: clone.join(format!("w{at}")), state, env };
            repository.shallow_clone(&clone).await?;
            engine.plan().await?;
            engine.apply().await?;
            anyhow::Ok(tokio::fs::remove_dir_all(clone).await?)
        };
        let all = releases.clone().flat_map(|release| (0..WORKSPACES).map(move |at| (release, at)));
        let bare = stream::iter(all).map(|(release, at)| one(release, at)).buffer_unordered(SLOTS).try_collect::<()>();
        let rate = |(milliseconds, ())| (WORKSPACES * RUNS_PER_WORKSPACE) as f64 * 60_000.0 / milliseconds;
        let ours = rate(timed(ours).await?);
        settle().await;
        rates.add(ours, rate(timed(bare).await?));
    }
    rates.print("200 runs over 50 workspaces, planned and applied, four at a time", "a minute", Target::AtLeast(0.85));
    Ok(())
}
