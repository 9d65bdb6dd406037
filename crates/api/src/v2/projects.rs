//! Projects, with the defaults that they give their workspaces.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::{self, Changes, Project};
use furrow_tenancy::workspaces::{Execution, Filter, TagEdit};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::execution::ExecutionInput;
use super::queries::Sorting;
use super::tags;
use super::workspace_search::TagFilter;
use crate::error::Result;
use crate::extract::{InPath, Include, Paging, Params, Query, Visible, words};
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
    /// Its own choice, or else the organization's.
    default_execution_mode: &'static str,
    setting_overwrites: ProjectOverwrites,
}

/// Whether the project has a choice of its own. The two are always the same.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ProjectOverwrites {
    default_execution_mode: Option<bool>,
    default_agent_pool: Option<bool>,
}

fn resource(project: Permitted<Project>) -> Resource<ProjectAttributes> {
    let overwrites = Some(project.execution != Execution::Inherited);
    let attributes = ProjectAttributes {
        default_execution_mode: project.effective_execution.mode(),
        setting_overwrites: ProjectOverwrites { default_execution_mode: overwrites, default_agent_pool: overwrites },
        name: project.name.clone(),
        description: project.description.clone(),
        workspace_count: project.workspaces,
    };
    Resource::new("projects", project.id, attributes)
        .related("default-agent-pool", "agent-pools", project.effective_execution.pool())
        .related("organization", "organizations", Some(&project.organization))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ProjectInput {
    name: Option<String>,
    description: Option<String>,
    /// `remote`, `agent` or `local`, for its workspaces that have no choice of their own.
    default_execution_mode: Option<String>,
    default_agent_pool_id: Option<String>,
    /// `default-execution-mode: false` goes back to the organization's default.
    setting_overwrites: Option<ProjectOverwrites>,
}

impl RequestAttributes for ProjectInput {
    const UNSUPPORTED: &[&str] = &["attributes/auto-destroy-activity-duration"];
}

fn changes(input: Input<ProjectInput>, now: Option<&Project>) -> Result<Changes> {
    let it = &input.data.attributes;
    let execution = ExecutionInput {
        fields: ["default-execution-mode", "default-agent-pool-id"],
        mode: it.default_execution_mode.as_deref(),
        pool: it.default_agent_pool_id.as_deref().or(input.related("default-agent-pool")),
        overwrites: it.setting_overwrites.as_ref().and_then(|it| it.default_execution_mode),
    };
    let execution = execution.read(now.map(|it| it.effective_execution))?;
    let tags = input.related_list("tag-bindings")?.map(|list| TagEdit::Replace(tags::read(&list)));
    Ok(Changes { name: input.data.attributes.name, description: input.data.attributes.description, tags, execution })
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
#[utoipa::path(get, path = "/organizations/{organization}/projects", params(Paging, ProjectFilter, TagFilter, Sorting, Include),
    responses((status = 200, body = Many<ProjectAttributes>)))]
async fn list_projects(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(filter): Query<ProjectFilter>,
    Query(sorting): Query<Sorting>,
    Query(all): Query<Vec<(String, String)>>,
) -> Result<Many<ProjectAttributes>> {
    let (names, part) = (filter.names.map(|names| names.to_lowercase()), filter.q.unwrap_or_default().to_lowercase());
    let (mut projects, Filter { with_tags, with_values, .. }) =
        (projects::list(&app, &organization).await?, TagFilter::read(&all));
    projects.retain(|it| with_tags.iter().all(|key| it.tags.contains_key(key)));
    projects.retain(|it| with_values.iter().all(|(key, value)| it.tags.get(key) == Some(value)));
    projects.retain(|project| {
        let name = project.name.to_lowercase();
        name.contains(&part)
            && (words(&names).next().is_none() || words(&names).chain(names.as_deref()).any(|wanted| wanted == name))
    });
    let sorted = sorting.apply(projects.into_iter().map(resource).collect(), &["name"])?;
    Ok(Many::of(paging.page_or_all().cut(sorted), |project| project))
}

/// Create a project, with any tags in the relationship `tag-bindings`
#[utoipa::path(post, path = "/organizations/{organization}/projects", request_body = Input<ProjectInput>,
    responses((status = 201, body = One<ProjectAttributes>)))]
async fn create_project(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<ProjectInput>,
) -> Result<Response> {
    Ok(created(resource(projects::create(&app, &organization, changes(input, None)?).await?)))
}

/// Show a project
#[utoipa::path(get, path = "/projects/{project_id}", params(Include), responses((status = 200, body = One<ProjectAttributes>)))]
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
    Ok(resource(projects::update(&app, &project, changes(input, Some(&project))?).await?).into())
}

/// Delete a project that has no workspaces
#[utoipa::path(delete, path = "/projects/{project_id}", responses((status = 204)))]
async fn delete_project(State(app): State<App>, Visible(project): Visible<Project>) -> Result<StatusCode> {
    projects::delete(&app, &project).await?;
    Ok(StatusCode::NO_CONTENT)
}
