//! The SSH host keys that an organization has pinned.

use furrow_git::ssh;
use furrow_model::access::Rights;
use furrow_model::ids::{HostKeyId, OrganizationId};
use furrow_platform::audit::AuditEntry;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx};
use serde_json::json;

use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};
use crate::organizations::Organization;

#[derive(Clone, Debug)]
pub struct HostKey {
    pub id: HostKeyId,
    organization_id: OrganizationId,
    /// The host and port, as `host:port`.
    pub host: String,
    pub key: String,
    /// Whether the key was pinned because the host showed it first, and not by a person.
    pub on_first_use: bool,
    pub created_at: Time,
}

impl Protected for HostKey {
    const NOUN: &str = "host key";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse)
    }
}

impl HostKey {
    pub fn fingerprint(&self) -> String {
        ssh::fingerprint(&self.key).unwrap_or_default()
    }
}

pub async fn load(app: &Tenancy, organization: Option<OrganizationId>, id: Option<HostKeyId>) -> Result<Vec<HostKey>> {
    let keys = sqlx::query_as!(
        HostKey,
        "SELECT id, organization_id, host, key, on_first_use, created_at FROM host_keys
         WHERE organization_id = $1 OR id = $2 ORDER BY host, key",
        organization.map(OrganizationId::uuid),
        id.map(HostKeyId::uuid),
    );
    Ok(keys.fetch_all(&app.db).await?)
}

pub async fn list(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Vec<Permitted<HostKey>>> {
    Ok(organization.actor().filter_visible(load(app, Some(organization.id), None).await?))
}

async fn insert(
    tx: &mut Tx,
    entry: AuditEntry,
    organization: OrganizationId,
    (host, key): (&str, &str),
    on_first_use: bool,
) -> Result<()> {
    let id = HostKeyId::generate();
    let added = sqlx::query!(
        "INSERT INTO host_keys (id, organization_id, host, key, on_first_use) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        id.uuid(),
        organization.uuid(),
        host,
        key,
        on_first_use,
    );
    if added.execute(&mut *tx).await?.rows_affected() == 0 {
        return Ok(());
    }
    entry
        .on(id, host)
        .with(json!({"fingerprint": ssh::fingerprint(key), "on-first-use": on_first_use}))
        .record(tx)
        .await
}

/// Pins the keys in `known_hosts`. They replace all earlier keys of the hosts that it names.
pub async fn pin(app: &Tenancy, organization: &Permitted<Organization>, known_hosts: &str) -> Result<()> {
    organization.require(Action::ManageVcs)?;
    let keys = ssh::read_known_hosts(known_hosts).map_err(|why| Error::invalid("known-hosts", why))?;
    if !(1..=200).contains(&keys.len()) {
        return Err(Error::invalid("known-hosts", "Give 1 to 200 host keys, as ssh-keyscan prints them."));
    }
    let (hosts, mut tx): (Vec<_>, _) = (keys.iter().map(|(host, _)| host.clone()).collect(), app.db.begin().await?);
    sqlx::query!("DELETE FROM host_keys WHERE organization_id = $1 AND host = ANY($2)", organization.id.uuid(), &hosts)
        .execute(&mut *tx)
        .await?;
    for (host, key) in &keys {
        insert(&mut tx, organization.audit("host-key.pin"), organization.id, (host, key), false).await?;
    }
    Ok(tx.commit().await?)
}

pub(crate) async fn pin_on_first_use(app: &Tenancy, organization: OrganizationId, host: &str, key: &str) -> Result<()> {
    let (entry, mut tx) =
        (AuditEntry::by_server("host-key.pin").within(Scope::organization(organization)), app.db.begin().await?);
    insert(&mut tx, entry, organization, (host, key), true).await?;
    Ok(tx.commit().await?)
}

pub async fn delete(app: &Tenancy, actor: &Actor, id: HostKeyId) -> Result<()> {
    let key = actor.see(load(app, None, Some(id)).await?.pop())?;
    key.require(Action::ManageVcs)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM host_keys WHERE id = $1", id.uuid()).execute(&mut *tx).await?;
    key.audit("host-key.delete").on(id, &key.host).with(json!({"fingerprint": key.fingerprint()})).commit(tx).await
}
