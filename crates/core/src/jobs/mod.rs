//! Jobs: one step of a run, handed to one executor under a lease.
//!
//! Invariant: a job's tokens end with the job. Those of an apply that was lost can still add to its log and offer
//! state for recovery, and nothing else.

mod claim;
mod leases;
mod order;
mod reports;

use std::time::Duration;

pub use claim::claim;
use furrow_model::ids::{JobId, RunId, StepId, WorkspaceId};
use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::Order;
pub use leases::heartbeat;
pub(crate) use leases::watch_leases;
pub use reports::{bind, bundle, finish, store_artifact, store_lock_file, store_secrets, upload};

use crate::signing::Purpose;
use crate::wakeups::wake;
use crate::{App, Error, Result, Tx, workspaces};

/// The database decides when a job's token ends. This only bounds how late a lost apply may hand in its state.
const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

const APPLY_PRIORITY: i32 = 10;
/// For the plans of drift checks and repairs.
pub(crate) const LAST_PRIORITY: i32 = 40;

furrow_model::text_enum! {
    pub enum JobStatus {
        Queued = "queued",
        Running = "running",
        Ended = "ended",
        /// Its lease ran out, or it could not save its state.
        Lost = "lost",
        /// Force-canceled.
        Revoked = "revoked",
    }
}

/// Proof that the caller holds a token of this job.
#[derive(Clone, Copy, Debug)]
pub struct JobAccess {
    pub(crate) id: JobId,
    pub(crate) step_id: StepId,
    pub(crate) run_id: RunId,
    pub(crate) workspace_id: WorkspaceId,
    pub(crate) kind: StepKind,
    pub(crate) status: JobStatus,
}

impl JobAccess {
    pub(crate) async fn verify(app: &App, purpose: Purpose, token: &str) -> Result<Self> {
        let (id, _): (JobId, String) = app.signer.verify(purpose, token)?;
        let job = sqlx::query_as!(
            Self,
            "SELECT j.id, j.step_id, j.run_id, j.workspace_id, s.kind, j.status
             FROM jobs j JOIN steps s ON s.id = j.step_id WHERE j.id = $1",
            id.uuid()
        );
        job.fetch_optional(&app.db).await?.ok_or(Error::JobEnded)
    }

    pub(crate) fn require_running(&self) -> Result<()> {
        if self.status == JobStatus::Running { Ok(()) } else { Err(Error::JobEnded) }
    }

    /// What a lost apply has to tell is all that anyone will learn of it.
    pub(crate) fn require_heard(&self) -> Result<()> {
        let cut_off = matches!(self.status, JobStatus::Lost | JobStatus::Revoked);
        if cut_off && self.kind == StepKind::Apply { Ok(()) } else { self.require_running() }
    }

    pub(crate) fn require_apply(&self) -> Result<()> {
        if self.kind == StepKind::Apply { Ok(()) } else { Err(Error::Forbidden("A plan cannot write state.".into())) }
    }

    /// The job as it is under its row lock.
    pub(crate) async fn locked(self, tx: &mut Tx) -> Result<Self> {
        let status = sqlx::query_scalar!("SELECT status FROM jobs WHERE id = $1 FOR NO KEY UPDATE", self.id.uuid());
        Ok(Self { status: status.fetch_optional(tx).await?.ok_or(Error::JobEnded)?, ..self })
    }

    /// The same, for a transaction that goes on to change the run or its workspace.
    pub(crate) async fn locked_with_workspace(self, tx: &mut Tx) -> Result<Self> {
        workspaces::lock_row(tx, self.workspace_id).await?;
        self.locked(tx).await
    }
}

/// Checks the token that an executor reports with.
pub async fn authenticate(app: &App, token: &str) -> Result<JobAccess> {
    JobAccess::verify(app, Purpose::Job, token).await
}

/// Where the engine that holds this token reaches the server. `None` for any other token.
pub fn address_for_engine(app: &App, token: &str) -> Option<String> {
    app.signer.verify::<(JobId, String)>(Purpose::JobState, token).ok().map(|(_, address)| address)
}

pub(crate) async fn queue(
    app: &App,
    tx: &mut Tx,
    run: RunId,
    kind: StepKind,
    plan_only: bool,
    yields: bool,
) -> Result<()> {
    let priority = match kind {
        StepKind::Apply => APPLY_PRIORITY,
        StepKind::Plan if yields => LAST_PRIORITY,
        StepKind::Plan if plan_only => 30,
        StepKind::Plan => 20,
    };
    let pool = sqlx::query_scalar!(
        "INSERT INTO jobs (id, step_id, run_id, workspace_id, organization_id, pool_id, priority, deadline)
         SELECT $1, s.id, r.id, w.id, w.organization_id, r.pool_id, $4, now() + make_interval(secs => $5)
         FROM runs r JOIN steps s ON s.run_id = r.id JOIN workspaces w ON w.id = r.workspace_id
         WHERE r.id = $2 AND s.kind = $3 RETURNING pool_id",
        JobId::generate().uuid(),
        run.uuid(),
        kind.as_str(),
        priority,
        app.settings.queue_timeout.as_secs_f64(),
    );
    let pool = pool.fetch_one(&mut *tx).await?;
    wake(tx, pool).await
}

/// Asks the run's executor to stop the engine, and gives it the grace period and a lease to do so.
pub(crate) async fn interrupt(app: &App, tx: &mut Tx, run: RunId) -> Result<()> {
    let job = sqlx::query_scalar!(
        "UPDATE jobs SET executor_order = $2, deadline = now() + make_interval(secs => $3)
         WHERE run_id = $1 AND ended_at IS NULL AND executor_order <> $2 RETURNING id",
        run.uuid(),
        Order::Interrupt.as_str(),
        (app.settings.cancel_grace + 2 * app.settings.lease).as_secs_f64(),
    );
    match job.fetch_optional(&mut *tx).await? {
        Some(job) => wake(tx, job.uuid()).await,
        None => Ok(()),
    }
}

/// Ends the run's open job, if it has one.
pub(crate) async fn end(app: &App, tx: &mut Tx, run: RunId, status: JobStatus) -> Result<()> {
    let job = sqlx::query!(
        "UPDATE jobs j SET status = $2, ended_at = now() FROM steps s WHERE j.run_id = $1 AND ended_at IS NULL AND s.id = step_id
         RETURNING j.id, pool_id, is_launched, s.kind, extract(epoch FROM now() - claimed_at)::float8 AS seconds",
        run.uuid(),
        status.as_str(),
    );
    let Some(job) = job.fetch_optional(&mut *tx).await? else { return Ok(()) };
    job.seconds.into_iter().for_each(|seconds| app.metrics.job_ended(job.kind, seconds));
    if job.is_launched {
        wake(tx, job.pool_id).await?;
    }
    wake(tx, job.id.uuid()).await
}
