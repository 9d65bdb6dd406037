//! Which of a pool's jobs get a Kubernetes Job of their own.
//!
//! Invariant: a job stays queued until its pod claims it, so a launcher holds no lease and can be restarted or doubled.

use std::time::Duration;

use furrow_model::ids::{JobId, PoolId};
use furrow_model::lifecycle::Event;
use furrow_model::pods::{self, Inquiry, Launch, Launches, Trouble};
use furrow_model::{Problem, ProblemCode};

use super::LOCAL;
use super::tokens::Member;
use crate::jobs::{JobStatus, LAST_PRIORITY};
use crate::signing::Purpose;
use crate::wakeups::wake;
use crate::{App, Error, Result, runs, workspaces};

const MAX_PATIENCE_SECONDS: u64 = 25;
const MAX_NOTE_LETTERS: usize = 4000;

fn require_launcher(member: &Member) -> Result<()> {
    if member.only.is_some() || member.pool == LOCAL { Err(Error::Unauthenticated) } else { Ok(()) }
}

/// Fills the pool's free places, and lists the jobs that have one.
async fn settle(app: &App, member: &Member) -> Result<Launches> {
    let mut tx = app.db.begin().await?;
    member.confirm(&mut tx).await?;
    // Launchers take turns under this row's lock.
    let pool = sqlx::query!(
        "UPDATE pools SET launcher_seen_at = now() WHERE id = $1 RETURNING max_launches, sealed_pod_template",
        member.pool
    );
    let pool = pool.fetch_optional(&mut *tx).await?.ok_or(Error::Unauthenticated)?;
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
        member.pool,
        pool.max_launches,
        LAST_PRIORITY,
    )
    .execute(&mut *tx)
    .await?;
    let open = sqlx::query!(
        "SELECT id, run_id, status FROM jobs WHERE pool_id = $1 AND is_launched AND ended_at IS NULL",
        member.pool
    );
    let open = open.fetch_all(&mut *tx).await?;
    tx.commit().await?;
    let sign = |job| app.signer.sign(Purpose::Launch, (job, member.token, member.pool), app.settings.queue_timeout);
    let jobs = open.into_iter().map(|it| Launch {
        job: it.id,
        run: it.run_id,
        token: (it.status == JobStatus::Queued).then(|| sign(it.id)),
    });
    let template = pods::read_template(&super::unseal_template(app, member.pool, pool.sealed_pod_template)?)
        .map_err(Error::Conflict)?;
    Ok(Launches { pool: PoolId::from(member.pool), template, jobs: jobs.collect() })
}

/// Waits a while for a job that the launcher does not know of.
pub async fn inquire(app: &App, member: &Member, inquiry: &Inquiry) -> Result<Launches> {
    require_launcher(member)?;
    let mut watch =
        app.wakeups.watch(member.pool, Duration::from_secs(inquiry.patience_seconds.min(MAX_PATIENCE_SECONDS)));
    loop {
        let launches = settle(app, member).await?;
        let has_news = launches.jobs.iter().any(|it| it.token.is_some() && !inquiry.known.contains(&it.job));
        if has_news || !watch.woken().await {
            return Ok(launches);
        }
    }
}

/// A job that has been claimed is left to its lease, since its executor may be at work whatever Kubernetes thinks.
pub async fn report(app: &App, member: &Member, id: JobId, trouble: Trouble) -> Result<()> {
    require_launcher(member)?;
    let workspace =
        sqlx::query_scalar!("SELECT workspace_id FROM jobs WHERE id = $1 AND pool_id = $2", id.uuid(), member.pool);
    let Some(workspace) = workspace.fetch_optional(&app.db).await? else { return Ok(()) };
    let reason =
        String::from_iter(trouble.reason.chars().filter(|&c| c == '\n' || !c.is_control()).take(MAX_NOTE_LETTERS));
    let mut tx = app.db.begin().await?;
    workspaces::lock_row(&mut tx, workspace).await?;
    let job = sqlx::query!(
        "UPDATE jobs SET pod_note = $2 WHERE id = $1 AND is_launched AND ended_at IS NULL RETURNING run_id, status",
        id.uuid(),
        reason
    );
    match job.fetch_optional(&mut *tx).await? {
        Some(job) if trouble.is_final && job.status == JobStatus::Queued => {
            let detail = format!(
                "{reason}\n\nNothing was changed. Correct the pool's pod template or the cluster, then start a new run."
            );
            let problem = Problem::new(ProblemCode::PodFailed, "Its pod could not start", detail);
            runs::advance(app, &mut tx, job.run_id, Event::Failed, Some(problem)).await?;
        }
        Some(job) => wake(&mut tx, job.run_id.uuid()).await?,
        None => {}
    }
    Ok(tx.commit().await?)
}
