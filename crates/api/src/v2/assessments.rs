//! Drift checks, which HCP Terraform calls assessments.

use axum::extract::State;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_automation::drift::statuses::{self, WorkspaceDrift};
use furrow_automation::drift::{self, Assessment};
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::run_schema::RunAttributes;
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, One, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_current_assessment))
        .routes(routes!(list_assessments))
        .routes(routes!(list_latest_assessments))
        .routes(routes!(read_assessment))
        .routes(routes!(assess))
        .routes(routes!(read_drift_status))
        .routes(routes!(list_drift_statuses))
}

impl InPath for Assessment {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(drift::find(app, actor, params.id("assessment result")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct AssessmentResult {
    workspace_name: String,
    succeeded: bool,
    error_msg: Option<String>,
    /// A failed check keeps the drift that the check before it found.
    drifted: bool,
    resources_drifted: i32,
    /// The first 100.
    drifted_addresses: Vec<String>,
    checks_failed: i32,
    /// Why the drift is not repaired.
    note: String,
    /// A run has applied since, or found nothing to do.
    is_outdated: bool,
    created_at: DateTime<Utc>,
}

fn resource(it: Assessment) -> Resource<AssessmentResult> {
    let attributes = AssessmentResult {
        workspace_name: it.workspace,
        succeeded: it.error.is_none(),
        error_msg: it.error,
        drifted: it.resources_drifted > 0,
        resources_drifted: it.resources_drifted,
        drifted_addresses: it.addresses,
        checks_failed: it.checks_failed,
        note: it.note,
        is_outdated: it.is_outdated,
        created_at: it.created_at,
    };
    Resource::new("assessment-results", it.id, attributes)
        .related("workspace", "workspaces", Some(it.workspace_id))
        .related("run", "runs", Some(it.run_id))
        .related("repair-run", "runs", it.repair_run_id)
}

/// Show the result of a workspace's latest drift check
#[utoipa::path(get, path = "/workspaces/{workspace_id}/current-assessment-result", responses((status = 200, body = One<AssessmentResult>)))]
async fn read_current_assessment(app: State<App>, Visible(it): Visible<Workspace>) -> Result<One<AssessmentResult>> {
    let latest = drift::of_workspace(&app, &it).await?.into_iter().next();
    Ok(resource(latest.ok_or(Error::NotFound("assessment result"))?).into())
}

/// List the results of a workspace's last 30 drift checks, newest first
#[utoipa::path(get, path = "/workspaces/{workspace_id}/assessment-results", params(Paging), responses((status = 200, body = Many<AssessmentResult>)))]
async fn list_assessments(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<AssessmentResult>> {
    Ok(Many::of(paging.page().cut(drift::of_workspace(&app, &it).await?), resource))
}

/// List the latest result of each workspace that you may see, the drifted first
#[utoipa::path(get, path = "/organizations/{organization}/assessment-results", params(Paging), responses((status = 200, body = Many<AssessmentResult>)))]
async fn list_latest_assessments(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<AssessmentResult>> {
    Ok(Many::of(drift::of_organization(&app, &it, paging.page()).await?, resource))
}

/// Show the result of a drift check
#[utoipa::path(get, path = "/assessment-results/{assessment_result_id}", responses((status = 200, body = One<AssessmentResult>)))]
async fn read_assessment(Visible(it): Visible<Assessment>) -> One<AssessmentResult> {
    resource(Assessment::clone(&it)).into()
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DriftStatus {
    workspace_name: String,
    /// `drifted`, `failed`, `cannot-start`, `checks-failing`, `unchecked` or `clean`. Only the last means that all is well.
    status: &'static str,
    detail: String,
}

fn drift_status(it: WorkspaceDrift) -> Resource<DriftStatus> {
    let attributes = DriftStatus { workspace_name: it.workspace, status: it.status.as_str(), detail: it.detail };
    Resource::new("drift-statuses", it.workspace_id, attributes)
        .related("workspace", "workspaces", Some(it.workspace_id))
        .related("assessment-result", "assessment-results", it.result.map(|result| result.id))
}

/// Show what is known about a workspace's drift
#[utoipa::path(get, path = "/workspaces/{workspace_id}/drift-status", responses((status = 200, body = One<DriftStatus>)))]
async fn read_drift_status(app: State<App>, Visible(it): Visible<Workspace>) -> Result<One<DriftStatus>> {
    Ok(drift_status(statuses::of_workspace(&app, &it).await?).into())
}

/// List the drift status of every workspace that you may see, checked or not, the most urgent first
#[utoipa::path(get, path = "/organizations/{organization}/drift-statuses", params(Paging), responses((status = 200, body = Many<DriftStatus>)))]
async fn list_drift_statuses(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<DriftStatus>> {
    Ok(Many::of(statuses::of_organization(&app, &it, paging.page()).await?.workspaces, drift_status))
}

/// Start a drift check now. The answer is its run
#[utoipa::path(post, path = "/workspaces/{workspace_id}/actions/assess", responses((status = 201, body = One<RunAttributes>)))]
async fn assess(app: State<App>, Visible(it): Visible<Workspace>) -> Result<Response> {
    Ok(created(super::run_schema::resource(&drift::assess(&app, &it).await?)))
}
