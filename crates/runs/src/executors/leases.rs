//! Renews leases, and ends the jobs whose lease or deadline has passed.
//!
//! Invariant: after a server or database outage, every lease gets a full period to renew.

use std::time::Duration;

use furrow_model::ids::{JobId, WorkspaceId};
use furrow_model::protocol::Order;
use furrow_model::run::lifecycle::{Event, StepKind};
use furrow_model::{Problem, ProblemCode};
use furrow_platform::{Error, Result, installation};
use furrow_tenancy::workspaces;

use super::finish;
use crate::jobs::{JobAccess, JobStatus};
use crate::{Runs, runs};

/// Renews the lease, then waits up to a quarter of it for an order other than `known`.
pub async fn heartbeat(app: &Runs, job: JobAccess, known: Order) -> Result<Order> {
    let lease = app.settings.lease;
    let mut watch = app.wakeups.watch(job.id.uuid(), (lease / 4).min(Duration::from_secs(25)));
    loop {
        let current = sqlx::query!(
            "UPDATE jobs SET lease_expires_at = now() + make_interval(secs => $2) WHERE id = $1
             RETURNING status, executor_order",
            job.id.uuid(),
            lease.as_secs_f64(),
        );
        let current = current.fetch_optional(&app.db).await?.ok_or(Error::JobEnded)?;
        match current.status {
            JobStatus::Revoked => return Ok(Order::Kill),
            JobStatus::Running if current.executor_order == known && watch.woken().await => {}
            JobStatus::Running => return Ok(current.executor_order),
            _ => return Err(Error::JobEnded),
        }
    }
}

pub async fn watch_leases(app: Runs) {
    let period = (app.settings.lease / 8).min(Duration::from_secs(5));
    // The first check counts as following an outage, since executors could not reach this server before it started.
    let mut outage = true;
    loop {
        outage = match expire_overdue(&app, outage).await {
            Ok(()) => false,
            Err(error) => {
                tracing::warn!("Leases were not checked. {error}");
                true
            }
        };
        tokio::time::sleep(period).await;
    }
}

/// Ends the jobs whose lease or deadline has passed. After an `outage`, every job first gets a full lease in which to
/// report again.
pub async fn expire_overdue(app: &Runs, outage: bool) -> Result<()> {
    let mut tx = app.db.begin().await?;
    // A long gap since the last check by any server also counts as an outage. A frozen process or a suspended machine
    // causes such a gap.
    if installation::record_lease_check(&mut tx, app.settings.lease / 2).await? || outage {
        sqlx::query!(
            "UPDATE jobs SET lease_expires_at = now() + make_interval(secs => $1),
                             deadline = greatest(deadline, now() + make_interval(secs => $1))
             WHERE ended_at IS NULL",
            app.settings.lease.as_secs_f64(),
        )
        .execute(&mut *tx)
        .await?;
    }
    tx.commit().await?;

    // This compares with the time of the last check rather than `now()`, so that a pause at this point expires nothing.
    let overdue = sqlx::query!(
        "SELECT j.id, j.workspace_id FROM jobs j, installation i
         WHERE j.ended_at IS NULL AND least(j.deadline, CASE WHEN j.status = 'running' THEN j.lease_expires_at END) < i.swept_at"
    );
    for job in overdue.fetch_all(&app.db).await? {
        expire(app, job.workspace_id, job.id).await?;
    }
    Ok(())
}

async fn expire(app: &Runs, workspace: WorkspaceId, id: JobId) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, workspace).await?;
    let job = sqlx::query!(
        r#"SELECT j.run_id, j.status, j.executor_order, j.timed_out, j.pod_note, s.kind, j.deadline < now() AS "late!",
                  coalesce(j.lease_expires_at < now(), false) AS "silent!"
           FROM jobs j JOIN steps s ON s.id = j.step_id WHERE j.id = $1 FOR NO KEY UPDATE OF j"#,
        id.uuid()
    );
    let Some(job) = job.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let (event, mut problem) = match job.status {
        JobStatus::Queued if job.late => (Event::Failed, never_claimed_problem(app, job.kind)),
        JobStatus::Running if job.late && !job.silent && job.executor_order == Order::Continue => {
            sqlx::query!("UPDATE jobs SET timed_out = true WHERE id = $1", id.uuid()).execute(&mut *tx).await?;
            crate::jobs::interrupt(app, &mut tx, job.run_id).await?;
            return Ok(tx.commit().await?);
        }
        JobStatus::Running if (job.late || job.silent) && job.timed_out && job.kind == StepKind::Plan => {
            (Event::Failed, finish::time_limit(app, job.kind))
        }
        JobStatus::Running if job.late || job.silent => (Event::Lost, lost_problem(job.kind)),
        _ => return Ok(()),
    };
    if !job.pod_note.is_empty() {
        problem.detail += &format!("\n\nKubernetes says of its pod: {}", job.pod_note);
    }
    tracing::warn!(run = %job.run_id, "{}", problem.summary);
    runs::advance(app, &mut tx, row, job.run_id, event, Some(problem)).await?;
    Ok(tx.commit().await?)
}

fn never_claimed_problem(app: &Runs, kind: StepKind) -> Problem {
    let limit = humantime::format_duration(app.run_settings.queue_timeout);
    let detail = format!("It waited for {limit}. Check that an executor is running, then start a new run.");
    Problem::new(ProblemCode::TimedOut, format!("No executor took the {kind}"), detail)
}

fn lost_problem(kind: StepKind) -> Problem {
    let detail = match kind {
        StepKind::Plan => {
            "It stopped answering. Nothing was changed. Check its log and its memory, then start a new run."
        }
        StepKind::Apply => {
            "It stopped answering, and may have changed things that are not in the state. \
             The apply is not repeated, and the workspace stays locked until a person has checked. \
             If the executor reaches the server again, the state that it has becomes a recovery candidate."
        }
    };
    Problem::new(ProblemCode::ExecutorLost, format!("The executor was lost during the {kind}"), detail)
}
