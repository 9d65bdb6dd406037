use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_automation::schedules::{self, Changes, Schedule};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created, nullable, parse_enum};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_schedules, create_schedule)).routes(routes!(
        read_schedule,
        update_schedule,
        delete_schedule
    ))
}

impl InPath for Schedule {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(schedules::find(app, actor, params.id("schedule")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ScheduleAttributes {
    description: String,
    cron: String,
    time_zone: String,
    operation: &'static str,
    workflow_id: Option<String>,
    auto_apply: bool,
    enabled: bool,
    next_at: Option<DateTime<Utc>>,
    last_at: Option<DateTime<Utc>>,
    /// Why the last tick started no run.
    last_refusal: Option<String>,
}

fn resource(schedule: &Schedule) -> Resource<ScheduleAttributes> {
    let it = schedule.clone();
    let attributes = ScheduleAttributes {
        description: it.description,
        cron: it.cron,
        time_zone: it.time_zone,
        operation: it.operation.as_str(),
        workflow_id: it.workflow_id.map(String::from),
        auto_apply: it.auto_apply,
        enabled: it.enabled,
        next_at: it.next_at,
        last_at: it.last_at,
        last_refusal: it.last_refusal,
    };
    Resource::new("schedules", it.id, attributes).related("workspace", "workspaces", Some(it.workspace_id)).related(
        "last-run",
        "runs",
        it.last_run_id,
    )
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ScheduleInput {
    /// The message of its runs.
    description: Option<String>,
    /// Five fields, or six with the seconds first.
    cron: Option<String>,
    /// Such as `Europe/Berlin`. `UTC` by default.
    time_zone: Option<String>,
    /// `plan-and-apply` (the default), `plan-only`, `refresh-only`, `destroy` or `drift-check`.
    operation: Option<String>,
    /// `null` is the workspace's own.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    workflow_id: Option<Option<String>>,
    /// Even where the workspace's runs wait for a confirmation.
    auto_apply: Option<bool>,
    enabled: Option<bool>,
}

impl RequestAttributes for ScheduleInput {}

fn changes(input: Input<ScheduleInput>) -> Result<Changes> {
    let ScheduleInput { description, cron, time_zone, operation, workflow_id, auto_apply, enabled } =
        input.data.attributes;
    let workflow = workflow_id.map(|id| extract::optional_id("workflow", id)).transpose()?;
    Ok(Changes {
        description,
        cron,
        time_zone,
        operation: parse_enum("operation", operation)?,
        workflow,
        auto_apply,
        enabled,
    })
}

/// List a workspace's schedules
#[utoipa::path(get, path = "/workspaces/{workspace_id}/schedules", params(Paging), responses((status = 200, body = Many<ScheduleAttributes>)))]
async fn list_schedules(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<ScheduleAttributes>> {
    Ok(Many::of(paging.page().cut(schedules::list(&app, &it).await?), |it| resource(&it)))
}

/// Create a schedule
#[utoipa::path(post, path = "/workspaces/{workspace_id}/schedules", request_body = Input<ScheduleInput>, responses((status = 201, body = One<ScheduleAttributes>)))]
async fn create_schedule(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    input: Input<ScheduleInput>,
) -> Result<Response> {
    Ok(created(resource(&*schedules::create(&app, &it, changes(input)?).await?)))
}

/// Show a schedule
#[utoipa::path(get, path = "/schedules/{schedule_id}", responses((status = 200, body = One<ScheduleAttributes>)))]
async fn read_schedule(Visible(it): Visible<Schedule>) -> One<ScheduleAttributes> {
    resource(&it).into()
}

/// Change a schedule
#[utoipa::path(patch, path = "/schedules/{schedule_id}", request_body = Input<ScheduleInput>, responses((status = 200, body = One<ScheduleAttributes>)))]
async fn update_schedule(
    app: State<App>,
    Visible(it): Visible<Schedule>,
    input: Input<ScheduleInput>,
) -> Result<One<ScheduleAttributes>> {
    Ok(resource(&*schedules::update(&app, &it, changes(input)?).await?).into())
}

/// Delete a schedule
#[utoipa::path(delete, path = "/schedules/{schedule_id}", responses((status = 204)))]
async fn delete_schedule(app: State<App>, Visible(it): Visible<Schedule>) -> Result<StatusCode> {
    schedules::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}
