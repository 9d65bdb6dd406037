//! Empty lists of run tasks, which Furrow does not have. HashiCorp's operator lists them on every reconciliation, and
//! gives up on the workspace if that fails.

use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::extract::{Paging, Query, Visible};
use crate::jsonapi::Many;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_run_tasks)).routes(routes!(list_workspace_run_tasks))
}

#[derive(Serialize, ToSchema)]
struct RunTask {}

fn empty_list(paging: &Paging) -> Many<RunTask> {
    Many::of(paging.page().cut(Vec::new()), |resource| resource)
}

/// List an organization's run tasks, of which there are none
#[utoipa::path(get, path = "/organizations/{organization}/tasks", params(Paging), responses((status = 200, body = Many<RunTask>)))]
async fn list_run_tasks(_: Visible<Organization>, Query(paging): Query<Paging>) -> Many<RunTask> {
    empty_list(&paging)
}

/// List a workspace's run tasks, of which there are none
#[utoipa::path(get, path = "/workspaces/{workspace_id}/tasks", params(Paging), responses((status = 200, body = Many<RunTask>)))]
async fn list_workspace_run_tasks(_: Visible<Workspace>, Query(paging): Query<Paging>) -> Many<RunTask> {
    empty_list(&paging)
}
