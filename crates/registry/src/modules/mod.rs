//! An organization's modules, and where their versions come from.

pub mod provision;
pub mod uses;
pub mod versions;

use std::collections::BTreeMap;

use furrow_model::WorkingDirectory;
use furrow_model::access::Rights;
use furrow_model::ids::{ConnectionId, ModuleId, OrganizationId, RepositoryId};
use furrow_model::modules::{is_name, is_system, name_from_repository};
use furrow_model::tasks::RepositoryTask;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx, audit};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted, Protected};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories::{self, ResolvedRepository};
use furrow_tenancy::sources::repository_tasks;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::types::Json;

use self::versions::ModuleVersion;

/// Why a tag was not published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub commit: String,
    pub why: String,
}

/// The refusals, keyed by tag name.
pub type Refusals = BTreeMap<String, Refusal>;

#[derive(Clone, Debug)]
pub struct Module {
    pub id: ModuleId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    /// The last part of the module's address, which names its main provider.
    pub system: String,
    pub source: Option<TagSource>,
    /// The versions that have not been withdrawn, newest first.
    pub versions: Vec<ModuleVersion>,
    pub created_at: Time,
}

/// The repository whose tags are published as a module's versions.
#[derive(Clone, Debug)]
pub struct TagSource {
    pub repository: RepositoryId,
    pub connection: Option<ConnectionId>,
    pub identifier: String,
    pub folder: String,
    pub prefix: String,
    pub refusals: Refusals,
    /// Why the repository cannot be read.
    pub problem: Option<String>,
    /// This is `None` until every tag has been published or refused.
    pub synced_at: Option<Time>,
}

impl Protected for Module {
    const NOUN: &str = "module";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse)
    }
}

impl Module {
    /// Returns the module's registry address without the host.
    pub fn address(&self) -> String {
        format!("{}/{}/{}", self.organization, self.name, self.system)
    }

    pub fn published(&self) -> impl Iterator<Item = &ModuleVersion> {
        self.versions.iter().filter(|version| version.is_published())
    }

    /// Returns the newest published version. A pre-release is chosen only if there is nothing else.
    pub fn latest(&self) -> Option<&ModuleVersion> {
        self.published().find(|it| crate::is_release(&it.version)).or(self.published().next())
    }

    pub fn version(&self, typed: &str) -> Result<&ModuleVersion> {
        let wanted = furrow_model::modules::version(typed).map(|version| version.to_string());
        self.versions.iter().find(|it| Some(&it.version) == wanted.as_ref()).ok_or(Error::NotFound("module version"))
    }

    fn describe(&self) -> Value {
        let tags = self.source.as_ref();
        json!({
            "vcs-repo": tags.map(|it| &it.identifier), "oauth-token-id": tags.and_then(|it| it.connection).map(ConnectionId::token),
            "source-directory": tags.map(|it| &it.folder), "tag-prefix": tags.map(|it| &it.prefix),
        })
    }
}

pub enum ModuleQuery<'a> {
    Id(ModuleId),
    Of(OrganizationId),
    Named(OrganizationId, &'a str, &'a str),
    From(RepositoryId),
}

pub async fn load(app: &Runs, which: ModuleQuery<'_>) -> Result<Vec<Module>> {
    let (id, organization, named, repository) = match which {
        ModuleQuery::Id(id) => (Some(id.uuid()), None, None, None),
        ModuleQuery::Of(id) => (None, Some(id.uuid()), None, None),
        ModuleQuery::Named(id, name, system) => (None, Some(id.uuid()), Some((name, system)), None),
        ModuleQuery::From(id) => (None, None, None, Some(id.uuid())),
    };
    let rows = sqlx::query!(
        r#"SELECT m.id, m.organization_id, o.name AS organization, m.name, m.system, m.repository_id, r.connection_id, m.identifier,
                  m.folder, m.tag_prefix, m.refusals, m.synced_at, m.created_at,
                  coalesce(r.problems ->> 'modules', r.problems ->> 'polling') AS problem
           FROM modules m JOIN organizations o ON o.id = m.organization_id LEFT JOIN repositories r ON r.id = m.repository_id
           WHERE m.id = $1 OR m.repository_id = $5
              OR m.organization_id = $2 AND coalesce(lower(m.name) = lower($3) AND m.system = lower($4), true)
           ORDER BY lower(m.name), m.system"#,
        id,
        organization,
        named.map(|it| it.0),
        named.map(|it| it.1),
        repository,
    );
    let rows = rows.fetch_all(&app.db).await?;
    let mut versions = versions::load(app, &Vec::from_iter(rows.iter().map(|row| row.id.uuid()))).await?;
    let modules = rows.into_iter().map(|row| Module {
        id: row.id,
        organization_id: row.organization_id,
        organization: row.organization,
        name: row.name,
        system: row.system,
        source: row.repository_id.map(|repository| TagSource {
            repository,
            connection: row.connection_id,
            identifier: row.identifier,
            folder: row.folder,
            prefix: row.tag_prefix,
            refusals: row.refusals.0,
            problem: row.problem,
            synced_at: row.synced_at,
        }),
        versions: versions.remove(&row.id).unwrap_or_default(),
        created_at: row.created_at,
    });
    Ok(modules.collect())
}

pub async fn find(app: &Runs, actor: &Actor, id: ModuleId) -> Result<Permitted<Module>> {
    actor.see(load(app, ModuleQuery::Id(id)).await?.pop())
}

pub async fn find_by_name(
    app: &Runs,
    organization: &Permitted<Organization>,
    name: &str,
    system: &str,
) -> Result<Permitted<Module>> {
    organization.actor().see(load(app, ModuleQuery::Named(organization.id, name, system)).await?.pop())
}

pub async fn list(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Module>>> {
    Ok(organization.actor().filter_visible(load(app, ModuleQuery::Of(organization.id)).await?))
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct TagChanges {
    pub connection: Option<Option<ConnectionId>>,
    /// An empty identifier detaches the repository, so that versions come only from uploads.
    pub identifier: Option<String>,
    pub folder: Option<String>,
    pub prefix: Option<String>,
}

struct ValidatedSource {
    located: ResolvedRepository,
    folder: WorkingDirectory,
    prefix: String,
}

/// Applies `changes` to the current settings, and validates the result. This may call the VCS host, so the caller must
/// not hold a lock.
async fn validate_source(
    app: &Runs,
    actor: &Actor,
    organization: OrganizationId,
    current: Option<&TagSource>,
    changes: TagChanges,
) -> Result<Option<ValidatedSource>> {
    let kept = |typed: Option<String>, stored: fn(&TagSource) -> &String| {
        typed.or(current.map(|it| stored(it).clone())).unwrap_or_default()
    };
    let (identifier, prefix) = (kept(changes.identifier, |it| &it.identifier), kept(changes.prefix, |it| &it.prefix));
    if identifier.trim().is_empty() {
        return Ok(None);
    }
    let folder = WorkingDirectory::parse(&kept(changes.folder, |it| &it.folder));
    let folder = folder
        .map_err(|why| Error::invalid("vcs-repo/source-directory", why.replace("working directory", "folder")))?;
    let prefix = prefix.trim().trim_start_matches("refs/tags/").to_owned();
    if prefix.len() > 200 || prefix.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c)) {
        return Err(Error::invalid(
            "vcs-repo/tag-prefix",
            "Give the plain text that comes before the version in a tag, such as vpc/.",
        ));
    }
    let connection = changes.connection.unwrap_or(current.and_then(|it| it.connection));
    Ok(Some(ValidatedSource {
        located: repositories::locate(app, actor, organization, connection, &identifier).await?,
        folder,
        prefix,
    }))
}

async fn store_source(app: &Runs, tx: &mut Tx, id: ModuleId, wanted: Option<ValidatedSource>) -> Result<Value> {
    let repository = if let Some(wanted) = &wanted { Some(wanted.located.store(tx).await?) } else { None };
    let text = |part: fn(&ValidatedSource) -> &str| wanted.as_ref().map(part);
    let (identifier, folder, prefix) =
        (text(|it| &it.located.identifier), text(|it| it.folder.as_str()), text(|it| &it.prefix));
    sqlx::query!(
        "UPDATE modules SET repository_id = $2, identifier = $3, folder = $4, tag_prefix = $5, refusals = '{}', synced_at = NULL WHERE id = $1",
        id.uuid(),
        repository.map(RepositoryId::uuid),
        identifier.unwrap_or_default(),
        folder.unwrap_or_default(),
        prefix.unwrap_or_default(),
    )
    .execute(&mut *tx)
    .await?;
    if let Some(repository) = repository {
        repository_tasks::queue(tx, repository, RepositoryTask::PublishModules).await?;
        repository_tasks::schedule_sync(app, tx, repository, true).await?;
    }
    let connection = wanted.as_ref().and_then(|it| it.located.connection).map(ConnectionId::token);
    Ok(json!({"vcs-repo": identifier, "oauth-token-id": connection, "source-directory": folder, "tag-prefix": prefix}))
}

/// Creates a module. An empty name or system is taken from the repository's name.
pub async fn create(
    app: &Runs,
    organization: &Permitted<Organization>,
    (name, system): (&str, &str),
    tags: TagChanges,
) -> Result<Permitted<Module>> {
    organization.require(Action::ManageModules)?;
    let repository = tags.identifier.clone().unwrap_or_default();
    let guess = name_from_repository(repository.trim()).unwrap_or_default();
    let [name, system] =
        [(name.trim(), guess.0), (system.trim(), guess.1)].map(|it| if it.0.is_empty() { it.1 } else { it.0 });
    let system = system.to_lowercase();
    if !is_name(&organization.name) {
        return Err(Error::invalid(
            "",
            "The engines take no namespace that has over 64 letters, or - or _ at an end. Rename the organization.",
        ));
    } else if !is_name(name) {
        let rule = "A name has 1 to 64 letters, digits, and inner - and _. Only a repository named terraform-PROVIDER-NAME gives one.";
        return Err(Error::invalid("name", rule));
    } else if !is_system(&system) {
        return Err(Error::invalid("provider", "Give the module's main provider in letters and digits, such as aws."));
    }
    let wanted = validate_source(app, organization.actor(), organization.id, None, tags).await?;
    let (id, mut tx) = (ModuleId::generate(), app.db.begin().await?);
    sqlx::query!(
        "INSERT INTO modules (id, organization_id, name, system) VALUES ($1, $2, $3, $4)",
        id.uuid(),
        organization.id.uuid(),
        name,
        system
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("name", format!("The name {name} has already been taken by a module for {system}.")))?;
    let details = store_source(app, &mut tx, id, wanted).await?;
    organization
        .audit("module.create")
        .on(id, &format!("{}/{name}/{system}", organization.name))
        .with(details)
        .commit(tx)
        .await?;
    find(app, organization.actor(), id).await
}

/// Changes the module's tag source. Published versions stay as they are, and refused tags are tried again.
pub async fn update(app: &Runs, module: &Permitted<Module>, changes: TagChanges) -> Result<Permitted<Module>> {
    module.require(Action::ManageModules)?;
    let wanted = validate_source(app, module.actor(), module.organization_id, module.source.as_ref(), changes).await?;
    let mut tx = app.db.begin().await?;
    let after = store_source(app, &mut tx, module.id, wanted).await?;
    release_repository(app, &mut tx, module).await?;
    module
        .audit("module.update")
        .on(module.id, &module.address())
        .with(audit::difference(&module.describe(), &after))
        .commit(tx)
        .await?;
    find(app, module.actor(), module.id).await
}

/// Schedules a sync of the module's previous repository, which removes the webhook if nothing else needs it.
async fn release_repository(app: &Runs, tx: &mut Tx, module: &Module) -> Result<()> {
    let Some(tags) = &module.source else { return Ok(()) };
    repository_tasks::schedule_sync(app, tx, tags.repository, true).await
}

pub async fn delete(app: &Runs, module: &Permitted<Module>) -> Result<()> {
    module.require(Action::ManageModules)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM modules WHERE id = $1", module.id.uuid()).execute(&mut *tx).await?;
    release_repository(app, &mut tx, module).await?;
    module.audit("module.delete").on(module.id, &module.address()).commit(tx).await
}

/// Stores which tags were refused, and whether all tags have been dealt with.
///
/// This does nothing if the module's settings have changed from `tags`, since that change has queued another pass.
pub async fn record_tag_sync(
    app: &Runs,
    module: ModuleId,
    tags: &TagSource,
    refusals: Refusals,
    is_done: bool,
) -> Result<()> {
    sqlx::query!(
        "UPDATE modules SET refusals = $2, synced_at = CASE WHEN $3 THEN now() END
         WHERE id = $1 AND repository_id = $4 AND folder = $5 AND tag_prefix = $6",
        module.uuid(),
        Json(refusals) as _,
        is_done,
        tags.repository.uuid(),
        tags.folder,
        tags.prefix,
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
