//! Projects: the groups into which an organization sorts its workspaces.

use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, ProjectId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Tx, audit, names};
use serde_json::json;

use super::Organization;
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};

#[derive(Clone, Debug)]
pub struct Project {
    pub id: ProjectId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    /// A workspace that names no project goes into the default one.
    pub is_default: bool,
    pub workspaces: i64,
}

impl Protected for Project {
    const NOUN: &str = "project";

    fn scope(&self) -> Scope {
        Scope::project(self.organization_id, self.id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::SeeProject)
    }
}

async fn load(app: &Tenancy, organization: Option<OrganizationId>, id: Option<ProjectId>) -> Result<Vec<Project>> {
    let projects = sqlx::query_as!(
        Project,
        r#"SELECT p.id, p.organization_id, o.name AS organization, p.name, p.description, p.is_default,
                  (SELECT count(*) FROM workspaces WHERE project_id = p.id AND deleted_at IS NULL) AS "workspaces!"
           FROM projects p JOIN organizations o ON o.id = p.organization_id
           WHERE p.organization_id = $1 OR p.id = $2 ORDER BY NOT p.is_default, lower(p.name)"#,
        organization.map(OrganizationId::uuid),
        id.map(ProjectId::uuid),
    );
    Ok(projects.fetch_all(&app.db).await?)
}

pub async fn find(app: &Tenancy, actor: &Actor, id: ProjectId) -> Result<Permitted<Project>> {
    actor.see(load(app, None, Some(id)).await?.pop())
}

/// Lists the projects that the actor may see, the default project first.
pub async fn list(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Project>>> {
    Ok(organization.actor().filter_visible(load(app, Some(organization.id), None).await?))
}

pub async fn insert(tx: &mut Tx, organization: OrganizationId, name: &str, description: &str) -> Result<ProjectId> {
    let (id, name) = (ProjectId::generate(), names::title(name)?);
    sqlx::query!(
        "INSERT INTO projects (id, organization_id, name, description, is_default)
         VALUES ($1, $2, $3, $4, NOT EXISTS (SELECT FROM projects WHERE organization_id = $2))",
        id.uuid(),
        organization.uuid(),
        name,
        names::prose("description", description)?,
    )
    .execute(tx)
    .await
    .map_err(names::taken("project", name))?;
    Ok(id)
}

pub async fn create(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    name: &str,
    description: &str,
) -> Result<Permitted<Project>> {
    organization.require(Action::CreateProject)?;
    let mut tx = app.db.begin().await?;
    let id = insert(&mut tx, organization.id, name, description).await?;
    organization.audit("project.create").on(id, name.trim()).commit(tx).await?;
    find(app, organization.actor(), id).await
}

pub async fn update(
    app: &Tenancy,
    project: &Permitted<Project>,
    name: Option<&str>,
    description: Option<&str>,
) -> Result<Permitted<Project>> {
    project.require(Action::UpdateProject)?;
    let name = names::title(name.unwrap_or(&project.name))?;
    let description = names::prose("description", description.unwrap_or(&project.description))?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("UPDATE projects SET name = $2, description = $3 WHERE id = $1", project.id.uuid(), name, description)
        .execute(&mut *tx)
        .await
        .map_err(names::taken("project", name))?;
    let before = json!({"name": project.name, "description": project.description});
    let change = audit::difference(&before, &json!({"name": name, "description": description}));
    project.audit("project.update").on(project.id, name).with(change).commit(tx).await?;
    find(app, project.actor(), project.id).await
}

/// Deletes a project that has no live workspaces. Its deleted workspaces move to the default project.
pub async fn delete(app: &Tenancy, project: &Permitted<Project>) -> Result<()> {
    project.require(Action::DeleteProject)?;
    if project.is_default {
        return Err(Error::Conflict("The default project cannot be deleted. It can be renamed.".into()));
    }
    let mut tx = app.db.begin().await?;
    sqlx::query!("SELECT id FROM projects WHERE id = $1 FOR UPDATE", project.id.uuid()).fetch_all(&mut *tx).await?;
    let has_workspaces = || Error::Conflict("The project has workspaces. Move or delete them first.".into());
    // Check before locking them. A change to a workspace locks it and then its project, which would be a deadlock.
    let live = sqlx::query!(
        "SELECT id FROM workspaces WHERE project_id = $1 AND deleted_at IS NULL LIMIT 1",
        project.id.uuid()
    );
    if live.fetch_optional(&mut *tx).await?.is_some() {
        return Err(has_workspaces());
    }
    let moved = sqlx::query_scalar!(
        r#"UPDATE workspaces w SET project_id = (SELECT id FROM projects WHERE organization_id = w.organization_id AND is_default)
           WHERE project_id = $1 RETURNING deleted_at IS NULL AS "is_live!""#,
        project.id.uuid()
    );
    if moved.fetch_all(&mut *tx).await?.contains(&true) {
        return Err(has_workspaces());
    }
    sqlx::query!("DELETE FROM projects WHERE id = $1", project.id.uuid()).execute(&mut *tx).await?;
    project.audit("project.delete").on(project.id, &project.name).commit(tx).await
}

/// Checks that the project belongs to the organization, and keeps it from being deleted until the transaction ends.
pub async fn require_own(tx: &mut Tx, organization: OrganizationId, project: ProjectId) -> Result<()> {
    let own = sqlx::query!(
        "SELECT id FROM projects WHERE id = $1 AND organization_id = $2 FOR KEY SHARE",
        project.uuid(),
        organization.uuid()
    );
    own.fetch_optional(tx).await?.map(drop).ok_or(Error::NotFound(Project::NOUN))
}

/// Finds a project by a name or an id that a person typed. Empty input gives `None`.
pub async fn find_named(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    typed: &str,
) -> Result<Option<ProjectId>> {
    let Some(typed) = Some(typed.trim().to_lowercase()).filter(|typed| !typed.is_empty()) else { return Ok(None) };
    let is_match =
        |it: &Permitted<Project>| [it.name.clone(), it.id.into()].iter().any(|word| word.to_lowercase() == typed);
    let found = list(app, organization).await?.into_iter().find(is_match);
    found.map(|project| Some(project.id)).ok_or(Error::NotFound("project"))
}
