//! Starts the schedules, drift checks and auto-destroys that are due. One due time of one of them is a tick.
//!
//! Invariant: a tick fires once, however many servers see it. One transaction under the workspace's row lock reads the
//! due time again, acts on it and sets the next one. Ticks that were missed while no server ran count as one.

use std::time::Duration;

use furrow_model::RunOptions;
use furrow_model::ids::{RunId, ScheduleId, WorkspaceId};
use furrow_model::run::apply_gate::MAX_DESTROY_DELAY;
use furrow_model::run::origin::Origin;
use furrow_platform::audit::AuditEntry;
use furrow_platform::wakeups::CLOCK_TOPIC;
use furrow_platform::{Error, Result, Time, Tx};
use furrow_runs::runs::{self, Request};
use furrow_tenancy::access::Protected;
use furrow_tenancy::workspaces::{self, WorkspaceForUpdate};

use super::{Operation, Schedule, load};
use crate::Automation;
use crate::drift::checks;
use crate::notifications::events;

/// The longest time between two checks for due ticks.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How long a drift check or an auto-destroy is postponed when it cannot start.
const RETRY_DELAY: Duration = Duration::from_secs(600);
/// How long before an auto-destroy the reminder is sent.
const REMINDER_HOURS: i32 = 24;

async fn start_scheduled_run(
    app: &Automation,
    tx: &mut Tx,
    mut workspace: WorkspaceForUpdate,
    schedule: &Schedule,
    now: Time,
) -> Result<RunId> {
    if workspace.is_shadow {
        return Err(Error::Conflict(furrow_tenancy::imports::SHADOW_REFUSAL.into()));
    }
    let cause = format!("The schedule {} ({}) is due.", schedule.cron, schedule.time_zone);
    if schedule.operation == Operation::DriftCheck {
        return checks::start(app, tx, workspace, cause).await;
    }
    let open = sqlx::query_scalar!(
        "SELECT id FROM runs WHERE id = $1 AND finished_at IS NULL",
        schedule.last_run_id.map(RunId::uuid)
    );
    if let Some(open) = open.fetch_optional(&mut *tx).await? {
        return Err(Error::Conflict(format!("Its last run, {open}, has not ended.")));
    }
    let destroys = schedule.destroys(tx, &workspace).await?;
    if destroys && workspace.lock.is_some() {
        return Err(Error::Conflict(
            "The workspace was locked, and a destroy must not strike whenever it is free again.".into(),
        ));
    } else if destroys && schedule.next_at.is_some_and(|due| due + MAX_DESTROY_DELAY < now) {
        return Err(Error::Conflict(
            "No server ran at the time, and a destroy must not come more than an hour late.".into(),
        ));
    }
    let is = |operation| schedule.operation == operation;
    let options =
        RunOptions { destroy: is(Operation::Destroy), refresh_only: is(Operation::RefreshOnly), ..Default::default() };
    let request = Request {
        message: Some(schedule.description.clone()).filter(|it| !it.is_empty()).unwrap_or("Scheduled run".into()),
        plan_only: is(Operation::PlanOnly),
        auto_apply: schedule.auto_apply.then_some(true),
        workflow: schedule.workflow_id,
        due_at: schedule.next_at.filter(|_| destroys),
        ..Request::new(Origin::Schedule, options)
    };
    runs::use_released_tag(tx, &mut workspace).await?;
    runs::create_system_run(app, tx, workspace, request, cause).await
}

/// Starts the schedule's run if it is still due, records the outcome and sets the next due time.
async fn fire_schedule(
    app: &Automation,
    tx: &mut Tx,
    workspace: WorkspaceForUpdate,
    id: ScheduleId,
    now: Time,
) -> Result<()> {
    let due = load(tx, None, Some(id)).await?.pop().filter(|it| it.next_at.is_some_and(|next| next <= now));
    let Some(schedule) = due else { return Ok(()) };
    let started = start_scheduled_run(app, tx, workspace, &schedule, now).await.map(Ok).or_else(Error::into_refusal)?;
    sqlx::query!(
        "UPDATE schedules SET next_at = $2, last_at = next_at, last_run_id = coalesce($3, last_run_id), last_refusal = $4 WHERE id = $1",
        id.uuid(),
        schedule.cron_schedule().ok().and_then(|cron_schedule| cron_schedule.after(now)),
        started.as_ref().ok().map(|run| run.uuid()),
        started.err(),
    )
    .execute(tx)
    .await?;
    Ok(())
}

async fn start_drift_check(app: &Automation, tx: &mut Tx, workspace: WorkspaceForUpdate, now: Time) -> Result<()> {
    if workspace.next_drift_check.is_none_or(|due| due > now) {
        return Ok(());
    }
    let (row, interval) = (workspace.row(), app.assessment_interval);
    let started = checks::start(app, tx, workspace, "The workspace has drift checks on.".into()).await;
    let wait = if started.map(Ok).or_else(Error::into_refusal)?.is_ok() { interval } else { interval.min(RETRY_DELAY) };
    row.set_next_drift_check(tx, now + wait).await
}

async fn send_destroy_reminder(app: &Automation, tx: &mut Tx, workspace: WorkspaceForUpdate) -> Result<()> {
    let at = workspace.row().take_destroy_reminder(tx, REMINDER_HOURS).await?;
    // A short idle time gets no reminder, because every run would cause one.
    let is_useful =
        workspace.resources != Some(0) && workspace.auto_destroy.idle_hours.is_none_or(|hours| hours > REMINDER_HOURS);
    match at.filter(|_| is_useful) {
        Some(at) => events::destroy_reminder(app, tx, workspace.id, at).await,
        None => Ok(()),
    }
}

async fn start_auto_destroy(app: &Automation, tx: &mut Tx, mut workspace: WorkspaceForUpdate, now: Time) -> Result<()> {
    if workspace.auto_destroy.at.is_none_or(|due| due > now) {
        return Ok(());
    }
    // A locked workspace is in use. The destroy is postponed, because a queued one would start the moment the lock is
    // released.
    let later = workspace.lock.is_some().then(|| now + RETRY_DELAY);
    let due_at = workspace.row().reschedule_destroy(tx, later).await?;
    let is_empty = workspace.resources == Some(0) && workspace.state_backend != Some(furrow_model::StateBackend::Own);
    if later.is_some() || is_empty {
        return Ok(());
    }
    let cause = match &workspace.auto_destroy.idle_time {
        Some(idle) => format!("The workspace has been inactive for {idle}."),
        None => "The time that was set for destroying the workspace's resources has come.".into(),
    };
    let request = Request::new(Origin::AutoDestroy, RunOptions { destroy: true, ..Default::default() });
    let request = Request { message: "Auto-destroy".into(), due_at, ..request };
    let (id, refusal) = (
        workspace.id,
        AuditEntry::by_server("workspace.skip-auto-destroy")
            .within(workspace.scope())
            .on(workspace.id, &workspace.name),
    );
    runs::use_released_tag(tx, &mut workspace).await?;
    if let Err(why) =
        runs::create_system_run(app, tx, workspace, request, cause).await.map(Ok).or_else(Error::into_refusal)?
    {
        refusal.with(serde_json::json!({"reason": why})).record(tx).await?;
        events::destroy_ended(app, tx, id, None, format!("No run could be started. {why}")).await?;
    }
    Ok(())
}

/// Fires the ticks that are due. Returns how long to wait before the next call.
pub async fn start_due(app: &Automation) -> Result<Duration> {
    // Freezes come first, so that a run which is due at the end of one is not stopped by it.
    let mut wait = Box::pin(crate::freezes::act_on_due(app, SWEEP_INTERVAL)).await?;
    let near = sqlx::query!(
        r#"SELECT what AS "what!", workspace AS "workspace!: WorkspaceId", id AS "id!: ScheduleId", due AS "due!", now() AS "now!" FROM (
               SELECT 'schedule' AS what, w.id AS workspace, s.id, s.next_at AS due FROM schedules s JOIN workspaces w ON w.id = s.workspace_id
               WHERE w.deleted_at IS NULL
               UNION ALL SELECT 'assess', id, id, assess_at FROM workspaces WHERE deleted_at IS NULL
               UNION ALL SELECT 'destroy', id, id, auto_destroy_at FROM workspaces WHERE deleted_at IS NULL
               UNION ALL SELECT 'remind', id, id, auto_destroy_at - make_interval(hours => $2) FROM workspaces
               WHERE deleted_at IS NULL AND auto_destroy_at IS NOT NULL AND auto_destroy_at IS DISTINCT FROM reminded_of
           ) ticks WHERE due <= now() + make_interval(secs => $1) ORDER BY due > now(), what = 'assess', due LIMIT 200"#,
        SWEEP_INTERVAL.as_secs_f64(),
        REMINDER_HOURS,
    );
    for tick in near.fetch_all(&app.db).await? {
        if let Ok(ahead) = (tick.due - tick.now).to_std() {
            wait = wait.min(ahead);
            continue;
        }
        let fired = async {
            let mut tx = app.db.begin().await?;
            let workspace = workspaces::for_update(&mut tx, tick.workspace).await?;
            match tick.what.as_str() {
                "schedule" => fire_schedule(app, &mut tx, workspace, tick.id, tick.now).await?,
                "assess" => start_drift_check(app, &mut tx, workspace, tick.now).await?,
                "remind" => send_destroy_reminder(app, &mut tx, workspace).await?,
                _ => start_auto_destroy(app, &mut tx, workspace, tick.now).await?,
            }
            Result::<()>::Ok(tx.commit().await?)
        };
        match fired.await {
            Ok(()) => wait = Duration::ZERO,
            Err(error) => tracing::warn!(workspace = %tick.workspace, "A tick will be tried again. {error}"),
        }
    }
    Ok(wait)
}

/// Fires ticks as they fall due, for as long as the server runs.
pub async fn run_clock(app: Automation) {
    loop {
        let mut watch = app.wakeups.watch(CLOCK_TOPIC, 2 * SWEEP_INTERVAL);
        let wait = start_due(&app).await.unwrap_or(SWEEP_INTERVAL);
        _ = tokio::time::timeout(wait, watch.woken()).await;
    }
}
