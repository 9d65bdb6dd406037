//! The changes to a run that other crates may make. Its status changes only through [`super::advance`].

use furrow_model::automation::findings::Inputs;
use furrow_model::ids::{ChangeSetId, RunId, UserId, WorkspaceId};
use furrow_model::plan::changes::PlannedChanges;
use furrow_platform::{Result, Tx};
use furrow_tenancy::workspaces::RowLock;
use uuid::Uuid;

use crate::Runs;

/// Turns the run's auto-apply off permanently, so that it waits for a confirmation. `why` is shown on the run.
pub(crate) async fn hold_back(tx: &mut Tx, run: RunId, why: &str) -> Result<()> {
    sqlx::query!("UPDATE runs SET auto_apply = false, held_back = $2 WHERE id = $1", run.uuid(), why)
        .execute(tx)
        .await?;
    Ok(())
}

/// Holds back the workspace's run at `position`, unless it has started.
pub async fn hold_back_if_pending(tx: &mut Tx, workspace: WorkspaceId, position: i64, why: &str) -> Result<()> {
    sqlx::query!("UPDATE runs SET auto_apply = false, held_back = $3 WHERE workspace_id = $1 AND position = $2 AND status = 'pending'", workspace.uuid(), position, why).execute(tx).await?;
    Ok(())
}

/// Records that a push is deferred until the workspace's run at `position` has checked out the branch.
pub async fn defer_push(tx: &mut Tx, workspace: WorkspaceId, position: i64) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET defers_push = true WHERE workspace_id = $1 AND position = $2",
        workspace.uuid(),
        position
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Fixes the commit of a run that has not checked out its reference yet, unless it has one.
pub async fn pin_commit(tx: &mut Tx, run: RunId, commit: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET spec = jsonb_set(spec, '{code,repository,commit}', to_jsonb($2::text))
         WHERE id = $1 AND binding IS NULL AND status = 'pre_plan_running' AND spec #>> '{code,repository,commit}' IS NULL",
        run.uuid(),
        commit
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub async fn set_change_set(tx: &mut Tx, run: RunId, change_set: ChangeSetId) -> Result<()> {
    sqlx::query!("UPDATE runs SET change_set_id = $2 WHERE id = $1", run.uuid(), change_set.uuid()).execute(tx).await?;
    Ok(())
}

/// Adds a person's run to the change set of its commit, if the workspace's run there failed or was stopped. The change
/// set and the commit's status then follow the new run. Call it once the run has checked out its commit.
pub(crate) async fn join_change_set_of_failed_run(tx: &mut Tx, run: RunId) -> Result<()> {
    sqlx::query!(
        "UPDATE runs r SET change_set_id = (
             SELECT change_set_id FROM (
                 SELECT change_set_id, status FROM runs
                 WHERE repository_id = r.repository_id AND coalesce(commit_id, binding -> 'commit' ->> 'id') = r.binding -> 'commit' ->> 'id'
                 AND workspace_id = r.workspace_id AND change_set_id IS NOT NULL AND pull_request_id IS NULL
                 ORDER BY position DESC LIMIT 1
             ) latest WHERE status IN ('errored', 'canceled', 'discarded'))
         WHERE id = $1 AND change_set_id IS NULL AND origin IN ('tfe-ui', 'tfe-api') AND NOT plan_only AND NOT save_plan
         AND variable_keys = '{}' AND binding -> 'commit' ->> 'id' IS NOT NULL",
        run.uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Gives the run the same author as `other`, so that this person cannot approve it.
pub async fn copy_author(tx: &mut Tx, run: RunId, other: RunId) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET author_id = (SELECT author_id FROM runs WHERE id = $2) WHERE id = $1",
        run.uuid(),
        other.uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Makes the user the author of the pull requests' open runs, and deletes the user's approvals of those runs.
pub async fn set_author_of_pull_requests(tx: &mut Tx, pulls: &[Uuid], author: UserId) -> Result<()> {
    sqlx::query!(
        "WITH own AS (
            UPDATE runs SET author_id = $2 WHERE finished_at IS NULL AND pull_request_id = ANY($1) RETURNING id
         )
         DELETE FROM approvals WHERE user_id = $2 AND run_id IN (SELECT id FROM own)",
        pulls,
        author.uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Stores how the run's plan differs from the one that was approved before the merge.
pub async fn set_comparison(
    app: &Runs,
    tx: &mut Tx,
    run: RunId,
    approved: RunId,
    differences: &[String],
) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET compared_with = $2, sealed_differences = $3 WHERE id = $1",
        run.uuid(),
        approved.uuid(),
        app.keys.seal_json(run.uuid(), &differences)
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Stores which of the registry's module versions the plan has installed. `called` is the version that a module
/// workspace's own module resolved to.
pub async fn set_module_versions(tx: &mut Tx, run: RunId, installed: &[Uuid], called: Option<String>) -> Result<()> {
    sqlx::query!("UPDATE runs SET module_version_ids = $2, module_version = CASE WHEN spec -> 'code' ? 'module' THEN $3 END WHERE id = $1", run.uuid(), installed, called).execute(tx).await?;
    Ok(())
}

/// Stores the digests of what the plan would change, and of the code and variables that it was made from.
pub async fn set_planned_changes(
    app: &Runs,
    tx: &mut Tx,
    run: RunId,
    changes: &PlannedChanges,
    inputs: &Inputs,
) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET sealed_intents = $2, sealed_inputs = $3 WHERE id = $1",
        run.uuid(),
        app.keys.seal_json(run.uuid(), changes),
        app.keys.seal_json(run.uuid(), inputs)
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub async fn clear_planned_changes(tx: &mut Tx, run: RunId) -> Result<()> {
    sqlx::query!("UPDATE runs SET sealed_intents = NULL WHERE id = $1 AND sealed_intents IS NOT NULL", run.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

/// Makes the run plan again after its apply. This works on a planned run because the apply's job reloads the spec.
pub async fn require_convergence_check(tx: &mut Tx, run: RunId) -> Result<()> {
    sqlx::query!("UPDATE runs SET spec = jsonb_set(spec, '{convergence_check}', 'true') WHERE id = $1", run.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

pub async fn delete_old_drift_checks(tx: &mut Tx, row: RowLock, kept: i64) -> Result<()> {
    sqlx::query!(
        "DELETE FROM runs WHERE id IN (
            SELECT id FROM runs WHERE workspace_id = $1 AND origin = 'drift-check' ORDER BY position DESC OFFSET $2)",
        row.id().uuid(),
        kept
    )
    .execute(tx)
    .await?;
    Ok(())
}
