//! Copies a run's progress to its workspace: the run's status, what it applied, and the time of the last activity.

use furrow_model::StateBackend;
use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::{Result, Tx};
use furrow_tenancy::workspaces::{ApplyRecord, RowLock};
use uuid::Uuid;

use super::facts::RunFacts;
use crate::StatusChange;

/// Updates the workspace after the status of one of its runs has changed.
pub(super) async fn after_status_change(tx: &mut Tx, change: &StatusChange, run: &RunFacts) -> Result<()> {
    let has_succeeded = matches!(change.to, RunStatus::Applied | RunStatus::PlannedAndFinished);
    if run.is_current {
        change.row.set_run_status(tx, change.to).await?;
        if has_succeeded || change.to == RunStatus::Applying {
            record_apply(tx, change.row, change.run, has_succeeded).await?;
        }
    }
    if run.has_idle_limit && change.to.is_final() && change.origin.is_activity(change.plan_only) {
        change.row.record_activity(tx).await?;
    }
    Ok(())
}

/// Called when an apply starts, and when a run has applied or found nothing to do.
///
/// While an apply is under way, and after one that failed, no code describes what exists and the number of resources
/// is unknown. So those values are cleared at the start, and set again only on success.
async fn record_apply(tx: &mut Tx, row: RowLock, id: RunId, has_succeeded: bool) -> Result<()> {
    let run = sqlx::query!(
        r#"SELECT spec, has_changes, lock_file, installed, resources_after, module_version_ids AS "module_versions: Vec<Uuid>" FROM runs WHERE id = $1"#,
        id.uuid()
    );
    let run = run.fetch_one(&mut *tx).await?;
    let options = &run.spec.options;
    if let Some(command) = run.spec.state_command() {
        // As after an upload of a state, no code is known to match it, so a drift repair must not act on it.
        let own_backend_resources = (run.spec.state_backend == Some(StateBackend::Own)).then_some(None);
        let is_unchanged = has_succeeded && !command.moves_state() && !run.has_changes;
        let record = ApplyRecord {
            baseline: Some(None),
            module_versions: None,
            provider_lock_file: None,
            installed: None,
            own_backend_resources,
        };
        return if is_unchanged { Ok(()) } else { row.record_apply(tx, record).await };
    }
    let has_destroyed_all = has_succeeded && options.destroy && !options.is_partial();
    let applies_code = !options.refresh_only;
    let record = ApplyRecord {
        baseline: applies_code.then_some((has_succeeded && !options.destroy).then_some(id)),
        module_versions: applies_code.then_some(if has_destroyed_all { Vec::new() } else { run.module_versions }),
        provider_lock_file: run.lock_file,
        installed: applies_code.then(|| run.installed.filter(|_| !has_destroyed_all).unwrap_or(serde_json::json!([]))),
        own_backend_resources: (run.spec.state_backend == Some(StateBackend::Own))
            .then_some(run.resources_after.filter(|_| has_succeeded)),
    };
    row.record_apply(tx, record).await
}
