//! The rules for runs that edit a state or move it, and the switch of the workspace that ends a move.

use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::Event;
use furrow_model::run::state_operation::StateCommand;
use furrow_model::{Problem, ProblemCode, RunOptions, StateBackend};
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::access::Action;
use furrow_tenancy::workspaces::{self, RowLock, Workspace};
use serde_json::json;

use super::{Request, advance, create_system_run, use_released_tag};
use crate::Runs;

/// The right that starting the command takes, besides the right to plan. A move changes the workspace's settings.
pub fn action_for(command: StateCommand) -> Action {
    if command.moves_state() { Action::ManageWorkspace } else { Action::WriteState }
}

/// Says why the workspace's state is not where the command would move it from, if that is so.
pub fn why_not_movable(workspace: &Workspace, command: StateCommand) -> Option<&'static str> {
    let is_in_furrow = !workspace.uses_own_backend() && !workspace.state_is_outdated;
    match command {
        _ if !command.moves_state() => None,
        _ if workspace.module.is_some() => Some("The workspace runs a module, which declares no backend."),
        StateCommand::MoveHere if is_in_furrow && workspace.resources != Some(0) => Some(
            "Furrow keeps this workspace's state already. To replace it with the one in the code's backend, set \
             state-backend to own first.",
        ),
        StateCommand::MoveBack if !is_in_furrow || workspace.state_version.is_none() => {
            Some("Furrow does not keep this workspace's state, so there is nothing to move back.")
        }
        _ => None,
    }
}

/// Switches the workspace to the backend to which the run `moved_by` has written its state, and starts the run whose
/// empty plan proves the move.
pub(crate) async fn switch_backend(
    app: &Runs,
    tx: &mut Tx,
    row: RowLock,
    moved_by: RunId,
    to: StateBackend,
) -> Result<()> {
    row.record_state_move(tx, to).await?;
    let audit_entry = AuditEntry::by_run(moved_by, row.id(), "workspace.move-state");
    audit_entry.on(row.id(), "").with(json!({"state-backend": to})).record(tx).await?;
    end_other_runs(app, tx, row, moved_by).await?;

    let moved =
        sqlx::query!("SELECT origin, spec FROM runs WHERE id = $1", moved_by.uuid()).fetch_one(&mut *tx).await?;
    let request = Request {
        message: "Check the moved state".into(),
        auto_apply: Some(false),
        configuration: moved.spec.upload(),
        ..Request::new(moved.origin, RunOptions::default())
    };
    let mut workspace = workspaces::for_update(tx, row.id()).await?;
    use_released_tag(tx, &mut workspace).await?;
    let cause = format!("{moved_by} has moved the state, so this plan should have no changes.");
    match create_system_run(app, tx, workspace, request, cause).await {
        Ok(_) | Err(Error::Invalid { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Ends the runs that were created before the move, since they would apply to the state that is now out of use.
async fn end_other_runs(app: &Runs, tx: &mut Tx, row: RowLock, moved_by: RunId) -> Result<()> {
    let open = sqlx::query!(
        "SELECT id, status FROM runs WHERE workspace_id = $1 AND id <> $2 AND finished_at IS NULL AND NOT plan_only
           AND cancel_requested_at IS NULL",
        row.id().uuid(),
        moved_by.uuid()
    );
    for run in open.fetch_all(&mut *tx).await? {
        let is_at_work = run.status.is_making_plan();
        let detail =
            format!("{moved_by} has moved it since this run was started. Nothing was applied. Start a new run.");
        let problem = Problem::new(ProblemCode::StalePlan, "The state has moved", detail);
        advance(app, tx, row, run.id, if is_at_work { Event::Cancel } else { Event::Discard }, Some(problem)).await?;
    }
    Ok(())
}
