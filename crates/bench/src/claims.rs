//! Measures the job queue alone. Simulated executors claim jobs over HTTP and finish them at once. The baseline is
//! pgbench on the same Postgres.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future, stream};
use serde_json::{Value, json};

use crate::bare::{self, Repository};
use crate::context::Bench;
use crate::figures::{Samples, Target, timed};
use crate::server::{Server, send, text};

const EXECUTORS: usize = 500;
const JOBS: usize = 2000;
/// The number of pgbench's clients, which equals the size of a server's connection pool.
const CONNECTIONS: usize = 16;

const TABLE: &str = "
    DROP TABLE IF EXISTS bare_jobs;
    CREATE TABLE bare_jobs (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'queued');
    CREATE INDEX ON bare_jobs (id) WHERE status = 'queued';";

const SCRIPT: &str = r"
UPDATE bare_jobs SET status = 'running'
    WHERE id = (SELECT id FROM bare_jobs WHERE status = 'queued' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id \gset
UPDATE bare_jobs SET status = 'ended' WHERE id = :id;
";

async fn pgbench(bench: &Bench, server: &Server<'_>) -> Result<f64> {
    server.sql(&format!("{TABLE} INSERT INTO bare_jobs SELECT generate_series(1, {JOBS}); ANALYZE bare_jobs")).await?;
    std::fs::write(server.path("claim.sql"), SCRIPT)?;
    let mut command = bench.command(bench.postgres.join("pgbench"));
    command.args(["--no-vacuum", "--protocol=prepared", "--jobs=2", "--file"]).arg(server.path("claim.sql"));
    command.args([format!("--client={CONNECTIONS}"), format!("--transactions={}", JOBS / CONNECTIONS)]);
    let printed = bare::output(command.arg(server.database()?)).await?;
    let rate = printed.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    rate.with_context(|| format!("pgbench gave no rate: {printed}"))
}

/// Claims and finishes jobs until `left`, the shared count of unclaimed jobs, reaches zero.
async fn simulate_executor(server: &Server<'_>, token: &str, executor: &str, left: &Cell<usize>) -> Result<()> {
    let url = |path| format!("{}/api/executor/v1/{path}", server.url);
    while let Some(fewer) = left.get().checked_sub(1) {
        left.set(fewer);
        let ticket = uuid::Uuid::new_v4();
        let claim = json!({"executor": executor, "ticket": ticket, "address": server.url, "is_last": false});
        let job: Value = send(server.http.post(url("claim")).bearer_auth(token).json(&claim)).await?.json().await?;
        let outcome = json!({"result": "planned", "changes": false, "counts": furrow_model::plan::Counts::default()});
        send(server.http.put(url("job/outcome")).bearer_auth(text(&job["token"])?).json(&outcome)).await?;
    }
    Ok(())
}

pub async fn measure(bench: &Bench) -> Result<()> {
    let server = &Server::start(bench, &["--local-slots=0"]).await?;
    let repository = Repository::create(bench, server.path("origin")).await?;
    repository.commit([("main.tf".into(), String::new())]).await?;
    let pool = text(&server.create("/organizations/acme/agent-pools", json!({"name": "simulated"})).await?["id"])?;
    let token = server.create(&format!("/agent-pools/{pool}/authentication-tokens"), json!({})).await?;
    let token = text(&token["attributes"]["token"])?;
    let (mut workspaces, mut executors) = (Vec::new(), Vec::new());
    for at in 0..EXECUTORS {
        let settings = json!({"execution-mode": "agent", "agent-pool-id": pool});
        workspaces.push(server.create_workspace(&format!("w{at}"), &repository.path, settings).await?);
        executors.push(furrow_model::ids::ExecutorId::generate().to_string());
    }
    let mut rates = Samples::default();
    for _ in 0..3 {
        let runs = stream::iter(workspaces.iter().cycle().take(JOBS));
        let runs = runs.map(|workspace| server.start_run(workspace, json!({"plan-only": true})));
        runs.buffer_unordered(8).try_collect::<Vec<_>>().await?;
        // Autovacuum would have done this if the queue had grown over minutes.
        server.sql("VACUUM ANALYZE").await?;
        let left = Cell::new(JOBS);
        let all = executors.iter().map(|executor| simulate_executor(server, &token, executor, &left));
        let (milliseconds, _) = timed(future::try_join_all(all)).await?;
        let open = server.sql("SELECT count(*) FROM runs WHERE status <> 'planned_and_finished'").await?;
        ensure!(open == "0", "{open} runs have not finished");
        rates.add(JOBS as f64 * 1000.0 / milliseconds, pgbench(bench, server).await?);
    }
    rates.print("Jobs claimed and finished by 500 simulated executors", "a second", Target::AtLeast(0.15));
    Ok(())
}
