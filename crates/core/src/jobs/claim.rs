//! Handing jobs to executors.

use std::time::Duration;

use furrow_model::ids::JobId;
use furrow_model::lifecycle::{Event, StepKind};
use furrow_model::protocol::{Claim, Job, Stream};
use furrow_model::{Problem, ProblemCode};

use super::TOKEN_LIFETIME;
use crate::signing::Purpose;
use crate::wakeups::JOB_QUEUED;
use crate::{App, Error, Result, Tx, logs, runs};

/// Below the idle timeout of common load balancers.
const LONG_POLL: Duration = Duration::from_secs(25);

/// Proof that the caller may take jobs.
pub struct Pool(());

/// For the executor that a server starts beside itself.
pub fn local_pool_token(app: &App) -> String {
    app.signer.sign(Purpose::LocalPool, (), Duration::from_secs(10 * 365 * 24 * 3600))
}

pub fn authenticate_pool(app: &App, token: &str) -> Result<Pool> {
    app.signer.verify(Purpose::LocalPool, token).map(Pool)
}

enum Attempt {
    Claimed(Box<Job>),
    /// There is work, but another transaction has its workspace for the moment.
    Busy,
    Idle,
}

/// Waits a while for a job, and starts its lease.
pub async fn claim(app: &App, _pool: &Pool, claim: &Claim) -> Result<Option<Job>> {
    let mut watch = app.wakeups.watch(JOB_QUEUED, LONG_POLL);
    loop {
        let mut tx = app.db.begin().await?;
        let attempt = attempt(app, &mut tx, claim).await?;
        tx.commit().await?;
        match attempt {
            Attempt::Claimed(job) => return Ok(Some(*job)),
            // Nobody announces that a row lock was released.
            Attempt::Busy => tokio::time::sleep(Duration::from_millis(10)).await,
            Attempt::Idle if watch.woken().await => {}
            Attempt::Idle => return Ok(None),
        }
    }
}

async fn attempt(app: &App, tx: &mut Tx, claim: &Claim) -> Result<Attempt> {
    let unanswered = sqlx::query_scalar!(
        "SELECT id FROM jobs WHERE status = 'running' AND ticket = $1 AND executor_id = $2",
        claim.ticket,
        claim.executor.uuid(),
    );
    if let Some(job) = unanswered.fetch_optional(&mut *tx).await? {
        return Ok(Attempt::Claimed(describe(app, tx, job).await?.into()));
    }

    let next = sqlx::query!(
        r#"SELECT j.id, j.run_id, s.kind, w.state_version_id,
                  w.state_version_id IS DISTINCT FROM r.state_version_id AS "state_moved!"
           FROM jobs j JOIN workspaces w ON w.id = j.workspace_id JOIN runs r ON r.id = j.run_id
           JOIN steps s ON s.id = j.step_id
           WHERE j.status = 'queued' ORDER BY j.priority, j.created_at
           LIMIT 1 FOR NO KEY UPDATE OF w, j SKIP LOCKED"#
    );
    let Some(next) = next.fetch_optional(&mut *tx).await? else {
        let waiting = sqlx::query!("SELECT id FROM jobs WHERE status = 'queued' LIMIT 1").fetch_optional(tx).await?;
        return Ok(if waiting.is_some() { Attempt::Busy } else { Attempt::Idle });
    };
    if next.kind == StepKind::Apply && next.state_moved {
        let detail = "The state has changed since the plan was made, so nothing was applied. Start a new run.";
        let problem = Problem::new(ProblemCode::StalePlan, "The plan is out of date", detail);
        runs::advance(app, tx, next.run_id, Event::Failed, Some(problem)).await?;
        return Ok(Attempt::Busy);
    }

    runs::advance(app, tx, next.run_id, Event::Claimed, None).await?;
    let settings = &app.settings;
    let time_limit = if next.kind == StepKind::Plan { settings.plan_timeout } else { settings.apply_timeout };
    sqlx::query!(
        "WITH pinned AS (UPDATE runs SET state_version_id = $7 WHERE id = $6)
         UPDATE jobs SET status = 'running', executor_id = $2, ticket = $3, claimed_at = now(),
             lease_expires_at = now() + make_interval(secs => $4), deadline = now() + make_interval(secs => $5)
         WHERE id = $1",
        next.id.uuid(),
        claim.executor.uuid(),
        claim.ticket,
        settings.lease.as_secs_f64(),
        time_limit.as_secs_f64(),
        next.run_id.uuid(),
        next.state_version_id.map(|version| version.uuid()),
    )
    .execute(&mut *tx)
    .await?;
    Ok(Attempt::Claimed(describe(app, tx, next.id).await?.into()))
}

async fn describe(app: &App, tx: &mut Tx, id: JobId) -> Result<Job> {
    let row = sqlx::query!(
        "SELECT j.step_id, s.kind, j.run_id, r.plan_only, r.spec, r.sealed_variables, r.binding, r.state_version_id,
                j.workspace_id, w.name AS workspace, w.organization_id, o.name AS organization
         FROM jobs j JOIN steps s ON s.id = j.step_id JOIN runs r ON r.id = j.run_id
         JOIN workspaces w ON w.id = j.workspace_id JOIN organizations o ON o.id = w.organization_id WHERE j.id = $1",
        id.uuid()
    );
    let row = row.fetch_one(&mut *tx).await?;
    Ok(Job {
        id,
        kind: row.kind,
        token: app.signer.sign(Purpose::Job, id, TOKEN_LIFETIME),
        state_token: app.signer.sign(Purpose::JobState, id, TOKEN_LIFETIME),
        run: row.run_id,
        organization: row.organization,
        organization_id: row.organization_id,
        workspace: row.workspace_id,
        workspace_name: row.workspace,
        plan_only: row.plan_only,
        spec: row.spec.0,
        variables: app.keys.unseal_json(row.run_id.uuid(), &row.sealed_variables.ok_or(Error::JobEnded)?)?,
        has_state: row.state_version_id.is_some(),
        binding: row.binding.map(|binding| binding.0),
        log_offset: logs::length(tx, row.step_id, Stream::Log).await?,
        events_offset: logs::length(tx, row.step_id, Stream::Events).await?,
        lease_seconds: app.settings.lease.as_secs(),
        grace_seconds: app.settings.cancel_grace.as_secs(),
    })
}
