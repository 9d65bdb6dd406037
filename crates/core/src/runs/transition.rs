//! The only place that changes a run's status.
//!
//! Invariant: `lifecycle::next` is called under the run's row lock, and all that follows from its answer is written
//! in the same transaction.

use furrow_model::Problem;
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::{self, Effect, Event, Facts, RunStatus, StepKind, StepStatus};
use furrow_model::protocol::Artifact;
use sqlx::types::Json;

use super::consequences::{self, Moved};
use crate::audit::Act;
use crate::jobs::{self, JobStatus};
use crate::vcs::change_sets;
use crate::wakeups::wake_all;
use crate::{App, Error, Result, Tx};

const HOLD_REASON: &str = "Its apply ended without saving all of its state. \
    Check what it changed, promote a recovery candidate or import what is missing, then unlock.";

/// Applies `event` to the run. `problem` is kept if the run ends or is interrupted with it.
pub(crate) async fn advance(app: &App, tx: &mut Tx, id: RunId, event: Event, problem: Option<Problem>) -> Result<()> {
    let workspace = sqlx::query_scalar!(
        "SELECT w.id FROM workspaces w JOIN runs r ON r.workspace_id = w.id WHERE r.id = $1 FOR NO KEY UPDATE OF w",
        id.uuid()
    );
    let workspace = workspace.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("run"))?;
    advance_locked(app, tx, workspace, id, event, problem).await
}

/// The same, for a caller that holds the row lock of the run's workspace.
pub(crate) async fn advance_locked(
    app: &App,
    tx: &mut Tx,
    workspace: WorkspaceId,
    id: RunId,
    event: Event,
    problem: Option<Problem>,
) -> Result<()> {
    let effect = change_status(app, tx, id, event, problem).await?;
    if effect == Effect::Release {
        sqlx::query!("DELETE FROM locks WHERE run_id = $1", id.uuid()).execute(&mut *tx).await?;
    }
    if matches!(effect, Effect::Release | Effect::AwaitTurn) {
        start_next(app, tx, workspace).await?;
    }
    Ok(())
}

/// Gives a free workspace to the run that has waited longest, unless that waits for one upstream.
/// The caller holds the workspace's row lock.
pub(crate) async fn start_next(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    let next = sqlx::query_scalar!(
        "INSERT INTO locks (workspace_id, kind, run_id, reason)
         SELECT $1, 'run', next.id, '' FROM (
             SELECT r.id FROM runs r JOIN workspaces w ON w.id = r.workspace_id
             WHERE w.id = $1 AND w.deleted_at IS NULL AND r.finished_at IS NULL AND r.status IN ('pending', 'confirmed')
             ORDER BY r.position LIMIT 1
         ) next WHERE NOT EXISTS (SELECT FROM upstream_runs WHERE run_id = next.id AND is_awaited)
         ON CONFLICT DO NOTHING RETURNING run_id",
        workspace.uuid()
    );
    if let Some(run) = next.fetch_optional(&mut *tx).await?.flatten() {
        sqlx::query!("UPDATE workspaces SET current_run_id = $2 WHERE id = $1", workspace.uuid(), run.uuid())
            .execute(&mut *tx)
            .await?;
        change_status(app, tx, run, Event::Start, None).await?;
    }
    Ok(())
}

async fn change_status(app: &App, tx: &mut Tx, id: RunId, event: Event, problem: Option<Problem>) -> Result<Effect> {
    let row = sqlx::query!(
        r#"SELECT r.status, r.plan_only, r.save_plan, r.auto_apply, r.cancel_requested_at IS NOT NULL AS "cancel_requested!",
                  s.attempts, r.confirmed_by IS NOT NULL AS "confirmed!", r.origin, w.organization_id,
                  (SELECT count(*) FROM counted_approvals WHERE run_id = r.id) < w.required_approvals
                      OR EXISTS (SELECT FROM gates WHERE run_id = r.id AND passed_by IS NULL) AS "lacks_approvals!",
                  r.status = 'planning' AND r.origin <> 'drift-check' AND EXISTS (SELECT FROM enforced_sets WHERE workspace_id = w.id)
                      AS "has_policies!",
                  EXISTS (SELECT FROM notifications WHERE workspace_id = w.id AND enabled) AS "has_listeners!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN steps s ON s.run_id = r.id AND s.kind = 'plan' WHERE r.id = $1 FOR NO KEY UPDATE OF r"#,
        id.uuid()
    );
    let row = row.fetch_one(&mut *tx).await?;
    let may_go_on =
        matches!(event, Event::Planned { changes: true } | Event::Checked { .. } | Event::Override | Event::Approve);
    let facts = Facts {
        status: row.status,
        plan_only: row.plan_only,
        save_plan: row.save_plan,
        auto_apply: row.auto_apply && !(may_go_on && super::auto_apply::hold_back_if_needed(tx, id).await?),
        confirmed: row.confirmed,
        lacks_approvals: row.lacks_approvals,
        has_policies: row.has_policies,
        cancel_requested: row.cancel_requested,
        plan_attempts: row.attempts,
    };
    let (status, effect) = lifecycle::next(facts, event).map_err(|_| refusal(facts, event))?;
    let code = problem.as_ref().map(|problem| problem.code);
    let run = sqlx::query!(
        "WITH shown AS (UPDATE workspaces SET run_status = $2 WHERE current_run_id = $1 AND run_status IS DISTINCT FROM $2)
         UPDATE runs SET status = $2, has_changes = has_changes OR $3, problem = coalesce($4, problem),
             timestamps = timestamps || CASE WHEN status = $2 THEN '{}' ELSE jsonb_build_object($2, now()) END,
             cancel_requested_at = CASE WHEN $5 THEN now() ELSE cancel_requested_at END,
             finished_at = CASE WHEN $6 THEN now() END,
             sealed_variables = CASE WHEN NOT $6 THEN sealed_variables END
         WHERE id = $1 RETURNING workspace_id, change_set_id",
        id.uuid(),
        status.as_str(),
        event == Event::Planned { changes: true },
        problem.filter(|_| status.is_final() || effect == Effect::Interrupt).map(Json) as _,
        effect == Effect::Interrupt,
        status.is_final(),
    );
    let run = run.fetch_one(&mut *tx).await?;
    let workspace = run.workspace_id;
    if let Some(set) = run.change_set_id.filter(|_| event != Event::Claimed) {
        change_sets::report(tx, set, status == RunStatus::Planned && facts.status != status).await?;
    }
    if status.is_final() {
        app.metrics.run_ended(status);
        let details = serde_json::json!({"status": status, "error": code, "held": effect == Effect::Hold});
        Act::by_run(id, workspace, "run.finish").on(id, "").with(details).record(tx).await?;
        if !facts.plan_only {
            crate::dependencies::note_end(tx, id, workspace).await?;
        }
    }

    match event {
        Event::Start | Event::Claimed | Event::Confirm | Event::Approve => {}
        Event::Cancel if effect == Effect::Interrupt => jobs::interrupt(app, tx, id).await?,
        Event::Lost => jobs::end(app, tx, id, JobStatus::Lost).await?,
        Event::ForceCancel => jobs::end(app, tx, id, JobStatus::Revoked).await?,
        _ => jobs::end(app, tx, id, JobStatus::Ended).await?,
    }
    update_steps(tx, id, event, status, effect).await?;
    match effect {
        Effect::Nothing | Effect::AwaitTurn | Effect::Interrupt => {}
        Effect::Queue(kind) => jobs::queue(app, tx, id, kind, facts.plan_only, row.origin.yields()).await?,
        Effect::CheckPolicies => crate::policies::checks::queue(tx, id).await?,
        Effect::Release | Effect::Hold => {
            sqlx::query!("DELETE FROM artifacts WHERE run_id = $1 AND kind = $2", id.uuid(), Artifact::Bundle.as_str())
                .execute(&mut *tx)
                .await?;
        }
    }
    if effect == Effect::Hold {
        sqlx::query!("UPDATE locks SET kind = 'hold', reason = $2 WHERE run_id = $1", id.uuid(), HOLD_REASON)
            .execute(&mut *tx)
            .await?;
    }
    if status != facts.status {
        let (origin, plan_only, has_listeners) = (row.origin, row.plan_only, row.has_listeners);
        consequences::follow(app, tx, Moved { id, workspace, origin, plan_only, status, effect, has_listeners })
            .await?;
    }
    wake_all(tx, &[id.uuid(), workspace.uuid(), row.organization_id.uuid()]).await?;
    if status != facts.status {
        tracing::info!(run = %id, workspace = %workspace, "The run is {status}");
    }
    Ok(effect)
}

/// Steps move with their run, or a client that saw a finished plan could read a stale run.
async fn update_steps(tx: &mut Tx, id: RunId, event: Event, status: RunStatus, effect: Effect) -> Result<()> {
    use StepStatus::*;

    let mut moves = Vec::new();
    match event {
        Event::Claimed => moves.push((Queued, Running, None)),
        Event::Planned { .. } | Event::Applied if status != RunStatus::Canceled => {
            moves.push((Running, Finished, None))
        }
        _ => {}
    }
    if let Effect::Queue(kind) = effect {
        moves.extend([(Pending, Queued, Some(kind)), (Running, Queued, Some(kind))]);
    }
    if status.is_final() {
        let end = if status == RunStatus::Errored { Errored } else { Canceled };
        moves.extend([(Running, end, None), (Queued, end, None), (Pending, Unreachable, None)]);
    }
    if moves.is_empty() {
        return Ok(());
    }
    let (from, to, kinds, ends): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = moves
        .into_iter()
        .map(|(from, to, kind)| (from.as_str(), to.as_str(), kind.map(StepKind::as_str), to.is_final()))
        .collect();
    // Each step makes the first move that fits it.
    sqlx::query!(
        "UPDATE steps s SET (status, attempts, started_at, finished_at) = (
             SELECT m.next, s.attempts + (m.next = 'running')::int, CASE WHEN m.next = 'running' THEN now() ELSE s.started_at END,
                    CASE WHEN m.ends THEN now() END
             FROM unnest($2::text[], $3::text[], $4::text[], $5::bool[]) WITH ORDINALITY m (status, next, kind, ends, position)
             WHERE m.status = s.status AND coalesce(m.kind = s.kind, true) ORDER BY m.position LIMIT 1)
         WHERE run_id = $1 AND EXISTS (SELECT FROM unnest($2::text[], $4::text[]) m (status, kind) WHERE m.status = s.status AND coalesce(m.kind = s.kind, true))",
        id.uuid(),
        from as _,
        to as _,
        kinds as _,
        &ends,
    )
    .execute(tx)
    .await?;
    Ok(())
}

fn refusal(run: Facts, event: Event) -> Error {
    let way_out = match (run.status, event) {
        (status, _) if status.is_final() => "It has ended. Start a new run.",
        (_, Event::Override) => "Only a run that waits because of a soft-mandatory policy can be overridden.",
        (RunStatus::PolicyOverride, Event::Confirm | Event::Approve) => {
            "A policy has failed, and must be overridden first."
        }
        (_, Event::Confirm) => "Only a finished plan that waits for confirmation can be applied.",
        (_, Event::Approve) => "Only a finished plan that has not gone on to its apply can be approved.",
        (_, Event::Discard) => "Only a waiting run can be discarded. Cancel it instead.",
        (RunStatus::PolicyOverride | RunStatus::Planned | RunStatus::PlannedAndSaved, _) => {
            "Nothing is running. Discard it instead."
        }
        (_, Event::Cancel) => {
            "It was canceled already, and its engine is stopping. Force-cancel it to kill the engine."
        }
        _ => "It cannot do that now.",
    };
    Error::Conflict(format!("The run is {}. {way_out}", run.status))
}
