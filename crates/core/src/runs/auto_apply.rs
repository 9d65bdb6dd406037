//! Why a run that would apply by itself must wait for a confirmation instead.
//!
//! A run that is held back keeps the reason in `held_back`, and needs its confirmation even once the reason is gone.

use std::time::Duration;

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::Event;
use furrow_model::{Problem, ProblemCode};

use super::{Origin, Request, advance};
use crate::workspaces::Workspace;
use crate::{App, Result, Time, Tx, findings};

/// How late a destroy that the clock starts may be, and still go ahead by itself.
pub(crate) const LATEST_DESTROY: Duration = Duration::from_secs(3600);

const RESTORED: &str = "The installation was restored from a backup, and no administrator had resumed automatic \
    applies. Check that the state is up to date before you confirm this run.";
const LATE_DESTROY: &str = "The destroy is more than an hour late, so it is not applied automatically.";
const OLD_UPLOAD: &str = "Its upload is not the workspace's current code, so it is not applied automatically.";
const SETTINGS_CHANGED: &str = "Since the run was started, auto-apply has been turned off or the workspace has been \
                                given other code, so it is not applied automatically.";
const WORKFLOW: &str = "Its workflow asks for a confirmation, so it is not applied automatically.";
const AFTER_HOLD: &str = "It waited behind an apply that was lost, so it is not applied automatically. \
    Check that its plan does not create again what that apply has made.";

/// Why a run that is being created with auto-apply must not apply by itself, if it must not.
pub(super) async fn objection_at_creation(
    tx: &mut Tx,
    workspace: &Workspace,
    request: &Request,
) -> Result<Option<&'static str>> {
    let found = sqlx::query!(
        r#"SELECT awaits_resume, now() AS "now!",
                  -- A provisional upload is ahead of the current one until it is applied.
                  EXISTS (SELECT FROM configurations own JOIN configurations current ON current.id = $2 AND current.id <> own.id
                          WHERE own.id = $1 AND (NOT own.provisional OR own.created_at < current.created_at)) AS "is_replaced!"
           FROM installation"#,
        request.configuration.map(|id| id.uuid()),
        workspace.configuration.map(|id| id.uuid()),
    );
    let found = found.fetch_one(tx).await?;
    // The pages name an upload only to repeat a run, and the workspace may have moved to a repository or a module since.
    let has_other_source = workspace.source.is_some() || workspace.module.is_some();
    let is_old_upload =
        found.is_replaced || request.origin == Origin::Ui && request.configuration.is_some() && has_other_source;
    Ok(if found.awaits_resume {
        Some(RESTORED)
    } else if is_late(request.due_at, found.now) {
        Some(LATE_DESTROY)
    } else {
        // A request that names both the upload and auto-apply has asked for just that.
        (is_old_upload && request.auto_apply.is_none()).then_some(OLD_UPLOAD)
    })
}

fn is_late(due_at: Option<Time>, now: Time) -> bool {
    due_at.is_some_and(|due| due + LATEST_DESTROY < now)
}

/// Why the run must not apply by itself now, if it must not.
pub(crate) async fn objection(tx: &mut Tx, run: RunId) -> Result<Option<&'static str>> {
    let found = sqlx::query!(
        r#"SELECT EXISTS (SELECT FROM findings WHERE workspace_id = r.workspace_id AND is_pausing) AS "is_paused!",
                  asks_for_confirmation(r.spec) AS "asks_for_confirmation!", r.due_at, now() AS "now!",
                  (SELECT awaits_resume FROM installation) AS "awaits_resume!",
                  EXISTS (SELECT FROM workspaces WHERE id = r.workspace_id AND outdated_run_position >= r.position) AS "is_outdated!"
           FROM runs r WHERE id = $1"#,
        run.uuid()
    );
    let found = found.fetch_one(tx).await?;
    let reasons = [
        (found.awaits_resume, RESTORED),
        (found.is_outdated, SETTINGS_CHANGED),
        (found.is_paused, findings::PAUSED),
        (is_late(found.due_at, found.now), LATE_DESTROY),
        (found.asks_for_confirmation, WORKFLOW),
    ];
    Ok(reasons.into_iter().find_map(|(holds, why)| holds.then_some(why)))
}

/// Whether approvals that were given before a merge must not apply the run by themselves.
/// The workflow's request for a confirmation is no obstacle, since such an approval is a confirmation.
pub(crate) async fn hold_back_after_merge(tx: &mut Tx, run: RunId) -> Result<bool> {
    match objection(tx, run).await?.filter(|why| *why != WORKFLOW) {
        Some(why) => hold_back(tx, run, why).await.map(|()| true),
        None => Ok(false),
    }
}

/// Turns the run's auto-apply off if it must not apply by itself now. Returns whether it did.
pub(super) async fn hold_back_if_needed(tx: &mut Tx, run: RunId) -> Result<bool> {
    match objection(tx, run).await? {
        Some(why) => hold_back(tx, run, why).await.map(|()| true),
        None => Ok(false),
    }
}

/// Turns auto-apply off if a reason against it has come up while the apply waited for an executor. Returns whether it did.
pub(super) async fn hold_back_before_apply(tx: &mut Tx, run: RunId) -> Result<bool> {
    let automatic =
        sqlx::query!("SELECT id FROM runs WHERE id = $1 AND auto_apply AND confirmed_by IS NULL", run.uuid());
    Ok(automatic.fetch_optional(&mut *tx).await?.is_some() && hold_back_if_needed(tx, run).await?)
}

pub(crate) async fn hold_back(tx: &mut Tx, run: RunId, why: &str) -> Result<()> {
    sqlx::query!("UPDATE runs SET auto_apply = false, held_back = $2 WHERE id = $1", run.uuid(), why)
        .execute(tx)
        .await?;
    Ok(())
}

/// Keeps the runs that waited behind a lost apply from applying when its hold is lifted. Call it while the hold is
/// still in place, under the workspace's row lock.
pub(crate) async fn stop_runs_behind_hold(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    let waiting = sqlx::query!(
        r#"SELECT id, status = 'confirmed' AS "is_saved_plan!" FROM runs
           WHERE workspace_id = $1 AND finished_at IS NULL AND (status = 'confirmed' OR status = 'pending' AND auto_apply)"#,
        workspace.uuid()
    );
    for run in waiting.fetch_all(&mut *tx).await? {
        if run.is_saved_plan {
            let detail = "Another apply was lost, and may have changed things that this plan does not know of. \
                          Nothing was applied. Start a new run.";
            let problem = Problem::new(ProblemCode::StalePlan, "The plan is out of date", detail);
            advance(app, tx, run.id, Event::Discard, Some(problem)).await?;
        } else {
            hold_back(tx, run.id, AFTER_HOLD).await?;
        }
    }
    Ok(())
}
