//! Organizations, with their projects and teams.

pub mod defaults;
pub mod machine_types;
pub mod projects;
pub mod teams;

use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, ProjectId};
use furrow_model::modules::GENERIC_HOST;
use furrow_model::organization::OrganizationSettings;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx, audit, names};
use serde_json::{Map, Value, json};

use self::defaults::Execution;
use self::teams::memberships;
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};
use crate::accounts::users;

#[derive(Clone, Debug)]
pub struct Organization {
    pub id: OrganizationId,
    pub name: String,
    pub email: String,
    pub settings: OrganizationSettings,
    /// Where runs happen unless a project or a workspace says otherwise.
    pub default_execution: Execution,
    pub default_project: ProjectId,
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

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub email: Option<String>,
    /// New values for [`OrganizationSettings`], by name.
    pub settings: Map<String, Value>,
    pub default_execution: Option<Execution>,
}

impl Changes {
    pub fn named(name: &str, email: &str) -> Self {
        Self { name: Some(name.to_owned()), email: Some(email.to_owned()), ..Self::default() }
    }
}

/// Creates an organization, with the actor as its first owner.
pub async fn create(app: &Tenancy, actor: &Actor, changes: Changes) -> Result<Permitted<Organization>> {
    actor.site().require(Action::CreateOrganization)?;
    let (id, name) = (OrganizationId::generate(), names::name(changes.name.as_deref().unwrap_or_default())?);
    let mut tx = app.db.begin().await?;
    sqlx::query!("INSERT INTO organizations (id, name, email) VALUES ($1, $2, '')", id.uuid(), name)
        .execute(&mut *tx)
        .await
        .map_err(names::taken("organization", name))?;
    projects::insert(&mut tx, id, "Default Project").await?;
    let (blank, saved) = save(&mut tx, id, &changes).await?;
    let details = audit::difference(&blank.describe(), &saved.describe());
    users::upsert_organization_accounts(&mut tx, id, name).await?;
    let owners = teams::insert(&mut tx, id, teams::OWNERS, false).await?;
    let creator = memberships::join(&mut tx, id, actor.id, false).await?;
    memberships::join_team(&mut tx, owners, creator, false).await?;
    actor.audit("organization.create").within(Scope::organization(id)).on(id, name).with(details).commit(tx).await?;
    find(app, actor, name).await
}

/// Loads the organization with this name or this id, or all if neither is given.
async fn load(tx: &mut Tx, name: Option<&str>, id: Option<OrganizationId>) -> Result<Vec<Organization>> {
    let rows = sqlx::query!(
        r#"SELECT id, name, email, settings, default_is_local, default_pool_id, created_at,
                  (SELECT id FROM projects WHERE organization_id = o.id AND is_default) AS "default_project!: ProjectId"
           FROM organizations o WHERE lower(name) = lower($1) OR id = $2 OR num_nonnulls($1::text, $2::uuid) = 0 ORDER BY lower(name)"#,
        name,
        id.map(OrganizationId::uuid),
    );
    let all = rows.fetch_all(tx).await?.into_iter().map(|row| Organization {
        id: row.id,
        name: row.name,
        email: row.email,
        settings: row.settings.0,
        default_execution: Execution::of(row.default_is_local, row.default_pool_id),
        default_project: row.default_project,
        created_at: row.created_at,
    });
    Ok(all.collect())
}

/// Reads an organization without checking anyone's rights, for the server's own use.
pub async fn get(tx: &mut Tx, id: OrganizationId) -> Result<Organization> {
    load(tx, None, Some(id)).await?.pop().ok_or(Error::NotFound(Organization::NOUN))
}

pub async fn find(app: &Tenancy, actor: &Actor, name: &str) -> Result<Permitted<Organization>> {
    actor.see(load(&mut *app.db.acquire().await?, Some(name), None).await?.pop())
}

pub async fn list(app: &Tenancy, actor: &Actor) -> Result<Vec<Permitted<Organization>>> {
    Ok(actor.filter_visible(load(&mut *app.db.acquire().await?, None, None).await?))
}

impl Organization {
    fn describe(&self) -> Value {
        let mut values = json!(self.settings);
        values["name"] = json!(self.name);
        values["email"] = json!(self.email);
        values["default-execution-mode"] = json!(self.default_execution.mode());
        values["default-agent-pool"] = json!(self.default_execution.pool());
        values
    }
}

/// Returns the organization before and after.
async fn save(tx: &mut Tx, id: OrganizationId, changes: &Changes) -> Result<(Organization, Organization)> {
    defaults::lock_for_change(tx, id).await?;
    let before = get(tx, id).await?;
    let name = names::name(changes.name.as_deref().unwrap_or(&before.name))?;
    let settings = before.settings.patched(&changes.settings).map_err(|(name, why)| Error::invalid(name, why))?;
    let execution = changes.default_execution.unwrap_or(before.default_execution);
    execution.require_own(tx, id, "default-agent-pool").await?;
    sqlx::query!(
        "UPDATE organizations SET name = $2, email = $3, settings = $4, default_is_local = $5, default_pool_id = $6 WHERE id = $1",
        id.uuid(),
        name,
        names::prose("email", changes.email.as_deref().unwrap_or(&before.email))?,
        json!(settings),
        execution == Execution::Local,
        execution.pool().map(|pool| pool.uuid()),
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("organization", name))?;
    defaults::apply(tx, id, None).await?;
    Ok((before, get(tx, id).await?))
}

pub async fn update(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    changes: Changes,
) -> Result<Permitted<Organization>> {
    organization.require(Action::ManageOrganization)?;
    let mut tx = app.db.begin().await?;
    let (before, after) = save(&mut tx, organization.id, &changes).await?;
    users::upsert_organization_accounts(&mut tx, after.id, &after.name).await?;
    rename_module_sources(app, &mut tx, after.id, [&before.name, &after.name]).await?;
    let change = audit::difference(&before.describe(), &after.describe());
    organization.audit("organization.update").on(after.id, &after.name).with(change).commit(tx).await?;
    Ok(organization.extend(after))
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
