//! Creating a workspace and changing its settings.

use furrow_model::ids::{PoolId, WorkspaceId};
use furrow_model::versions::Constraint;
use furrow_model::{Engine, Source, StateBackend, WorkingDirectory};
use furrow_vcs::Address;

use super::{Workspace, find, for_update};
use crate::access::{Action, Actor, Permitted};
use crate::organizations::Organization;
use crate::{App, Error, Result, Tx, names, pools};

/// `None` leaves a setting as it is. `Some(None)` clears it.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub description: Option<String>,
    pub engine: Option<Engine>,
    pub engine_version: Option<String>,
    pub terragrunt: Option<bool>,
    pub pool: Option<Option<PoolId>>,
    pub source: Option<Option<SourceChanges>>,
    pub working_directory: Option<String>,
    pub state_backend: Option<Option<StateBackend>>,
    pub auto_apply: Option<bool>,
    pub allow_destroy_plan: Option<bool>,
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
    organization.require(Action::CreateWorkspace)?;
    let (id, name) = (WorkspaceId::generate(), names::name(changes.name.as_deref().unwrap_or_default())?);
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO workspaces (id, organization_id, name) VALUES ($1, $2, $3)",
        id.uuid(),
        organization.id.uuid(),
        name
    )
    .execute(&mut *tx)
    .await
    .map_err(taken(name))?;
    save(&mut tx, organization.actor(), id, changes).await?;
    tx.commit().await?;
    find(app, organization.actor(), id).await
}

/// Runs that exist already keep the settings that they were created with.
pub async fn update(app: &App, workspace: &Permitted<Workspace>, changes: Changes) -> Result<Permitted<Workspace>> {
    workspace.require(Action::ManageWorkspace)?;
    let mut tx = app.db.begin().await?;
    save(&mut tx, workspace.actor(), workspace.id, changes).await?;
    tx.commit().await?;
    find(app, workspace.actor(), workspace.id).await
}

async fn save(tx: &mut Tx, actor: &Actor, id: WorkspaceId, changes: Changes) -> Result<()> {
    let now = for_update(tx, id).await?;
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
    if let Some(Some(pool)) = changes.pool {
        pools::require_own(tx, now.organization_id, pool).await?;
    }
    sqlx::query!(
        "UPDATE workspaces SET name = $2, description = $3, engine = $4, repository = $5, reference = $6,
             submodules = $7, working_directory = $8, state_backend = $9, auto_apply = $10, allow_destroy_plan = $11,
             engine_version = $12, terragrunt = $13, pool_id = $14, updated_at = now()
         WHERE id = $1",
        id.uuid(),
        name,
        names::prose("description", changes.description.as_deref().unwrap_or(&now.description))?,
        changes.engine.unwrap_or(now.engine).as_str(),
        source.as_ref().map(|source| source.repository.as_str()),
        source.as_ref().map_or("", |source| source.reference.as_str()),
        source.as_ref().is_none_or(|source| source.submodules),
        directory.as_str(),
        changes.state_backend.unwrap_or(now.state_backend).map(StateBackend::as_str),
        changes.auto_apply.unwrap_or(now.auto_apply),
        changes.allow_destroy_plan.unwrap_or(now.allow_destroy_plan),
        version.to_string(),
        changes.terragrunt.unwrap_or(now.terragrunt),
        changes.pool.unwrap_or(now.pool).map(PoolId::uuid),
    )
    .execute(tx)
    .await
    .map_err(taken(name))?;
    Ok(())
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
        actor.require(Action::UseLocalPaths)?;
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
