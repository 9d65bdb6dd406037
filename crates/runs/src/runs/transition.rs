//! The only place that changes a run's status.
//!
//! Invariant: [`lifecycle::next`] is called under the workspace's row lock, and all effects of its result are written
//! in the same transaction.

use furrow_model::Problem;
use furrow_model::ids::RunId;
use furrow_model::protocol::Artifact;
use furrow_model::run::apply_gate::RunMode;
use furrow_model::run::lifecycle::{self, Effect, Event, Facts, RunStatus, StepKind, StepStatus};
use furrow_platform::audit::AuditEntry;
use furrow_platform::wakeups::wake_all;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::workspaces::RowLock;
use sqlx::types::Json;

use super::{auto_apply, facts, store, workspace_updates};
use crate::jobs::{self, JobStatus};
use crate::{Runs, StatusChange};

const HOLD_REASON: &str = "Its apply ended without saving all of its state. \
    Check what it changed, promote a recovery candidate or import what is missing, then unlock.";

/// Applies `event` to a run of the locked workspace. `problem` is stored only if the event ends or interrupts the run.
pub async fn advance(
    app: &Runs,
    tx: &mut Tx,
    row: RowLock,
    id: RunId,
    event: Event,
    problem: Option<Problem>,
) -> Result<()> {
    let effect = change_status(app, tx, row, id, event, problem).await?;
    if effect == Effect::Release {
        sqlx::query!("DELETE FROM locks WHERE run_id = $1", id.uuid()).execute(&mut *tx).await?;
    }
    if matches!(effect, Effect::Release | Effect::AwaitTurn) {
        start_next(app, tx, row).await?;
    }
    Ok(())
}

/// Gives an unlocked workspace to its oldest waiting run, unless that run waits for an upstream run.
pub async fn start_next(app: &Runs, tx: &mut Tx, row: RowLock) -> Result<()> {
    let next = sqlx::query_scalar!(
        "INSERT INTO locks (workspace_id, kind, run_id, reason)
         SELECT $1, 'run', next.id, '' FROM (
             SELECT r.id FROM runs r JOIN workspaces w ON w.id = r.workspace_id
             WHERE w.id = $1 AND w.deleted_at IS NULL AND r.finished_at IS NULL AND r.status IN ('pending', 'confirmed')
             ORDER BY r.position LIMIT 1
         ) next WHERE NOT EXISTS (SELECT FROM upstream_runs WHERE run_id = next.id AND is_awaited)
         ON CONFLICT DO NOTHING RETURNING run_id",
        row.id().uuid()
    );
    if let Some(run) = next.fetch_optional(&mut *tx).await?.flatten() {
        row.set_current_run(tx, run).await?;
        change_status(app, tx, row, run, Event::Start, None).await?;
    }
    Ok(())
}

async fn change_status(
    app: &Runs,
    tx: &mut Tx,
    row: RowLock,
    id: RunId,
    event: Event,
    problem: Option<Problem>,
) -> Result<Effect> {
    let (run, workspace) = (facts::load_one(tx, id).await?, row.id());
    let (before, plan_only) = (run.facts, run.facts.apply.mode == RunMode::PlanOnly);
    let (status, effect) = lifecycle::next(before, event).map_err(|_| refusal(before, event))?;
    if matches!(event, Event::Planned { changes: true } | Event::Checked { .. } | Event::Override | Event::Approve) {
        auto_apply::hold_back_if_needed(tx, id, &before.apply).await?;
    }
    let code = problem.as_ref().map(|problem| problem.code);

    sqlx::query!(
        "UPDATE runs SET status = $2, has_changes = has_changes OR $3, problem = coalesce($4, problem),
            timestamps = timestamps || CASE WHEN status = $2 THEN '{}' ELSE jsonb_build_object($2, now()) END,
            cancel_requested_at = CASE WHEN $5 THEN now() ELSE cancel_requested_at END,
            finished_at = CASE WHEN $6 THEN now() END,
            sealed_variables = CASE WHEN NOT $6 THEN sealed_variables END
         WHERE id = $1",
        id.uuid(),
        status.as_str(),
        event == Event::Planned { changes: true },
        problem.filter(|_| status.is_final() || effect == Effect::Interrupt).map(Json) as _,
        effect == Effect::Interrupt,
        status.is_final(),
    )
    .execute(&mut *tx)
    .await?;
    if status.is_final() {
        app.metrics.run_ended(status);
        let details = serde_json::json!({"status": status, "error": code, "held": effect == Effect::Hold});
        AuditEntry::by_run(id, workspace, "run.finish").on(id, "").with(details).record(tx).await?;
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
        // The `status_changed` hook below queues the policy check.
        Effect::Nothing | Effect::AwaitTurn | Effect::Interrupt | Effect::CheckPolicies => {}
        Effect::Queue(kind) => jobs::queue(app, tx, id, kind, plan_only, run.origin.is_low_priority()).await?,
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

    let change = StatusChange {
        row,
        organization: run.organization,
        run: id,
        from: Some(before.status),
        to: status,
        origin: run.origin,
        plan_only,
        change_set: run.change_set,
        may_notify: run.has_notifications,
    };
    if change.is_new_status() {
        workspace_updates::after_status_change(tx, &change, run.is_current).await?;
    }
    app.hooks.status_changed(app, tx, &change).await?;
    // The hook reads the planned changes, so they are cleared after it. A lost apply keeps them, since it may still
    // report what it changed.
    if effect == Effect::Release {
        store::clear_planned_changes(tx, id).await?;
    }
    wake_all(tx, &[id.uuid(), workspace.uuid(), run.organization.uuid()]).await?;
    if change.is_new_status() {
        tracing::info!(run = %id, workspace = %workspace, "The run is {status}");
    }
    Ok(effect)
}

/// Updates the steps in the same transaction as their run. Otherwise a client could see a finished plan and then read
/// the run's old status.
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
    // Each step takes the first entry of `moves` that matches its status and kind.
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
