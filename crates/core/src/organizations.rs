use furrow_model::ids::OrganizationId;

use crate::access::{Action, Actor, Permitted};
use crate::{App, Error, Result, Time, names, projects};

#[derive(Clone, Debug)]
pub struct Organization {
    pub id: OrganizationId,
    pub name: String,
    pub email: String,
    pub created_at: Time,
}

fn taken(name: &str) -> impl FnOnce(sqlx::Error) -> Error {
    Error::if_taken("name", format!("The name {name} has already been taken by another organization."))
}

pub async fn create(app: &App, actor: &Actor, name: &str, email: &str) -> Result<Permitted<Organization>> {
    actor.require(Action::CreateOrganization)?;
    let (id, name) = (OrganizationId::generate(), names::name(name)?);
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO organizations (id, name, email) VALUES ($1, $2, $3)",
        id.uuid(),
        name,
        names::prose("email", email)?,
    )
    .execute(&mut *tx)
    .await
    .map_err(taken(name))?;
    projects::insert(&mut tx, id, "Default Project", "").await?;
    tx.commit().await?;
    find(app, actor, name).await
}

pub async fn find(app: &App, actor: &Actor, name: &str) -> Result<Permitted<Organization>> {
    let stored = sqlx::query_as!(
        Organization,
        "SELECT id, name, email, created_at FROM organizations WHERE lower(name) = lower($1)",
        name
    );
    actor.see("organization", stored.fetch_optional(&app.db).await?)
}

pub async fn list(app: &App, actor: &Actor) -> Result<Vec<Permitted<Organization>>> {
    let all =
        sqlx::query_as!(Organization, "SELECT id, name, email, created_at FROM organizations ORDER BY lower(name)");
    Ok(all.fetch_all(&app.db).await?.into_iter().filter_map(|one| actor.see("organization", Some(one)).ok()).collect())
}

pub async fn update(
    app: &App,
    organization: &Permitted<Organization>,
    name: Option<&str>,
    email: Option<&str>,
) -> Result<Permitted<Organization>> {
    organization.require(Action::ManageOrganization)?;
    let name = names::name(name.unwrap_or(&organization.name))?;
    let email = names::prose("email", email.unwrap_or(&organization.email))?;
    sqlx::query!("UPDATE organizations SET name = $2, email = $3 WHERE id = $1", organization.id.uuid(), name, email)
        .execute(&app.db)
        .await
        .map_err(taken(name))?;
    find(app, organization.actor(), name).await
}

/// Refused while it would take away the only record of some infrastructure.
pub async fn delete(app: &App, organization: &Permitted<Organization>) -> Result<()> {
    organization.require(Action::ManageOrganization)?;
    let id = organization.id.uuid();
    let mut tx = app.db.begin().await?;
    sqlx::query!("SELECT id FROM organizations WHERE id = $1 FOR UPDATE", id).fetch_all(&mut *tx).await?;
    sqlx::query!("SELECT id FROM workspaces WHERE organization_id = $1 FOR UPDATE", id).fetch_all(&mut *tx).await?;
    let in_use = sqlx::query_scalar!(
        "SELECT w.name FROM workspaces w LEFT JOIN state_versions s ON s.id = w.state_version_id
         WHERE w.organization_id = $1 AND (
             (s.id IS NOT NULL AND s.resources IS DISTINCT FROM 0) OR EXISTS (SELECT FROM locks WHERE workspace_id = w.id)
             OR EXISTS (SELECT FROM recovery_candidates
                        WHERE workspace_id = w.id AND promoted_at IS NULL AND resources IS DISTINCT FROM 0)
             OR EXISTS (SELECT FROM runs WHERE workspace_id = w.id AND finished_at IS NULL))
         ORDER BY w.name LIMIT 5",
        id
    );
    let in_use = in_use.fetch_all(&mut *tx).await?;
    if !in_use.is_empty() {
        return Err(Error::Conflict(format!(
            "These workspaces are in use or have resources: {}. End their runs, unlock them, destroy their resources \
             and discard their recovery candidates first. \
             A deleted workspace counts for as long as it can be restored.",
            in_use.join(", ")
        )));
    }
    sqlx::query!("DELETE FROM organizations WHERE id = $1", id).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}
