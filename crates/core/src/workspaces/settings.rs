//! Creating a workspace and changing its settings.

use furrow_model::ids::{PoolId, ProjectId, SshKeyId, TeamId, WorkflowId, WorkspaceId};
use furrow_model::modules::Call;
use furrow_model::versions::Constraint;
use furrow_model::{Engine, StateBackend, WorkingDirectory};
use serde_json::{Value, json};

use super::{
    SourceChanges, TagEdit, TriggerChanges, UpkeepChanges, Workspace, authorization, for_update, get, module, source,
    upkeep,
};
use crate::access::{Action, Actor, Permitted, Scope};
use crate::organizations::Organization;
use crate::variables::secrets::{self, Leaving};
use crate::vcs::repositories::Located;
use crate::vcs::{observations, ssh_keys};
use crate::{App, Error, Result, Tx, audit, names, pools, projects, teams, workflows};

const MAX_APPROVALS: i32 = 10;

/// `None` leaves a setting as it is. `Some(None)` clears it.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub description: Option<String>,
    pub engine: Option<Engine>,
    pub engine_version: Option<String>,
    pub terragrunt: Option<bool>,
    pub execution: Option<Execution>,
    pub project: Option<ProjectId>,
    pub tags: Option<TagEdit>,
    pub terraform_workspace: Option<String>,
    pub global_remote_state: Option<bool>,
    pub source: Option<Option<SourceChanges>>,
    pub module: Option<Option<Call>>,
    pub triggers: TriggerChanges,
    pub ssh_key: Option<Option<SshKeyId>>,
    pub working_directory: Option<String>,
    pub state_backend: Option<Option<StateBackend>>,
    pub auto_apply: Option<bool>,
    pub allow_destroy_plan: Option<bool>,
    pub required_approvals: Option<i32>,
    pub approval_team: Option<Option<TeamId>>,
    pub workflow: Option<Option<WorkflowId>>,
    pub upkeep: UpkeepChanges,
}

impl Changes {
    fn source(&self) -> Option<&SourceChanges> {
        self.source.as_ref()?.as_ref()
    }
}

/// Where runs happen.
#[derive(Clone, Copy)]
pub enum Execution {
    Server,
    Pool(PoolId),
    Local,
}

pub(super) fn taken(name: &str) -> impl FnOnce(sqlx::Error) -> Error {
    Error::if_taken("name", format!("The name {name} has already been taken in this organization."))
}

pub async fn create(
    app: &App,
    organization: &Permitted<Organization>,
    mut changes: Changes,
) -> Result<Permitted<Workspace>> {
    let actor = organization.actor();
    organization.require_somewhere(Action::CreateWorkspace)?;
    module::prepare(None, &mut changes)?;
    let (id, name) = (WorkspaceId::generate(), names::name(changes.name.as_deref().unwrap_or_default())?);
    let located =
        source::locate(app, actor, organization.id, changes.source().and_then(|it| it.other_repository(None))).await?;
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO workspaces (id, organization_id, name, project_id)
         SELECT $1, $2, $3, id FROM projects WHERE organization_id = $2 AND is_default",
        id.uuid(),
        organization.id.uuid(),
        name
    )
    .execute(&mut *tx)
    .await
    .map_err(taken(name))?;
    let (blank, saved) = save(app, &mut tx, actor, id, changes, located).await?;
    actor.require(Scope::project(organization.id, saved.project_id), Action::CreateWorkspace)?;
    let details = audit::difference(&describe(&blank), &describe(&saved));
    let workspace = actor.see(Some(saved))?;
    workspace.did("workspace.create").on(id, &workspace.name).with(details).commit(tx).await?;
    Ok(workspace)
}

/// Runs that exist already keep the settings that they were created with.
pub async fn update(app: &App, workspace: &Permitted<Workspace>, changes: Changes) -> Result<Permitted<Workspace>> {
    let mut changes = authorization::permitted_changes(workspace, changes)?;
    module::prepare(Some(workspace), &mut changes)?;
    let (actor, wanted) = (workspace.actor(), changes.source().and_then(|it| it.other_repository(Some(workspace))));
    let located = source::locate(app, actor, workspace.organization_id, wanted).await?;
    let mut tx = app.db.begin().await?;
    if let Some(to) = changes.project {
        let from = for_update(&mut tx, workspace.id).await?.project_id;
        if from != to {
            authorization::require_move(workspace, from, to)?;
            secrets::remember_values(&mut tx, Leaving::SetsOf(workspace.id)).await?;
        }
    }
    let (before, after) = save(app, &mut tx, actor, workspace.id, changes, located).await?;
    let change = audit::difference(&describe(&before), &describe(&after));
    workspace.did("workspace.update").on(after.id, &after.name).with(change).commit(tx).await?;
    actor.see(Some(after))
}

/// Every setting, under its name in the API.
fn describe(it: &Workspace) -> Value {
    let repository = it.source.as_ref().zip(it.repository.as_ref()).map(|(source, repository)| {
        json!({
            "identifier": repository.identifier, "branch": source.reference, "ingress-submodules": source.submodules,
            "oauth-token-id": source.connection.map(|id| id.token()),
        })
    });
    let mut settings = json!({
        "name": it.name, "description": it.description, "project": it.project, "tags": it.tags, "engine": it.engine,
        "terraform-version": it.engine_version, "terragrunt": it.terragrunt, "execution-mode": if it.is_local { "local" } else if it.pool.is_some() { "agent" } else { "remote" },
        "agent-pool-id": it.pool, "terraform-workspace": it.terraform_workspace, "vcs-repo": repository,
        "global-remote-state": it.global_remote_state, "working-directory": it.working_directory,
        "state-backend": it.state_backend, "auto-apply": it.auto_apply, "allow-destroy-plan": it.allow_destroy_plan,
        "required-approvals": it.required_approvals, "approval-team": it.approval_team.as_ref().map(|team| &team.1),
        "ssh-key": it.ssh_key, "module": it.module, "workflow": it.workflow.as_ref().map(|workflow| &workflow.1),
    });
    for group in [json!(it.triggers), it.upkeep.describe()] {
        group.as_object().into_iter().flatten().for_each(|(name, value)| settings[name] = value.clone());
    }
    settings
}

/// Returns the workspace before and after.
async fn save(
    app: &App,
    tx: &mut Tx,
    actor: &Actor,
    id: WorkspaceId,
    changes: Changes,
    located: Option<Located>,
) -> Result<(Workspace, Workspace)> {
    let before = for_update(tx, id).await?;
    let now = before.clone();
    let name = names::name(changes.name.as_deref().unwrap_or(&now.name))?;
    source::save(app, tx, &before, (changes.source, located), changes.triggers).await?;
    if let Some(call) = changes.module {
        module::save(tx, actor, &before, call).await?;
    }
    let ssh_key = changes.ssh_key.unwrap_or(now.ssh_key);
    if let Some(key) = ssh_key.filter(|_| ssh_key != now.ssh_key) {
        ssh_keys::require_usable(tx, actor, now.organization_id, key).await?;
    }
    let directory = match changes.working_directory {
        Some(typed) => WorkingDirectory::parse(&typed).map_err(|why| Error::invalid("working-directory", why))?,
        None => now.working_directory,
    };
    let version = changes.engine_version.as_ref().unwrap_or(&now.engine_version).parse::<Constraint>();
    let version = version.map_err(|why| Error::invalid("terraform-version", format!("{why}.")))?;
    let (is_local, pool) = match changes.execution {
        None => (now.is_local, now.pool),
        Some(Execution::Server) => (false, None),
        Some(Execution::Local) => (true, None),
        Some(Execution::Pool(pool)) => {
            pools::require_own(tx, now.organization_id, pool).await.map(|()| (false, Some(pool)))?
        }
    };
    if let Some(project) = changes.project {
        projects::require_own(tx, now.organization_id, project).await?;
        actor
            .require(Scope::project(now.organization_id, project), Action::SeeProject)
            .map_err(|_| Error::NotFound("project"))?;
    }
    let required_approvals = changes.required_approvals.unwrap_or(now.required_approvals);
    if !(0..=MAX_APPROVALS).contains(&required_approvals) {
        return Err(Error::invalid(
            "required-approvals",
            format!("A workspace requires 0 to {MAX_APPROVALS} approvals."),
        ));
    }
    let team_before = now.approval_team.map(|(team, _)| team);
    let approval_team = changes.approval_team.unwrap_or(team_before);
    if let Some(team) = approval_team.filter(|_| approval_team != team_before) {
        teams::find_own(tx, actor, Some(now.organization_id), team).await?;
    }
    let workflow = changes.workflow.unwrap_or(now.workflow.map(|(id, _)| id));
    if let Some(id) = changes.workflow.flatten()
        && !workflows::get(tx, now.organization_id, id).await?.suits_every_run()
    {
        return Err(Error::invalid("workflow", workflows::NOT_FOR_EVERY_RUN));
    }
    let allow_destroy_plan = changes.allow_destroy_plan.unwrap_or(now.allow_destroy_plan);
    upkeep::save(tx, &Workspace { allow_destroy_plan, is_local, ..before.clone() }, changes.upkeep).await?;
    let tags = match changes.tags {
        Some(edit) => edit.apply(now.tags)?,
        None => now.tags,
    };
    let terraform_workspace = changes.terraform_workspace.as_deref().unwrap_or(&now.terraform_workspace).trim();
    if !terraform_workspace.is_empty() && !furrow_model::is_cli_workspace(terraform_workspace) {
        return Err(Error::invalid("terraform-workspace", "Give at most 90 letters, digits, ., - and _."));
    }
    let engine = changes.engine.unwrap_or(now.engine);
    sqlx::query!(
        "UPDATE workspaces SET name = $2, description = $3, engine = $4, ssh_key_id = $5, working_directory = $6,
             state_backend = $7, auto_apply = $8, allow_destroy_plan = $9, engine_version = $10, terragrunt = $11,
             pool_id = $12, is_local = $13, project_id = $14, tags = $15, terraform_workspace = $16,
             global_remote_state = $17, required_approvals = $18, approval_team_id = $19, workflow_id = $20,
             resolved_version = CASE WHEN engine = $4 THEN resolved_version END, updated_at = now()
         WHERE id = $1",
        id.uuid(),
        name,
        names::prose("description", changes.description.as_deref().unwrap_or(&now.description))?,
        engine.as_str(),
        ssh_key.map(SshKeyId::uuid),
        directory.as_str(),
        changes.state_backend.unwrap_or(now.state_backend).map(StateBackend::as_str),
        changes.auto_apply.unwrap_or(now.auto_apply),
        allow_destroy_plan,
        version.to_string(),
        changes.terragrunt.unwrap_or(now.terragrunt),
        pool.map(PoolId::uuid),
        is_local,
        changes.project.unwrap_or(now.project_id).uuid(),
        sqlx::types::Json(tags) as _,
        terraform_workspace,
        changes.global_remote_state.unwrap_or(now.global_remote_state),
        required_approvals,
        approval_team.map(TeamId::uuid),
        workflow.map(WorkflowId::uuid),
    )
    .execute(&mut *tx)
    .await
    .map_err(taken(name))?;
    let after = get(tx, id).await?;
    if outdates_runs(&before, &after) {
        sqlx::query!("UPDATE workspaces SET outdated_run_position = last_run_position WHERE id = $1", id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    if run_inputs(&before) == run_inputs(&after) {
        return Ok((before, after));
    }
    observations::doubt(tx, id).await?;
    if before.working_directory != after.working_directory {
        sqlx::query!("UPDATE handled_commits SET lacks_folder = false WHERE workspace_id = $1", id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    Ok((before, get(tx, id).await?))
}

/// Whether the runs that exist are no longer what the workspace asks for, so that none of them may apply by itself.
fn outdates_runs(before: &Workspace, after: &Workspace) -> bool {
    let applied = |it: &Workspace| {
        json!([it.source, it.module, it.working_directory, it.terraform_workspace, it.state_backend, it.workflow])
    };
    before.auto_apply && !after.auto_apply
        || before.triggers.auto_apply_run_trigger && !after.triggers.auto_apply_run_trigger
        || applied(before) != applied(after)
}

/// The settings that can change which files a run reads.
fn run_inputs(it: &Workspace) -> Value {
    json!([
        it.name,
        it.source,
        it.module,
        it.working_directory,
        it.engine,
        it.engine_version,
        it.is_local,
        it.triggers.observed_paths_enabled,
        it.terragrunt,
        it.terraform_workspace,
        it.project_id,
        it.triggers.tags_regex,
        it.workflow
    ])
}
