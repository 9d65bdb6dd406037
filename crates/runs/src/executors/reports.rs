//! Handles an executor's reports on its job, and its downloads. Each report can be repeated without harm.

use std::collections::BTreeMap;

use furrow_model::protocol::{Artifact, Binding, MAX_LOCK_FILE_BYTES, Outcome};
use furrow_model::run::lifecycle::{Event, StepKind};
use furrow_model::run::state_operation::StateCommand;
use furrow_model::variables::{Category, Variable};
use furrow_model::{Problem, ProblemCode, StateBackend};
use furrow_platform::database::BEGIN_WITH_GENERIC_PLANS;
use furrow_platform::storage::{Body, Download};
use furrow_platform::wakeups::{wake, with_deferred_wakeups};
use furrow_platform::{Error, Result};
use furrow_tenancy::variables::secrets;
use sqlx::types::Json;

use crate::jobs::{JobAccess, JobStatus};
use crate::{Runs, runs};

const MAX_ARTIFACT_BYTES: u64 = 4 << 30;

/// Binds the run to one commit and one engine version. Later calls do not change the binding.
pub async fn bind(app: &Runs, job: JobAccess, binding: Binding) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let row = job.lock_while_running(&mut tx).await?;
    let run = sqlx::query!(
        r#"UPDATE runs SET binding = coalesce(binding, $2) WHERE id = $1
           RETURNING spec, binding ->> 'engine_version' AS "version!""#,
        job.run_id.uuid(),
        Json(binding) as _
    );
    let run = run.fetch_one(&mut *tx).await?;
    row.set_resolved_version(&mut tx, run.spec.engine, &run.spec.engine_version, &run.version).await?;
    if run.spec.options == furrow_model::RunOptions::default() {
        crate::runs::store::join_change_set_of_failed_run(&mut tx, job.run_id).await?;
    }
    app.hooks.commit_checked_out(app, &mut tx, row, job.run_id).await?;
    wake(&mut tx, job.run_id.uuid()).await?;
    Ok(tx.commit().await?)
}

pub async fn store_artifact(app: &Runs, job: JobAccess, kind: Artifact, body: Body) -> Result<()> {
    job.require_running()?;
    if job.kind != StepKind::Plan {
        return Err(Error::Forbidden("Only a plan can store a plan.".into()));
    }
    let blob = app.blobs.write(body, "saved plan", MAX_ARTIFACT_BYTES).await?;
    let mut tx = app.db.begin().await?;
    job.lock_while_running(&mut tx).await?;
    sqlx::query!(
        "INSERT INTO artifacts (run_id, kind, blob_id, size) VALUES ($1, $2, $3, $4)
         ON CONFLICT (run_id, kind) DO UPDATE SET blob_id = $3, size = $4",
        job.run_id.uuid(),
        kind.as_str(),
        blob.id.uuid(),
        blob.size,
    )
    .execute(&mut *tx)
    .await?;
    Ok(tx.commit().await?)
}

/// Stores the `.terraform.lock.hcl` that a module workspace's plan has used. The apply copies it to the workspace.
pub async fn store_lock_file(app: &Runs, job: JobAccess, text: &str) -> Result<()> {
    job.require_running()?;
    if text.len() > MAX_LOCK_FILE_BYTES {
        return Err(Error::TooLarge("The lock file is larger than the limit of 1 MB.".into()));
    }
    sqlx::query!("UPDATE runs SET lock_file = $2 WHERE id = $1 AND spec -> 'code' ? 'module'", job.run_id.uuid(), text)
        .execute(&app.db)
        .await?;
    Ok(())
}

/// Stores the secrets that a workflow's script has produced, so that they are hidden in the plan and in the state.
pub async fn store_secrets(app: &Runs, job: JobAccess, by_name: BTreeMap<String, String>) -> Result<()> {
    job.require_running()?;
    let secret = |(key, value)| Variable { key, value, category: Category::Env, hcl: false, sensitive: true };
    secrets::remember(app, &mut *app.db.acquire().await?, job.workspace_id, by_name.into_iter().map(secret).collect())
        .await
}

pub async fn bundle(app: &Runs, job: JobAccess) -> Result<Download> {
    job.require_running()?;
    runs::artifact(app, job.run_id, Artifact::Bundle).await?.ok_or(Error::NotFound("saved plan"))
}

/// Opens the uploaded code of a run that has no repository.
pub async fn upload(app: &Runs, job: JobAccess) -> Result<Download> {
    job.require_running()?;
    let spec = sqlx::query_scalar!("SELECT spec FROM runs WHERE id = $1", job.run_id.uuid()).fetch_one(&app.db).await?;
    crate::configurations::open(app, spec.upload().ok_or(Error::NotFound("upload"))?).await
}

pub async fn finish(app: &Runs, job: JobAccess, outcome: Outcome) -> Result<()> {
    with_deferred_wakeups(&app.db, record_outcome(app, job, outcome)).await
}

async fn record_outcome(app: &Runs, job: JobAccess, outcome: Outcome) -> Result<()> {
    let mut tx = app.db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?;
    let (row, job) = job.lock_with_workspace(&mut tx).await?;
    if job.status == JobStatus::Ended {
        return Ok(());
    }
    job.require_running()?;
    let timed_out = sqlx::query_scalar!(
        "WITH counted AS (UPDATE steps SET counts = $3 WHERE id = $2) SELECT timed_out FROM jobs WHERE id = $1",
        job.id.uuid(),
        job.step_id.uuid(),
        Json(outcome.counts()) as _,
    );
    let timed_out = timed_out.fetch_one(&mut *tx).await?;

    let (event, problem) = match outcome {
        Outcome::Planned { changes, summary, fingerprint, resources_after, .. } => {
            let (id, summary) = (job.run_id.uuid(), summary.map(Json));
            let fingerprint = fingerprint.map(|it| app.keys.seal_json(id, &it));
            let stored = sqlx::query_scalar!(
                "UPDATE runs SET outline = $2, sealed_fingerprint = $3, resources_after = $4 WHERE id = $1 RETURNING origin",
                id,
                summary as _,
                fingerprint,
                resources_after.map(|count| count as i32),
            );
            let origin = stored.fetch_one(&mut *tx).await?;
            if let Some(why) = app.hooks.review_plan(app, &mut tx, row, job.run_id, origin).await? {
                runs::store::hold_back(&mut tx, job.run_id, &why).await?;
            }
            (Event::Planned { changes }, None)
        }
        Outcome::Applied { .. } => {
            let spec = sqlx::query_scalar!("SELECT spec FROM runs WHERE id = $1", job.run_id.uuid());
            if spec.fetch_one(&mut *tx).await?.state_command() == Some(StateCommand::MoveBack) {
                runs::state_operations::switch_backend(app, &mut tx, row, job.run_id, StateBackend::Own).await?;
            }
            (Event::Applied, None)
        }
        Outcome::Failed { problem, .. } => (Event::Failed, Some(problem)),
        Outcome::Incomplete { problem, .. } => (Event::Lost, Some(problem)),
        Outcome::Interrupted { .. } if timed_out => (Event::Failed, Some(time_limit(app, job.kind))),
        Outcome::Interrupted { .. } => {
            let canceled = sqlx::query_scalar!("SELECT cancel_requested_at FROM runs WHERE id = $1", job.run_id.uuid());
            let canceled = canceled.fetch_one(&mut *tx).await?.is_some();
            let detail = "The engine was interrupted, and saved what it had done. Start a new run to go on.";
            let problem = Problem::new(ProblemCode::ExecutorLost, "The executor was shut down", detail);
            (Event::Interrupted, (!canceled).then_some(problem))
        }
    };
    // Postgres cannot store a NUL character, and an engine's message may contain one.
    let problem = problem.map(|problem| problem.map_text(|text| text.replace('\0', "")));
    runs::advance(app, &mut tx, row, job.run_id, event, problem).await?;
    Ok(tx.commit().await?)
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
