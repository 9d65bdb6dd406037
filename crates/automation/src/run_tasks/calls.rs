//! Sends a run task its request, in HCP Terraform's format, and ends its result if no verdict comes.

use std::time::Duration;

use furrow_model::automation::notices::timestamp;
use furrow_model::ids::{PlanId, TaskResultId};
use furrow_model::protocol::Code;
use furrow_model::run::lifecycle::StepKind;
use furrow_model::run::tasks::{Stage, Status};
use furrow_platform::signing::Purpose;
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Run};
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::workspaces;
use serde_json::{Value, json};

use super::RunTask;
use super::stages::{self, TaskResult};
use super::verdicts::MAX_TIME;
use crate::webhooks::{self, Attempt};

/// With the pauses between them, these take about half a minute, which a task's restart should not exceed.
const MAX_ATTEMPTS: i32 = 6;
const FETCH_TIME_LIMIT: Duration = Duration::from_secs(120);

async fn post(app: &Runs, task: &RunTask, payload: &Value) -> Attempt {
    let body = payload.to_string();
    let signature = if task.has_key() { webhooks::signature(&task.key, &body) } else { String::new() };
    // Some receivers check that the agent begins as HCP Terraform's does.
    let headers = [("user-agent", "TFC/1.0 (Furrow)".to_owned()), ("x-tfc-task-signature", signature)];
    webhooks::post(app, &task.url, &headers, body).await
}

/// Sends the request by which receivers recognize a test.
pub(super) async fn test(app: &Runs, task: &RunTask) -> Result<()> {
    let (api, page) = (app.url("/api/v2"), app.url(&format!("/app/{}", task.organization)));
    let payload = json!({
        "payload_version": 1, "stage": "test", "access_token": "test-token", "capabilities": {"outcomes": true},
        "task_result_id": "taskrs-xxxxxxxxxxxxxxxx", "task_result_enforcement_level": "test",
        "task_result_callback_url": format!("{api}/task-results/taskrs-xxxxxxxxxxxxxxxx/callback"),
        "is_speculative": true, "organization_name": task.organization,
        "run_id": "run-xxxxxxxxxxxxxxxx", "run_app_url": page, "run_message": "A test of the run task's address",
        "run_created_at": timestamp(chrono::Utc::now()), "run_created_by": "test",
        "workspace_id": "ws-xxxxxxxxxxxxxxxx", "workspace_name": "test", "workspace_app_url": page, "workspace_working_directory": "",
        "configuration_version_id": "cv-xxxxxxxxxxxxxxxx", "configuration_version_download_url": null,
        "vcs_repo_url": null, "vcs_branch": null, "vcs_commit_url": null, "vcs_pull_request_url": null,
    });
    match post(app, task, &payload).await {
        attempt if attempt.is_delivered => Ok(()),
        attempt => Err(Error::invalid("url", format!("The task did not take a test request. {}", attempt.cause()))),
    }
}

/// Binds a run that has not checked out its branch to that branch's present commit, so that it plans what was scanned.
/// If the server cannot read the repository, as when only the workspace has its key, the task gets no code.
async fn pin_commit(app: &Runs, run: &Run) -> Result<()> {
    let (Code::Repository(source), Some(repository), None) = (&run.spec.code, run.repository, run.commit()) else {
        return Ok(());
    };
    let tip = async {
        let mirror = ConnectedRepository::load(app, repository).await?.route()?.fetched(app).await?;
        Ok::<_, Error>(mirror.resolve(&source.reference, None)?.commit)
    };
    match tokio::time::timeout(FETCH_TIME_LIMIT, tip).await {
        Ok(Ok(commit)) => runs::store::pin_commit(&mut *app.db.acquire().await?, run.id, &commit).await?,
        Ok(Err(error)) => tracing::info!(run = %run.id, "Its run tasks get no code before the plan. {error}"),
        Err(_) => {
            tracing::info!(run = %run.id, "Its run tasks get no code before the plan, since the fetch timed out.")
        }
    }
    Ok(())
}

async fn payload(app: &Runs, run: &Run, stage: Stage, result: &TaskResult) -> Result<Value> {
    let pull =
        sqlx::query!("SELECT pull_request_url, pull_request_branch FROM run_context WHERE run_id = $1", run.id.uuid());
    let pull = pull.fetch_one(&app.db).await?;
    let source = if let Code::Repository(source) = &run.spec.code { Some(source) } else { None };
    let repository = source.map(|it| it.repository.trim_end_matches(".git")).filter(|url| url.starts_with("http"));
    let (api, configuration) = (app.url("/api/v2"), run.configuration_id());
    let has_code = run.spec.upload().is_some() || run.commit().is_some();
    let mut payload = json!({
        "payload_version": 1, "stage": stage, "capabilities": {"outcomes": true},
        "access_token": app.signer.sign(Purpose::RunTask, result.id, MAX_TIME),
        "task_result_id": result.id, "task_result_enforcement_level": result.level,
        "task_result_callback_url": format!("{api}/task-results/{}/callback", result.id),
        "is_speculative": run.plan_only, "organization_name": run.organization,
        "run_id": run.id, "run_app_url": run.url(app), "run_message": run.message,
        "run_created_at": timestamp(run.created_at), "run_created_by": run.created_by.as_deref().unwrap_or_default(),
        "workspace_id": run.workspace_id, "workspace_name": run.workspace,
        "workspace_app_url": app.url(&format!("/app/{}/workspaces/{}", run.organization, run.workspace)),
        "workspace_working_directory": run.spec.working_directory,
        "configuration_version_id": configuration,
        "configuration_version_download_url": has_code.then(|| format!("{api}/configuration-versions/{configuration}/download")),
        "vcs_repo_url": repository, "vcs_pull_request_url": pull.pull_request_url,
        "vcs_branch": pull.pull_request_branch.or(source.map(|it| it.reference.clone()).filter(|name| !name.is_empty())),
        "vcs_commit_url": repository.zip(run.commit()).map(|(url, commit)| format!("{url}/commit/{commit}")),
    });
    if let Some(plan) = run.step(StepKind::Plan).filter(|_| stage > Stage::PrePlan) {
        payload["plan_json_api_url"] = format!("{api}/plans/{}/json-output", PlanId::from(plan.id.uuid())).into();
    }
    Ok(payload)
}

/// Ends the result as errored. With `only_if_late`, it does so only once the deadline has passed, and otherwise says how
/// long that is away.
async fn give_up(app: &Runs, run: &Run, id: TaskResultId, why: &str, only_if_late: bool) -> Result<Next> {
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, run.workspace_id).await?;
    let left = sqlx::query_scalar!(
        r#"SELECT extract(epoch FROM deadline - now())::float8 AS "seconds!" FROM task_results WHERE id = $1 AND status = 'running'"#,
        id.uuid()
    );
    match left.fetch_optional(&mut *tx).await? {
        None => return Ok(Next::Done),
        Some(seconds) if only_if_late && seconds > 0.0 => {
            return Ok(Next::RepeatAfter(Duration::from_secs_f64(seconds)));
        }
        Some(_) => {}
    }
    sqlx::query!(
        "UPDATE task_results SET status = 'errored', message = $2, updated_at = now() WHERE id = $1",
        id.uuid(),
        why
    )
    .execute(&mut *tx)
    .await?;
    stages::settle(app, &mut tx, row, id).await?;
    tx.commit().await?;
    Ok(Next::Done)
}

/// Sends the request unless the task has taken it. From then on, this repeats only to check the deadline.
pub async fn call(app: &Runs, id: TaskResultId) -> Result<Next> {
    let Some(stage) = stages::containing(&mut *app.db.acquire().await?, id.uuid()).await? else {
        return Ok(Next::Done);
    };
    let Some(result) = stage.results.iter().find(|it| it.id == id && it.status == Status::Running) else {
        return Ok(Next::Done);
    };
    let load = async || runs::load(app, &[stage.run_id.uuid()]).await.map(|mut runs| runs.pop());
    let Some(mut run) = load().await? else { return Ok(Next::Done) };
    if !result.is_called {
        let Some(task) = super::get(app, result.task_id).await? else {
            return give_up(app, &run, id, "The task has been deleted since the run was started.", false).await;
        };
        if stage.stage == Stage::PrePlan {
            pin_commit(app, &run).await?;
            run = load().await?.unwrap_or(run);
        }
        let attempt = post(app, &task, &payload(app, &run, stage.stage, result).await?).await;
        let attempts = sqlx::query_scalar!(
            "UPDATE task_results SET is_called = is_called OR $2, attempts = attempts + 1 WHERE id = $1 RETURNING attempts",
            id.uuid(),
            attempt.is_delivered
        );
        match attempts.fetch_optional(&app.db).await? {
            _ if attempt.is_delivered => {}
            Some(attempts @ ..MAX_ATTEMPTS) => {
                return Ok(Next::RepeatAfter(tasks::backoff(attempts, stages::TIME_LIMIT)));
            }
            _ => {
                // Everyone who may see the run reads this, so it leaves out what the address has answered.
                let why = format!("The task did not take its request. {}", attempt.cause_without_body());
                return give_up(app, &run, id, &why, false).await;
            }
        }
    }
    give_up(app, &run, id, "The task gave no verdict in time.", true).await
}
