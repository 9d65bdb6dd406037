//! Policy sets: which policies hold in which workspaces.

use furrow_model::WorkingDirectory;
use furrow_model::access::Rights;
use furrow_model::ids::{ConnectionId, OrganizationId, PolicyId, PolicySetId, ProjectId, RepositoryId, WorkspaceId};
use furrow_model::policies::Rule;
use serde_json::{Value, json};
use sqlx::types::Json;
use uuid::Uuid;

use crate::access::{Action, Actor, Permitted, Protected, Scope};
use crate::organizations::Organization;
use crate::variables::sets::Edit;
use crate::vcs::policy_files::{self, Files, PATH};
use crate::vcs::repositories::{self, IDENTIFIER, Located};
use crate::workspaces::{self, SourceChanges};
use crate::{App, Error, Result, Time, Tx, audit, names, projects};

#[derive(Clone, Debug)]
pub struct PolicySet {
    pub id: PolicySetId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    /// It holds in every workspace that is not excluded.
    pub global: bool,
    /// Its mandatory policies count as soft-mandatory, which is how HCP Terraform says that of OPA's.
    pub overridable: bool,
    pub repository_id: Option<RepositoryId>,
    pub connection: Option<ConnectionId>,
    pub identifier: String,
    pub reference: String,
    pub path: String,
    /// These two are what was last read from the repository.
    pub commit_id: String,
    pub rules: Json<Vec<Rule>>,
    pub policies: Vec<PolicyId>,
    pub projects: Vec<ProjectId>,
    pub workspaces: Vec<WorkspaceId>,
    pub excluded: Vec<WorkspaceId>,
    pub created_at: Time,
    pub updated_at: Time,
}

impl Protected for PolicySet {
    const NOUN: &str = "policy set";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::ManagePolicies) || rights.has(Action::See)
    }
}

impl PolicySet {
    fn describe(&self) -> Value {
        json!({
            "name": self.name, "description": self.description, "global": self.global, "overridable": self.overridable,
            "vcs-repo": self.repository_id.map(|_| json!({"identifier": self.identifier, "branch": self.reference})), PATH: self.path,
            "policies": self.policies, "projects": self.projects, "workspaces": self.workspaces, "workspace-exclusions": self.excluded,
        })
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub description: Option<String>,
    pub global: Option<bool>,
    pub overridable: Option<bool>,
    pub source: Option<Option<SourceChanges>>,
    pub path: Option<String>,
    pub policies: Option<Edit<PolicyId>>,
    pub projects: Option<Edit<ProjectId>>,
    pub workspaces: Option<Edit<WorkspaceId>>,
    pub excluded: Option<Edit<WorkspaceId>>,
}

/// The sets of an organization, the set with an id, or those that hold in a workspace.
pub(super) async fn load(tx: &mut Tx, key: Uuid) -> Result<Vec<PolicySet>> {
    let all = sqlx::query_as!(
        PolicySet,
        r#"SELECT s.id, s.organization_id, o.name AS organization, s.name, s.description, s.global, s.overridable, s.repository_id,
                  (SELECT connection_id FROM repositories WHERE id = s.repository_id) AS "connection: ConnectionId",
                  s.identifier, s.reference, s.path, s.commit_id, s.rules, s.created_at, s.updated_at,
                  ARRAY(SELECT policy_id FROM policy_set_links WHERE set_id = s.id AND policy_id IS NOT NULL ORDER BY 1) AS "policies!: Vec<PolicyId>",
                  ARRAY(SELECT project_id FROM policy_set_links WHERE set_id = s.id AND project_id IS NOT NULL ORDER BY 1) AS "projects!: Vec<ProjectId>",
                  ARRAY(SELECT w.id FROM policy_set_links l JOIN workspaces w ON w.id = l.workspace_id
                        WHERE set_id = s.id AND w.deleted_at IS NULL ORDER BY 1) AS "workspaces!: Vec<WorkspaceId>",
                  ARRAY(SELECT w.id FROM policy_set_links l JOIN workspaces w ON w.id = l.excluded_id
                        WHERE set_id = s.id AND w.deleted_at IS NULL ORDER BY 1) AS "excluded!: Vec<WorkspaceId>"
           FROM policy_sets s JOIN organizations o ON o.id = s.organization_id
           WHERE $1 IN (s.id, s.organization_id) OR s.id IN (SELECT set_id FROM enforced_sets WHERE workspace_id = $1) ORDER BY lower(s.name)"#,
        key
    );
    Ok(all.fetch_all(tx).await?)
}

pub async fn find(app: &App, actor: &Actor, id: PolicySetId) -> Result<Permitted<PolicySet>> {
    actor.see(load(&mut *app.db.acquire().await?, id.uuid()).await?.pop().filter(|set| set.id == id))
}

pub async fn list(app: &App, organization: &Permitted<Organization>) -> Result<Vec<Permitted<PolicySet>>> {
    Ok(organization.actor().sift(load(&mut *app.db.acquire().await?, organization.id.uuid()).await?))
}

/// A repository whose policies have been read and compiled.
struct Tried {
    located: Located,
    reference: String,
    path: String,
    files: Files,
}

/// `None` leaves the source as it is. May ask the host, so the caller holds no lock.
async fn try_source(
    app: &App,
    actor: &Actor,
    organization: OrganizationId,
    now: Option<&PolicySet>,
    changes: &mut Changes,
) -> Result<Option<Option<Tried>>> {
    let now = now.filter(|now| now.repository_id.is_some());
    let path = changes
        .path
        .take()
        .map(|typed| WorkingDirectory::parse(&typed).map_err(|why| Error::invalid(PATH, why)))
        .transpose()?;
    let source = match changes.source.take() {
        Some(Some(source)) => source,
        None if path.is_some() && now.is_some() => SourceChanges::default(),
        _ if path.is_some_and(|path| !path.as_str().is_empty()) => {
            return Err(Error::invalid(PATH, "A path needs a repository."));
        }
        Some(None) => return Ok(Some(None)),
        None => return Ok(None),
    };
    let identifier = source.repository.or(now.map(|it| it.identifier.clone()));
    let identifier = identifier.ok_or_else(|| Error::invalid(IDENTIFIER, "Name the repository."))?;
    let connection = source.connection.unwrap_or(now.and_then(|it| it.connection));
    let reference = source.reference.or(now.map(|it| it.reference.clone())).unwrap_or_default().trim().to_owned();
    let path = path.map(|path| path.as_str().to_owned()).or(now.map(|it| it.path.clone())).unwrap_or_default();
    if now.is_some_and(|it| {
        (it.identifier.as_str(), it.connection, &it.reference, &it.path)
            == (identifier.trim(), connection, &reference, &path)
    }) {
        return Ok(None);
    }
    let located = repositories::locate(app, actor, organization, connection, &identifier).await?;
    let files = policy_files::of_located(app, &located, &reference, &path).await?;
    super::compile(app, &files.modules, PATH).await?;
    Ok(Some(Some(Tried { located, reference, path, files })))
}

/// Returns the set before and after.
async fn save(
    tx: &mut Tx,
    id: PolicySetId,
    changes: Changes,
    source: Option<Option<Tried>>,
) -> Result<(PolicySet, PolicySet)> {
    sqlx::query!("SELECT id FROM policy_sets WHERE id = $1 FOR NO KEY UPDATE", id.uuid()).fetch_all(&mut *tx).await?;
    let now = load(tx, id.uuid()).await?.pop().ok_or(Error::NotFound(PolicySet::NOUN))?;
    let name = names::name(changes.name.as_deref().unwrap_or(&now.name))?;
    sqlx::query!(
        "UPDATE policy_sets SET name = $2, description = $3, global = $4, overridable = $5, updated_at = now() WHERE id = $1",
        id.uuid(),
        name,
        names::prose("description", changes.description.as_deref().unwrap_or(&now.description))?,
        changes.global.unwrap_or(now.global),
        changes.overridable.unwrap_or(now.overridable),
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("policy set", name))?;
    if let Some(source) = source {
        let (repository, identifier, reference, path, commit, rules) = match source {
            Some(it) => (
                Some(it.located.store(tx).await?.uuid()),
                it.located.identifier,
                it.reference,
                it.path,
                it.files.commit,
                it.files.rules,
            ),
            None => Default::default(),
        };
        sqlx::query!(
            "UPDATE policy_sets SET repository_id = $2, identifier = $3, reference = $4, path = $5, commit_id = $6, rules = $7 WHERE id = $1",
            id.uuid(),
            repository,
            identifier,
            reference,
            path,
            commit,
            Json(rules) as _,
        )
        .execute(&mut *tx)
        .await?;
    }

    fn edited<T: Ord + Copy>(edit: Option<Edit<T>>, now: &[T]) -> Vec<T> {
        edit.map_or_else(|| now.to_vec(), |edit| edit.apply(now))
    }
    let (organization, in_projects) = (now.organization_id, edited(changes.projects, &now.projects));
    for &project in &in_projects {
        projects::require_own(tx, organization, project).await?;
    }
    let policies = Vec::from_iter(edited(changes.policies, &now.policies).into_iter().map(PolicyId::uuid));
    let own = sqlx::query!(
        "SELECT id FROM policies WHERE id = ANY($1) AND organization_id = $2 FOR KEY SHARE",
        &policies,
        organization.uuid()
    );
    if own.fetch_all(&mut *tx).await?.len() < policies.len() {
        return Err(Error::NotFound("policy"));
    }
    let included = workspaces::require_own(tx, organization, &edited(changes.workspaces, &now.workspaces)).await?;
    let excluded = workspaces::require_own(tx, organization, &edited(changes.excluded, &now.excluded)).await?;
    // A deleted workspace keeps its link, so that it does not come back without its policies.
    sqlx::query!(
        "WITH gone AS (
             DELETE FROM policy_set_links l WHERE set_id = $1 AND NOT EXISTS (SELECT FROM workspaces WHERE id = l.workspace_id AND deleted_at IS NOT NULL)
         ) INSERT INTO policy_set_links (set_id, policy_id, project_id, workspace_id, excluded_id)
           SELECT $1, unnest($2::uuid[]), NULL::uuid, NULL::uuid, NULL::uuid UNION ALL SELECT $1, NULL, unnest($3::uuid[]), NULL, NULL
           UNION ALL SELECT $1, NULL, NULL, unnest($4::uuid[]), NULL UNION ALL SELECT $1, NULL, NULL, NULL, unnest($5::uuid[])",
        id.uuid(),
        &policies,
        &Vec::from_iter(in_projects.into_iter().map(ProjectId::uuid)),
        &included,
        &excluded,
    )
    .execute(&mut *tx)
    .await?;
    let after = load(tx, id.uuid()).await?.remove(0);
    if after.repository_id.is_some() && !after.policies.is_empty() {
        return Err(Error::invalid(
            "policies",
            "A set takes its policies either from a repository or from those written here.",
        ));
    }
    Ok((now, after))
}

pub async fn create(
    app: &App,
    organization: &Permitted<Organization>,
    mut changes: Changes,
) -> Result<Permitted<PolicySet>> {
    organization.require(Action::ManagePolicies)?;
    let (id, name) = (PolicySetId::generate(), names::name(changes.name.as_deref().unwrap_or_default())?.to_owned());
    let source = try_source(app, organization.actor(), organization.id, None, &mut changes).await?;
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO policy_sets (id, organization_id, name) VALUES ($1, $2, $3)",
        id.uuid(),
        organization.id.uuid(),
        name
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("policy set", &name))?;
    let (_, set) = save(&mut tx, id, changes, source).await?;
    organization.did("policy-set.create").on(id, &name).with(set.describe()).commit(tx).await?;
    Ok(organization.extend(set))
}

pub async fn update(app: &App, set: &Permitted<PolicySet>, mut changes: Changes) -> Result<Permitted<PolicySet>> {
    set.require(Action::ManagePolicies)?;
    let source = try_source(app, set.actor(), set.organization_id, Some(set), &mut changes).await?;
    let mut tx = app.db.begin().await?;
    let (before, after) = save(&mut tx, set.id, changes, source).await?;
    let change = audit::difference(&before.describe(), &after.describe());
    set.did("policy-set.update").on(set.id, &after.name).with(change).commit(tx).await?;
    Ok(set.extend(after))
}

pub async fn delete(app: &App, set: &Permitted<PolicySet>) -> Result<()> {
    set.require(Action::ManagePolicies)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM policy_sets WHERE id = $1", set.id.uuid()).execute(&mut *tx).await?;
    set.did("policy-set.delete").on(set.id, &set.name).commit(tx).await
}
