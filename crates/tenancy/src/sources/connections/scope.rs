//! Which projects' workspaces may use a connection.

use furrow_model::ids::ProjectId;
use furrow_platform::edit::Edit;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Tx, audit};
use serde_json::{Value, json};

use super::Connection;
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted};
use crate::organizations::projects;

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct ScopeChanges {
    pub is_organization_wide: Option<bool>,
    pub projects: Option<Edit<ProjectId>>,
}

impl Connection {
    /// Refuses to reach the host for someone who sets up workspaces only in projects that may not use the connection.
    pub(crate) fn require_open_to(&self, actor: &Actor) -> Result<()> {
        let organization = Scope::organization(self.organization_id);
        let has_any = |place, actions: &[Action]| actions.iter().any(|&action| actor.rights(place).has(action));
        let sets_up = |place| has_any(place, &[Action::CreateWorkspace, Action::ManageWorkspace]);
        let is_inside = |place: &Scope| place.project.is_some_and(|id| self.projects.contains(&id));
        let is_open = self.is_organization_wide
            || has_any(organization, &[Action::ManageVcs, Action::ManagePolicies, Action::ManageModules])
            || sets_up(organization)
            || actor.places(organization).filter(is_inside).any(sets_up);
        let why = "The connection is limited to projects in which you set up no workspaces.";
        if is_open { Ok(()) } else { Err(Error::Forbidden(why.into())) }
    }
}

/// Returns what has changed, for the audit log.
pub(super) async fn save(tx: &mut Tx, connection: &Connection, changes: ScopeChanges) -> Result<Value> {
    let before = sqlx::query!(
        r#"SELECT organization_scoped, ARRAY(SELECT id FROM projects WHERE id = ANY(allowed_projects) ORDER BY id) AS "projects!: Vec<ProjectId>"
           FROM connections WHERE id = $1 FOR NO KEY UPDATE"#,
        connection.id.uuid()
    );
    let before = before.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("connection"))?;
    let is_wide = changes.is_organization_wide.unwrap_or(before.organization_scoped);
    let allowed = changes.projects.map_or(before.projects.clone(), |edit| edit.apply(&before.projects));
    for &project in allowed.iter().filter(|id| !before.projects.contains(id)) {
        projects::require_own(tx, connection.organization_id, project).await?;
    }
    sqlx::query!(
        "UPDATE connections SET organization_scoped = $2, allowed_projects = $3 WHERE id = $1",
        connection.id.uuid(),
        is_wide,
        &Vec::from_iter(allowed.iter().map(|id| id.uuid())),
    )
    .execute(tx)
    .await?;
    let describe = |is_wide, projects| json!({"organization-scoped": is_wide, "projects": projects});
    Ok(audit::difference(&describe(before.organization_scoped, before.projects), &describe(is_wide, allowed)))
}

/// Unlike other changes to a connection, this one needs no answer from its host.
pub async fn set_scope(app: &Tenancy, connection: &Permitted<Connection>, changes: ScopeChanges) -> Result<()> {
    connection.require(Action::ManageVcs)?;
    let mut tx = app.db.begin().await?;
    let details = save(&mut tx, connection, changes).await?;
    connection.audit("vcs-connection.update").on(connection.id, &connection.name).with(details).commit(tx).await
}
