//! An organization's run tasks, and those that a workspace has chosen.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_automation::run_tasks::attachments::{self, Attachment};
use furrow_automation::run_tasks::{self, Changes, RunTask};
use furrow_model::run::tasks::Stage;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Include, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created, parse_enum, parse_enums};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_run_tasks, create_run_task))
        .routes(routes!(read_run_task, update_run_task, delete_run_task))
        .routes(routes!(list_workspace_run_tasks, attach_run_task))
        .routes(routes!(read_workspace_task, update_workspace_task, delete_workspace_task))
        .routes(routes!(read_workspace_task_by_id))
}

impl InPath for RunTask {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(run_tasks::find(app, actor, params.id("task")?).await?)
    }
}

impl InPath for Attachment {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        let found = attachments::find(app, actor, params.id("workspace task")?).await?;
        let is_there = params.text("workspace_id").is_empty() || found.workspace_id == params.id("workspace")?;
        Ok(is_there.then_some(found).ok_or(Error::NotFound("workspace task"))?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunTaskAttributes {
    name: String,
    description: String,
    /// Empty for those who may not manage run tasks, since an address can hold a secret.
    url: String,
    category: &'static str,
    enabled: bool,
    /// The key itself is never shown.
    signed: bool,
    global_configuration: GlobalConfiguration,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct GlobalConfiguration {
    /// Run it in every workspace.
    enabled: Option<bool>,
    /// Any of `pre_plan`, `post_plan`, `pre_apply` and `post_apply`.
    stages: Option<Vec<String>>,
    /// `advisory` or `mandatory`.
    enforcement_level: Option<String>,
}

fn names(stages: &[Stage]) -> Vec<String> {
    stages.iter().map(ToString::to_string).collect()
}

fn resource(task: Permitted<RunTask>) -> Resource<RunTaskAttributes> {
    let attributes = RunTaskAttributes {
        name: task.name.clone(),
        description: task.description.clone(),
        url: if task.allows(Action::ManageRunTasks) { task.url.clone() } else { String::new() },
        category: "task",
        enabled: task.enabled,
        signed: task.has_key(),
        global_configuration: GlobalConfiguration {
            enabled: Some(task.is_global),
            stages: Some(names(&task.stages)),
            enforcement_level: Some(task.level.to_string()),
        },
    };
    Resource::new("tasks", task.id, attributes)
        .related("organization", "organizations", Some(&task.organization))
        .related_many("workspace-tasks", "workspace-tasks", &task.attachments)
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunTaskInput {
    name: Option<String>,
    description: Option<String>,
    url: Option<String>,
    /// Only `task`.
    category: Option<String>,
    /// Signs each request. Empty is none.
    hmac_key: Option<String>,
    /// True by default.
    enabled: Option<bool>,
    global_configuration: Option<GlobalConfiguration>,
}

impl RequestAttributes for RunTaskInput {
    const UNSUPPORTED: &[&str] = &["relationships/agent-pool"];
}

fn changes(input: Input<RunTaskInput>) -> Result<Changes> {
    let RunTaskInput { name, description, url, category, hmac_key, enabled, global_configuration } =
        input.data.attributes;
    if category.is_some_and(|category| !category.is_empty() && category != "task") {
        return Err(Error::invalid("category", "The category is task.").into());
    }
    let global = global_configuration.unwrap_or_default();
    Ok(Changes {
        name,
        description,
        url,
        key: hmac_key,
        enabled,
        is_global: global.enabled,
        stages: parse_enums("global-configuration/stages", global.stages)?,
        level: parse_enum("global-configuration/enforcement-level", global.enforcement_level)?,
    })
}

/// List an organization's run tasks
#[utoipa::path(get, path = "/organizations/{organization}/tasks", params(Paging, Include), responses((status = 200, body = Many<RunTaskAttributes>)))]
async fn list_run_tasks(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<RunTaskAttributes>> {
    Ok(Many::of(paging.page().cut(run_tasks::list(&app, &it).await?), resource))
}

/// Create a run task. If it is enabled, its address must first answer a test request
#[utoipa::path(post, path = "/organizations/{organization}/tasks", request_body = Input<RunTaskInput>, responses((status = 201, body = One<RunTaskAttributes>)))]
async fn create_run_task(
    app: State<App>,
    Visible(it): Visible<Organization>,
    input: Input<RunTaskInput>,
) -> Result<Response> {
    Ok(created(resource(run_tasks::create(&app, &it, changes(input)?).await?)))
}

/// Show a run task
#[utoipa::path(get, path = "/tasks/{task_id}", params(Include), responses((status = 200, body = One<RunTaskAttributes>)))]
async fn read_run_task(Visible(task): Visible<RunTask>) -> One<RunTaskAttributes> {
    resource(task).into()
}

/// Change a run task. A new address or key is tested first
#[utoipa::path(patch, path = "/tasks/{task_id}", request_body = Input<RunTaskInput>, responses((status = 200, body = One<RunTaskAttributes>)))]
async fn update_run_task(
    app: State<App>,
    Visible(task): Visible<RunTask>,
    input: Input<RunTaskInput>,
) -> Result<One<RunTaskAttributes>> {
    Ok(resource(run_tasks::update(&app, &task, changes(input)?).await?).into())
}

/// Delete a run task that no workspace has
#[utoipa::path(delete, path = "/tasks/{task_id}", responses((status = 204)))]
async fn delete_run_task(app: State<App>, Visible(task): Visible<RunTask>) -> Result<StatusCode> {
    run_tasks::delete(&app, &task).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceTask {
    task_name: String,
    enforcement_level: &'static str,
    /// The first of `stages`, for older clients.
    stage: Option<String>,
    stages: Vec<String>,
    overridable: bool,
}

fn attachment(it: Permitted<Attachment>) -> Resource<WorkspaceTask> {
    let (stages, task_name) = (names(&it.stages), it.name.clone());
    let attributes = WorkspaceTask {
        task_name,
        enforcement_level: it.level.as_str(),
        stage: stages.first().cloned(),
        stages,
        overridable: it.overridable,
    };
    Resource::new("workspace-tasks", it.id, attributes).related("task", "tasks", Some(it.task_id)).related(
        "workspace",
        "workspaces",
        Some(it.workspace_id),
    )
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceTaskInput {
    /// `advisory` or `mandatory`.
    enforcement_level: Option<String>,
    /// Any of `pre_plan`, `post_plan`, `pre_apply` and `post_apply`. The default is `post_plan`.
    stages: Option<Vec<String>>,
    /// An older way to give one stage.
    stage: Option<String>,
    /// If the task is mandatory and fails after the plan, let the run wait for an override in place of ending it.
    overridable: Option<bool>,
}

impl RequestAttributes for WorkspaceTaskInput {}

fn attachment_changes(input: Input<WorkspaceTaskInput>) -> Result<attachments::Changes> {
    let WorkspaceTaskInput { enforcement_level, stages, stage, overridable } = input.data.attributes;
    let stages = parse_enums("stages", stages)?.or(parse_enum("stage", stage)?.map(|stage| vec![stage]));
    Ok(attachments::Changes { stages, level: parse_enum("enforcement-level", enforcement_level)?, overridable })
}

/// List the run tasks that a workspace has chosen
#[utoipa::path(get, path = "/workspaces/{workspace_id}/tasks", params(Paging, Include), responses((status = 200, body = Many<WorkspaceTask>)))]
async fn list_workspace_run_tasks(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<WorkspaceTask>> {
    Ok(Many::of(paging.page().cut(attachments::list(&app, &it).await?), attachment))
}

/// Give a workspace the run task that the relationship `task` names
#[utoipa::path(post, path = "/workspaces/{workspace_id}/tasks", request_body = Input<WorkspaceTaskInput>, responses((status = 201, body = One<WorkspaceTask>)))]
async fn attach_run_task(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    input: Input<WorkspaceTaskInput>,
) -> Result<Response> {
    Ok(created(attachment(attachments::create(&app, &it, input.needed("task")?, attachment_changes(input)?).await?)))
}

/// Show one of a workspace's run tasks
#[utoipa::path(get, path = "/workspaces/{workspace_id}/tasks/{workspace_task_id}", responses((status = 200, body = One<WorkspaceTask>)))]
async fn read_workspace_task(Visible(it): Visible<Attachment>) -> One<WorkspaceTask> {
    attachment(it).into()
}

/// Show one of a workspace's run tasks
#[utoipa::path(get, path = "/workspace-tasks/{workspace_task_id}", responses((status = 200, body = One<WorkspaceTask>)))]
async fn read_workspace_task_by_id(Visible(it): Visible<Attachment>) -> One<WorkspaceTask> {
    attachment(it).into()
}

/// Change its stages or its level, for new runs
#[utoipa::path(patch, path = "/workspaces/{workspace_id}/tasks/{workspace_task_id}", request_body = Input<WorkspaceTaskInput>, responses((status = 200, body = One<WorkspaceTask>)))]
async fn update_workspace_task(
    app: State<App>,
    Visible(it): Visible<Attachment>,
    input: Input<WorkspaceTaskInput>,
) -> Result<One<WorkspaceTask>> {
    Ok(attachment(attachments::update(&app, &it, attachment_changes(input)?).await?).into())
}

/// Take a run task off a workspace
#[utoipa::path(delete, path = "/workspaces/{workspace_id}/tasks/{workspace_task_id}", responses((status = 204)))]
async fn delete_workspace_task(app: State<App>, Visible(it): Visible<Attachment>) -> Result<StatusCode> {
    attachments::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}
