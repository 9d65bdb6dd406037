//! Ending the plans that a newer commit has made pointless. What a person has confirmed is left alone,
//! unless it is a pull request's and has not begun to apply: that code may have been withdrawn.

use furrow_model::ids::{PullRequestId, RunId, WorkspaceId};
use furrow_model::lifecycle::{Event, RunStatus};
use furrow_model::{Problem, ProblemCode};

use super::advance;
use crate::vcs::deliveries::Subject;
use crate::vcs::outbox::{self, Task};
use crate::{App, Result, Tx, workspaces};

/// The caller holds the workspace's row lock.
pub(crate) async fn supersede(app: &App, tx: &mut Tx, id: RunId, why: &str) -> Result<()> {
    let run = sqlx::query!(
        "SELECT status FROM runs WHERE id = $1 AND (confirmed_by IS NULL OR pull_request_id IS NOT NULL) AND cancel_requested_at IS NULL",
        id.uuid()
    );
    let event = match run.fetch_optional(&mut *tx).await?.map(|run| run.status) {
        Some(
            RunStatus::Pending
            | RunStatus::PolicyOverride
            | RunStatus::Planned
            | RunStatus::PlannedAndSaved
            | RunStatus::Confirmed,
        ) => Event::Discard,
        Some(RunStatus::PlanQueued | RunStatus::Planning | RunStatus::PolicyChecking) => Event::Cancel,
        _ => return Ok(()),
    };
    advance(app, tx, id, event, Some(Problem::new(ProblemCode::Superseded, "The plan was superseded", why))).await
}

/// Ends the workspace's runs of other commits, but for one that is planning and will apply by itself.
pub(crate) async fn supersede_pushes(app: &App, tx: &mut Tx, workspace: WorkspaceId, commit: &str) -> Result<()> {
    // Newest first, or ending the one that has the workspace would start the next.
    let older = sqlx::query_scalar!(
        "SELECT id FROM runs WHERE workspace_id = $1 AND finished_at IS NULL AND NOT plan_only AND pull_request_id IS NULL
         AND coalesce(commit_id, binding -> 'commit' ->> 'id') <> $2 
         AND NOT (auto_apply AND status IN ('planning', 'policy_checking') AND (SELECT required_approvals FROM workspaces WHERE id = $1) = 0
                  AND NOT EXISTS (SELECT FROM gates WHERE run_id = runs.id) AND NOT asks_for_confirmation(spec)
                  AND NOT EXISTS (SELECT FROM findings WHERE workspace_id = $1 AND is_pausing))
         ORDER BY position DESC",
        workspace.uuid(),
        commit
    );
    for run in older.fetch_all(&mut *tx).await? {
        supersede(app, tx, run, &format!("The branch has moved on to {commit}.")).await?;
    }
    Ok(())
}

/// Any other run repairs drift too, and must not wait for a repair that has not begun to apply.
pub(super) async fn supersede_repairs(app: &App, tx: &mut Tx, workspace: WorkspaceId, by: RunId) -> Result<()> {
    let open = sqlx::query_scalar!(
        "SELECT id FROM runs WHERE workspace_id = $1 AND finished_at IS NULL AND origin = 'drift-repair'",
        workspace.uuid()
    );
    for run in open.fetch_all(&mut *tx).await? {
        supersede(app, tx, run, &format!("The repair has made way for {by}.")).await?;
    }
    Ok(())
}

/// Ends a pull request's plans, but for those of the `kept` commit in the `kept` workspaces.
pub(crate) async fn supersede_pull(
    app: &App,
    pull: PullRequestId,
    kept: Option<(&str, &[WorkspaceId])>,
    why: &str,
) -> Result<()> {
    let open = sqlx::query!(
        "SELECT id, workspace_id, commit_id FROM runs WHERE pull_request_id = $1 AND finished_at IS NULL",
        pull.uuid()
    );
    for run in open.fetch_all(&app.db).await? {
        if !kept.is_some_and(|(commit, workspaces)| {
            run.commit_id.as_deref() == Some(commit) && workspaces.contains(&run.workspace_id)
        }) {
            let mut tx = app.db.begin().await?;
            workspaces::lock_row(&mut tx, run.workspace_id).await?;
            supersede(app, &mut tx, run.id, why).await?;
            tx.commit().await?;
        }
    }
    Ok(())
}

/// Has the pull requests planned again whose saved plans would undo what has just been pushed for the workspace.
pub(crate) async fn supersede_saved(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    let saved = sqlx::query!(
        "UPDATE pull_requests p SET is_settled = false FROM runs r
         WHERE r.pull_request_id = p.id AND r.workspace_id = $1 AND r.finished_at IS NULL AND r.save_plan RETURNING r.id, p.repository_id, p.number",
        workspace.uuid()
    );
    for it in saved.fetch_all(&mut *tx).await? {
        supersede(app, tx, it.id, "The target branch has changed for this workspace.").await?;
        outbox::queue(tx, it.repository_id, Task::Look { subject: Subject::Pull(it.number) }).await?;
    }
    Ok(())
}
