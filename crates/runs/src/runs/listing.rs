//! Lists runs, newest first and without drift checks.

use furrow_model::RunOperation;
use furrow_platform::{Page, Paged, Result, names};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use uuid::Uuid;

use super::{Run, load};
use crate::Runs;

/// A run must match every field that is not empty.
#[derive(Default, PartialEq)]
pub struct Filter {
    pub statuses: Vec<String>,
    pub operations: Vec<RunOperation>,
    pub sources: Vec<String>,
    /// The names of workspaces and of pools, in lower case.
    pub workspaces: Vec<String>,
    pub pools: Vec<String>,
    /// A part of the creator's username.
    pub user: String,
    /// The start of the commit's id.
    pub commit: String,
    /// Words that are each in the run's message, its commit or its creator's username. One may be the run's id.
    pub words: String,
}

async fn find(
    app: &Runs,
    actor: &Actor,
    workspaces: &[Uuid],
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Run>>> {
    let mut tx = app.db.begin().await?;
    // A generic plan would be slow, because most filters are empty and one workspace has an index in the right order.
    sqlx::query!("SET LOCAL plan_cache_mode = force_custom_plan").execute(&mut *tx).await?;
    let found = sqlx::query!(
        r#"WITH matching AS NOT MATERIALIZED (
               SELECT id, position FROM runs r
               WHERE CASE WHEN cardinality($1::uuid[]) = 1 THEN workspace_id = $1[1] ELSE workspace_id = ANY($1) END AND origin <> 'drift-check'
                 AND ($4::text[] = '{}' OR status = ANY($4)) AND ($6::text[] = '{}' OR origin = ANY($6))
                 AND ($5::text[] = '{}' OR run_operation(plan_only, save_plan, spec) = ANY($5))
                 AND ($7::text[] = '{}' OR pool_id IN (SELECT id FROM pools WHERE lower(name) = ANY($7)))
                 AND ($8 = '' OR created_by IN (SELECT id FROM users WHERE strpos(lower(username), lower($8)) > 0))
                 AND ($9 = '' OR starts_with(coalesce(commit_id, binding -> 'commit' ->> 'id'), lower($9)))
                 AND ($10::text[] = '{}' OR id = $11 OR lower(concat_ws(' ', message, commit_id, binding -> 'commit' ->> 'id',
                     (SELECT username FROM users WHERE id = r.created_by))) LIKE ALL($10))
           )
           SELECT (SELECT count(*) FROM matching) AS "total!",
                  ARRAY(SELECT id FROM matching ORDER BY position DESC LIMIT $2 OFFSET $3) AS "ids!""#,
        workspaces,
        page.size,
        page.offset(),
        &filter.statuses,
        &Vec::from_iter(filter.operations.iter().map(ToString::to_string)),
        &filter.sources,
        &filter.pools,
        filter.user.trim(),
        filter.commit.trim(),
        &names::like_patterns(&filter.words),
        filter.words.trim().parse().ok().map(furrow_model::ids::RunId::uuid),
    );
    let found = found.fetch_one(&mut *tx).await?;
    tx.commit().await?;
    Ok(Paged { items: actor.filter_visible(load(app, &found.ids).await?), page, total: found.total })
}

pub async fn list(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Run>>> {
    find(app, workspace.actor(), &[workspace.id.uuid()], filter, page).await
}

/// Lists the matching runs of all of the organization's workspaces that the actor may see.
pub async fn search(
    app: &Runs,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Run>>> {
    let granted = organization.actor().reach(Action::See).filter(|_| !organization.allows(Action::See));
    let workspaces = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE organization_id = $1 AND deleted_at IS NULL
           AND ($2::uuid[] IS NULL OR id = ANY($2) OR project_id = ANY($2)) AND ($3::text[] = '{}' OR lower(name) = ANY($3))",
        organization.id.uuid(),
        granted.as_deref(),
        &filter.workspaces,
    );
    let workspaces = Vec::from_iter(workspaces.fetch_all(&app.db).await?.iter().map(|id| id.uuid()));
    find(app, organization.actor(), &workspaces, filter, page).await
}
