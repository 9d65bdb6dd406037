//! Rules that create a workspace for each new root module, with the rights of the user who created the rule. The module
//! `unattended` applies them.

use furrow_model::access::Rights;
use furrow_model::code::versions::Constraint;
use furrow_model::ids::{OrganizationId, ProjectId, RepositoryId, RuleId};
use furrow_model::tasks::RepositoryTask;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted, Protected};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories::Problems;
use furrow_tenancy::sources::repository_tasks;
use serde_json::json;
use sqlx::types::Json;

use super::{Defaults, Search, reading};
use crate::survey;

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: RuleId,
    organization_id: OrganizationId,
    project_id: ProjectId,
    pub repository_id: RepositoryId,
    pub repository: String,
    /// The creator's username. `None` if that user has been deleted.
    pub created_by: Option<String>,
    pub search: Json<Search>,
    pub defaults: Json<Defaults>,
    /// Why a folder got no workspace, by folder. These folders are tried again at each commit.
    pub problems: Json<Problems>,
}

impl Protected for Rule {
    const NOUN: &str = "discovery rule";

    fn scope(&self) -> Scope {
        Scope::project(self.organization_id, self.project_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::CreateWorkspace) || rights.has(Action::ManageVcs)
    }
}

async fn load(app: &Runs, organization: Option<OrganizationId>, id: Option<RuleId>) -> Result<Vec<Rule>> {
    let rules = sqlx::query_as!(
        Rule,
        r#"SELECT d.id, r.organization_id, d.project_id, d.repository_id, r.name AS repository, u.username AS "created_by?",
                  d.search, d.defaults, d.problems
           FROM discovery_rules d JOIN repositories r ON r.id = d.repository_id LEFT JOIN users u ON u.id = d.created_by
           WHERE r.organization_id = $1 OR d.id = $2 ORDER BY d.created_at"#,
        organization.map(OrganizationId::uuid),
        id.map(RuleId::uuid),
    );
    Ok(rules.fetch_all(&app.db).await?)
}

pub async fn list(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Rule>>> {
    Ok(organization.actor().filter_visible(load(app, Some(organization.id), None).await?))
}

/// Creates a rule. The folders that exist at this time get workspaces only if `includes_existing` is set.
pub async fn create(
    app: &Runs,
    organization: &Permitted<Organization>,
    mut search: Search,
    defaults: Defaults,
    includes_existing: bool,
) -> Result<Permitted<Rule>> {
    let located = search.locate(app, organization).await?;
    drop(search.filter()?);
    if defaults.auto_destroy_at.is_some() {
        let why = "A rule takes no auto-destroy-at, because that time would pass. Use auto-destroy-activity-duration.";
        return Err(Error::invalid("auto-destroy-at", why));
    }
    defaults
        .engine_version
        .parse::<Constraint>()
        .map_err(|why| Error::invalid("terraform-version", format!("{why}.")))?;
    let project = sqlx::query_scalar!(
        "SELECT id FROM projects WHERE organization_id = $1 AND coalesce(id = $2, is_default)",
        organization.id.uuid(),
        defaults.project.map(ProjectId::uuid)
    );
    let project = project.fetch_optional(&app.db).await?.ok_or(Error::NotFound("project"))?;
    let scope = Scope::project(organization.id, project);
    organization.actor().require(scope, Action::CreateWorkspace)?;
    let folders = survey::fetch_and_read(app, &located.route, &search.reference, |mirror, revision| {
        let found = reading::from_code(mirror, &revision, "")?;
        let places = found.proposals.into_iter().map(|(proposal, _)| proposal.place());
        Ok(Vec::from_iter(places.chain(found.shared.into_iter().map(|(folder, _)| folder))))
    })
    .await?;
    search.identifier = located.identifier.clone();

    let (id, mut tx) = (RuleId::generate(), app.db.begin().await?);
    defaults.execution().require_own(&mut tx, organization.id, "agent-pool-id").await?;
    let repository = located.store(&mut tx).await?;
    sqlx::query!(
        "INSERT INTO discovery_rules (id, repository_id, project_id, created_by, search, defaults, known_folders) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        id.uuid(),
        repository.uuid(),
        project.uuid(),
        organization.actor().id.uuid(),
        Json(&search) as _,
        Json(&defaults) as _,
        &Vec::from_iter(folders.into_iter().filter(|_| !includes_existing)),
    )
    .execute(&mut *tx)
    .await?;
    repository_tasks::schedule_sync(app, &mut tx, repository, true).await?;
    organization
        .audit("discovery-rule.create")
        .within(scope)
        .on(id, &located.name)
        .with(json!({"search": search, "defaults": defaults}))
        .commit(tx)
        .await?;
    organization.actor().see(load(app, None, Some(id)).await?.pop())
}

/// Deletes a rule, but not the workspaces that it has created.
pub async fn delete(app: &Runs, actor: &Actor, id: RuleId) -> Result<()> {
    let (rule, mut tx) = (actor.see(load(app, None, Some(id)).await?.pop())?, app.db.begin().await?);
    sqlx::query!("DELETE FROM discovery_rules WHERE id = $1", id.uuid()).execute(&mut *tx).await?;
    repository_tasks::queue(&mut tx, rule.repository_id, RepositoryTask::UpdateWebhook { recreate: false }).await?;
    rule.audit("discovery-rule.delete").on(id, &rule.repository).commit(tx).await
}
