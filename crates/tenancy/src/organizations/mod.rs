//! Organizations, with their projects and teams.

pub mod machine_types;
pub mod projects;
pub mod teams;

use furrow_model::access::Rights;
use furrow_model::ids::OrganizationId;
use furrow_model::modules::GENERIC_HOST;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx, audit, names};
use serde_json::json;

use self::teams::memberships;
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};
use crate::accounts::users;

#[derive(Clone, Debug)]
pub struct Organization {
    pub id: OrganizationId,
    pub name: String,
    pub email: String,
    pub created_at: Time,
}

impl Protected for Organization {
    const NOUN: &str = "organization";

    fn scope(&self) -> Scope {
        Scope::organization(self.id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::SeeOrganization)
    }
}

/// Creates an organization, with the actor as its first owner.
pub async fn create(app: &Tenancy, actor: &Actor, name: &str, email: &str) -> Result<Permitted<Organization>> {
    actor.site().require(Action::CreateOrganization)?;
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
    .map_err(names::taken("organization", name))?;
    projects::insert(&mut tx, id, "Default Project", "").await?;
    users::upsert_organization_accounts(&mut tx, id, name).await?;
    let owners = teams::insert(&mut tx, id, teams::OWNERS, false).await?;
    let creator = memberships::join(&mut tx, id, actor.id, false).await?;
    memberships::join_team(&mut tx, owners, creator, false).await?;
    actor.audit("organization.create").within(Scope::organization(id)).on(id, name).commit(tx).await?;
    find(app, actor, name).await
}

pub async fn find(app: &Tenancy, actor: &Actor, name: &str) -> Result<Permitted<Organization>> {
    let stored = sqlx::query_as!(
        Organization,
        "SELECT id, name, email, created_at FROM organizations WHERE lower(name) = lower($1)",
        name
    );
    actor.see(stored.fetch_optional(&app.db).await?)
}

pub async fn list(app: &Tenancy, actor: &Actor) -> Result<Vec<Permitted<Organization>>> {
    let all =
        sqlx::query_as!(Organization, "SELECT id, name, email, created_at FROM organizations ORDER BY lower(name)");
    Ok(actor.filter_visible(all.fetch_all(&app.db).await?))
}

pub async fn update(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    name: Option<&str>,
    email: Option<&str>,
) -> Result<Permitted<Organization>> {
    organization.require(Action::ManageOrganization)?;
    let name = names::name(name.unwrap_or(&organization.name))?;
    let email = names::prose("email", email.unwrap_or(&organization.email))?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("UPDATE organizations SET name = $2, email = $3 WHERE id = $1", organization.id.uuid(), name, email)
        .execute(&mut *tx)
        .await
        .map_err(names::taken("organization", name))?;
    users::upsert_organization_accounts(&mut tx, organization.id, name).await?;
    rename_module_sources(app, &mut tx, organization.id, [&organization.name, name]).await?;
    let before = json!({"name": organization.name, "email": organization.email});
    let change = audit::difference(&before, &json!({"name": name, "email": email}));
    organization.audit("organization.update").on(organization.id, name).with(change).commit(tx).await?;
    find(app, organization.actor(), name).await
}

/// Locks the organization's row and those of its workspaces.
///
/// It starts again in place of waiting for a workspace. A transaction that has locked one may need the organization's
/// row next, which would be a deadlock.
async fn lock_with_workspaces(app: &Tenancy, id: OrganizationId) -> Result<sqlx::Transaction<'static, sqlx::Postgres>> {
    const LOCK_NOT_AVAILABLE: &str = "55P03";
    for _ in 0..100 {
        let mut tx = app.db.begin().await?;
        sqlx::query!("SELECT id FROM organizations WHERE id = $1 FOR UPDATE", id.uuid()).fetch_all(&mut *tx).await?;
        let workspaces =
            sqlx::query!("SELECT id FROM workspaces WHERE organization_id = $1 FOR UPDATE NOWAIT", id.uuid());
        match workspaces.fetch_all(&mut *tx).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(LOCK_NOT_AVAILABLE) => {
                tx.rollback().await?
            }
            locked => return Ok(locked.map(|_| tx)?),
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    Err(Error::Conflict("The organization's workspaces are in use. Try again when nothing runs in them.".into()))
}

/// Deletes an organization. This is refused while a workspace is in use or may hold the only record of some
/// infrastructure.
pub async fn delete(app: &Tenancy, organization: &Permitted<Organization>) -> Result<()> {
    organization.require(Action::ManageOrganization)?;
    let id = organization.id.uuid();
    let mut tx = lock_with_workspaces(app, organization.id).await?;
    let in_use = sqlx::query_scalar!(
        "SELECT w.name FROM workspaces w JOIN workspace_status s ON s.workspace_id = w.id
         WHERE w.organization_id = $1 AND (
             w.state_version_id IS NOT NULL AND s.resources IS DISTINCT FROM 0
             OR EXISTS (SELECT FROM workspace_locks WHERE workspace_id = w.id)
             OR s.has_recovery_candidates
             OR w.own_backend_applied_at > coalesce(s.state_created_at, '-infinity')
                AND w.own_backend_resources IS DISTINCT FROM 0
             OR EXISTS (SELECT FROM open_runs WHERE workspace_id = w.id))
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
    organization.audit("organization.delete").on(organization.id, &organization.name).record(&mut tx).await?;
    sqlx::query!("DELETE FROM organizations WHERE id = $1", id).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}

/// Rewrites the workspaces' module sources that point to the organization's own registry, so that they keep working
/// under its new name.
pub(crate) async fn rename_module_sources(
    app: &Tenancy,
    tx: &mut Tx,
    id: OrganizationId,
    [old, new]: [&str; 2],
) -> Result<()> {
    for host in [GENERIC_HOST, app.public_host()] {
        sqlx::query!(
            "UPDATE workspaces SET module = jsonb_set(module, '{source}', to_jsonb($3 || substr(module ->> 'source', length($2) + 1)))
             WHERE organization_id = $1 AND starts_with(lower(module ->> 'source'), lower($2))",
            id.uuid(),
            format!("{host}/{old}/"),
            format!("{host}/{new}/"),
        )
        .execute(&mut *tx)
        .await?;
    }
    Ok(())
}
