//! An organization's own providers.

pub mod keys;
pub mod releases;

use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, ProviderId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, names};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted, Protected};
use furrow_tenancy::organizations::Organization;

use self::releases::Release;

#[derive(Clone, Debug)]
pub struct Provider {
    pub id: ProviderId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    /// The versions that have not been withdrawn, newest first.
    pub releases: Vec<Release>,
    pub created_at: Time,
}

impl Protected for Provider {
    const NOUN: &str = "provider";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse)
    }
}

impl Provider {
    /// Returns the provider's registry address without the host.
    pub fn address(&self) -> String {
        format!("{}/{}", self.organization.to_lowercase(), self.name)
    }

    /// Returns the newest installable version. A pre-release is chosen only if there is nothing else.
    pub fn latest(&self) -> Option<&Release> {
        let mut ready = self.releases.iter().filter(|it| it.installable().next().is_some());
        ready.clone().find(|it| crate::is_release(&it.version)).or(ready.next())
    }

    pub fn release(&self, typed: &str) -> Result<&Release> {
        let wanted = furrow_model::modules::version(typed).map(|version| version.to_string());
        self.releases.iter().find(|it| Some(&it.version) == wanted.as_ref()).ok_or(Error::NotFound("provider version"))
    }
}

pub async fn load(
    app: &Runs,
    id: Option<ProviderId>,
    organization: Option<OrganizationId>,
    name: Option<&str>,
) -> Result<Vec<Provider>> {
    let rows = sqlx::query!(
        "SELECT p.id, p.organization_id, o.name AS organization, p.name, p.created_at FROM providers p JOIN organizations o ON o.id = p.organization_id
         WHERE p.id = $1 OR p.organization_id = $2 AND coalesce(p.name = lower($3), true) ORDER BY p.name",
        id.map(ProviderId::uuid),
        organization.map(OrganizationId::uuid),
        name,
    );
    let rows = rows.fetch_all(&app.db).await?;
    let mut releases = releases::load(app, &Vec::from_iter(rows.iter().map(|row| row.id.uuid()))).await?;
    let providers = rows.into_iter().map(|row| Provider {
        id: row.id,
        organization_id: row.organization_id,
        organization: row.organization,
        name: row.name,
        releases: releases.remove(&row.id).unwrap_or_default(),
        created_at: row.created_at,
    });
    Ok(providers.collect())
}

pub async fn find(app: &Runs, actor: &Actor, id: ProviderId) -> Result<Permitted<Provider>> {
    actor.see(load(app, Some(id), None, None).await?.pop())
}

pub async fn find_by_name(
    app: &Runs,
    organization: &Permitted<Organization>,
    name: &str,
) -> Result<Permitted<Provider>> {
    organization.actor().see(load(app, None, Some(organization.id), Some(name)).await?.pop())
}

pub async fn list(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Provider>>> {
    Ok(organization.actor().filter_visible(load(app, None, Some(organization.id), None).await?))
}

/// Checks a namespace or a name. The engines are stricter with a provider's address than with a module's.
fn is_address_part(text: &str) -> bool {
    furrow_model::modules::is_name(text) && !text.contains('_') && !text.contains("--")
}

pub async fn create(app: &Runs, organization: &Permitted<Organization>, typed: &str) -> Result<Permitted<Provider>> {
    organization.require(Action::ManageProviders)?;
    let name = typed.trim().to_lowercase();
    if !is_address_part(&organization.name) {
        return Err(Error::invalid(
            "",
            "The engines take only letters, digits and single inner - in a provider's namespace. Rename the organization.",
        ));
    } else if !is_address_part(&name) || name.starts_with("terraform-") {
        return Err(Error::invalid(
            "name",
            "A name has 1 to 64 letters, digits and single inner -. Leave out terraform-provider-.",
        ));
    }
    let (id, mut tx) = (ProviderId::generate(), app.db.begin().await?);
    sqlx::query!(
        "INSERT INTO providers (id, organization_id, name) VALUES ($1, $2, $3)",
        id.uuid(),
        organization.id.uuid(),
        name
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("provider", &name))?;
    organization.audit("provider.create").on(id, &name).commit(tx).await?;
    find(app, organization.actor(), id).await
}

pub async fn delete(app: &Runs, provider: &Permitted<Provider>) -> Result<()> {
    provider.require(Action::ManageProviders)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM providers WHERE id = $1", provider.id.uuid()).execute(&mut *tx).await?;
    provider.audit("provider.delete").on(provider.id, &provider.name).commit(tx).await
}
