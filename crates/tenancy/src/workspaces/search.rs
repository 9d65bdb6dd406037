//! Finding an organization's workspaces.

use std::collections::HashMap;

use furrow_model::ids::{OrganizationId, ProjectId, WorkspaceId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::{Error, Page, Paged, Result, Tx};
use sqlx::types::Json;
use uuid::Uuid;

use super::{Condition, ConditionCounts, Tags, Workspace, load};
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted};
use crate::organizations::Organization;

furrow_model::text_enum! {
    /// The order of a list. Workspaces that are equal in it are sorted by name.
    #[derive(Default)]
    pub enum Sort {
        #[default]
        Name = "name",
        /// The most recent run first.
        LatestRun = "latest-run",
        /// Failed runs first, then those that wait for a decision, then those under way.
        Status = "status",
        /// The most resources first.
        Resources = "resources",
    }
}

/// A workspace must match every field that is given.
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
    /// A workspace must have at least one of these, unless the list is empty.
    pub conditions: Vec<Condition>,
    pub sort: Sort,
    /// Reverses the order by name or by the latest run.
    pub is_reversed: bool,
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
    search(app, organization, filter, page, Counting::Matches).await?.load(app, organization.actor(), page).await
}

/// Like [`list`], but the total counts only up to the first workspace of the next page, so that few rows are read.
pub async fn browse(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Workspace>>> {
    search(app, organization, filter, page, Counting::Nothing).await?.load(app, organization.actor(), page).await
}

/// Like [`list`], and also counts the conditions of the workspaces that match the filter's other fields.
pub async fn list_with_counts(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
) -> Result<(Paged<Permitted<Workspace>>, ConditionCounts)> {
    let mut found = search(app, organization, filter, page, Counting::Conditions).await?;
    let counts = std::mem::take(&mut found.counts);
    Ok((found.load(app, organization.actor(), page).await?, counts))
}

/// Returns the ids of the first `limit` matching workspaces.
pub async fn matching_ids(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    limit: i64,
) -> Result<Vec<WorkspaceId>> {
    let found = search(app, organization, filter, Page { number: 1, size: limit }, Counting::Nothing).await?;
    Ok(found.ids.into_iter().map(WorkspaceId::from).collect())
}

/// What a search counts beyond its page. Each includes the one before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Counting {
    Nothing,
    Matches,
    Conditions,
}

struct Found {
    ids: Vec<Uuid>,
    total: i64,
    counts: ConditionCounts,
}

impl Found {
    async fn load(self, app: &Tenancy, actor: &Actor, page: Page) -> Result<Paged<Permitted<Workspace>>> {
        let items = actor.filter_visible(load(&mut *app.db.acquire().await?, &self.ids).await?);
        Ok(Paged { items, page, total: self.total })
    }
}

async fn search(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
    counting: Counting,
) -> Result<Found> {
    let like =
        |pattern: &String| pattern.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_").replace('*', "%");
    let actor = organization.actor();
    let granted = actor.reach(Action::See).filter(|_| !organization.allows(Action::See));
    let mut db = app.db.begin().await?;
    // A generic plan would be slow, because the best index depends on which filters are given.
    sqlx::query!("SET LOCAL plan_cache_mode = force_custom_plan").execute(&mut *db).await?;
    let found = sqlx::query!(
        r#"WITH candidates AS NOT MATERIALIZED (
               SELECT id, name, run_status, last_run_position FROM workspaces
               WHERE organization_id = $1 AND deleted_at IS NULL AND ($2 = '' OR strpos(lower(name COLLATE "C"), lower($2)) > 0)
               AND (length($2) NOT BETWEEN 3 AND 200 OR name_trigrams @> trigrams(lower($2)))
               AND ($5::text IS NULL OR name ILIKE $5) AND ($6::uuid IS NULL OR project_id = $6)
               AND ($7::text[] = '{}' OR effective_tags(tag_names, project_id, tags) ?& $7)
                 AND ($8::jsonb = '{}' OR effective_tags(tag_names, project_id, tags) @> $8)
                 AND ($9::text[] = '{}' OR NOT effective_tags(tag_names, project_id, tags) ?| $9)
               AND ($11::text[] = '{}' OR run_status = ANY($11))
               AND ($10::uuid[] IS NULL OR id = ANY($10) OR project_id = ANY($10))
           ), matching AS NOT MATERIALIZED (
               SELECT * FROM candidates WHERE $12::text[] = '{}' OR run_condition(run_status) = ANY($12)
               OR id IN (SELECT workspace_id FROM other_conditions WHERE condition = ANY($12))
           ), of_runs AS (
               SELECT run_condition(run_status) AS condition, count(*) FROM candidates WHERE $15 GROUP BY run_status
           ), others AS (
               SELECT id, condition, run_status FROM other_conditions JOIN candidates ON id = workspace_id WHERE $15
           ), parts AS (
               SELECT * FROM of_runs
               UNION ALL SELECT condition, count(*) FROM others GROUP BY condition
               UNION ALL SELECT 'attention', count FROM of_runs WHERE condition = ANY($16)
               UNION ALL SELECT 'attention', count(DISTINCT id) FROM others
                         WHERE condition = ANY($16) AND run_condition(run_status) <> ALL($16)
           ), counts AS (
               SELECT condition, sum(count)::bigint AS count FROM parts GROUP BY condition
           )
           SELECT (SELECT count(*) FROM matching WHERE $13) AS "total!",
                  (SELECT jsonb_object_agg(condition, count) FROM counts) AS "counts!: Json<HashMap<Condition, i64>>",
                  ARRAY(SELECT id FROM matching m ORDER BY
                        CASE WHEN $14 = 'name' AND $17 THEN lower(name) END DESC,
                        CASE WHEN $14 = 'latest-run' AND $17 THEN last_run_position END NULLS LAST,
                        CASE WHEN $14 = 'latest-run' THEN last_run_position END DESC NULLS LAST,
                        CASE WHEN $14 = 'status' THEN array_position(
                            '{errored,post_plan_awaiting_decision,policy_override,planned,applying,apply_queued,pre_apply_running,confirmed,policy_checking,post_plan_running,planning,plan_queued,pre_plan_running,pending}',
                            run_status) END,
                        CASE WHEN $14 = 'resources' THEN (SELECT resources FROM workspace_status WHERE workspace_id = m.id) END DESC NULLS LAST,
                        lower(name) LIMIT $3 OFFSET $4) AS "ids!""#,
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
        &Condition::names_in_database(&filter.conditions),
        counting >= Counting::Matches,
        filter.sort.as_str(),
        counting == Counting::Conditions,
        &Condition::names_in_database(Condition::NEED_ATTENTION),
        filter.is_reversed,
    );
    let mut found = found.fetch_one(&mut *db).await?;
    db.commit().await?;
    let total = if counting >= Counting::Matches { found.total } else { page.offset() + found.ids.len() as i64 };
    found.ids.truncate(page.size as usize);
    Ok(Found { ids: found.ids, total, counts: ConditionCounts(found.counts.0) })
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
