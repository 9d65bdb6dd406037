//! The workspaces whose runs may read a workspace's state.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_model::ids::WorkspaceId;
use furrow_platform::edit::Edit;
use furrow_runs::state::sharing;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::Workspace;
use utoipa_axum::routes;

use super::Routes;
use super::workspaces::{WorkspaceAttributes, resource};
use crate::error::Result;
use crate::extract::{JsonBody, Paging, Query, Visible};
use crate::jsonapi::{Linkage, Many};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_consumers, add_consumers, replace_consumers, remove_consumers))
}

async fn edit(app: &App, workspace: &Permitted<Workspace>, edit: Edit<WorkspaceId>) -> Result<StatusCode> {
    sharing::edit_consumers(app, workspace, edit).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the workspaces that may read this one's state
#[utoipa::path(get, path = "/workspaces/{workspace_id}/relationships/remote-state-consumers", params(Paging),
    responses((status = 200, body = Many<WorkspaceAttributes>)))]
async fn list_consumers(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<WorkspaceAttributes>> {
    Ok(Many::of(paging.page().cut(sharing::consumers(&app, &workspace).await?), resource))
}

/// Let more workspaces read it
#[utoipa::path(post, path = "/workspaces/{workspace_id}/relationships/remote-state-consumers", request_body = Linkage,
    responses((status = 204)))]
async fn add_consumers(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &workspace, Edit::Add(list.ids()?)).await
}

/// Let exactly these workspaces read it
#[utoipa::path(patch, path = "/workspaces/{workspace_id}/relationships/remote-state-consumers", request_body = Linkage,
    responses((status = 204)))]
async fn replace_consumers(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &workspace, Edit::Replace(list.ids()?)).await
}

/// Stop workspaces from reading it
#[utoipa::path(delete, path = "/workspaces/{workspace_id}/relationships/remote-state-consumers", request_body = Linkage,
    responses((status = 204)))]
async fn remove_consumers(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &workspace, Edit::Remove(list.ids()?)).await
}
