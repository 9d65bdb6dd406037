//! What automation does inside the transaction that changes a run. The crate `server` calls these.

use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::origin::Origin;
use furrow_platform::{Result, Tx};
use furrow_runs::{Runs, StatusChange};
use furrow_tenancy::workspaces::RowLock;

use crate::dependencies;
use crate::drift::{checks as drift_checks, repairs};
use crate::notifications::events;
use crate::policies::checks as policy_checks;

/// Returns why a run that has just planned must not apply by itself, if it must not.
pub async fn review_plan(app: &Runs, tx: &mut Tx, row: RowLock, run: RunId, origin: Origin) -> Result<Option<String>> {
    if origin == Origin::DriftRepair { repairs::review_repair_plan(app, tx, run, row.id()).await } else { Ok(None) }
}

/// Queues the notifications, run tasks, policy check and dependent runs that a run's new status calls for, and records the result
/// of a drift check or an auto-destroy.
pub async fn status_changed(app: &Runs, tx: &mut Tx, change: &StatusChange) -> Result<()> {
    let (run, workspace, status) = (change.run, change.row.id(), change.to);
    if !change.is_new_status() {
        return Ok(());
    }
    if change.may_notify {
        events::run_status_changed(app, tx, run, status).await?;
    }
    crate::run_tasks::stages::status_changed(tx, change).await?;
    dependencies::previews::status_changed(tx, change).await?;
    match status {
        RunStatus::PostPlanRunning => policy_checks::announce(tx, run).await?,
        RunStatus::PolicyChecking => policy_checks::queue(tx, change.organization, run).await?,
        RunStatus::PostPlanAwaitingDecision => {}
        _ if matches!(
            change.from,
            Some(RunStatus::PostPlanRunning | RunStatus::PostPlanAwaitingDecision | RunStatus::PolicyChecking)
        ) =>
        {
            policy_checks::cancel_if_queued(tx, run).await?
        }
        _ => {}
    }
    if !status.is_final() {
        return Ok(());
    }

    if !change.plan_only {
        dependencies::run_ended(tx, change).await?;
    }
    match change.origin {
        Origin::DriftCheck => {
            drift_checks::record_result(app, tx, change.row, run, status).await?;
            repairs::start(app, tx, run).await
        }
        Origin::AutoDestroy => {
            events::destroy_ended(app, tx, workspace, Some((run, status)), format!("The run ended as {status}.")).await
        }
        _ => Ok(()),
    }
}
