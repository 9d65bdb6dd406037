//! The only place that changes a run's status.
//!
//! Invariant: [`lifecycle::next`] is called under the workspace's row lock, and all effects of its result are written
//! in the same transaction.

use std::collections::HashMap;

use furrow_model::ids::{JobId, RunId, StepId};
use furrow_model::protocol::Artifact;
use furrow_model::run::apply_gate::RunMode;
use furrow_model::run::lifecycle::{self, Effect, Event, Facts, RunStatus, StepKind, StepStatus};
use furrow_model::{Problem, ProblemCode};
use furrow_platform::audit::AuditEntry;
use furrow_platform::database::column;
use furrow_platform::wakeups::wake_all;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::workspaces::RowLock;
use sqlx::types::Json;
use uuid::Uuid;

use super::facts::{self, RunFacts};
use super::{auto_apply, workspace_updates};
use crate::jobs::{self, JobStatus};
use crate::{Runs, StatusChange};

const HOLD_REASON: &str = "Its apply ended without saving all of its state. \
    Check what it changed, promote a recovery candidate or import what is missing, then unlock.";

/// An event for a run of a locked workspace.
pub(crate) struct RunEvent {
    pub row: RowLock,
    pub run: RunId,
    pub event: Event,
    /// This is stored only if the event ends or interrupts the run.
    pub problem: Option<Problem>,
}

/// An event that the lifecycle has accepted, with its result.
struct Transition {
    row: RowLock,
    event: Event,
    problem: Option<Problem>,
    before: RunFacts,
    status: RunStatus,
    effect: Effect,
}

impl Transition {
    fn run_id(&self) -> Uuid {
        self.before.id.uuid()
    }

    fn is_plan_only(&self) -> bool {
        self.before.facts.apply.mode == RunMode::PlanOnly
    }

    /// The status in which the run's open job ends, or `None` if the event does not end it.
    fn job_status(&self) -> Option<JobStatus> {
        match self.event {
            Event::Start | Event::Claimed | Event::Confirm | Event::Approve => None,
            Event::Cancel if self.effect == Effect::Interrupt => None,
            Event::Lost => Some(JobStatus::Lost),
            Event::ForceCancel => Some(JobStatus::Revoked),
            _ => Some(JobStatus::Ended),
        }
    }

    fn changed_steps(&self) -> impl Iterator<Item = (StepId, StepStatus)> {
        self.before.steps.iter().filter_map(|&(id, kind, before)| {
            let after = lifecycle::next_step_status(kind, before, self.event, (self.status, self.effect));
            (after != before).then_some((id, after))
        })
    }

    fn final_audit_entry(&self) -> AuditEntry {
        let (run, code): (_, Option<ProblemCode>) = (self.before.id, self.problem.as_ref().map(|it| it.code));
        let details = serde_json::json!({"status": self.status, "error": code, "held": self.effect == Effect::Hold});
        AuditEntry::by_run(run, self.row.id(), "run.finish").on(run, "").with(details)
    }
}

/// Applies `event` to a run of the locked workspace. `problem` is stored only if the event ends or interrupts the run.
pub async fn advance(
    app: &Runs,
    tx: &mut Tx,
    row: RowLock,
    run: RunId,
    event: Event,
    problem: Option<Problem>,
) -> Result<()> {
    advance_all(app, tx, vec![RunEvent { row, run, event, problem }]).await
}

/// Applies the events with a few statements for all of them. Each must be for a run of another workspace.
pub(crate) async fn advance_all(app: &Runs, tx: &mut Tx, events: Vec<RunEvent>) -> Result<()> {
    let transitions = change_statuses(app, tx, events).await?;
    let released = column(transitions.iter().filter(|it| it.effect == Effect::Release), Transition::run_id);
    if !released.is_empty() {
        // The hooks have read the planned changes by now. A lost apply keeps them, since it may still report what it
        // changed.
        sqlx::query!(
            "WITH cleared AS (
                 UPDATE runs SET sealed_intents = NULL WHERE id = ANY((SELECT $1::uuid[])::uuid[]) AND sealed_intents IS NOT NULL
             )
             DELETE FROM locks WHERE run_id = ANY((SELECT $1::uuid[])::uuid[])",
            &released
        )
        .execute(&mut *tx)
        .await?;
    }
    for it in transitions.iter().filter(|it| matches!(it.effect, Effect::Release | Effect::AwaitTurn)) {
        // No run waits for a plan-only run that has started.
        if !it.is_plan_only() || it.before.facts.status == RunStatus::Pending {
            start_next(app, tx, it.row).await?;
        }
    }
    Ok(())
}

/// Gives an unlocked workspace to its oldest waiting run, unless that run waits for an upstream run. Runs that
/// would undo what a pull request has applied are passed over.
pub async fn start_next(app: &Runs, tx: &mut Tx, row: RowLock) -> Result<()> {
    let next = sqlx::query_scalar!(
        "INSERT INTO locks (workspace_id, kind, run_id, reason)
         SELECT $1, 'run', next.id, '' FROM (
             SELECT r.id FROM runs r JOIN workspaces w ON w.id = r.workspace_id
             WHERE w.id = $1 AND w.deleted_at IS NULL AND r.finished_at IS NULL AND r.status IN ('pending', 'confirmed')
               AND NOT EXISTS (SELECT FROM runs_behind_pull_requests WHERE run_id = r.id)
             ORDER BY r.position LIMIT 1
         ) next WHERE NOT EXISTS (SELECT FROM upstream_runs WHERE run_id = next.id AND is_awaited)
         ON CONFLICT DO NOTHING RETURNING run_id",
        row.id().uuid()
    );
    if let Some(run) = next.fetch_optional(&mut *tx).await?.flatten() {
        row.set_current_run(tx, run).await?;
        change_statuses(app, tx, vec![RunEvent { row, run, event: Event::Start, problem: None }]).await?;
    }
    Ok(())
}

async fn change_statuses(app: &Runs, tx: &mut Tx, events: Vec<RunEvent>) -> Result<Vec<Transition>> {
    if events.is_empty() {
        return Ok(Vec::new());
    }
    let loaded = facts::load(tx, &column(&events, |it| it.run.uuid())).await?;
    let (mut loaded, mut transitions) = (HashMap::<_, _>::from_iter(loaded.into_iter().map(|it| (it.id, it))), vec![]);
    for RunEvent { row, run, event, problem } in events {
        let before = loaded.remove(&run).ok_or(Error::NotFound("run"))?;
        let (status, effect) = lifecycle::next(before.facts, event).map_err(|_| refusal(before.facts, event))?;
        if matches!(
            event,
            Event::Planned { changes: true }
                | Event::TasksPassed { changes: true }
                | Event::OverrideTasks
                | Event::Checked { .. }
                | Event::Override
                | Event::Approve
        ) {
            auto_apply::hold_back_if_needed(tx, run, &before.facts.apply).await?;
        }
        transitions.push(Transition { row, event, problem, before, status, effect });
    }
    // The hooks lock the rows of change sets. Two transactions must do so in the same order.
    transitions.sort_by_key(|it| it.before.change_set.map(|set| set.uuid()));

    let mut topics = store(app, tx, &transitions).await?;
    let ended = transitions.iter().filter(|it| it.status.is_final());
    AuditEntry::record_all(tx, column(ended, Transition::final_audit_entry)).await?;
    for it in &transitions {
        carry_out(app, tx, it).await?;
        topics.extend([it.run_id(), it.row.id().uuid(), it.before.organization.uuid()]);
    }
    wake_all(tx, &topics).await.map(|()| transitions)
}

/// Writes the new statuses of the runs, their steps and their jobs. Returns the topics of the steps and jobs to wake.
///
/// Steps change in the same transaction as their run. Otherwise a client could see a finished plan and then read the
/// run's old status.
async fn store(app: &Runs, tx: &mut Tx, all: &[Transition]) -> Result<Vec<Uuid>> {
    let steps = Vec::from_iter(all.iter().flat_map(Transition::changed_steps));
    let is_problem_kept = |it: &Transition| it.status.is_final() || it.effect == Effect::Interrupt;
    let ended_jobs = sqlx::query!(
        r#"WITH changes AS (
               SELECT * FROM unnest((SELECT $1::uuid[]), $2::text[], $3::bool[], $4::jsonb[], $5::bool[], $6::bool[], $7::text[])
                             c (id, status, has_changes, problem, is_interrupted, is_final, job_status)
           ), changed_runs AS (
               UPDATE runs r SET status = c.status, has_changes = r.has_changes OR c.has_changes, problem = coalesce(c.problem, r.problem),
                   timestamps = timestamps || CASE WHEN r.status = c.status THEN '{}' ELSE jsonb_build_object(c.status, now()) END,
                   cancel_requested_at = CASE WHEN is_interrupted THEN now() ELSE cancel_requested_at END,
                   finished_at = CASE WHEN is_final THEN now() END,
                   sealed_variables = CASE WHEN NOT is_final THEN sealed_variables END
               FROM changes c WHERE r.id = c.id
           ), changed_steps AS (
               UPDATE steps s SET status = c.status, attempts = attempts + (c.status = 'running')::int,
                   started_at = CASE WHEN c.status = 'running' THEN now() ELSE started_at END,
                   finished_at = CASE WHEN is_final THEN now() END
               FROM unnest((SELECT $8::uuid[]), $9::text[], $10::bool[]) c (id, status, is_final) WHERE s.id = c.id
           ), deleted_bundles AS (
               DELETE FROM artifacts WHERE run_id = ANY(ARRAY(SELECT id FROM changes WHERE is_final)) AND kind = $11
           )
           UPDATE jobs j SET status = c.job_status, ended_at = now() FROM changes c
           WHERE j.run_id = c.id AND ended_at IS NULL AND c.job_status IS NOT NULL
           RETURNING j.id AS "id: JobId", pool_id, is_launched, priority, extract(epoch FROM now() - claimed_at)::float8 AS seconds,
                     (SELECT kind FROM steps WHERE id = step_id) AS "kind!: StepKind""#,
        &column(all, Transition::run_id),
        column(all, |it| it.status.as_str()) as _,
        &column(all, |it| it.event == Event::Planned { changes: true }),
        column(all, |it| it.problem.as_ref().filter(|_| is_problem_kept(it)).map(Json)) as _,
        &column(all, |it| it.effect == Effect::Interrupt),
        &column(all, |it| it.status.is_final()),
        column(all, |it| it.job_status().map(JobStatus::as_str)) as _,
        &column(&steps, |(id, _)| id.uuid()),
        column(&steps, |(_, status)| status.as_str()) as _,
        &column(&steps, |(_, status)| status.is_final()),
        Artifact::Bundle.as_str(),
    );
    let mut topics = column(&steps, |(id, _)| id.uuid());
    for job in ended_jobs.fetch_all(tx).await? {
        job.seconds.into_iter().for_each(|seconds| app.metrics.job_ended(job.kind, seconds));
        // Launched and low-priority jobs have limits of their own, so the end of one can let a queued job start.
        let makes_room = job.is_launched || job.priority >= jobs::DRIFT_PRIORITY;
        topics.extend([job.id.uuid()].into_iter().chain(makes_room.then_some(job.pool_id)));
    }
    Ok(topics)
}

/// Does what follows from one run's new status: its effect, the changes to its workspace, and the hooks.
async fn carry_out(app: &Runs, tx: &mut Tx, transition: &Transition) -> Result<()> {
    let &Transition { row, ref before, status, effect, .. } = transition;
    let (id, plan_only) = (before.id, transition.is_plan_only());
    match effect {
        // The `status_changed` hook below queues the policy check.
        Effect::Nothing | Effect::AwaitTurn | Effect::Release | Effect::CheckPolicies => {}
        Effect::Interrupt => jobs::interrupt(app, tx, id).await?,
        Effect::Queue(kind) => jobs::queue(app, tx, id, kind, plan_only, before.origin.is_low_priority()).await?,
        Effect::Hold => {
            sqlx::query!("UPDATE locks SET kind = 'hold', reason = $2 WHERE run_id = $1", id.uuid(), HOLD_REASON)
                .execute(&mut *tx)
                .await?;
        }
    }
    let change = StatusChange {
        row,
        organization: before.organization,
        run: id,
        from: Some(before.facts.status),
        to: status,
        origin: before.origin,
        plan_only,
        change_set: before.change_set,
        may_notify: before.has_notifications,
        has_open_task_stages: before.has_open_task_stages,
        has_pending_effects: before.has_pending_effects,
        uses_removed_outputs: before.uses_removed_outputs,
    };
    if change.is_new_status() {
        workspace_updates::after_status_change(tx, &change, before).await?;
        tracing::info!(run = %id, workspace = %row.id(), "The run is {status}");
    }
    if status.is_final() {
        app.metrics.run_ended(status);
    }
    app.hooks.status_changed(app, tx, &change).await
}

fn refusal(run: Facts, event: Event) -> Error {
    let way_out = match (run.status, event) {
        (status, _) if status.is_final() => "It has ended. Start a new run.",
        (_, Event::Override) => "Only a run that waits because of a soft-mandatory policy can be overridden.",
        (_, Event::OverrideTasks) => "Only a run that waits because of a run task can have that task overridden.",
        (RunStatus::PostPlanAwaitingDecision, Event::Confirm | Event::Approve) => {
            "A run task has failed, and must be overridden first."
        }
        (RunStatus::PolicyOverride, Event::Confirm | Event::Approve) => {
            "A policy has failed, and must be overridden first."
        }
        (_, Event::Confirm) => "Only a finished plan that waits for confirmation can be applied.",
        (_, Event::Approve) => "Only a finished plan that has not gone on to its apply can be approved.",
        (_, Event::Discard) => "Only a waiting run can be discarded. Cancel it instead.",
        (
            RunStatus::PostPlanAwaitingDecision
            | RunStatus::PolicyOverride
            | RunStatus::Planned
            | RunStatus::PlannedAndSaved,
            _,
        ) => "Nothing is running. Discard it instead.",
        (_, Event::Cancel) => {
            "It was canceled already, and its engine is stopping. Force-cancel it to kill the engine."
        }
        _ => "It cannot do that now.",
    };
    Error::Conflict(format!("The run is {}. {way_out}", run.status))
}
