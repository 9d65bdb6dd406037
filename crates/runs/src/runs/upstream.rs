//! Stops a run when a workspace that it depends on was not applied.

use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::{Event, RunStatus};
use furrow_model::{Problem, ProblemCode};
use furrow_platform::{Result, Tx};
use furrow_tenancy::workspaces::RowLock;

use crate::Runs;

/// Discards a pending run if a run that it waits for through a run trigger has failed, or was canceled or discarded.
pub async fn stop_if_upstream_failed(app: &Runs, tx: &mut Tx, row: RowLock, run: RunId) -> Result<()> {
    let failed = sqlx::query!(
        r#"SELECT w.name, u.status AS "status!: RunStatus" FROM upstream_runs u JOIN workspaces w ON w.id = u.workspace_id
           WHERE u.run_id = $1 AND u.is_by_run_trigger AND u.status IN ('errored', 'canceled', 'discarded') ORDER BY u.id LIMIT 1"#,
        run.uuid()
    );
    let Some(failed) = failed.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let detail = format!(
        "The run of {} ended as {}, so nothing was planned here. Its next run that ends well starts a new one here.",
        failed.name, failed.status
    );
    let problem =
        Problem::new(ProblemCode::UpstreamStopped, "A workspace that this one depends on was not applied", detail);
    super::advance(app, tx, row, run, Event::Discard, Some(problem)).await
}
