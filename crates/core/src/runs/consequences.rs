//! What a run's progress means for drift, policies and notifications. Called in the transaction that moves it.

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::{Effect, RunStatus};

use super::Origin;
use crate::notifications::events;
use crate::{App, Result, Tx, drift, workspaces};

/// A run that has just entered `status`.
pub(super) struct Moved {
    pub id: RunId,
    pub workspace: WorkspaceId,
    pub origin: Origin,
    pub plan_only: bool,
    pub status: RunStatus,
    pub effect: Effect,
    pub has_listeners: bool,
}

pub(super) async fn follow(app: &App, tx: &mut Tx, run: Moved) -> Result<()> {
    let Moved { id, workspace, status, .. } = run;
    let has_settled = matches!(status, RunStatus::Applied | RunStatus::PlannedAndFinished);
    if !run.plan_only && (has_settled || status == RunStatus::Applying) {
        // While an apply is under way, and after one that failed, no code describes what exists.
        sqlx::query!(
            r#"UPDATE workspaces w SET baseline_run_id = CASE WHEN $2 AND NOT r.spec -> 'options' @> '{"destroy": true}' THEN r.id END
               FROM runs r WHERE r.id = $1 AND w.current_run_id = r.id AND NOT r.spec -> 'options' @> '{"refresh_only": true}'"#,
            id.uuid(),
            has_settled,
        )
        .execute(&mut *tx)
        .await?;
        crate::registry::uses::adopt(tx, id, has_settled).await?;
        // The number of resources is unknown while an apply is under way, and after one that failed.
        sqlx::query!(
            "UPDATE workspaces w SET lock_file = coalesce(r.lock_file, w.lock_file), own_backend_resources = CASE
                 WHEN r.spec ->> 'state_backend' IS DISTINCT FROM 'own' THEN w.own_backend_resources WHEN $2 THEN r.resources_after END
             FROM runs r WHERE r.id = $1 AND w.current_run_id = r.id AND (r.lock_file IS NOT NULL OR r.spec ->> 'state_backend' = 'own')",
            id.uuid(),
            has_settled,
        )
        .execute(&mut *tx)
        .await?;
    }
    if run.has_listeners {
        events::run_has_moved(app, tx, id, status).await?;
    }
    if !status.is_final() {
        return Ok(());
    }
    if !run.plan_only {
        crate::vcs::note_end(tx, id, status).await?;
    }
    match run.origin {
        Origin::DriftCheck => drift::checks::conclude(app, tx, id, workspace, status).await?,
        Origin::AutoDestroy => {
            events::destroy_has_ended(app, tx, workspace, Some((id, status)), format!("The run ended as {status}."))
                .await?
        }
        origin if origin.is_activity() => workspaces::note_activity(tx, workspace).await?,
        _ => {}
    }
    // An apply that was lost may yet tell which ids it changed.
    sqlx::query!(
        "WITH unchecked AS (UPDATE policy_checks SET status = 'canceled' WHERE run_id = $1 AND status = 'queued')
         UPDATE runs SET sealed_intents = NULL WHERE id = $1 AND sealed_intents IS NOT NULL AND NOT $2",
        id.uuid(),
        run.effect == Effect::Hold,
    )
    .execute(tx)
    .await?;
    Ok(())
}
