//! Creating, showing, changing, deleting and restoring a workspace.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_model::Engine;
use furrow_model::code::versions::Constraint;
use furrow_model::workspace::Settings;
use furrow_model::workspace::as_written::AsWritten;
use furrow_server::{App, workspace_deletion};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::variables;
use furrow_tenancy::workspaces::state_lock::LockKind;
use furrow_tenancy::workspaces::{self, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::workspace_input::{WorkspaceInput, WorkspaceOverwrites, changes};
use crate::error::Result;
use crate::extract::{Caller, Cli, HcpOperator, Include, JsonBody, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_workspace))
        .routes(routes!(read_workspace, update_workspace, delete_workspace))
        .routes(routes!(read_workspace_by_name, update_workspace_by_name, delete_workspace_by_name))
        .routes(routes!(safe_delete_workspace))
        .routes(routes!(safe_delete_workspace_by_name))
        .routes(routes!(list_deleted_workspaces))
        .routes(routes!(restore_workspace))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct WorkspaceAttributes {
    #[serde(flatten)]
    #[schema(value_type = Settings)]
    settings: Value,
    name: String,
    description: String,
    engine: &'static str,
    /// The setting as it was written, or `latest` if there is none. A CLI is told `latest` unless it is one version.
    terraform_version: String,
    /// The exact version that a run is expected to use, if any is known.
    resolved_version: Option<String>,
    /// The setting as it is, a constraint included.
    version_constraint: Option<String>,
    terraform_workspace: Option<String>,
    tag_names: Vec<String>,
    operations: bool,
    structured_run_output_enabled: bool,
    /// `tfe-ui` if it was made on a page, and otherwise `tfe-api`.
    source: String,
    source_name: Option<String>,
    source_url: Option<String>,
    setting_overwrites: WorkspaceOverwrites,
    /// Always `default`.
    environment: &'static str,
    actions: WorkspaceActions,
    /// The same as `updated-at`.
    latest_change_at: DateTime<Utc>,
    agent_pool_id: Option<String>,
    execution_mode: &'static str,
    working_directory: String,
    vcs_repo: Option<VcsRepo>,
    module: Option<super::workspace_input::ModuleCall>,
    /// What its runs use: `module`, `vcs-repo` or `upload`. A module comes first, and `vcs-repo` then supplies credentials.
    code_source: Option<&'static str>,
    /// While it is `false`, every change concerns the workspace.
    observed_paths_complete: bool,
    /// The branch no longer has code in the working directory.
    folder_missing: bool,
    /// It has never run, and ignores pushes and pull requests until it has.
    awaits_first_run: bool,
    state_backend: Option<&'static str>,
    approval_team_id: Option<String>,
    /// A sentence for each freeze that stops its applies now.
    freezes: Vec<String>,
    workflow_id: Option<String>,
    auto_destroy_at: Option<DateTime<Utc>>,
    auto_destroy_activity_duration: Option<String>,
    /// As of a drift check since the last apply.
    drifted: bool,
    /// Whether an output that it reads from another workspace has changed since it last applied.
    outdated: bool,
    open_finding_count: i64,
    /// By a finding that nobody has acknowledged.
    auto_apply_paused: bool,
    locked: bool,
    locked_reason: Option<String>,
    /// Locked because an apply may have left the state incomplete.
    held: bool,
    /// The pull request that has applied here and is not merged. Runs of other code wait for it.
    pull_request_lock: Option<PullRequestLock>,
    /// `null` when the engine encrypted the state.
    resource_count: Option<i64>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
    deleted_at: Option<DateTime<Utc>>,
    permissions: WorkspacePermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct VcsRepo {
    /// As it was given.
    identifier: String,
    /// As the host spells it.
    display_identifier: String,
    repository_http_url: String,
    oauth_token_id: Option<String>,
    service_provider: Option<&'static str>,
    webhook_url: Option<String>,
    tags_regex: Option<String>,
    branch: String,
    ingress_submodules: bool,
}

#[derive(Serialize, ToSchema)]
struct PullRequestLock {
    number: i64,
    /// It was closed without being merged.
    closed: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceActions {
    is_destroyable: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspacePermissions {
    can_manage_run_tasks: bool,
    can_read_state_versions: bool,
    can_read_variable: bool,
    can_read_settings: bool,
    can_update: bool,
    can_destroy: bool,
    can_force_delete: bool,
    can_update_variable: bool,
    can_queue_run: bool,
    can_queue_apply: bool,
    can_queue_destroy: bool,
    can_lock: bool,
    can_unlock: bool,
    can_force_unlock: bool,
}

pub fn resource(workspace: Permitted<Workspace>) -> Resource<WorkspaceAttributes> {
    resource_for(Cli(None), workspace)
}

pub fn resource_for(cli: Cli, workspace: Permitted<Workspace>) -> Resource<WorkspaceAttributes> {
    let may = |action| workspace.allows(action);
    let lock = workspace.lock.as_ref();
    let constraint: Constraint = workspace.engine_version.parse().unwrap_or_default();
    // A CLI refuses to write state for any version but its own, so it is told `latest` unless the version is pinned. It
    // also needs the working directory in its normal form.
    let (written, mut settings) = (
        if cli.0.is_none() { &workspace.as_written } else { &AsWritten::default() },
        workspace.settings.to_attributes(),
    );
    let version =
        (!constraint.is_any() && (cli.0.is_none() || constraint.exact().is_some())).then(|| constraint.to_string());
    settings
        .iter_mut()
        .for_each(|(name, value)| written.get(name).into_iter().for_each(|written| *value = written.clone()));
    let overwrites = Some(!workspace.inherits_execution);
    let attributes = WorkspaceAttributes {
        settings: settings.into(),
        resolved_version: workspace.resolved_version.clone(),
        source: written.text("source").unwrap_or("tfe-api".into()),
        source_name: written.text("source-name"),
        source_url: written.text("source-url"),
        setting_overwrites: WorkspaceOverwrites { execution_mode: overwrites, agent_pool: overwrites },
        environment: "default",
        actions: WorkspaceActions { is_destroyable: workspace.settings.allow_destroy_plan },
        latest_change_at: workspace.updated_at,
        name: workspace.name.clone(),
        description: workspace.description.clone(),
        engine: workspace.engine.as_str(),
        terraform_version: written
            .text("terraform-version")
            .filter(|typed| !typed.trim().is_empty())
            .or(version)
            .unwrap_or("latest".into()),
        terraform_workspace: Some(workspace.terraform_workspace.clone()).filter(|name| !name.is_empty()),
        tag_names: workspace.tag_lists.names.keys().cloned().collect(),
        operations: !workspace.is_local,
        structured_run_output_enabled: written.get("structured-run-output-enabled") == Some(&Value::Bool(true)),
        version_constraint: (!constraint.is_any()).then(|| constraint.to_string()),
        agent_pool_id: workspace.pool.map(String::from),
        execution_mode: workspace.effective_execution().mode(),
        working_directory: written.text("working-directory").unwrap_or(workspace.working_directory.to_string()),
        vcs_repo: workspace.source.clone().zip(workspace.repository.clone()).map(|(source, repository)| VcsRepo {
            identifier: repository.identifier,
            display_identifier: repository.name,
            repository_http_url: source.repository,
            oauth_token_id: source.connection.map(|id| id.token().into()),
            service_provider: repository.provider.map(|provider| provider.as_str()),
            webhook_url: repository.hook_url,
            tags_regex: Some(workspace.settings.triggers.tags_regex.clone()).filter(|pattern| !pattern.is_empty()),
            branch: source.reference,
            ingress_submodules: source.submodules,
        }),
        module: workspace.module.clone().map(Into::into),
        code_source: match (&workspace.module, &workspace.source) {
            (Some(_), _) => Some("module"),
            (_, Some(_)) => Some("vcs-repo"),
            _ => workspace.configuration.map(|_| "upload"),
        },
        observed_paths_complete: workspace.repository.as_ref().is_some_and(|it| it.is_observed),
        folder_missing: workspace.repository.as_ref().is_some_and(|it| it.lacks_folder),
        awaits_first_run: workspace.awaits_first_run(),
        state_backend: workspace.state_backend.map(|backend| backend.as_str()),
        freezes: workspace.freezes.iter().map(|it| it.describe()).collect(),
        approval_team_id: workspace.approval_team.as_ref().map(|(team, _)| team.to_string()),
        workflow_id: workspace.workflow.as_ref().map(|(id, _)| id.to_string()),
        auto_destroy_at: workspace.auto_destroy.at,
        auto_destroy_activity_duration: workspace
            .auto_destroy
            .idle_time
            .clone()
            .map(|stored| written.text("auto-destroy-activity-duration").unwrap_or(stored)),
        pull_request_lock: workspace
            .pull_request_lock
            .as_ref()
            .map(|it| PullRequestLock { number: it.number, closed: it.is_closed }),
        drifted: workspace.is_drifted,
        outdated: workspace.is_outdated,
        open_finding_count: workspace.open_findings,
        auto_apply_paused: workspace.is_paused,
        locked: lock.is_some(),
        locked_reason: lock.map(|lock| lock.reason.clone()),
        held: lock.is_some_and(|lock| lock.kind == LockKind::Hold),
        resource_count: workspace.shown_resources(),
        created_at: workspace.created_at,
        updated_at: workspace.updated_at,
        deleted_at: workspace.deleted_at,
        permissions: WorkspacePermissions {
            can_read_settings: may(Action::See),
            can_update: may(Action::ManageWorkspace),
            can_destroy: may(Action::DeleteWorkspace),
            can_force_delete: workspace_deletion::may_force(&workspace),
            can_manage_run_tasks: may(Action::AttachRunTasks),
            can_read_state_versions: may(Action::ReadState),
            can_read_variable: may(Action::ReadVariables),
            can_update_variable: may(Action::WriteVariables),
            can_queue_run: may(Action::Plan),
            can_queue_apply: may(Action::Apply),
            can_queue_destroy: may(Action::Plan) && workspace.settings.allow_destroy_plan,
            can_lock: may(Action::Lock),
            can_unlock: may(Action::Lock),
            can_force_unlock: may(Action::ForceUnlock),
        },
    };
    let resource = Resource::new("workspaces", workspace.id, attributes)
        .link("self", Some(format!("/api/v2/organizations/{}/workspaces/{}", workspace.organization, workspace.name)))
        .link("self-html", Some(format!("/app/{}/workspaces/{}", workspace.organization, workspace.name)))
        .related("organization", "organizations", Some(&workspace.organization))
        .related("project", "projects", Some(workspace.project_id))
        .related("current-configuration-version", "configuration-versions", workspace.configuration)
        .related("repository", "repositories", workspace.repository.as_ref().map(|it| it.id))
        .related("ssh-key", "ssh-keys", workspace.ssh_key)
        .related("agent-pool", "agent-pools", workspace.pool)
        .related("current-run", "runs", workspace.current_run.map(|(run, _)| run))
        .related("current-state-version", "state-versions", workspace.state_version);
    match lock.map(|lock| (lock.run_id, lock.user_id)) {
        Some((Some(run), _)) => resource.related("locked-by", "runs", Some(run)),
        Some((None, user)) => resource.related("locked-by", "users", user),
        None => resource,
    }
}

pub type Document = One<WorkspaceAttributes>;

/// Adds the relationship `vars`, without which HashiCorp's operator creates every variable again on each pass.
async fn full_document(
    app: &App,
    cli: Cli,
    operator: HcpOperator,
    workspace: Permitted<Workspace>,
) -> Result<Document> {
    let may_list = cli.0.is_none() && workspace.allows(Action::ReadVariables);
    let ids = if may_list { Some(variables::ids(app, &workspace).await?) } else { None };
    let mut resource = resource_for(cli, workspace);
    // HashiCorp's operator copies the version into a status whose schema takes only version numbers.
    if operator.0 {
        resource.attributes.terraform_version = resource.attributes.resolved_version.clone().unwrap_or_default();
    }
    Ok(ids.into_iter().fold(resource, |resource, ids| resource.related_many("vars", "vars", ids)).into())
}

/// Create a workspace, which starts no run
#[utoipa::path(post, path = "/organizations/{organization}/workspaces", request_body = Input<WorkspaceInput>,
    responses((status = 201, body = One<WorkspaceAttributes>)))]
async fn create_workspace(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    cli: Cli,
    operator: HcpOperator,
    input: Input<WorkspaceInput>,
) -> Result<Response> {
    let mut changes = changes(input, None)?;
    let means_terraform = operator.0 && changes.engine_version.as_ref().is_some_and(|version| !version.is_empty());
    changes.engine = changes.engine.or(cli.0).or(means_terraform.then_some(Engine::Terraform));
    let workspace = workspaces::create(&app, &organization, changes).await?;
    Ok(created(full_document(&app, cli, operator, workspace).await?.data))
}

/// Show a workspace
#[utoipa::path(get, path = "/workspaces/{workspace_id}", params(Include), responses((status = 200, body = One<WorkspaceAttributes>)))]
async fn read_workspace(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    cli: Cli,
    operator: HcpOperator,
) -> Result<Document> {
    full_document(&app, cli, operator, workspace).await
}

/// Show a workspace
#[utoipa::path(get, path = "/organizations/{organization}/workspaces/{workspace_name}", params(Include),
    responses((status = 200, body = One<WorkspaceAttributes>)))]
async fn read_workspace_by_name(
    app: State<App>,
    workspace: Visible<Workspace>,
    cli: Cli,
    operator: HcpOperator,
) -> Result<Document> {
    read_workspace(app, workspace, cli, operator).await
}

/// Change a workspace's settings
#[utoipa::path(patch, path = "/workspaces/{workspace_id}", request_body = Input<WorkspaceInput>,
    responses((status = 200, body = One<WorkspaceAttributes>)))]
async fn update_workspace(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    operator: HcpOperator,
    input: Input<WorkspaceInput>,
) -> Result<Document> {
    let updated = workspaces::update(&app, &workspace, changes(input, Some(&workspace))?).await?;
    full_document(&app, Cli(None), operator, updated).await
}

/// Change a workspace's settings
#[utoipa::path(patch, path = "/organizations/{organization}/workspaces/{workspace_name}",
    request_body = Input<WorkspaceInput>, responses((status = 200, body = One<WorkspaceAttributes>)))]
async fn update_workspace_by_name(
    app: State<App>,
    workspace: Visible<Workspace>,
    operator: HcpOperator,
    input: Input<WorkspaceInput>,
) -> Result<Document> {
    update_workspace(app, workspace, operator, input).await
}

/// Delete a workspace by force, even if it has resources. It can be restored for 30 days
#[utoipa::path(delete, path = "/workspaces/{workspace_id}", responses((status = 204)))]
async fn delete_workspace(State(app): State<App>, Visible(workspace): Visible<Workspace>) -> Result<StatusCode> {
    workspace_deletion::delete(&app, &workspace, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete a workspace by force, even if it has resources. It can be restored for 30 days
#[utoipa::path(delete, path = "/organizations/{organization}/workspaces/{workspace_name}", responses((status = 204)))]
async fn delete_workspace_by_name(app: State<App>, workspace: Visible<Workspace>) -> Result<StatusCode> {
    delete_workspace(app, workspace).await
}

/// Delete a workspace unless it is locked or has resources
#[utoipa::path(post, path = "/workspaces/{workspace_id}/actions/safe-delete", responses((status = 204)))]
async fn safe_delete_workspace(State(app): State<App>, Visible(workspace): Visible<Workspace>) -> Result<StatusCode> {
    workspace_deletion::delete(&app, &workspace, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete a workspace unless it is locked or has resources
#[utoipa::path(post, path = "/organizations/{organization}/workspaces/{workspace_name}/actions/safe-delete",
    responses((status = 204)))]
async fn safe_delete_workspace_by_name(app: State<App>, workspace: Visible<Workspace>) -> Result<StatusCode> {
    safe_delete_workspace(app, workspace).await
}

/// List the workspaces that can still be restored
#[utoipa::path(get, path = "/organizations/{organization}/deleted-workspaces", params(Paging),
    responses((status = 200, body = Many<WorkspaceAttributes>)))]
async fn list_deleted_workspaces(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<WorkspaceAttributes>> {
    Ok(Many::of(paging.page().cut(workspaces::list_deleted(&app, &organization).await?), resource))
}

#[derive(Deserialize, ToSchema)]
struct Restoration {
    /// A new name, if the old one has been taken.
    name: Option<String>,
}

/// Restore a deleted workspace with its state, variables and runs
#[utoipa::path(post, path = "/workspaces/{workspace_id}/actions/restore", request_body = Option<Restoration>,
    responses((status = 200, body = One<WorkspaceAttributes>)))]
async fn restore_workspace(
    State(app): State<App>,
    Caller(actor): Caller,
    params: Params,
    JsonBody(restoration): JsonBody<Restoration>,
) -> Result<Document> {
    let deleted = workspaces::find_deleted(&app, &actor, params.id("workspace")?).await?;
    Ok(resource(workspace_deletion::restore(&app, &deleted, restoration.name.as_deref()).await?).into())
}
