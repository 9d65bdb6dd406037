//! Creating a workspace and changing its settings.

use furrow_model::ids::{PoolId, ProjectId, TeamId, WorkspaceId};
use furrow_model::versions::Constraint;
use furrow_model::{Engine, Source, StateBackend, WorkingDirectory};
use furrow_outbound::Guard;
use furrow_vcs::Address;
use serde_json::{Value, json};

use super::{TagEdit, Workspace, for_update};
use crate::access::{Action, Actor, Permitted, Scope};
use crate::organizations::Organization;
use crate::{App, Error, Result, Tx, audit, names, pools, projects, teams};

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
    pub working_directory: Option<String>,
    pub state_backend: Option<Option<StateBackend>>,
    pub auto_apply: Option<bool>,
    pub allow_destroy_plan: Option<bool>,
    pub required_approvals: Option<i32>,
    pub approval_team: Option<Option<TeamId>>,
}

/// Where runs happen.
#[derive(Clone, Copy)]
pub enum Execution {
    Server,
    Pool(PoolId),
    Local,
}

#[derive(Default)]
pub struct SourceChanges {
    pub repository: Option<String>,
    pub reference: Option<String>,
    pub submodules: Option<bool>,
}

pub(super) fn taken(name: &str) -> impl FnOnce(sqlx::Error) -> Error {
    Error::if_taken("name", format!("The name {name} has already been taken in this organization."))
}

pub async fn create(
    app: &App,
    organization: &Permitted<Organization>,
    changes: Changes,
) -> Result<Permitted<Workspace>> {
    let actor = organization.actor();
    organization.require_somewhere(Action::CreateWorkspace)?;
    let (id, name) = (WorkspaceId::generate(), names::name(changes.name.as_deref().unwrap_or_default())?);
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
    let (blank, saved) = save(&mut tx, actor, id, changes).await?;
    actor.require(Scope::project(organization.id, saved.project_id), Action::CreateWorkspace)?;
    let details = audit::difference(&describe(&blank), &describe(&saved));
    let workspace = actor.see(Some(saved))?;
    workspace.did("workspace.create").on(id, &workspace.name).with(details).commit(tx).await?;
    Ok(workspace)
}

/// Runs that exist already keep the settings that they were created with.
pub async fn update(app: &App, workspace: &Permitted<Workspace>, changes: Changes) -> Result<Permitted<Workspace>> {
    if !workspace.allows(Action::MoveWorkspace) {
        workspace.require(Action::ManageWorkspace)?;
    }
    let (actor, mut tx) = (workspace.actor(), app.db.begin().await?);
    let (before, after) = save(&mut tx, actor, workspace.id, changes).await?;
    let change = audit::difference(&describe(&before), &describe(&after));
    if change.as_object().is_some_and(|change| change.keys().any(|name| name != "project")) {
        workspace.require(Action::ManageWorkspace)?;
    }
    // A project decides who has access, which variable sets apply and which cloud roles a run may take.
    for project in [before.project_id, after.project_id].into_iter().filter(|_| before.project_id != after.project_id) {
        actor.require(Scope::project(after.organization_id, project), Action::MoveWorkspace)?;
    }
    let there = actor.rights(Scope::workspace(after.organization_id, after.project_id, after.id));
    let mut on_workspaces = Action::ALL.iter().skip_while(|&&action| action != Action::See);
    if on_workspaces.any(|&action| there.has(action) && !workspace.allows(action))
        && !workspace.allows(Action::ManageWorkspace)
    {
        let why =
            "In that project you could do more with the workspace than now, so this move takes admin access to it.";
        return Err(Error::Forbidden(why.into()));
    }
    workspace.did("workspace.update").on(after.id, &after.name).with(change).commit(tx).await?;
    actor.see(Some(after))
}

/// Every setting, under its name in the API.
fn describe(it: &Workspace) -> Value {
    let source = it.source.as_ref();
    let repository = source
        .map(|it| json!({"identifier": it.repository, "branch": it.reference, "ingress-submodules": it.submodules}));
    json!({
        "name": it.name, "description": it.description, "project": it.project, "tags": it.tags, "engine": it.engine,
        "terraform-version": it.engine_version, "terragrunt": it.terragrunt, "execution-mode": if it.is_local { "local" } else if it.pool.is_some() { "agent" } else { "remote" },
        "agent-pool-id": it.pool, "terraform-workspace": it.terraform_workspace, "vcs-repo": repository,
        "global-remote-state": it.global_remote_state, "working-directory": it.working_directory,
        "state-backend": it.state_backend, "auto-apply": it.auto_apply, "allow-destroy-plan": it.allow_destroy_plan,
        "required-approvals": it.required_approvals, "approval-team": it.approval_team.as_ref().map(|team| &team.1),
    })
}

/// Returns the workspace before and after.
async fn save(tx: &mut Tx, actor: &Actor, id: WorkspaceId, changes: Changes) -> Result<(Workspace, Workspace)> {
    let before = for_update(tx, id).await?;
    let now = before.clone();
    let name = names::name(changes.name.as_deref().unwrap_or(&now.name))?;
    let source = match changes.source {
        None => now.source,
        Some(None) => None,
        Some(Some(changes)) => changed_source(actor, now.source, changes)?,
    };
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
        "UPDATE workspaces SET name = $2, description = $3, engine = $4, repository = $5, reference = $6,
             submodules = $7, working_directory = $8, state_backend = $9, auto_apply = $10, allow_destroy_plan = $11,
             engine_version = $12, terragrunt = $13, pool_id = $14, is_local = $15, project_id = $16, tags = $17,
             terraform_workspace = $18, global_remote_state = $19, required_approvals = $20, approval_team_id = $21,
             resolved_version = CASE WHEN engine = $4 THEN resolved_version END, updated_at = now()
         WHERE id = $1",
        id.uuid(),
        name,
        names::prose("description", changes.description.as_deref().unwrap_or(&now.description))?,
        engine.as_str(),
        source.as_ref().map(|source| source.repository.as_str()),
        source.as_ref().map_or("", |source| source.reference.as_str()),
        source.as_ref().is_none_or(|source| source.submodules),
        directory.as_str(),
        changes.state_backend.unwrap_or(now.state_backend).map(StateBackend::as_str),
        changes.auto_apply.unwrap_or(now.auto_apply),
        changes.allow_destroy_plan.unwrap_or(now.allow_destroy_plan),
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
    )
    .execute(&mut *tx)
    .await
    .map_err(taken(name))?;
    Ok((before, for_update(tx, id).await?))
}

fn changed_source(actor: &Actor, now: Option<Source>, changes: SourceChanges) -> Result<Option<Source>> {
    let Some(repository) = changes.repository.as_ref().or(now.as_ref().map(|now| &now.repository)) else {
        return match changes.reference.filter(|reference| !reference.trim().is_empty()) {
            Some(_) => Err(Error::invalid("vcs-repo/identifier", "A branch needs a repository. Give its address.")),
            None => Ok(None),
        };
    };
    let address = Address::parse(repository).map_err(|why| Error::invalid("vcs-repo/identifier", why.to_string()))?;
    if address.is_local() && now.as_ref().is_none_or(|now| now.repository != address.as_str()) {
        actor.site().require(Action::UseLocalPaths)?;
    }
    // For an early answer. The executor judges each connection, under its own settings.
    if let Some(Err(why)) = address.url().map(|url| Guard::default().check_url(&url)) {
        return Err(Error::invalid("vcs-repo/identifier", format!("{why}.")));
    }
    let reference = changes.reference.as_deref().or(now.as_ref().map(|now| now.reference.as_str()));
    let reference = reference.unwrap_or_default().trim();
    if reference.len() > 255 || reference.starts_with('-') || reference.contains(|c: char| c.is_control() || c == ' ') {
        let rule = "A branch, tag or commit has at most 255 bytes and no spaces, and does not start with -.";
        return Err(Error::invalid("vcs-repo/branch", rule));
    }
    Ok(Some(Source {
        repository: address.to_string(),
        reference: reference.to_owned(),
        submodules: changes.submodules.unwrap_or(now.as_ref().is_none_or(|now| now.submodules)),
    }))
}
