//! Dependencies between workspaces.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_automation::dependencies::{self, Dependency};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::workspaces::{self, Workspace};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::{ApiError, Result};
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_run_triggers, create_run_trigger))
        .routes(routes!(read_run_trigger, delete_run_trigger))
}

impl InPath for Dependency {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(dependencies::find(app, actor, params.id("run trigger")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunTrigger {
    workspace_name: String,
    sourceable_name: String,
    created_at: DateTime<Utc>,
}

fn resource(it: &Dependency) -> Resource<RunTrigger> {
    let attributes = RunTrigger {
        workspace_name: it.workspace.clone(),
        sourceable_name: it.source.clone(),
        created_at: it.created_at,
    };
    Resource::new("run-triggers", it.id, attributes).related("workspace", "workspaces", Some(it.workspace_id)).related(
        "sourceable",
        "workspaces",
        Some(it.source_id),
    )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Direction {
    /// `inbound` for those on which it depends, or `outbound`.
    #[serde(default, rename = "filter[run-trigger][type]")]
    kind: String,
}

/// List a workspace's dependencies, or its dependents
#[utoipa::path(get, path = "/workspaces/{workspace_id}/run-triggers", params(Paging, Direction), responses((status = 200, body = Many<RunTrigger>)))]
async fn list_run_triggers(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    Query(direction): Query<Direction>,
) -> Result<Many<RunTrigger>> {
    let page = paging.page().cut(match (direction.kind.as_str(), dependencies::list(&app, &workspace).await?) {
        ("inbound" | "", (inbound, _)) => inbound,
        ("outbound", (_, outbound)) => outbound,
        _ => return Err(ApiError::new(StatusCode::BAD_REQUEST, "The type of a run trigger is inbound or outbound.")),
    });
    Ok(Many::of(page, |it| resource(&it)))
}

#[derive(Deserialize, ToSchema)]
struct RunTriggerInput {}

impl RequestAttributes for RunTriggerInput {}

/// Make the workspace depend on the one in the relationship `sourceable`
#[utoipa::path(post, path = "/workspaces/{workspace_id}/run-triggers", request_body = Input<RunTriggerInput>, responses((status = 201, body = One<RunTrigger>)))]
async fn create_run_trigger(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    input: Input<RunTriggerInput>,
) -> Result<Response> {
    let source = workspaces::find(&app, workspace.actor(), input.needed("sourceable")?).await?;
    Ok(created(resource(&*dependencies::create(&app, &workspace, &source).await?)))
}

/// Show a run trigger
#[utoipa::path(get, path = "/run-triggers/{run_trigger_id}", responses((status = 200, body = One<RunTrigger>)))]
async fn read_run_trigger(Visible(it): Visible<Dependency>) -> One<RunTrigger> {
    resource(&it).into()
}

/// Delete a run trigger
#[utoipa::path(delete, path = "/run-triggers/{run_trigger_id}", responses((status = 204)))]
async fn delete_run_trigger(app: State<App>, Visible(it): Visible<Dependency>) -> Result<StatusCode> {
    dependencies::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}
