//! A run's task stages, their results and outcomes, and the route at which a task reports them.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use furrow_automation::run_tasks::outcomes::{self, NewOutcome, Outcome};
use furrow_automation::run_tasks::stages::{self, TaskResult, TaskStage};
use furrow_automation::run_tasks::verdicts::{self, Report};
use furrow_model::run::tasks::{OutcomeTags, Status};
use furrow_platform::Error;
use furrow_runs::runs::{self, Decision, Run, RunDecisions};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::run_actions::Remark;
use super::task_downloads::CallingTask;
use crate::error::{ApiError, Result};
use crate::extract::{Caller, Include, JsonBody, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, parse_enum};

/// HCP Terraform takes an outcome's body of 5 MB.
const MAX_CALLBACK_BYTES: usize = 8 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(report_task_result))
        .layer(DefaultBodyLimit::max(MAX_CALLBACK_BYTES))
        .routes(routes!(list_task_stages))
        .routes(routes!(read_task_stage))
        .routes(routes!(override_task_stage))
        .routes(routes!(read_task_result))
        .routes(routes!(list_task_outcomes))
        .routes(routes!(read_task_outcome))
}

type Timestamps = BTreeMap<String, DateTime<Utc>>;

fn timestamps(stage: &TaskStage, status: Status, updated_at: DateTime<Utc>) -> Timestamps {
    let ended = (!status.is_open()).then(|| (format!("{}-at", status.as_str().replace('_', "-")), updated_at));
    stage.started_at.map(|time| ("running-at".to_owned(), time)).into_iter().chain(ended).collect()
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct TaskStageAttributes {
    stage: &'static str,
    /// `pending`, `running`, `passed`, `failed`, `awaiting_override`, `canceled` or `unreachable`.
    status: &'static str,
    #[schema(value_type = Object)]
    status_timestamps: Timestamps,
    overridden_by: Option<String>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
    actions: BTreeMap<&'static str, bool>,
    permissions: BTreeMap<&'static str, bool>,
}

fn stage_resource(run: &Permitted<Run>, stage: TaskStage) -> Resource<TaskStageAttributes> {
    let may = run.may(Decision::OverrideTasks);
    let attributes = TaskStageAttributes {
        stage: stage.stage.as_str(),
        status: stage.status.as_str(),
        status_timestamps: timestamps(&stage, stage.status, stage.updated_at),
        overridden_by: stage.overridden_by,
        created_at: stage.created_at,
        updated_at: stage.updated_at,
        actions: [("is-overridable", stage.status == Status::AwaitingOverride)].into(),
        permissions: [("can-override", may), ("can-override-tasks", may), ("can-override-policy", may)].into(),
    };
    Resource::new("task-stages", stage.id, attributes)
        .related("run", "runs", Some(run.id))
        .related_many("task-results", "task-results", stage.results.iter().map(|it| it.id))
        .related_many("policy-evaluations", "policy-evaluations", [""; 0])
}

/// List a run's task stages, in the order in which it reaches them
#[utoipa::path(get, path = "/runs/{run_id}/task-stages", params(Paging, Include), responses((status = 200, body = Many<TaskStageAttributes>)))]
async fn list_task_stages(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
) -> Result<Many<TaskStageAttributes>> {
    Ok(Many::of(paging.page().cut(stages::of_run(&app, &run).await?), |stage| stage_resource(&run, stage)))
}

/// Show a task stage
#[utoipa::path(get, path = "/task-stages/{task_stage_id}", params(Include), responses((status = 200, body = One<TaskStageAttributes>)))]
async fn read_task_stage(app: State<App>, Caller(actor): Caller, params: Params) -> Result<One<TaskStageAttributes>> {
    let (run, stage) = stages::find(&app, &actor, params.id("task stage")?).await?;
    // The results come from the same read as the stage, so that a CLI never sees the one ahead of the other.
    let included = stage.results.iter().map(|it| result_resource(&stage, it).erased()).collect();
    Ok(One { data: stage_resource(&run, stage), included })
}

/// Let the run go on although its tasks have failed, if they allow that
#[utoipa::path(post, path = "/task-stages/{task_stage_id}/actions/override", request_body = Option<Remark>, responses((status = 200, body = One<TaskStageAttributes>)))]
async fn override_task_stage(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<One<TaskStageAttributes>> {
    let (run, stage) = stages::find(&app, &actor, params.id("task stage")?).await?;
    if stage.status != Status::AwaitingOverride && run.may(Decision::OverrideTasks) {
        return Err(Error::Conflict(format!("The stage is {}, and waits for no override.", stage.status)).into());
    }
    runs::decide(&app, &run, Decision::OverrideTasks, &remark.comment.unwrap_or_default()).await?;
    read_task_stage(app, Caller(actor), params).await
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct TaskResultAttributes {
    /// `pending`, `running`, `passed`, `failed`, `errored`, `canceled` or `unreachable`.
    status: &'static str,
    #[schema(value_type = Object)]
    status_timestamps: Timestamps,
    message: String,
    url: String,
    stage: &'static str,
    task_id: String,
    task_name: String,
    /// Without its query, which can hold a secret.
    task_url: String,
    /// `null` for a global task that the workspace has not chosen itself.
    workspace_task_id: Option<String>,
    workspace_task_enforcement_level: &'static str,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

fn result_resource(stage: &TaskStage, it: &TaskResult) -> Resource<TaskResultAttributes> {
    let attributes = TaskResultAttributes {
        status: it.status.as_str(),
        status_timestamps: timestamps(stage, it.status, it.updated_at),
        message: it.message.clone(),
        url: it.url.clone(),
        stage: stage.stage.as_str(),
        task_id: it.task_id.into(),
        task_name: it.task_name.clone(),
        task_url: it.task_url.clone(),
        workspace_task_id: it.workspace_task_id.map(Into::into),
        workspace_task_enforcement_level: it.level.as_str(),
        created_at: stage.created_at,
        updated_at: it.updated_at,
    };
    // go-tfe reads this relationship under the second name.
    let stage = Some(stage.id);
    Resource::new("task-results", it.id, attributes).related("task-stage", "task-stages", stage).related(
        "task_stage",
        "task-stages",
        stage,
    )
}

/// Show one task's result
#[utoipa::path(get, path = "/task-results/{task_result_id}", responses((status = 200, body = One<TaskResultAttributes>)))]
async fn read_task_result(app: State<App>, Caller(actor): Caller, params: Params) -> Result<One<TaskResultAttributes>> {
    let (stage, result) = stages::find_result(&app, &actor, params.id("task result")?).await?;
    Ok(result_resource(&stage, &result).into())
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "kebab-case")]
struct TaskOutcome {
    /// The task's own name for it.
    outcome_id: Option<String>,
    description: Option<String>,
    /// In Markdown.
    body: Option<String>,
    url: Option<String>,
    /// For each name, a list of objects with a `label` and a `level`: `none`, `info`, `warning` or `error`.
    #[schema(value_type = Option<Object>)]
    tags: Option<OutcomeTags>,
}

fn outcome_resource(Outcome { id, result_id, key, description, body, url, tags }: Outcome) -> Resource<TaskOutcome> {
    let [outcome_id, description, body, url] = [key, description, body, url].map(Some);
    Resource::new("task-result-outcomes", id, TaskOutcome { outcome_id, description, body, url, tags: Some(tags) })
        .related("task-result", "task-results", Some(result_id))
}

/// List what a task has found
#[utoipa::path(get, path = "/task-results/{task_result_id}/outcomes", params(Paging), responses((status = 200, body = Many<TaskOutcome>)))]
async fn list_task_outcomes(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    Query(paging): Query<Paging>,
) -> Result<Many<TaskOutcome>> {
    let (_, result) = stages::find_result(&app, &actor, params.id("task result")?).await?;
    Ok(Many::of(outcomes::list(&app, &result, paging.page()).await?, outcome_resource))
}

/// Show one of those
#[utoipa::path(get, path = "/task-result-outcomes/{outcome_id}", responses((status = 200, body = One<TaskOutcome>)))]
async fn read_task_outcome(app: State<App>, Caller(actor): Caller, params: Params) -> Result<One<TaskOutcome>> {
    Ok(outcome_resource(outcomes::find(&app, &actor, params.id("outcome")?).await?).into())
}

#[derive(Deserialize, ToSchema)]
struct TaskReport {
    /// `running`, `passed` or `failed`.
    status: Option<String>,
    message: Option<String>,
    /// Where people can read more.
    url: Option<String>,
}

impl RequestAttributes for TaskReport {}

/// Report a task's verdict or progress, with the token from its request. Outcomes go inline in the relationship `outcomes`
#[utoipa::path(patch, path = "/task-results/{task_result_id}/callback", request_body = Input<TaskReport>, responses((status = 200)))]
async fn report_task_result(
    app: State<App>,
    CallingTask(task): CallingTask,
    params: Params,
    body: Result<Bytes, BytesRejection>,
) -> Result<()> {
    if params.text("task_result_id") != task.result.to_string() {
        return Err(Error::Unauthenticated.into());
    }
    let body = body.map_err(|refusal| {
        ApiError::new(refusal.status(), "The body is larger than the limit of 8 MB, or is cut off.")
    })?;
    let document = serde_json::from_slice(&body)
        .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("Invalid JSON: {error}.")))?;
    let input = Input::<TaskReport>::read(document)?;
    let mut outcomes = Vec::new();
    for (at, linked) in input.related_list("outcomes")?.into_iter().flat_map(|list| list.data).enumerate() {
        let wrong = |error| {
            ApiError::invalid(format!("/data/relationships/outcomes/data/{at}"), format!("Wrong outcome: {error}."))
        };
        let TaskOutcome { outcome_id, description, body, url, tags } =
            serde_json::from_value(linked.attributes).map_err(wrong)?;
        let [key, description, body, url] = [outcome_id, description, body, url].map(Option::unwrap_or_default);
        outcomes.push(NewOutcome { key, description, body, url, tags: tags.unwrap_or_default() });
    }
    let TaskReport { status, message, url } = input.data.attributes;
    let status = parse_enum("status", status).ok().flatten().unwrap_or(Status::Pending);
    Ok(verdicts::report(&app, &task, Report { status, message, url, outcomes }).await?)
}
