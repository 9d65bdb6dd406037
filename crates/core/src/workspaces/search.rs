//! Finding an organization's workspaces.

use furrow_model::ids::{OrganizationId, ProjectId, WorkspaceId};
use sqlx::types::Json;
use uuid::Uuid;

use super::{Tags, Workspace, load};
use crate::access::{Action, Actor, Permitted};
use crate::organizations::Organization;
use crate::{App, Error, Page, Paged, Result, Tx};

/// All of its parts must hold.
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
}

/// By name.
pub async fn list(
    app: &App,
    organization: &Permitted<Organization>,
    filter: &Filter,
    page: Page,
) -> Result<Paged<Permitted<Workspace>>> {
    let like =
        |pattern: &String| pattern.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_").replace('*', "%");
    let actor = organization.actor();
    let granted = actor.places(organization.place()).filter(|&place| actor.rights(place).has(Action::See));
    let granted =
        granted.filter_map(|place| place.workspace.map(WorkspaceId::uuid).or(place.project.map(ProjectId::uuid)));
    let granted: Option<Vec<_>> = (!organization.allows(Action::See)).then(|| granted.collect());
    let mut db = app.db.acquire().await?;
    let found = sqlx::query!(
        r#"WITH matching AS NOT MATERIALIZED (
               SELECT id, name FROM workspaces
               WHERE organization_id = $1 AND deleted_at IS NULL AND strpos(lower(name), lower($2)) > 0
                 AND coalesce(name ILIKE $5, true) AND coalesce(project_id = $6, true)
                 AND tags ?& $7 AND tags @> $8 AND NOT tags ?| $9
                 AND ($10::uuid[] IS NULL OR id IN (SELECT unnest($10)) OR project_id IN (SELECT unnest($10)))
           )
           SELECT (SELECT count(*) FROM matching) AS "total!",
                  ARRAY(SELECT id FROM matching ORDER BY lower(name) LIMIT $3 OFFSET $4) AS "ids!""#,
        organization.id.uuid(),
        filter.search.trim(),
        page.size,
        page.offset(),
        filter.pattern.as_ref().map(like),
        filter.project.map(ProjectId::uuid),
        &filter.with_tags,
        Json(&filter.with_values) as _,
        &filter.without_tags,
        granted.as_deref(),
    );
    let found = found.fetch_one(&mut *db).await?;
    Ok(Paged { items: actor.sift(load(&mut db, &found.ids).await?), page, total: found.total })
}

/// Those of `ids` that the actor may see, in that order.
pub async fn find_all(app: &App, actor: &Actor, ids: &[WorkspaceId]) -> Result<Vec<Permitted<Workspace>>> {
    sift(&mut *app.db.acquire().await?, actor, ids).await
}

pub(crate) async fn sift(tx: &mut Tx, actor: &Actor, ids: &[WorkspaceId]) -> Result<Vec<Permitted<Workspace>>> {
    Ok(actor.sift(load(tx, &ids.iter().map(|id| id.uuid()).collect::<Vec<_>>()).await?))
}

/// The workspaces named in a list that a person typed, with commas or spaces.
pub async fn find_named(app: &App, actor: &Actor, organization: &str, list: &str) -> Result<Vec<WorkspaceId>> {
    let mut ids = Vec::new();
    for name in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty()) {
        ids.push(match super::find_by_name(app, actor, organization, name).await {
            Err(Error::NotFound(_)) => return Err(Error::invalid("", format!("There is no workspace {name}."))),
            found => found?.id,
        });
    }
    Ok(ids)
}

/// Checks that all of `ids` are the organization's.
pub(crate) async fn require_own(tx: &mut Tx, organization: OrganizationId, ids: &[WorkspaceId]) -> Result<Vec<Uuid>> {
    let uuids: Vec<_> = ids.iter().map(|id| id.uuid()).collect();
    let own = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE id = ANY($2) AND organization_id = $1 AND deleted_at IS NULL",
        organization.uuid(),
        &uuids
    );
    let own = own.fetch_all(tx).await?;
    if ids.iter().all(|id| own.contains(id)) { Ok(uuids) } else { Err(Error::NotFound("workspace")) }
}
