//! Takes an executor's last report on a job, and moves the job's run on. A report can be repeated without harm.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use furrow_model::ids::{JobId, RunId, StepId, WorkspaceId};
use furrow_model::protocol::{FinalReport, Outcome};
use furrow_model::run::lifecycle::{Event, StepKind};
use furrow_model::run::origin::Origin;
use furrow_model::run::stages::{Stage, StageTimes};
use furrow_model::run::state_operation::StateCommand;
use furrow_model::{Problem, ProblemCode, StateBackend};
use furrow_platform::batches::Batches;
use furrow_platform::database::{BEGIN_WITH_GENERIC_PLANS, column};
use furrow_platform::wakeups::with_deferred_wakeups;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::workspaces::RowLock;
use sqlx::types::Json;

use crate::dependencies::{observed, planned};
use crate::jobs::{JobAccess, JobStatus};
use crate::runs::RunEvent;
use crate::{Runs, runs};

type Report = (JobId, Arc<FinalReport>);

/// The answer to a report is the status that its job had, or `None` if the job must be locked and tried again.
type FinalReports = Batches<(), Report, Option<JobStatus>>;

/// A job whose row and whose workspace's row are locked.
struct LockedJob {
    id: JobId,
    step_id: StepId,
    run_id: RunId,
    workspace_id: WorkspaceId,
    kind: StepKind,
    status: JobStatus,
    timed_out: bool,
    origin: Origin,
    is_canceled: bool,
    is_move_back: bool,
    /// Whether the run has read another workspace, or an earlier run of its workspace has.
    reads_outputs: bool,
    has_planned_outputs: bool,
    queued_seconds: Option<f64>,
}

pub async fn finish(app: &Runs, job: JobId, report: FinalReport) -> Result<()> {
    if let Outcome::Planned { changes: true, keeps_outputs: false, .. } = report.outcome {
        planned::store(app, job).await?;
    }
    let (report, shared) = ((job, Arc::new(report)), app.clone());
    let serve = move |reports: Vec<Report>| {
        let app = shared.clone();
        async move { with_deferred_wakeups(&app.db, record_batch(&app, &reports, None)).await }
    };
    let status = match app.batches.get::<FinalReports>().submit((), report.clone(), serve).await? {
        Some(status) => Some(status),
        None => {
            let access = Some(JobAccess::load(app, job).await?);
            with_deferred_wakeups(&app.db, Box::pin(record_batch(app, &[report], access))).await?.pop().flatten()
        }
    };
    if matches!(status, Some(JobStatus::Running | JobStatus::Ended)) { Ok(()) } else { Err(Error::JobEnded) }
}

/// Records the reports in one transaction. It skips those whose rows another transaction has locked, so that it never
/// waits while it holds many locks. `awaited` is the job of a single report, whose locks it does wait for.
async fn record_batch(app: &Runs, reports: &[Report], awaited: Option<JobAccess>) -> Result<Vec<Option<JobStatus>>> {
    let mut tx = app.db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?;
    if let Some(job) = awaited {
        job.lock_with_workspace(&mut tx).await?;
    }
    // The run is locked too, so that its columns are those of the latest commit.
    let jobs = sqlx::query_as!(
        LockedJob,
        r#"SELECT j.id, j.step_id, j.run_id, j.workspace_id, s.kind, j.status, j.timed_out, r.origin,
                  r.cancel_requested_at IS NOT NULL AS "is_canceled!",
                  coalesce(r.spec #>> '{options,state_operation,command}' = $2, false) AS "is_move_back!",
                  EXISTS (SELECT FROM output_reads WHERE run_id = r.id)
                      OR EXISTS (SELECT FROM observed_dependencies WHERE workspace_id = w.id) AS "reads_outputs!",
                  EXISTS (SELECT FROM planned_outputs WHERE run_id = r.id) AS "has_planned_outputs!",
                  extract(epoch FROM j.claimed_at - j.created_at)::float8 AS queued_seconds
           FROM jobs j JOIN workspaces w ON w.id = j.workspace_id JOIN runs r ON r.id = j.run_id JOIN steps s ON s.id = j.step_id
           WHERE j.id = ANY((SELECT $1::uuid[])::uuid[]) FOR NO KEY UPDATE OF w, r, j SKIP LOCKED"#,
        &column(reports, |(job, _)| job.uuid()),
        StateCommand::MoveBack.as_str(),
    );
    let jobs = HashMap::<_, _>::from_iter(jobs.fetch_all(&mut *tx).await?.into_iter().map(|job| (job.id, job)));
    let (mut workspaces, mut statuses, mut running) = (HashSet::new(), Vec::new(), Vec::new());
    for (id, report) in reports {
        let job = jobs.get(id).filter(|job| workspaces.insert(job.workspace_id));
        statuses.push(job.map(|job| job.status));
        running.extend(job.filter(|job| job.status == JobStatus::Running).map(|job| (job, &**report)));
    }
    store_results(app, &mut tx, &running).await?;
    let mut events = Vec::new();
    for (job, report) in running {
        events.push(event_for(app, &mut tx, job, &report.outcome).await?);
    }
    runs::advance_all(app, &mut tx, events).await?;
    tx.commit().await?;
    Ok(statuses)
}

/// Stores the counts and the times of each job's step, and what a plan has found.
async fn store_results(app: &Runs, tx: &mut Tx, jobs: &[(&LockedJob, &FinalReport)]) -> Result<()> {
    let times = |(job, report): &(&LockedJob, &FinalReport)| -> Json<StageTimes> {
        let mut times = report.stage_times.clone();
        times.add(Stage::Queue, Duration::try_from_secs_f64(job.queued_seconds.unwrap_or(0.0)).unwrap_or_default());
        Json(times)
    };
    let plans = Vec::from_iter(jobs.iter().filter_map(|(job, report)| match &report.outcome {
        Outcome::Planned { summary, fingerprint, resources_after, .. } => {
            Some((job.run_id.uuid(), summary, fingerprint, resources_after))
        }
        _ => None,
    }));
    sqlx::query!(
        "WITH planned AS (
             UPDATE runs r SET outline = p.summary, sealed_fingerprint = p.fingerprint, resources_after = p.resources_after
             FROM unnest((SELECT $4::uuid[]), $5::jsonb[], $6::bytea[], $7::int[]) p (id, summary, fingerprint, resources_after)
             WHERE r.id = p.id
         )
         UPDATE steps s SET counts = n.counts, stage_times = n.times
         FROM unnest((SELECT $1::uuid[]), $2::jsonb[], $3::jsonb[]) n (id, counts, times) WHERE s.id = n.id",
        &column(jobs, |(job, _)| job.step_id.uuid()),
        column(jobs, |(_, report)| Json(report.outcome.counts())) as _,
        column(jobs, times) as _,
        &column(&plans, |(run, ..)| *run),
        column(&plans, |(_, summary, ..)| summary.as_ref().map(Json)) as _,
        column(&plans, |(run, _, hash, _)| hash.as_ref().map(|hash| app.keys.seal_json(*run, hash))) as _,
        column(&plans, |(.., resources_after)| resources_after.map(|count| count as i32)) as _,
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Returns the event that the outcome stands for, and does what must come before that event.
async fn event_for(app: &Runs, tx: &mut Tx, job: &LockedJob, outcome: &Outcome) -> Result<RunEvent> {
    let (row, run) = (RowLock::taken_by_query(job.workspace_id), job.run_id);
    if job.reads_outputs {
        observed::learn(tx, row, run, outcome).await?;
    }
    let (event, problem) = match outcome {
        Outcome::Planned { changes, .. } => {
            if job.has_planned_outputs && job.origin != Origin::Preview {
                app.hooks.outputs_planned(app, tx, row, run).await?;
            }
            if let Some(why) = app.hooks.review_plan(app, tx, row, run, job.origin).await? {
                runs::store::hold_back(tx, run, &why).await?;
            }
            (Event::Planned { changes: *changes }, None)
        }
        Outcome::Applied { .. } => {
            if job.is_move_back {
                runs::state_operations::switch_backend(app, tx, row, run, StateBackend::Own).await?;
            }
            (Event::Applied, None)
        }
        Outcome::Failed { problem, .. } => (Event::Failed, Some(problem.clone())),
        Outcome::Incomplete { problem, .. } => (Event::Lost, Some(problem.clone())),
        Outcome::Interrupted { .. } if job.timed_out => (Event::Failed, Some(time_limit(app, job.kind))),
        Outcome::Interrupted { .. } => {
            let detail = "The engine was interrupted, and saved what it had done. Start a new run to go on.";
            let problem = Problem::new(ProblemCode::ExecutorLost, "The executor was shut down", detail);
            (Event::Interrupted, (!job.is_canceled).then_some(problem))
        }
    };
    // Postgres cannot store a NUL character, and an engine's message may contain one.
    Ok(RunEvent { row, run, event, problem: problem.map(|problem| problem.map_text(|text| text.replace('\0', ""))) })
}

pub(super) fn time_limit(app: &Runs, kind: StepKind) -> Problem {
    let limit = if kind == StepKind::Plan { app.run_settings.plan_timeout } else { app.run_settings.apply_timeout };
    Problem::new(
        ProblemCode::TimedOut,
        format!("The {kind} ran out of time"),
        format!(
            "It was stopped after the limit of {}. The log shows what it was waiting for. \
             An administrator can raise --{kind}-timeout.",
            humantime::format_duration(limit)
        ),
    )
}
