//! An organization's workflows, and the reports that their scripts attach to runs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_runs::runs::Run;
use furrow_runs::workflow_reports;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workflows::{self, Changes, Template};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_workflows, create_workflow))
        .routes(routes!(read_workflow, update_workflow, delete_workflow))
        .routes(routes!(list_reports))
}

impl InPath for Template {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(workflows::find(app, actor, params.id("workflow")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Workflow {
    name: String,
    description: String,
    source: String,
    /// `furrow` or `terrakube`.
    dialect: &'static str,
    is_destroy: bool,
    steps: Vec<WorkflowStep>,
    workspace_count: i64,
    updated_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
struct WorkflowStep {
    name: String,
    /// `plan`, `approval`, `apply` or `script`.
    kind: &'static str,
    team: Option<String>,
}

fn resource(it: Permitted<Template>) -> Resource<Workflow> {
    let steps = it.compiled.steps.iter().cloned();
    let attributes = Workflow {
        name: it.name.clone(),
        description: it.description.clone(),
        source: it.source.clone(),
        dialect: it.compiled.dialect.as_str(),
        is_destroy: it.compiled.destroys,
        steps: steps
            .map(|it| WorkflowStep { name: it.name, kind: it.kind.as_str(), team: it.team.map(|team| team.1) })
            .collect(),
        workspace_count: it.workspaces,
        updated_at: it.updated_at,
    };
    Resource::new("workflows", it.id, attributes).related("organization", "organizations", Some(&it.organization))
}

#[derive(Deserialize, ToSchema)]
struct WorkflowInput {
    name: Option<String>,
    description: Option<String>,
    /// YAML, in Furrow's dialect or in Terrakube's.
    source: Option<String>,
}

impl RequestAttributes for WorkflowInput {}

fn changes(input: Input<WorkflowInput>) -> Changes {
    let WorkflowInput { name, description, source } = input.data.attributes;
    Changes { name, description, source }
}

/// List an organization's workflows
#[utoipa::path(get, path = "/organizations/{organization}/workflows", params(Paging), responses((status = 200, body = Many<Workflow>)))]
async fn list_workflows(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<Workflow>> {
    Ok(Many::of(paging.page().cut(workflows::list(&app, &it).await?), resource))
}

/// Create a workflow. A mistake in it is refused with its line
#[utoipa::path(post, path = "/organizations/{organization}/workflows", request_body = Input<WorkflowInput>, responses((status = 201, body = One<Workflow>)))]
async fn create_workflow(
    app: State<App>,
    Visible(it): Visible<Organization>,
    input: Input<WorkflowInput>,
) -> Result<Response> {
    Ok(created(resource(workflows::create(&app, &it, changes(input)).await?)))
}

/// Show a workflow
#[utoipa::path(get, path = "/workflows/{workflow_id}", responses((status = 200, body = One<Workflow>)))]
async fn read_workflow(Visible(it): Visible<Template>) -> One<Workflow> {
    resource(it).into()
}

/// Change a workflow. Runs that exist keep it as it was
#[utoipa::path(patch, path = "/workflows/{workflow_id}", request_body = Input<WorkflowInput>, responses((status = 200, body = One<Workflow>)))]
async fn update_workflow(
    app: State<App>,
    Visible(it): Visible<Template>,
    input: Input<WorkflowInput>,
) -> Result<One<Workflow>> {
    Ok(resource(workflows::update(&app, &it, changes(input)).await?).into())
}

/// Delete a workflow that no workspace or schedule uses
#[utoipa::path(delete, path = "/workflows/{workflow_id}", responses((status = 204)))]
async fn delete_workflow(app: State<App>, Visible(it): Visible<Template>) -> Result<StatusCode> {
    workflows::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
struct RunReport {
    title: String,
    markdown: String,
}

/// List the reports that a run's scripts have attached
#[utoipa::path(get, path = "/runs/{run_id}/reports", params(Paging), responses((status = 200, body = Many<RunReport>)))]
async fn list_reports(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
) -> Result<Many<RunReport>> {
    Ok(Many::of(paging.page().cut(workflow_reports::list(&app, &run).await?), |it| {
        Resource::new(
            "run-reports",
            format!("{}-{}", run.id, it.position),
            RunReport { title: it.title, markdown: it.markdown },
        )
    }))
}
