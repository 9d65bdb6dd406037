//! Connections to git hosts, which HCP Terraform calls OAuth clients and tokens.

pub mod fetches;
mod naming;
mod settings;

use furrow_model::access::Rights;
use furrow_model::ids::{ConnectionId, OrganizationId, SshKeyId};
use furrow_vcs::hosts::{Api, Credentials, Pause, Site};
pub use naming::repositories;
pub use settings::{Changes, Host, KeyChoice, create, update};

use crate::access::{Action, Actor, Permitted, Protected, Scope};
use crate::organizations::Organization;
use crate::{App, Error, Result, Time, Tx};

#[derive(Clone)]
pub struct Connection {
    pub id: ConnectionId,
    pub organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub site: Site,
    pub(super) credentials: Credentials,
    /// Certificates in PEM.
    pub authorities: String,
    pub ssh_key: Option<SshKeyId>,
    /// Patterns of the repositories that workspaces, modules and policy sets may use. An empty list allows all.
    pub allowed: Vec<String>,
    /// Patterns of the repositories that runs may fetch besides their own. An empty list allows none.
    pub fetchable: Vec<String>,
    pub webhooks: bool,
    /// Whose the credentials are, as the host says.
    pub account: String,
    pub(super) pause: Pause,
    pub created_at: Time,
}

impl Protected for Connection {
    const NOUN: &str = "connection";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse)
    }
}

impl Connection {
    pub fn username(&self) -> &str {
        &self.credentials.username
    }

    pub fn app_id(&self) -> &str {
        &self.credentials.app_id
    }

    pub fn has_api(&self) -> bool {
        self.site.provider != furrow_model::hosts::Provider::Git
    }

    pub(super) fn api(&self, app: &App) -> Result<Option<Box<dyn Api>>> {
        Ok(app.hosts.api(&self.site, &self.credentials, &self.authorities, self.pause.clone())?)
    }

    /// Lets other tasks and servers know of a wait that the host has asked for.
    pub(super) async fn save_pause(&self, app: &App) -> Result<()> {
        if let Some(until) = self.pause.until() {
            sqlx::query!(
                "UPDATE connections SET paused_until = greatest(paused_until, $2) WHERE id = $1",
                self.id.uuid(),
                until
            )
            .execute(&app.db)
            .await?;
        }
        Ok(())
    }
}

async fn load(
    app: &App,
    tx: &mut Tx,
    organization: Option<OrganizationId>,
    id: Option<ConnectionId>,
) -> Result<Vec<Connection>> {
    let rows = sqlx::query!(
        "SELECT c.*, o.name AS organization FROM connections c JOIN organizations o ON o.id = c.organization_id
         WHERE c.organization_id = $1 OR c.id = $2 ORDER BY lower(c.name), c.id",
        organization.map(OrganizationId::uuid),
        id.map(ConnectionId::uuid),
    );
    let mut all = Vec::new();
    for row in rows.fetch_all(tx).await? {
        let url =
            |text: &str| text.parse().map_err(|error| Error::internal("A connection's address is damaged", error));
        let pause = Pause::default();
        pause.extend_to(row.paused_until.unwrap_or_default());
        all.push(Connection {
            id: row.id,
            organization_id: row.organization_id,
            organization: row.organization,
            name: row.name,
            site: Site { provider: row.provider, http_url: url(&row.http_url)?, api_url: url(&row.api_url)? },
            credentials: app.keys.unseal_json(row.id.uuid(), &row.sealed_credentials)?,
            authorities: row.authorities,
            ssh_key: row.ssh_key_id,
            allowed: row.allowed,
            fetchable: row.fetchable,
            webhooks: row.webhooks,
            account: row.account,
            pause,
            created_at: row.created_at,
        });
    }
    Ok(all)
}

/// For the server's own work.
pub(super) async fn get(app: &App, tx: &mut Tx, id: Option<ConnectionId>) -> Result<Option<Connection>> {
    Ok(if id.is_some() { load(app, tx, None, id).await?.pop() } else { None })
}

pub async fn find(app: &App, actor: &Actor, id: ConnectionId) -> Result<Permitted<Connection>> {
    actor.see(get(app, &mut *app.db.acquire().await?, Some(id)).await?)
}

pub async fn list(app: &App, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Connection>>> {
    Ok(organization.actor().sift(load(app, &mut *app.db.acquire().await?, Some(organization.id), None).await?))
}

/// Refused while it is in use, since its workspaces would stop following their repositories without a word.
pub async fn delete(app: &App, connection: &Permitted<Connection>) -> Result<()> {
    connection.require(Action::ManageVcs)?;
    let (id, mut tx) = (connection.id.uuid(), app.db.begin().await?);
    sqlx::query!("SELECT id FROM connections WHERE id = $1 FOR UPDATE", id).fetch_all(&mut *tx).await?;
    let hooked = sqlx::query!("SELECT id, name, hook_url FROM repositories WHERE connection_id = $1 FOR UPDATE", id);
    let hooked = hooked.fetch_all(&mut *tx).await?.into_iter().filter(|it| it.hook_url.is_some());
    let users = sqlx::query_scalar!(
        "SELECT w.id FROM workspaces w JOIN repositories r ON r.id = w.repository_id
         WHERE r.connection_id = $1 AND w.deleted_at IS NULL ORDER BY w.name LIMIT 5",
        id
    );
    let users = users.fetch_all(&mut *tx).await?;
    if !users.is_empty() {
        let names = crate::workspaces::names_for(&mut tx, connection.actor(), &users).await?;
        return Err(Error::Conflict(format!(
            "These workspaces use the connection: {names}. Change their repository first."
        )));
    }
    let module = sqlx::query_scalar!(
        "SELECT m.name FROM modules m JOIN repositories r ON r.id = m.repository_id WHERE r.connection_id = $1 LIMIT 1",
        id
    );
    if let Some(name) = module.fetch_optional(&mut *tx).await? {
        return Err(Error::Conflict(format!(
            "The module {name} is published through the connection. Change its repository first."
        )));
    }
    let policy_set = sqlx::query_scalar!(
        "SELECT s.name FROM policy_sets s JOIN repositories r ON r.id = s.repository_id WHERE r.connection_id = $1 LIMIT 1",
        id
    );
    if let Some(name) = policy_set.fetch_optional(&mut *tx).await? {
        return Err(Error::Conflict(format!(
            "The policy set {name} is read through the connection. Change its repository first."
        )));
    }
    sqlx::query!("DELETE FROM connections WHERE id = $1", id).execute(&mut *tx).await?;
    connection.did("vcs-connection.delete").on(connection.id, &connection.name).commit(tx).await?;
    // The outbox had not come to these, and can no longer. One that stays is answered with 404.
    if let Ok(Some(api)) = connection.api(app) {
        tokio::spawn(async move {
            for repository in hooked {
                _ = api.remove_hooks(&repository.name, &super::hooks::path(repository.id)).await;
            }
        });
    }
    Ok(())
}
