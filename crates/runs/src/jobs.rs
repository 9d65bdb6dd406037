//! A job is one step of a run, handed to one executor under a lease.
//!
//! Invariant: a job's tokens stop working when the job ends. The tokens of a lost apply can still append to its log and
//! submit state for recovery, but nothing else.

use std::time::Duration;

use furrow_model::ids::{JobId, RunId, StepId, WorkspaceId};
use furrow_model::protocol::Order;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::signing::Purpose;
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::workspaces::{self, RowLock};

use crate::Runs;

/// A token's validity is decided by its job's status. This lifetime only limits how late a lost apply may submit its
/// state.
pub(crate) const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) const APPLY_PRIORITY: i32 = 10;
/// The priority of the plans of drift checks, repairs and previews. Jobs with lower numbers are claimed first.
pub(crate) const DRIFT_PRIORITY: i32 = 40;

furrow_model::text_enum! {
    pub enum JobStatus {
        Queued = "queued",
        Running = "running",
        Ended = "ended",
        /// The job's lease ran out, or the job could not save its state.
        Lost = "lost",
        /// The run was force-canceled.
        Revoked = "revoked",
    }
}

/// Proof that the caller holds a token of this job.
#[derive(Clone, Copy, Debug)]
pub struct JobAccess {
    pub id: JobId,
    pub step_id: StepId,
    pub run_id: RunId,
    pub workspace_id: WorkspaceId,
    pub kind: StepKind,
    pub status: JobStatus,
}

impl JobAccess {
    pub async fn verify(app: &Runs, purpose: Purpose, token: &str) -> Result<Self> {
        let (id, _): (JobId, String) = app.signer.verify(purpose, token)?;
        Self::load(app, id).await
    }

    /// For a caller that has verified one of the job's tokens.
    pub(crate) async fn load(app: &Runs, id: JobId) -> Result<Self> {
        let job = sqlx::query_as!(
            Self,
            "SELECT j.id, j.step_id, j.run_id, j.workspace_id, s.kind, j.status
             FROM jobs j JOIN steps s ON s.id = j.step_id WHERE j.id = $1",
            id.uuid()
        );
        job.fetch_optional(&app.db).await?.ok_or(Error::JobEnded)
    }

    pub fn require_running(&self) -> Result<()> {
        if self.status == JobStatus::Running { Ok(()) } else { Err(Error::JobEnded) }
    }

    /// Accepts reports from a lost or revoked apply too, because they are the only record of what it changed.
    pub fn require_running_or_lost_apply(&self) -> Result<()> {
        let cut_off = matches!(self.status, JobStatus::Lost | JobStatus::Revoked);
        if cut_off && self.kind == StepKind::Apply { Ok(()) } else { self.require_running() }
    }

    pub fn require_apply(&self) -> Result<()> {
        if self.kind == StepKind::Apply { Ok(()) } else { Err(Error::Forbidden("A plan cannot write state.".into())) }
    }

    /// Locks the job's row, and reloads its status.
    pub async fn locked(self, tx: &mut Tx) -> Result<Self> {
        let status = sqlx::query_scalar!("SELECT status FROM jobs WHERE id = $1 FOR NO KEY UPDATE", self.id.uuid());
        Ok(Self { status: status.fetch_optional(tx).await?.ok_or(Error::JobEnded)?, ..self })
    }

    /// Locks the workspace's row and then the job's, for a transaction that goes on to change the run or its workspace.
    pub async fn lock_with_workspace(self, tx: &mut Tx) -> Result<(RowLock, Self)> {
        let row = workspaces::lock_row(tx, self.workspace_id).await?;
        Ok((row, self.locked(tx).await?))
    }

    /// Like [`Self::lock_with_workspace`], and fails unless the job is still running.
    pub async fn lock_while_running(self, tx: &mut Tx) -> Result<RowLock> {
        let (row, job) = self.lock_with_workspace(tx).await?;
        job.require_running().map(|()| row)
    }
}

/// Verifies the token that an executor sends with its reports.
pub async fn authenticate(app: &Runs, token: &str) -> Result<JobAccess> {
    JobAccess::verify(app, Purpose::Job, token).await
}

/// Returns the job that an executor's token is for, without asking the database for the job's status.
pub fn id_in_token(app: &Runs, token: &str) -> Result<JobId> {
    app.signer.verify::<(JobId, String)>(Purpose::Job, token).map(|(id, _)| id)
}

/// Returns the address at which the engine with this state token reaches the server, or `None` for any other token.
pub fn address_for_engine(app: &Runs, token: &str) -> Option<String> {
    app.signer.verify::<(JobId, String)>(Purpose::JobState, token).ok().map(|(_, address)| address)
}

pub async fn queue(
    app: &Runs,
    tx: &mut Tx,
    run: RunId,
    kind: StepKind,
    plan_only: bool,
    is_low_priority: bool,
) -> Result<()> {
    let priority = match kind {
        StepKind::Apply => APPLY_PRIORITY,
        StepKind::Plan if is_low_priority => DRIFT_PRIORITY,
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
        app.run_settings.queue_timeout.as_secs_f64(),
    );
    let pool = pool.fetch_one(&mut *tx).await?;
    wake(tx, pool).await
}

/// Asks the run's executor to stop the engine. The job's new deadline is the grace period plus two leases from now.
pub async fn interrupt(app: &Runs, tx: &mut Tx, run: RunId) -> Result<()> {
    let job = sqlx::query_scalar!(
        "UPDATE jobs SET executor_order = $2, deadline = now() + make_interval(secs => $3)
         WHERE run_id = $1 AND ended_at IS NULL AND executor_order <> $2 RETURNING id",
        run.uuid(),
        Order::Interrupt.as_str(),
        (app.run_settings.cancel_grace + 2 * app.settings.lease).as_secs_f64(),
    );
    match job.fetch_optional(&mut *tx).await? {
        Some(job) => wake(tx, job.uuid()).await,
        None => Ok(()),
    }
}
