//! Starts what is due: schedules, drift checks and auto-destroys.
//!
//! Invariant: a tick is read again, acted on and moved on in one transaction under its workspace's row lock, so it fires
//! once however many servers see it. Ticks that were missed while no server ran count as one.

use std::time::Duration;

use furrow_model::RunOptions;
use furrow_model::ids::{RunId, ScheduleId, WorkspaceId};
use uuid::Uuid;

use super::{Operation, Schedule, load};
use crate::access::Protected;
use crate::audit::Act;
use crate::drift::checks;
use crate::notifications::events;
use crate::runs::auto_apply::LATEST_DESTROY;
use crate::runs::{self, Origin, Request};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Time, Tx};

pub(crate) const TOPIC: Uuid = Uuid::from_u128(3);
const SWEEP: Duration = Duration::from_secs(5);
/// For a drift check or an auto-destroy that cannot start now.
const RETRY: Duration = Duration::from_secs(600);
const REMINDER_HOURS: i32 = 24;

async fn start(app: &App, tx: &mut Tx, mut workspace: Workspace, schedule: &Schedule, now: Time) -> Result<RunId> {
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
    } else if destroys && schedule.next_at.is_some_and(|due| due + LATEST_DESTROY < now) {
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
        auto_apply: (schedule.auto_apply || destroys).then_some(schedule.auto_apply),
        workflow: schedule.workflow_id,
        due_at: schedule.next_at.filter(|_| destroys),
        ..Request::new(Origin::Schedule, options)
    };
    runs::keep_to_release(tx, &mut workspace).await?;
    runs::start_unasked(app, tx, workspace, request, cause).await
}

async fn fire(app: &App, tx: &mut Tx, workspace: Workspace, id: ScheduleId, now: Time) -> Result<()> {
    let due = load(tx, None, Some(id)).await?.pop().filter(|it| it.next_at.is_some_and(|next| next <= now));
    let Some(schedule) = due else { return Ok(()) };
    let started = start(app, tx, workspace, &schedule, now).await.map(Ok).or_else(Error::into_refusal)?;
    sqlx::query!(
        "UPDATE schedules SET next_at = $2, last_at = next_at, last_run_id = coalesce($3, last_run_id), last_refusal = $4 WHERE id = $1",
        id.uuid(),
        schedule.timetable().ok().and_then(|timetable| timetable.after(now)),
        started.as_ref().ok().map(|run| run.uuid()),
        started.err(),
    )
    .execute(tx)
    .await?;
    Ok(())
}

async fn assess(app: &App, tx: &mut Tx, workspace: Workspace, now: Time) -> Result<()> {
    if workspace.upkeep.assess_at.is_none_or(|due| due > now) {
        return Ok(());
    }
    let (id, interval) = (workspace.id, app.settings.assessment_interval);
    let started = checks::start(app, tx, workspace, "The workspace has drift checks on.".into()).await;
    let wait = if started.map(Ok).or_else(Error::into_refusal)?.is_ok() { interval } else { interval.min(RETRY) };
    sqlx::query!("UPDATE workspaces SET assess_at = $2 WHERE id = $1", id.uuid(), now + wait).execute(tx).await?;
    Ok(())
}

async fn remind(app: &App, tx: &mut Tx, workspace: Workspace) -> Result<()> {
    let at = sqlx::query_scalar!(
        "UPDATE workspaces SET reminded_of = auto_destroy_at WHERE id = $1 AND auto_destroy_at IS DISTINCT FROM reminded_of
         AND auto_destroy_at <= now() + make_interval(hours => $2) RETURNING auto_destroy_at",
        workspace.id.uuid(),
        REMINDER_HOURS,
    );
    // With a short idle time, every run would bring a reminder.
    let is_of_use =
        workspace.resources != Some(0) && workspace.upkeep.idle_hours.is_none_or(|hours| hours > REMINDER_HOURS);
    match at.fetch_optional(&mut *tx).await?.flatten().filter(|_| is_of_use) {
        Some(at) => events::destroy_is_near(app, tx, workspace.id, at).await,
        None => Ok(()),
    }
}

async fn destroy(app: &App, tx: &mut Tx, mut workspace: Workspace, now: Time) -> Result<()> {
    if workspace.upkeep.auto_destroy_at.is_none_or(|due| due > now) {
        return Ok(());
    }
    // Someone is at work in it, and a queued destroy would strike the moment that they are done.
    let later = workspace.lock.is_some().then(|| now + RETRY);
    // A destroy that has been put off is late by the time for which it was first set.
    let due_at = sqlx::query_scalar!(
        "UPDATE workspaces SET auto_destroy_at = $2, reminded_of = $2, destroy_put_off_to = $2,
             destroy_first_due_at = CASE WHEN auto_destroy_at = destroy_put_off_to THEN destroy_first_due_at ELSE auto_destroy_at END
         WHERE id = $1 RETURNING destroy_first_due_at",
        workspace.id.uuid(),
        later
    );
    let due_at = due_at.fetch_one(&mut *tx).await?;
    let is_empty = workspace.resources == Some(0) && workspace.state_backend != Some(furrow_model::StateBackend::Own);
    if later.is_some() || is_empty {
        return Ok(());
    }
    let cause = match &workspace.upkeep.idle_time {
        Some(idle) => format!("The workspace has been inactive for {idle}."),
        None => "The time that was set for destroying the workspace's resources has come.".into(),
    };
    let request = Request::new(Origin::AutoDestroy, RunOptions { destroy: true, ..Default::default() });
    let request = Request { message: "Auto-destroy".into(), auto_apply: Some(true), due_at, ..request };
    let (id, refusal) = (
        workspace.id,
        Act::by_server("workspace.skip-auto-destroy").within(workspace.scope()).on(workspace.id, &workspace.name),
    );
    runs::keep_to_release(tx, &mut workspace).await?;
    if let Err(why) =
        runs::start_unasked(app, tx, workspace, request, cause).await.map(Ok).or_else(Error::into_refusal)?
    {
        refusal.with(serde_json::json!({"reason": why})).record(tx).await?;
        events::destroy_has_ended(app, tx, id, None, format!("No run could be started. {why}")).await?;
    }
    Ok(())
}

/// Returns how long it is until the next one is due.
async fn fire_all(app: &App) -> Result<Duration> {
    let near = sqlx::query!(
        r#"SELECT what AS "what!", workspace AS "workspace!: WorkspaceId", id AS "id!: ScheduleId", due AS "due!", now() AS "now!" FROM (
               SELECT 'schedule' AS what, w.id AS workspace, s.id, s.next_at AS due FROM schedules s JOIN workspaces w ON w.id = s.workspace_id
               WHERE w.deleted_at IS NULL
               UNION ALL SELECT 'assess', id, id, assess_at FROM workspaces WHERE deleted_at IS NULL
               UNION ALL SELECT 'destroy', id, id, auto_destroy_at FROM workspaces WHERE deleted_at IS NULL
               UNION ALL SELECT 'remind', id, id, auto_destroy_at - make_interval(hours => $2) FROM workspaces
               WHERE deleted_at IS NULL AND auto_destroy_at IS NOT NULL AND auto_destroy_at IS DISTINCT FROM reminded_of
           ) ticks WHERE due <= now() + make_interval(secs => $1) ORDER BY due > now(), what = 'assess', due LIMIT 200"#,
        SWEEP.as_secs_f64(),
        REMINDER_HOURS,
    );
    let mut wait = SWEEP;
    for tick in near.fetch_all(&app.db).await? {
        if let Ok(ahead) = (tick.due - tick.now).to_std() {
            wait = wait.min(ahead);
            continue;
        }
        let fired = async {
            let mut tx = app.db.begin().await?;
            let workspace = workspaces::for_update(&mut tx, tick.workspace).await?;
            match tick.what.as_str() {
                "schedule" => fire(app, &mut tx, workspace, tick.id, tick.now).await?,
                "assess" => assess(app, &mut tx, workspace, tick.now).await?,
                "remind" => remind(app, &mut tx, workspace).await?,
                _ => destroy(app, &mut tx, workspace, tick.now).await?,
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

pub(crate) async fn keep_time(app: App) {
    loop {
        let mut watch = app.wakeups.watch(TOPIC, 2 * SWEEP);
        let wait = fire_all(&app).await.unwrap_or(SWEEP);
        _ = tokio::time::timeout(wait, watch.woken()).await;
    }
}
