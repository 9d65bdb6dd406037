//! Finding an organization's workspaces.

use furrow_model::ids::{OrganizationId, ProjectId, WorkspaceId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::{Error, Page, Paged, Result, Tx};
use sqlx::types::Json;
use uuid::Uuid;

use super::{Tags, Workspace, load};
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted};
use crate::organizations::Organization;

/// A workspace must meet every condition that is given.
#[derive(Default)]
pub struct Filter {
    /// A part of the name.
    pub search: String,
    /// The whole name, in which `*` stands for anything.
    pub pattern: Option<String>,
    pub project: Option<ProjectId>,
    pub with_tags: Vec<String>,
    pub with_values: Tags,
    pub without_tags: Vec<String>,
    /// The statuses that the current run may have. An empty list matches every workspace.
    pub statuses: Vec<RunStatus>,
    /// Matches only the workspaces that a person, an engine or a hold has locked.
    pub is_locked: bool,
}

impl Filter {
    /// Builds a filter from a list such as `app, env=prod`.
    pub fn by_tags(typed: &str) -> Self {
        let mut with_values = super::parse_tags(typed);
        let with_tags = with_values.keys().cloned().collect();
        with_values.retain(|_, value| !value.is_empty());
        Self { with_tags, with_values, ..Self::default() }
    }
}

/// Lists the matching workspaces in the order of their names.
pub async fn list(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Workspace>>> {
    search(app, organization, filter, page, true).await
}

/// Like [`list`], but the total counts only up to the first workspace of the next page, so that few rows are read.
pub async fn browse(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Workspace>>> {
    search(app, organization, filter, page, false).await
}

async fn search(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
    counts_all: bool,
) -> Result<Paged<Permitted<Workspace>>> {
    let like =
        |pattern: &String| pattern.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_").replace('*', "%");
    let actor = organization.actor();
    let granted = actor.reach(Action::See).filter(|_| !organization.allows(Action::See));
    let mut db = app.db.begin().await?;
    // A generic plan would be slow, because the best index depends on which filters are given.
    sqlx::query!("SET LOCAL plan_cache_mode = force_custom_plan").execute(&mut *db).await?;
    let found = sqlx::query!(
        r#"WITH matching AS NOT MATERIALIZED (
               SELECT id, name FROM workspaces
               WHERE organization_id = $1 AND deleted_at IS NULL AND ($2 = '' OR strpos(lower(name COLLATE "C"), lower($2)) > 0)
                 AND ($5::text IS NULL OR name ILIKE $5) AND ($6::uuid IS NULL OR project_id = $6)
                 AND ($7::text[] = '{}' OR tags ?& $7) AND ($8::jsonb = '{}' OR tags @> $8) AND ($9::text[] = '{}' OR NOT tags ?| $9)
                 AND ($11::text[] = '{}' OR run_status = ANY($11))
                 AND (NOT $12 OR id = ANY(ARRAY(SELECT workspace_id FROM workspace_locks WHERE kind <> 'run')))
                 AND ($10::uuid[] IS NULL OR id = ANY($10) OR project_id = ANY($10))
           )
           SELECT (SELECT count(*) FROM matching WHERE $13) AS "total!",
                  ARRAY(SELECT id FROM matching ORDER BY lower(name) LIMIT $3 OFFSET $4) AS "ids!""#,
        organization.id.uuid(),
        filter.search.trim(),
        page.size + 1,
        page.offset(),
        filter.pattern.as_ref().map(like),
        filter.project.map(ProjectId::uuid),
        &filter.with_tags,
        Json(&filter.with_values) as _,
        &filter.without_tags,
        granted.as_deref(),
        &filter.statuses.iter().map(ToString::to_string).collect::<Vec<_>>(),
        filter.is_locked,
        counts_all,
    );
    let mut found = found.fetch_one(&mut *db).await?;
    db.commit().await?;
    let total = if counts_all { found.total } else { page.offset() + found.ids.len() as i64 };
    found.ids.truncate(page.size as usize);
    Ok(Paged { items: actor.filter_visible(load(&mut *app.db.acquire().await?, &found.ids).await?), page, total })
}

/// Returns the workspaces of `ids` that the actor may see, in that order.
pub async fn find_all(app: &Tenancy, actor: &Actor, ids: &[WorkspaceId]) -> Result<Vec<Permitted<Workspace>>> {
    filter_visible(&mut *app.db.acquire().await?, actor, ids).await
}

pub async fn filter_visible(tx: &mut Tx, actor: &Actor, ids: &[WorkspaceId]) -> Result<Vec<Permitted<Workspace>>> {
    Ok(actor.filter_visible(load(tx, &ids.iter().map(|id| id.uuid()).collect::<Vec<_>>()).await?))
}

/// The workspaces named in a list that a person typed, with commas or spaces.
pub async fn find_named(app: &Tenancy, actor: &Actor, organization: &str, list: &str) -> Result<Vec<WorkspaceId>> {
    let mut ids = Vec::new();
    for name in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty()) {
        ids.push(match super::find_by_name(app, actor, organization, name).await {
            Err(Error::NotFound(_)) => return Err(Error::invalid("", format!("There is no workspace {name}."))),
            found => found?.id,
        });
    }
    Ok(ids)
}

/// Checks that all of `ids` belong to the organization.
pub async fn require_own(tx: &mut Tx, organization: OrganizationId, ids: &[WorkspaceId]) -> Result<Vec<Uuid>> {
    let uuids: Vec<_> = ids.iter().map(|id| id.uuid()).collect();
    let own = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE id = ANY($2) AND organization_id = $1 AND deleted_at IS NULL",
        organization.uuid(),
        &uuids
    );
    let own = own.fetch_all(tx).await?;
    if ids.iter().all(|id| own.contains(id)) { Ok(uuids) } else { Err(Error::NotFound("workspace")) }
}
