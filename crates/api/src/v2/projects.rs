use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::{self, Project};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible, words};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_projects, create_project)).routes(routes!(
        read_project,
        update_project,
        delete_project
    ))
}

impl InPath for Project {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(projects::find(app, actor, params.id("project")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ProjectAttributes {
    name: String,
    description: String,
    workspace_count: i64,
}

fn resource(project: Permitted<Project>) -> Resource<ProjectAttributes> {
    let attributes = ProjectAttributes {
        name: project.name.clone(),
        description: project.description.clone(),
        workspace_count: project.workspaces,
    };
    Resource::new("projects", project.id, attributes).related(
        "organization",
        "organizations",
        Some(&project.organization),
    )
}

#[derive(Deserialize, ToSchema)]
struct ProjectInput {
    name: Option<String>,
    description: Option<String>,
}

impl RequestAttributes for ProjectInput {
    const UNSUPPORTED: &[&str] = &[
        "attributes/auto-destroy-activity-duration",
        "attributes/default-agent-pool-id",
        "attributes/default-execution-mode",
        "relationships/default-agent-pool",
        "relationships/tag-bindings",
    ];
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ProjectFilter {
    /// Whole names, separated by commas.
    #[serde(rename = "filter[names]")]
    names: Option<String>,
    /// A part of the name.
    q: Option<String>,
}

/// List an organization's projects, all at once unless a page is asked for
#[utoipa::path(get, path = "/organizations/{organization}/projects", params(Paging, ProjectFilter),
    responses((status = 200, body = Many<ProjectAttributes>)))]
async fn list_projects(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(filter): Query<ProjectFilter>,
) -> Result<Many<ProjectAttributes>> {
    let (names, part) = (filter.names.map(|names| names.to_lowercase()), filter.q.unwrap_or_default().to_lowercase());
    let mut projects = projects::list(&app, &organization).await?;
    projects.retain(|project| {
        let name = project.name.to_lowercase();
        name.contains(&part)
            && (words(&names).next().is_none() || words(&names).chain(names.as_deref()).any(|wanted| wanted == name))
    });
    Ok(Many::of(paging.page_or_all().cut(projects), resource))
}

/// Create a project
#[utoipa::path(post, path = "/organizations/{organization}/projects", request_body = Input<ProjectInput>,
    responses((status = 201, body = One<ProjectAttributes>)))]
async fn create_project(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<ProjectInput>,
) -> Result<Response> {
    let ProjectInput { name, description } = input.data.attributes;
    Ok(created(resource(
        projects::create(&app, &organization, &name.unwrap_or_default(), &description.unwrap_or_default()).await?,
    )))
}

/// Show a project
#[utoipa::path(get, path = "/projects/{project_id}", responses((status = 200, body = One<ProjectAttributes>)))]
async fn read_project(Visible(project): Visible<Project>) -> One<ProjectAttributes> {
    resource(project).into()
}

/// Change a project
#[utoipa::path(patch, path = "/projects/{project_id}", request_body = Input<ProjectInput>,
    responses((status = 200, body = One<ProjectAttributes>)))]
async fn update_project(
    State(app): State<App>,
    Visible(project): Visible<Project>,
    input: Input<ProjectInput>,
) -> Result<One<ProjectAttributes>> {
    let ProjectInput { name, description } = input.data.attributes;
    Ok(resource(projects::update(&app, &project, name.as_deref(), description.as_deref()).await?).into())
}

/// Delete a project that has no workspaces
#[utoipa::path(delete, path = "/projects/{project_id}", responses((status = 204)))]
async fn delete_project(State(app): State<App>, Visible(project): Visible<Project>) -> Result<StatusCode> {
    projects::delete(&app, &project).await?;
    Ok(StatusCode::NO_CONTENT)
}
