//! What a run task may do with its token: read its run's code and plan, and report a verdict.
//!
//! Invariant: the token is good for one result, and only until that result has ended.

use std::time::Duration;

use furrow_model::ids::TaskResultId;
use furrow_model::run::tasks::Status;
use furrow_platform::audit::AuditEntry;
use furrow_platform::signing::Purpose;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Run};
use furrow_tenancy::workspaces;

use super::outcomes::{self, NewOutcome};
use super::stages::{self, TIME_LIMIT};

/// How long a task can take in all, however often it reports progress.
pub(super) const MAX_TIME: Duration = Duration::from_secs(3600);

/// Proof that the caller holds the token of a result that is still open.
pub struct TaskAccess {
    pub result: TaskResultId,
    pub run: Run,
    task_name: String,
}

pub fn is_token(app: &Runs, token: &str) -> bool {
    app.signer.verify::<TaskResultId>(Purpose::RunTask, token).is_ok()
}

impl TaskAccess {
    pub async fn verify(app: &Runs, token: &str) -> Result<Self> {
        let result: TaskResultId = app.signer.verify(Purpose::RunTask, token)?;
        let stage =
            stages::containing(&mut *app.db.acquire().await?, result.uuid()).await?.ok_or(Error::Unauthenticated)?;
        let open = stage.results.into_iter().find(|it| it.id == result && it.status == Status::Running);
        let run = runs::load(app, &[stage.run_id.uuid()]).await?.pop();
        open.zip(run).map(|(it, run)| Self { result, run, task_name: it.task_name }).ok_or(Error::Unauthenticated)
    }

    pub fn audit(&self, action: &str) -> AuditEntry {
        AuditEntry::by_run(self.run.id, self.run.workspace_id, action).on(self.result, &self.task_name)
    }
}

pub struct Report {
    pub status: Status,
    /// `None` keeps what an earlier report has said.
    pub message: Option<String>,
    pub url: Option<String>,
    pub outcomes: Vec<NewOutcome>,
}

pub async fn report(app: &Runs, task: &TaskAccess, report: Report) -> Result<()> {
    if !matches!(report.status, Status::Running | Status::Passed | Status::Failed) {
        return Err(Error::invalid("status", "The status is running, passed or failed."));
    }
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, task.run.workspace_id).await?;
    let saved = sqlx::query!(
        "UPDATE task_results r SET status = $2, message = coalesce($3, message), url = coalesce($4, url), is_called = true, updated_at = now(),
             deadline = least(now() + make_interval(secs => $5), s.started_at + make_interval(secs => $6))
         FROM task_stages s WHERE s.id = r.stage_id AND r.id = $1 AND r.status = 'running'",
        task.result.uuid(),
        report.status.as_str(),
        report.message.as_deref().map(outcomes::as_text),
        report.url.as_deref().map(outcomes::as_link),
        TIME_LIMIT.as_secs_f64(),
        MAX_TIME.as_secs_f64(),
    );
    if saved.execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(Error::Unauthenticated);
    }
    outcomes::store(app, &mut tx, task.result, report.outcomes).await?;
    if report.status != Status::Running {
        task.audit("task-result.finish").with(serde_json::json!({"status": report.status})).record(&mut tx).await?;
    }
    stages::settle(app, &mut tx, row, task.result).await?;
    Ok(tx.commit().await?)
}
