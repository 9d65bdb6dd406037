//! An organization's SSH keys. A private key is never shown, and never leaves the server.

use furrow_git::ssh::{self, KeyPair};
use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, SshKeyId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Tx, names};
use serde_json::json;

use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};
use crate::organizations::Organization;

#[derive(Clone, Debug)]
pub struct SshKey {
    pub id: SshKeyId,
    organization_id: OrganizationId,
    pub name: String,
    pub public_key: String,
}

impl Protected for SshKey {
    const NOUN: &str = "SSH key";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse)
    }
}

impl SshKey {
    pub fn fingerprint(&self) -> String {
        ssh::fingerprint(&self.public_key).unwrap_or_default()
    }
}

async fn load(app: &Tenancy, organization: Option<OrganizationId>, id: Option<SshKeyId>) -> Result<Vec<SshKey>> {
    let keys = sqlx::query_as!(
        SshKey,
        "SELECT id, organization_id, name, public_key FROM ssh_keys WHERE organization_id = $1 OR id = $2 ORDER BY lower(name)",
        organization.map(OrganizationId::uuid),
        id.map(SshKeyId::uuid),
    );
    Ok(keys.fetch_all(&app.db).await?)
}

pub async fn find(app: &Tenancy, actor: &Actor, id: SshKeyId) -> Result<Permitted<SshKey>> {
    actor.see(load(app, None, Some(id)).await?.pop())
}

pub async fn list(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Vec<Permitted<SshKey>>> {
    Ok(organization.actor().filter_visible(load(app, Some(organization.id), None).await?))
}

/// Parses a private key, or generates one if `typed` is empty.
pub async fn read(app: &Tenancy, field: &'static str, typed: &str) -> Result<KeyPair> {
    let unreadable = |error| Error::internal("The key cannot be read", error);
    let typed = if typed.trim().is_empty() { &app.mirrors.generate_key().await.map_err(unreadable)? } else { typed };
    let why = "Give a whole private key that has no passphrase, from its BEGIN line to its END line.";
    app.mirrors.read_key(typed).await.map_err(unreadable)?.ok_or_else(|| Error::invalid(field, why))
}

pub async fn insert<T>(
    app: &Tenancy,
    tx: &mut Tx,
    within: &Permitted<T>,
    name: &str,
    key: &KeyPair,
) -> Result<SshKeyId> {
    let id = SshKeyId::generate();
    sqlx::query!(
        "INSERT INTO ssh_keys (id, organization_id, name, sealed_key, public_key) VALUES ($1, $2, $3, $4, $5)",
        id.uuid(),
        within.place().organization.map(OrganizationId::uuid),
        name,
        app.keys.seal_json(id.uuid(), &key.private),
        key.public,
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("SSH key", name))?;
    within
        .audit("ssh-key.create")
        .on(id, name)
        .with(json!({"fingerprint": ssh::fingerprint(&key.public)}))
        .record(tx)
        .await?;
    Ok(id)
}

/// Adds an SSH key. If `private_key` is empty, a key is generated.
pub async fn create(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    name: &str,
    private_key: &str,
) -> Result<Permitted<SshKey>> {
    organization.require(Action::ManageVcs)?;
    let (name, key) = (names::title(name)?, read(app, "value", private_key).await?);
    let mut tx = app.db.begin().await?;
    let id = insert(app, &mut tx, organization, name, &key).await?;
    tx.commit().await?;
    find(app, organization.actor(), id).await
}

pub async fn rename(app: &Tenancy, key: &Permitted<SshKey>, name: &str) -> Result<Permitted<SshKey>> {
    key.require(Action::ManageVcs)?;
    let (name, mut tx) = (names::title(name)?, app.db.begin().await?);
    sqlx::query!("UPDATE ssh_keys SET name = $2 WHERE id = $1", key.id.uuid(), name)
        .execute(&mut *tx)
        .await
        .map_err(names::taken("SSH key", name))?;
    key.audit("ssh-key.update")
        .on(key.id, name)
        .with(json!({"name": {"from": key.name, "to": name}}))
        .commit(tx)
        .await?;
    find(app, key.actor(), key.id).await
}

/// Deletes a key. Workspaces that use it are left without a key.
pub async fn delete(app: &Tenancy, key: &Permitted<SshKey>) -> Result<()> {
    key.require(Action::ManageVcs)?;
    let mut tx = app.db.begin().await?;
    if let Some(connection) = connection_using(&mut tx, key.id).await? {
        return Err(Error::Conflict(format!("The connection {connection} uses the key. Change or delete that first.")));
    }
    sqlx::query!("DELETE FROM ssh_keys WHERE id = $1", key.id.uuid()).execute(&mut *tx).await?;
    key.audit("ssh-key.delete").on(key.id, &key.name).commit(tx).await
}

async fn connection_using(tx: &mut Tx, key: SshKeyId) -> Result<Option<String>> {
    Ok(sqlx::query_scalar!("SELECT name FROM connections WHERE ssh_key_id = $1 LIMIT 1", key.uuid())
        .fetch_optional(tx)
        .await?)
}

/// Checks that the actor may give the key to a workspace.
pub(crate) async fn require_usable(
    tx: &mut Tx,
    actor: &Actor,
    organization: OrganizationId,
    key: SshKeyId,
) -> Result<()> {
    let own =
        sqlx::query!("SELECT id FROM ssh_keys WHERE id = $1 AND organization_id = $2", key.uuid(), organization.uuid());
    own.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound(SshKey::NOUN))?;
    // A connection's key needs more rights, because with it the workspace could bypass the connection's list of
    // repositories.
    if connection_using(tx, key).await?.is_some() {
        actor.require(Scope::organization(organization), Action::ManageVcs)?;
    }
    Ok(())
}

pub async fn private_key(app: &Tenancy, organization: OrganizationId, id: SshKeyId) -> Result<String> {
    let sealed = sqlx::query_scalar!(
        "SELECT sealed_key FROM ssh_keys WHERE id = $1 AND organization_id = $2",
        id.uuid(),
        organization.uuid()
    );
    app.keys.unseal_json(id.uuid(), &sealed.fetch_optional(&app.db).await?.ok_or(Error::NotFound(SshKey::NOUN))?)
}
