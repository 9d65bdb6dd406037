//! A team's access to one project or one workspace.

use furrow_model::access::{Access, Level, Rights};
use furrow_model::ids::{GrantId, OrganizationId, ProjectId, TeamId, WorkspaceId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Tx, audit};
use serde_json::{Map, Value, json};
use sqlx::types::Json;

use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};

#[derive(Clone, Debug)]
pub struct Grant {
    pub id: GrantId,
    pub team_id: TeamId,
    pub team: String,
    organization_id: OrganizationId,
    /// The project that the grant is on, or the project of the workspace that it is on.
    pub project_id: ProjectId,
    project: String,
    pub workspace_id: Option<WorkspaceId>,
    pub access: Json<Access>,
}

impl Protected for Grant {
    const NOUN: &str = "team access";

    fn scope(&self) -> Scope {
        Scope { workspace: self.workspace_id, ..Scope::project(self.organization_id, self.project_id) }
    }

    fn is_visible(&self, actor: &Actor, rights: Rights) -> bool {
        let to_read = if self.workspace_id.is_some() { Action::ManageWorkspace } else { Action::ReadProjectAccess };
        actor.is_in(self.team_id) || rights.has(to_read)
    }
}

pub(crate) async fn load(tx: &mut Tx, id: Option<GrantId>, place: Scope) -> Result<Vec<Grant>> {
    let grants = sqlx::query_as!(
        Grant,
        r#"SELECT g.id, g.team_id, t.name AS team, t.organization_id, p.id AS project_id, p.name AS project, g.workspace_id, g.access
           FROM grants g JOIN teams t ON t.id = g.team_id LEFT JOIN workspaces w ON w.id = g.workspace_id
           JOIN projects p ON p.id = coalesce(g.project_id, w.project_id)
           WHERE (g.id = $1 OR g.project_id = $2 OR g.workspace_id = $3) AND w.deleted_at IS NULL
           ORDER BY g.workspace_id NULLS LAST, lower(t.name)"#,
        id.map(GrantId::uuid),
        place.project.map(ProjectId::uuid),
        place.workspace.map(WorkspaceId::uuid),
    );
    Ok(grants.fetch_all(tx).await?)
}

pub async fn find(app: &Tenancy, actor: &Actor, id: GrantId) -> Result<Permitted<Grant>> {
    actor.see(load(&mut *app.db.acquire().await?, Some(id), Scope::default()).await?.pop())
}

/// Lists the grants on `place`, a project or a workspace. An actor who does not manage it sees only their own teams'
/// grants.
pub async fn list<T>(app: &Tenancy, place: &Permitted<T>) -> Result<Vec<Permitted<Grant>>> {
    let mut grants = load(&mut *app.db.acquire().await?, None, place.place()).await?;
    grants.retain(|grant| grant.workspace_id == place.place().workspace);
    Ok(place.actor().filter_visible(grants))
}

/// Returns the right that is needed to change who has access to `place`.
pub fn action_for<T>(place: &Permitted<T>) -> Action {
    if place.place().workspace.is_some() { Action::ManageWorkspace } else { Action::ManageProjectAccess }
}

pub fn levels_for<T>(place: &Permitted<T>) -> &'static [Level] {
    if place.place().workspace.is_some() { Level::FOR_WORKSPACES } else { Level::FOR_PROJECTS }
}

fn require_may_grant<T>(place: &Permitted<T>, access: Access) -> Result<()> {
    place.require(action_for(place))?;
    place.require_all(if place.place().workspace.is_some() { access.on_workspace() } else { access.on_project() })
}

/// Applies `level` and `permissions` to the current access, and checks that the actor may grant the result. The keys of
/// `permissions` are named as in [`furrow_model::access::Permissions`].
fn checked_access<T>(
    place: &Permitted<T>,
    current: Access,
    level: Option<Level>,
    permissions: &Map<String, Value>,
) -> Result<Access> {
    let levels = levels_for(place);
    let Some(level) = level.filter(|level| levels.contains(level)) else {
        let levels: Vec<_> = levels.iter().map(|level| level.as_str()).collect();
        return Err(Error::invalid("access", format!("The access here is one of: {}.", levels.join(", "))));
    };
    let access = current.changed(level, permissions).map_err(|why| Error::invalid("access", why))?;
    require_may_grant(place, access).map(|()| access)
}

fn audit_entry(grant: &Permitted<Grant>, verb: &str, mut details: Value) -> audit::AuditEntry {
    if grant.workspace_id.is_none() {
        details["project"] = grant.project.clone().into();
    }
    grant.audit(&format!("access.{verb}")).on(grant.team_id, &grant.team).with(details)
}

/// Describes the access for the audit log. A preset is described by its name alone.
fn describe(access: Access) -> Value {
    if access.level == Level::Custom { json!(access) } else { json!({"access": access.level}) }
}

pub async fn create<T>(
    app: &Tenancy,
    place: &Permitted<T>,
    team: TeamId,
    level: Option<Level>,
    permissions: &Map<String, Value>,
) -> Result<Permitted<Grant>> {
    place.require(action_for(place))?;
    let access = checked_access(place, Access::preset(Level::Custom), level, permissions)?;
    let (id, scope, mut tx) = (GrantId::generate(), place.place(), app.db.begin().await?);
    let team = super::find_in_organization(&mut tx, place.actor(), scope.organization, team).await?;
    sqlx::query!(
        "INSERT INTO grants (id, team_id, project_id, workspace_id, access) VALUES ($1, $2, $3, $4, $5)",
        id.uuid(),
        team.id.uuid(),
        scope.project.filter(|_| scope.workspace.is_none()).map(ProjectId::uuid),
        scope.workspace.map(WorkspaceId::uuid),
        Json(access) as _,
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("", format!("The team {} has access here already. Change that instead.", team.name)))?;
    let grant = place.actor().see(load(&mut tx, Some(id), Scope::default()).await?.pop())?;
    audit_entry(&grant, "grant", describe(access)).commit(tx).await?;
    Ok(grant)
}

pub async fn update(
    app: &Tenancy,
    grant: &Permitted<Grant>,
    level: Option<Level>,
    permissions: &Map<String, Value>,
) -> Result<Permitted<Grant>> {
    let mut tx = app.db.begin().await?;
    let current = sqlx::query_scalar!("SELECT access FROM grants WHERE id = $1 FOR UPDATE", grant.id.uuid());
    let current = current.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound(Grant::NOUN))?.0;
    require_may_grant(grant, current)?;
    let access = checked_access(grant, current, level.or(Some(current.level)), permissions)?;
    sqlx::query!("UPDATE grants SET access = $2 WHERE id = $1", grant.id.uuid(), Json(access) as _)
        .execute(&mut *tx)
        .await?;
    audit_entry(grant, "update", audit::difference(&json!(current), &describe(access))).commit(tx).await?;
    Ok(grant.extend(Grant { access: Json(access), ..Grant::clone(grant) }))
}

pub async fn delete(app: &Tenancy, grant: &Permitted<Grant>) -> Result<()> {
    require_may_grant(grant, *grant.access)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM grants WHERE id = $1", grant.id.uuid()).execute(&mut *tx).await?;
    audit_entry(grant, "revoke", describe(*grant.access)).commit(tx).await
}
