//! Furrow has no run tasks. HashiCorp's operator lists them on each pass, and gives up on the workspace if it cannot.

use furrow_core::organizations::Organization;
use furrow_core::workspaces::Workspace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::extract::{Paging, Query, Seen};
use crate::jsonapi::Many;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_run_tasks)).routes(routes!(list_workspace_run_tasks))
}

#[derive(Serialize, ToSchema)]
struct RunTask {}

fn none(paging: &Paging) -> Many<RunTask> {
    Many::of(paging.page().cut(Vec::new()), |resource| resource)
}

/// List an organization's run tasks, of which there are none
#[utoipa::path(get, path = "/organizations/{organization}/tasks", params(Paging), responses((status = 200, body = Many<RunTask>)))]
async fn list_run_tasks(_: Seen<Organization>, Query(paging): Query<Paging>) -> Many<RunTask> {
    none(&paging)
}

/// List a workspace's run tasks, of which there are none
#[utoipa::path(get, path = "/workspaces/{workspace_id}/tasks", params(Paging), responses((status = 200, body = Many<RunTask>)))]
async fn list_workspace_run_tasks(_: Seen<Workspace>, Query(paging): Query<Paging>) -> Many<RunTask> {
    none(&paging)
}
