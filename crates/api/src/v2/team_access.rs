//! Teams' access to workspaces and to projects.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_model::access::Level;
use furrow_model::ids::ProjectGrantId;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::projects;
use furrow_tenancy::organizations::teams::grants::{self, Grant};
use furrow_tenancy::workspaces;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Caller, InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created, parse_enum};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_workspace_access, add_workspace_access))
        .routes(routes!(read_workspace_access, update_workspace_access, delete_workspace_access))
        .routes(routes!(list_project_access, add_project_access))
        .routes(routes!(read_project_access, update_project_access, delete_project_access))
}

impl InPath for Grant {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        let is_of_workspace = params.text("project_access_id").is_empty();
        let id = match is_of_workspace {
            true => extract::id("team access", params.text("workspace_access_id"))?,
            false => extract::id::<ProjectGrantId>("team access", params.text("project_access_id"))?.uuid().into(),
        };
        let grant =
            Some(grants::find(app, actor, id).await?).filter(|grant| grant.workspace_id.is_some() == is_of_workspace);
        Ok(grant.ok_or(Error::NotFound("team access"))?)
    }
}

/// `access` is `read`, `plan` (workspaces), `write`, `maintain` (projects), `admin` or `custom`.
///
/// With `custom`, a workspace takes `runs`, `variables`, `state-versions` and `workspace-locking`. A project takes
/// `project-access` with `settings` and `teams`, and `workspace-access` with `runs`, `variables`, `state-versions`,
/// `locking`, `create`, `move` and `delete`.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object)]
struct TeamAccess(Map<String, Value>);

impl RequestAttributes for TeamAccess {}

const WORKSPACE_PERMISSIONS: [&str; 6] =
    ["runs", "variables", "state-versions", "sentinel-mocks", "run-tasks", "policy-overrides"];

impl TeamAccess {
    /// Returns the access level, and the permissions flattened into one map.
    fn read(self) -> Result<(Option<Level>, Map<String, Value>)> {
        let mut fields = self.0;
        let level = fields.remove("access").filter(|level| !level.is_null());
        let level = parse_enum("access", level.map(|level| level.as_str().map_or(level.to_string(), str::to_owned)))?;
        for group in ["project-access", "workspace-access"] {
            if let Some(Value::Object(inner)) = fields.remove(group) {
                fields.extend(inner);
            }
        }
        let locking = fields.remove("workspace-locking");
        fields.extend(locking.map(|locking| ("locking".to_owned(), locking)));
        Ok((level, fields))
    }
}

fn resource(grant: Permitted<Grant>) -> Resource<TeamAccess> {
    let all = json!(grant.access);
    let pick = |names: &[&str]| names.iter().map(|&name| (name.to_owned(), all[name].clone())).collect::<Map<_, _>>();
    let mut attributes = pick(&["access"]);
    let resource = match grant.workspace_id {
        Some(workspace) => {
            attributes.extend(
                pick(&WORKSPACE_PERMISSIONS).into_iter().chain([("workspace-locking".into(), all["locking"].clone())]),
            );
            Resource::new("team-workspaces", grant.id, TeamAccess(attributes)).related(
                "workspace",
                "workspaces",
                Some(workspace),
            )
        }
        None => {
            attributes.insert("project-access".into(), pick(&["settings", "teams", "variable-sets"]).into());
            attributes.insert(
                "workspace-access".into(),
                pick(&[&WORKSPACE_PERMISSIONS[..], &["locking", "create", "move", "delete"]].concat()).into(),
            );
            let id = ProjectGrantId::from(grant.id.uuid());
            Resource::new("team-projects", id, TeamAccess(attributes)).related(
                "project",
                "projects",
                Some(grant.project_id),
            )
        }
    };
    resource.related("team", "teams", Some(grant.team_id))
}

async fn add<T>(app: &App, place: &Permitted<T>, input: Input<TeamAccess>) -> Result<Response> {
    let (team, (level, permissions)) = (input.needed("team")?, input.data.attributes.read()?);
    Ok(created(resource(grants::create(app, place, team, level, &permissions).await?)))
}

async fn update(app: &App, grant: &Permitted<Grant>, input: Input<TeamAccess>) -> Result<One<TeamAccess>> {
    let (level, permissions) = input.data.attributes.read()?;
    Ok(resource(grants::update(app, grant, level, &permissions).await?).into())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WorkspaceFilter {
    #[serde(rename = "filter[workspace][id]")]
    id: String,
}

/// List the teams that have access to a workspace. Whoever does not manage it sees only their own
#[utoipa::path(get, path = "/team-workspaces", params(WorkspaceFilter, Paging), responses((status = 200, body = Many<TeamAccess>)))]
async fn list_workspace_access(
    app: State<App>,
    Caller(actor): Caller,
    Query(filter): Query<WorkspaceFilter>,
    Query(paging): Query<Paging>,
) -> Result<Many<TeamAccess>> {
    let workspace = workspaces::find(&app, &actor, extract::id("workspace", &filter.id)?).await?;
    Ok(Many::of(paging.page_or_all().cut(grants::list(&app, &workspace).await?), resource))
}

/// Give the team in the relationship `team` access to the one in `workspace`
#[utoipa::path(post, path = "/team-workspaces", request_body = Input<TeamAccess>, responses((status = 201, body = One<TeamAccess>)))]
async fn add_workspace_access(app: State<App>, Caller(actor): Caller, input: Input<TeamAccess>) -> Result<Response> {
    add(&app, &workspaces::find(&app, &actor, input.needed("workspace")?).await?, input).await
}

/// Show a team's access to a workspace
#[utoipa::path(get, path = "/team-workspaces/{workspace_access_id}", responses((status = 200, body = One<TeamAccess>)))]
async fn read_workspace_access(Visible(grant): Visible<Grant>) -> One<TeamAccess> {
    resource(grant).into()
}

/// Change a team's access to a workspace
#[utoipa::path(patch, path = "/team-workspaces/{workspace_access_id}", request_body = Input<TeamAccess>, responses((status = 200, body = One<TeamAccess>)))]
async fn update_workspace_access(
    app: State<App>,
    Visible(grant): Visible<Grant>,
    input: Input<TeamAccess>,
) -> Result<One<TeamAccess>> {
    update(&app, &grant, input).await
}

/// Take a team's access to a workspace away
#[utoipa::path(delete, path = "/team-workspaces/{workspace_access_id}", responses((status = 204)))]
async fn delete_workspace_access(app: State<App>, Visible(grant): Visible<Grant>) -> Result<StatusCode> {
    grants::delete(&app, &grant).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ProjectFilter {
    #[serde(rename = "filter[project][id]")]
    id: String,
}

/// List the teams that have access to a project. Whoever does not manage it sees only their own
#[utoipa::path(get, path = "/team-projects", params(ProjectFilter, Paging), responses((status = 200, body = Many<TeamAccess>)))]
async fn list_project_access(
    app: State<App>,
    Caller(actor): Caller,
    Query(filter): Query<ProjectFilter>,
    Query(paging): Query<Paging>,
) -> Result<Many<TeamAccess>> {
    let project = projects::find(&app, &actor, extract::id("project", &filter.id)?).await?;
    Ok(Many::of(paging.page_or_all().cut(grants::list(&app, &project).await?), resource))
}

/// Give the team in the relationship `team` access to the one in `project`
#[utoipa::path(post, path = "/team-projects", request_body = Input<TeamAccess>, responses((status = 201, body = One<TeamAccess>)))]
async fn add_project_access(app: State<App>, Caller(actor): Caller, input: Input<TeamAccess>) -> Result<Response> {
    add(&app, &projects::find(&app, &actor, input.needed("project")?).await?, input).await
}

/// Show a team's access to a project
#[utoipa::path(get, path = "/team-projects/{project_access_id}", responses((status = 200, body = One<TeamAccess>)))]
async fn read_project_access(Visible(grant): Visible<Grant>) -> One<TeamAccess> {
    resource(grant).into()
}

/// Change a team's access to a project
#[utoipa::path(patch, path = "/team-projects/{project_access_id}", request_body = Input<TeamAccess>, responses((status = 200, body = One<TeamAccess>)))]
async fn update_project_access(
    app: State<App>,
    Visible(grant): Visible<Grant>,
    input: Input<TeamAccess>,
) -> Result<One<TeamAccess>> {
    update(&app, &grant, input).await
}

/// Take a team's access to a project away
#[utoipa::path(delete, path = "/team-projects/{project_access_id}", responses((status = 204)))]
async fn delete_project_access(app: State<App>, Visible(grant): Visible<Grant>) -> Result<StatusCode> {
    grants::delete(&app, &grant).await?;
    Ok(StatusCode::NO_CONTENT)
}
