//! Decides whether a new run has auto-apply, and holds back runs that need a confirmation despite having it.
//!
//! A run that is held back stores the reason in `held_back`. It needs a confirmation even after the reason is gone.

use furrow_model::ids::RunId;
use furrow_model::run::apply_gate::{
    self, ApplyInputs, AutoApply, ConfirmationReason, MAX_DESTROY_DELAY, NewRun, RunMode,
};
use furrow_model::run::lifecycle::Event;
use furrow_model::run::origin::Origin;
use furrow_model::{Problem, ProblemCode};
use furrow_platform::{Result, Time, Tx};
use furrow_tenancy::workspaces::{RowLock, Workspace};

use super::{Request, advance, facts, store};
use crate::Runs;

/// Asks the apply gate whether a new run gets auto-apply.
pub(super) async fn at_creation(
    tx: &mut Tx,
    workspace: &Workspace,
    request: &Request,
    creator_may_apply: bool,
) -> Result<AutoApply> {
    let run = NewRun {
        origin: request.origin,
        mode: RunMode::new(request.plan_only, request.save_plan),
        is_destroy: request.options.destroy,
        requested_auto_apply: request.auto_apply,
        creator_may_apply,
        workspace_auto_apply: workspace.settings.auto_apply,
        workspace_auto_apply_run_trigger: workspace.settings.triggers.auto_apply_run_trigger,
        restore_unreviewed: workspace.awaits_resume,
        is_old_upload: is_old_upload(tx, workspace, request).await?,
        is_late_destroy: is_late(tx, request.due_at).await?,
    };
    Ok(apply_gate::auto_apply_at_creation(&run))
}

async fn is_old_upload(tx: &mut Tx, workspace: &Workspace, request: &Request) -> Result<bool> {
    let Some(upload) = request.configuration else { return Ok(false) };
    // The web UI names an upload only to repeat a run, and the workspace may have switched to a repository or a module
    // since that run.
    if request.origin == Origin::Ui && (workspace.source.is_some() || workspace.module.is_some()) {
        return Ok(true);
    }
    // A provisional upload becomes current only when it is applied, so it is old only if the current upload is newer.
    let is_replaced = sqlx::query_scalar!(
        r#"SELECT EXISTS (SELECT FROM configurations own JOIN configurations current ON current.id = $2 AND current.id <> own.id
                          WHERE own.id = $1 AND (NOT own.provisional OR own.created_at < current.created_at)) AS "is_replaced!""#,
        upload.uuid(),
        workspace.configuration.map(|id| id.uuid()),
    );
    Ok(is_replaced.fetch_one(tx).await?)
}

/// Whether a scheduled destroy is too late to apply automatically. This uses the database's clock, as `due_at` does.
async fn is_late(tx: &mut Tx, due_at: Option<Time>) -> Result<bool> {
    let Some(due_at) = due_at else { return Ok(false) };
    Ok(due_at + MAX_DESTROY_DELAY < sqlx::query_scalar!(r#"SELECT now() AS "now!""#).fetch_one(tx).await?)
}

/// Turns the run's auto-apply off if the apply gate has a reason against it. Returns whether it did.
pub(super) async fn hold_back_if_needed(tx: &mut Tx, run: RunId, inputs: &ApplyInputs) -> Result<bool> {
    let Some(reason) = inputs.confirmation_reason().filter(|_| inputs.auto_apply) else { return Ok(false) };
    store::hold_back(tx, run, reason.message()).await.map(|()| true)
}

/// Holds the run back if it must not be applied on approvals from before its merge alone. Returns whether it did.
pub async fn hold_back_after_merge(tx: &mut Tx, run: RunId) -> Result<bool> {
    // An approval from before the merge counts as the confirmation that a workflow asks for.
    let inputs =
        ApplyInputs { auto_apply: true, workflow_wants_confirmation: false, ..facts::apply_inputs(tx, run).await? };
    if inputs.removal_needs_confirmation {
        let why =
            "It removes an output that another workspace has been reading, so the earlier approvals do not apply it.";
        return store::hold_back(tx, run, why).await.map(|()| true);
    }
    hold_back_if_needed(tx, run, &inputs).await
}

/// Keeps the runs that waited behind a lost apply from applying when its hold is lifted. Call this before the hold is
/// removed.
pub(crate) async fn stop_runs_behind_hold(app: &Runs, tx: &mut Tx, row: RowLock) -> Result<()> {
    let waiting = sqlx::query!(
        r#"SELECT id, status = 'confirmed' AS "is_saved_plan!" FROM runs
           WHERE workspace_id = $1 AND finished_at IS NULL AND (status = 'confirmed' OR status = 'pending' AND auto_apply)"#,
        row.id().uuid()
    );
    for run in waiting.fetch_all(&mut *tx).await? {
        if run.is_saved_plan {
            let detail = "Another apply was lost, and may have changed things that this plan does not know of. \
                          Nothing was applied. Start a new run.";
            let problem = Problem::new(ProblemCode::StalePlan, "The plan is out of date", detail);
            advance(app, tx, row, run.id, Event::Discard, Some(problem)).await?;
        } else {
            store::hold_back(tx, run.id, ConfirmationReason::BehindLostApply.message()).await?;
        }
    }
    Ok(())
}
