//! Plans and applies: the two steps of a run that HCP Terraform's API knows by name.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use furrow_model::ids::{ApplyId, PlanId};
use furrow_model::protocol::Stream;
use furrow_model::run::lifecycle::StepKind;
use furrow_runs::logs::Log;
use furrow_runs::progress;
use furrow_runs::runs::{self, Run, Step};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Caller, Cli, Paging, Params, Query};
use crate::jsonapi::{Many, One, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_plan))
        .routes(routes!(read_apply))
        .routes(routes!(read_plan_json))
        .routes(routes!(read_redacted_plan))
        .routes(routes!(list_applied_resources))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct StepAttributes {
    status: &'static str,
    status_timestamps: BTreeMap<String, DateTime<Utc>>,
    has_changes: bool,
    generated_configuration: bool,
    resource_additions: u32,
    resource_changes: u32,
    resource_destructions: u32,
    resource_imports: u32,
    /// How long each stage took: `queue`, `checkout`, `init`, `plan`, `show`, `apply`, `tests`, `scripts` and `upload`.
    /// It is empty until the executor has finished, and lacks the stages that did not occur.
    stage_milliseconds: BTreeMap<&'static str, u64>,
    /// Needs no token, and lasts two days.
    log_read_url: String,
    /// The same for the engine's `-json` events, one on each line, without what provisioners print.
    events_read_url: String,
}

pub fn public_id(step: &Step) -> String {
    match step.kind {
        StepKind::Plan => PlanId::from(step.id.uuid()).to_string(),
        StepKind::Apply => ApplyId::from(step.id.uuid()).to_string(),
    }
}

pub fn resource(app: &App, run: &Permitted<Run>, step: &Step) -> Resource<StepAttributes> {
    let link = |stream| Log::of(run, step, stream).link(app);
    let times = [("started-at".to_owned(), step.started_at), (format!("{}-at", step.status), step.finished_at)];
    let attributes = StepAttributes {
        status: step.status.as_str(),
        status_timestamps: times.into_iter().filter_map(|(name, time)| Some((name, time?))).collect(),
        has_changes: run.has_changes,
        generated_configuration: run.spec.options.generate_config && step.counts.import > 0,
        resource_additions: step.counts.add,
        resource_changes: step.counts.change,
        resource_destructions: step.counts.destroy,
        resource_imports: step.counts.import,
        stage_milliseconds: step.stage_times.iter().map(|(stage, time)| (stage.as_str(), time)).collect(),
        log_read_url: app.url(&format!("/api/v2/logs/{}", link(Stream::Log))),
        events_read_url: app.url(&format!("/api/v2/events/{}", link(Stream::Events))),
    };
    let kind = if step.kind == StepKind::Plan { "plans" } else { "applies" };
    Resource::new(kind, public_id(step), attributes).related("run", "runs", Some(run.id))
}

pub async fn find(app: &App, actor: &Actor, params: &Params, kind: StepKind) -> Result<(Permitted<Run>, Step)> {
    let id = match kind {
        StepKind::Plan => params.id::<PlanId>("plan")?.uuid(),
        StepKind::Apply => params.id::<ApplyId>("apply")?.uuid(),
    };
    Ok(runs::find_by_step(app, actor, id.into(), kind).await?)
}

/// Show a plan
#[utoipa::path(get, path = "/plans/{plan_id}", responses((status = 200, body = One<StepAttributes>)))]
async fn read_plan(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<One<StepAttributes>> {
    let (run, step) = find(&app, &actor, &params, StepKind::Plan).await?;
    Ok(resource(&app, &run, &step).into())
}

/// Show an apply
#[utoipa::path(get, path = "/applies/{apply_id}", responses((status = 200, body = One<StepAttributes>)))]
async fn read_apply(
    State(app): State<App>,
    Caller(actor): Caller,
    params: Params,
    cli: Cli,
) -> Result<One<StepAttributes>> {
    let (run, step) = find(&app, &actor, &params, StepKind::Apply).await?;
    if cli.0.is_some() {
        runs::note_that_cli_saw_apply(&app, &run).await?;
    }
    Ok(resource(&app, &run, &step).into())
}

/// Download the engine's `show -json` of a plan. Only the workspace's admins get its sensitive values
#[utoipa::path(get, path = "/plans/{plan_id}/json-output",
    responses((status = 200, content_type = "application/json"), (status = 204, description = "No plan was made")))]
async fn read_plan_json(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<Response> {
    let (run, _) = find(&app, &actor, &params, StepKind::Plan).await?;
    Ok(match runs::plan_json(&app, &run).await? {
        Some(json) => {
            let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
            (headers, axum::body::Body::from_stream(json)).into_response()
        }
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Download what the CLIs draw a saved plan from, without sensitive values
#[utoipa::path(get, path = "/plans/{plan_id}/json-output-redacted", responses((status = 200, content_type = "application/json")))]
async fn read_redacted_plan(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<Response> {
    let (run, _) = find(&app, &actor, &params, StepKind::Plan).await?;
    let why = "Only a finished plan of a run with save-plan or allow-config-generation has this form. Use json-output.";
    let plan = runs::redacted_plan(&app, &run).await?.ok_or_else(|| furrow_platform::Error::Conflict(why.into()))?;
    Ok(extract::send(plan, "application/json"))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct AppliedResource {
    address: String,
    action: String,
    /// `finished`, `failed`, or `in-flight` if the engine never said how it ended.
    status: &'static str,
    resource_id: Option<String>,
    /// Whether it was or may have been created, and is not in the current state. `null` if that cannot be read.
    missing_from_state: Option<bool>,
}

/// List how far an apply got with each resource
#[utoipa::path(get, path = "/applies/{apply_id}/resources", params(Paging),
    responses((status = 200, body = Many<AppliedResource>)))]
async fn list_applied_resources(
    State(app): State<App>,
    Caller(actor): Caller,
    params: Params,
    Query(paging): Query<Paging>,
) -> Result<Many<AppliedResource>> {
    let (run, _) = find(&app, &actor, &params, StepKind::Apply).await?;
    let resource = |progress::Resource { change, is_missing }| {
        let (address, status) = (change.address.clone(), change.progress.as_str());
        let attributes = AppliedResource {
            address,
            action: change.action,
            status,
            resource_id: change.id,
            missing_from_state: is_missing,
        };
        Resource::new("applied-resources", change.address, attributes)
    };
    Ok(Many::of(paging.page_or_all().cut(progress::of_apply(&app, &run).await?), resource))
}
