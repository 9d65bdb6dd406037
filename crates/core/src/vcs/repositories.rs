//! The repositories that workspaces and modules follow.

use std::collections::BTreeMap;

use furrow_model::access::Rights;
use furrow_model::hosts::Provider;
use furrow_model::ids::{ConnectionId, OrganizationId, ProjectId, RepositoryId, WorkspaceId};
use furrow_outbound::Guard;
use furrow_vcs::hosts::Api;

use super::connections::{self, Connection};
use super::outbox::{self, Task};
use super::reach::{self, Key, Route};
use crate::access::{Action, Actor, Permitted, Protected, Scope};
use crate::organizations::Organization;
use crate::{App, Error, Result, Time, Tx};

pub(crate) const IDENTIFIER: &str = "vcs-repo/identifier";

/// Why each kind of work last failed, until it succeeds.
pub type Problems = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Repository {
    pub id: RepositoryId,
    pub(super) organization_id: OrganizationId,
    pub organization: String,
    /// With its name and provider.
    pub connection: Option<(ConnectionId, String, Provider)>,
    pub name: String,
    pub address: String,
    pub hook_url: Option<String>,
    pub problems: Problems,
    pub polled_at: Option<Time>,
    pub(super) created_at: Time,
    pub(super) has_rules: bool,
    pub(super) has_modules: bool,
    workspaces: Vec<Scope>,
}

impl Protected for Repository {
    const NOUN: &str = "repository";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, actor: &Actor, rights: Rights) -> bool {
        rights.has(Action::ManageVcs) || self.grants(actor, Action::See)
    }
}

impl Repository {
    /// In any of its workspaces.
    fn grants(&self, actor: &Actor, action: Action) -> bool {
        self.workspaces.iter().any(|&scope| actor.rights(scope).has(action))
    }

    pub(super) fn is_followed(&self) -> bool {
        !self.workspaces.is_empty() || self.has_rules || self.has_modules
    }
}

impl Permitted<Repository> {
    /// A replay can start runs in all of its workspaces.
    pub fn may_replay(&self) -> bool {
        let manages = |&scope: &Scope| self.actor().rights(scope).has(Action::ManageWorkspace);
        self.allows(Action::ManageVcs) || self.workspaces.iter().all(manages)
    }

    /// Looking sooner starts nothing that the next poll would not.
    pub fn may_refresh(&self) -> bool {
        self.allows(Action::ManageVcs) || self.grants(self.actor(), Action::Plan)
    }
}

async fn load(app: &App, organization: Option<OrganizationId>, id: Option<RepositoryId>) -> Result<Vec<Repository>> {
    let rows = sqlx::query!(
        r#"SELECT r.id, r.organization_id, o.name AS organization, r.connection_id, c.name AS "connection?",
                  c.provider AS "provider?", r.name, r.address, r.hook_url, r.problems, r.polled_at, r.created_at,
                  EXISTS (SELECT FROM discovery_rules WHERE repository_id = r.id) AS "has_rules!",
                  EXISTS (SELECT FROM modules WHERE repository_id = r.id) AS "has_modules!",
                  w.ids AS "workspaces: Vec<WorkspaceId>", w.projects AS "projects: Vec<ProjectId>"
           FROM repositories r JOIN organizations o ON o.id = r.organization_id LEFT JOIN connections c ON c.id = r.connection_id,
           LATERAL (SELECT array_agg(id) AS ids, array_agg(project_id) AS projects FROM workspaces
                    WHERE repository_id = r.id AND deleted_at IS NULL) w
           WHERE r.organization_id = $1 OR r.id = $2 ORDER BY lower(r.name)"#,
        organization.map(OrganizationId::uuid),
        id.map(RepositoryId::uuid),
    );
    let repositories = rows.fetch_all(&app.db).await?.into_iter().map(|row| {
        let places = row.projects.into_iter().flatten().zip(row.workspaces.into_iter().flatten());
        Repository {
            id: row.id,
            organization_id: row.organization_id,
            organization: row.organization,
            connection: row
                .connection_id
                .zip(row.connection)
                .zip(row.provider)
                .map(|((id, name), provider)| (id, name, provider)),
            name: row.name,
            address: row.address,
            hook_url: row.hook_url,
            problems: row.problems.0,
            polled_at: row.polled_at,
            created_at: row.created_at,
            has_rules: row.has_rules,
            has_modules: row.has_modules,
            workspaces: places.map(|(project, id)| Scope::workspace(row.organization_id, project, id)).collect(),
        }
    });
    Ok(repositories.collect())
}

pub async fn find(app: &App, actor: &Actor, id: RepositoryId) -> Result<Permitted<Repository>> {
    actor.see(load(app, None, Some(id)).await?.pop())
}

pub async fn list(app: &App, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Repository>>> {
    let mut all = load(app, Some(organization.id), None).await?;
    all.retain(Repository::is_followed);
    Ok(organization.actor().sift(all))
}

/// Polls it now, registers its webhook anew, and tries again whatever has failed.
pub async fn refresh(app: &App, repository: &Permitted<Repository>) -> Result<()> {
    if !repository.may_refresh() {
        repository.require(Action::ManageVcs)?;
    }
    let mut tx = app.db.begin().await?;
    outbox::hurry(&mut tx, repository.id).await?;
    outbox::queue(&mut tx, repository.id, Task::Hook { anew: true }).await?;
    repository.did("repository.refresh").on(repository.id, &repository.name).commit(tx).await
}

/// A repository as the server works on it.
pub(super) struct Remote {
    pub repository: Repository,
    pub connection: Option<Connection>,
}

impl Remote {
    pub async fn load(app: &App, id: RepositoryId) -> Result<Self> {
        let repository = load(app, None, Some(id)).await?.pop().ok_or(Error::NotFound(Repository::NOUN))?;
        let connection = repository.connection.as_ref().map(|it| it.0);
        Ok(Self { connection: connections::get(app, &mut *app.db.acquire().await?, connection).await?, repository })
    }

    pub fn route(&self) -> Result<Route> {
        let Repository { organization_id, name, address, .. } = &self.repository;
        match &self.connection {
            Some(connection) => connection.require_allowed(name).and_then(|()| connection.route(name)),
            None => Ok(Route::new(*organization_id, reach::parse(address)?, Key::None)),
        }
    }

    pub fn api(&self, app: &App) -> Result<Option<Box<dyn Api>>> {
        let Some(connection) = &self.connection else { return Ok(None) };
        connection.require_allowed(&self.repository.name).and_then(|()| connection.api(app))
    }
}

/// A repository that a workspace may be given.
pub(crate) struct Located {
    pub(super) route: Route,
    pub(super) name: String,
    pub connection: Option<ConnectionId>,
    /// As it was typed, since clients compare it with what they sent.
    pub identifier: String,
}

/// May ask the host, so the caller holds no lock.
pub(crate) async fn locate(
    app: &App,
    actor: &Actor,
    organization: OrganizationId,
    connection: Option<ConnectionId>,
    typed: &str,
) -> Result<Located> {
    let Some(id) = connection else {
        let address = reach::parse(typed)?;
        if address.is_local() {
            actor.site().require(Action::UseLocalPaths)?;
        } else if address.ssh_host().is_some() {
            return Err(Error::invalid(
                IDENTIFIER,
                "A repository over SSH needs a connection. Choose one, or give a public https:// address.",
            ));
        }
        // For an early answer. Each connection is judged when it is made, under the settings of whoever makes it.
        if let Some(Err(why)) = address.parts().map(|parts| Guard::default().check_host(&parts.host)) {
            return Err(Error::invalid(IDENTIFIER, format!("{why}.")));
        }
        let name = address.to_string();
        return Ok(Located {
            identifier: name.clone(),
            name,
            connection,
            route: Route::new(organization, address, Key::None),
        });
    };
    let found = connections::get(app, &mut *app.db.acquire().await?, connection)
        .await?
        .filter(|it| it.organization_id == organization);
    let found =
        found.ok_or_else(|| Error::invalid("vcs-repo/oauth-token-id", "The organization has no such connection."))?;
    let name = found.identify(app, typed).await?;
    found.require_allowed(&name)?;
    let known = sqlx::query_scalar!(
        r"SELECT name FROM repositories WHERE connection_id = $1 AND regexp_replace(name, '\.git$', '') = $2",
        id.uuid(),
        name.trim_end_matches(".git")
    );
    let name = match known.fetch_optional(&app.db).await? {
        Some(name) => name,
        None => found.confirm(app, &name).await?,
    };
    // A user's name in an address may be a token.
    let is_tainted = furrow_vcs::Address::parse(typed) == Err(furrow_vcs::InvalidAddress::Credentials);
    let identifier = if is_tainted { &name } else { typed.trim() }.to_owned();
    Ok(Located { route: found.route(&name)?, name, connection, identifier })
}

impl Located {
    pub(crate) async fn store(&self, tx: &mut Tx) -> Result<RepositoryId> {
        let id = sqlx::query_scalar!(
            "INSERT INTO repositories (id, organization_id, connection_id, name, address) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (coalesce(connection_id, organization_id), address) DO UPDATE SET name = $4 RETURNING id",
            RepositoryId::generate().uuid(),
            self.route.organization.uuid(),
            self.connection.map(ConnectionId::uuid),
            self.name,
            self.route.address.as_str(),
        );
        Ok(id.fetch_one(tx).await?)
    }
}

pub(crate) async fn discard_unused(app: &App) -> Result<()> {
    sqlx::query!(
        "DELETE FROM repositories WHERE id IN (
             SELECT id FROM repositories r WHERE NOT EXISTS (SELECT FROM workspaces WHERE repository_id = r.id)
             AND NOT EXISTS (SELECT FROM discovery_rules WHERE repository_id = r.id)
             AND NOT EXISTS (SELECT FROM policy_sets WHERE repository_id = r.id)
             AND NOT EXISTS (SELECT FROM modules WHERE repository_id = r.id)
             AND NOT EXISTS (SELECT FROM outbox WHERE repository_id = r.id)
             AND NOT EXISTS (SELECT FROM runs WHERE repository_id = r.id AND finished_at IS NULL) FOR UPDATE SKIP LOCKED)"
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// As of the last poll or push.
pub async fn branches(app: &App, repository: &Permitted<Repository>) -> Result<Vec<String>> {
    let refs = sqlx::query_scalar!("SELECT refs FROM repositories WHERE id = $1", repository.id.uuid())
        .fetch_one(&app.db)
        .await?;
    Ok(refs.unwrap_or_default().keys().filter_map(|name| name.strip_prefix("refs/heads/")).map(str::to_owned).collect())
}
