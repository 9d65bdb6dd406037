//! Tells a pool's launcher which jobs to start a Kubernetes Job for.
//!
//! Invariant: a job stays queued until its pod claims it. A launcher therefore holds no lease, and can be restarted or
//! run twice.

use std::time::Duration;

use furrow_model::ids::{JobId, PoolId};
use furrow_model::protocol::pods::{self, Launch, LaunchRequest, Launches, PodProblem};
use furrow_model::run::lifecycle::Event;
use furrow_model::{Problem, ProblemCode};
use furrow_platform::signing::Purpose;
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result};
use furrow_tenancy::pools::tokens::PoolCredential;
use furrow_tenancy::pools::{self, LOCAL};
use furrow_tenancy::workspaces;

use crate::jobs::{DRIFT_PRIORITY, JobStatus};
use crate::{Runs, runs};

const MAX_WAIT_SECONDS: u64 = 25;
const MAX_NOTE_CHARS: usize = 4000;

fn require_launcher(credential: &PoolCredential) -> Result<()> {
    if credential.only.is_some() || credential.pool == LOCAL { Err(Error::Unauthenticated) } else { Ok(()) }
}

/// Marks queued jobs as launched up to the pool's limit, and returns all launched jobs that have not ended.
async fn assign_launches(app: &Runs, credential: &PoolCredential) -> Result<Launches> {
    let mut tx = app.db.begin().await?;
    credential.confirm(&mut tx).await?;
    let pool = pools::lock_for_launcher(app, &mut tx, credential.pool).await?;
    sqlx::query!(
        "WITH open AS (SELECT workspace_id, priority FROM jobs WHERE pool_id = $1 AND is_launched AND ended_at IS NULL),
              waiting AS (
                  SELECT id, priority, created_at, row_number() OVER (PARTITION BY priority ORDER BY created_at) AS place,
                         row_number() OVER (PARTITION BY workspace_id ORDER BY priority, created_at)
                             + (SELECT count(*) FROM open WHERE workspace_id = j.workspace_id) AS share
                  FROM jobs j WHERE pool_id = $1 AND status = 'queued' AND NOT is_launched)
         UPDATE jobs SET is_launched = true WHERE id IN (
             SELECT id FROM waiting
             WHERE priority < $3 OR place + (SELECT count(*) FROM open WHERE priority >= $3) <= greatest(1, $2 / 2)
             ORDER BY priority, share, created_at LIMIT greatest(0, $2 - (SELECT count(*) FROM open)))",
        credential.pool,
        pool.max_launches,
        DRIFT_PRIORITY,
    )
    .execute(&mut *tx)
    .await?;
    let open = sqlx::query!(
        "SELECT id, run_id, status FROM jobs WHERE pool_id = $1 AND is_launched AND ended_at IS NULL",
        credential.pool
    );
    let open = open.fetch_all(&mut *tx).await?;
    tx.commit().await?;
    let sign = |job| {
        app.signer.sign(Purpose::Launch, (job, credential.token, credential.pool), app.run_settings.queue_timeout)
    };
    let jobs = open.into_iter().map(|it| Launch {
        job: it.id,
        run: it.run_id,
        token: (it.status == JobStatus::Queued).then(|| sign(it.id)),
    });
    let template = pods::read_template(&pool.pod_template).map_err(Error::Conflict)?;
    Ok(Launches { pool: PoolId::from(credential.pool), template, jobs: jobs.collect() })
}

/// Returns the pool's launched jobs. First waits a while for one that the launcher does not know about.
pub async fn poll_launches(app: &Runs, credential: &PoolCredential, request: &LaunchRequest) -> Result<Launches> {
    require_launcher(credential)?;
    let mut watch =
        app.wakeups.watch(credential.pool, Duration::from_secs(request.patience_seconds.min(MAX_WAIT_SECONDS)));
    loop {
        let launches = assign_launches(app, credential).await?;
        let has_new_job = launches.jobs.iter().any(|it| it.token.is_some() && !request.known.contains(&it.job));
        if has_new_job || !watch.woken().await {
            return Ok(launches);
        }
    }
}

/// Records a problem with a job's pod. A final problem fails the run only while the job is queued. A claimed job is
/// left to its lease, since its executor may still be working whatever Kubernetes reports.
pub async fn report(app: &Runs, credential: &PoolCredential, id: JobId, pod_problem: PodProblem) -> Result<()> {
    require_launcher(credential)?;
    let workspace =
        sqlx::query_scalar!("SELECT workspace_id FROM jobs WHERE id = $1 AND pool_id = $2", id.uuid(), credential.pool);
    let Some(workspace) = workspace.fetch_optional(&app.db).await? else { return Ok(()) };
    let reason =
        String::from_iter(pod_problem.reason.chars().filter(|&c| c == '\n' || !c.is_control()).take(MAX_NOTE_CHARS));
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, workspace).await?;
    let job = sqlx::query!(
        "UPDATE jobs SET pod_note = $2 WHERE id = $1 AND is_launched AND ended_at IS NULL RETURNING run_id, status",
        id.uuid(),
        reason
    );
    match job.fetch_optional(&mut *tx).await? {
        Some(job) if pod_problem.is_final && job.status == JobStatus::Queued => {
            let detail = format!(
                "{reason}\n\nNothing was changed. Correct the pool's pod template or the cluster, then start a new run."
            );
            let problem = Problem::new(ProblemCode::PodFailed, "Its pod could not start", detail);
            runs::advance(app, &mut tx, row, job.run_id, Event::Failed, Some(problem)).await?;
        }
        Some(job) => wake(&mut tx, job.run_id.uuid()).await?,
        None => {}
    }
    Ok(tx.commit().await?)
}
