//! Workspaces: one folder of one repository, with its variables, state and queue of runs.

mod deletion;
mod settings;

pub(crate) use deletion::purge_deleted;
pub use deletion::{RESTORABLE_DAYS, delete, find_deleted, list_deleted, restore};
use furrow_model::ids::{OrganizationId, PoolId, RunId, StateVersionId, WorkspaceId};
use furrow_model::lifecycle::RunStatus;
use furrow_model::{Engine, Source, StateBackend, WorkingDirectory};
pub use settings::{Changes, SourceChanges, create, update};
use uuid::Uuid;

use crate::access::{Actor, Permitted};
use crate::locks::{self, Lock};
use crate::organizations::Organization;
use crate::{App, Error, Page, Paged, Result, Time, Tx};

#[derive(Clone, Debug)]
pub struct Workspace {
    pub id: WorkspaceId,
    pub organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    pub engine: Engine,
    /// A version or a constraint. Empty leaves the choice to the repository.
    pub engine_version: String,
    pub terragrunt: bool,
    /// `None` for the servers' local executors.
    pub pool: Option<PoolId>,
    pub source: Option<Source>,
    pub working_directory: WorkingDirectory,
    pub state_backend: Option<StateBackend>,
    pub auto_apply: bool,
    pub allow_destroy_plan: bool,
    /// The latest run that was allowed to apply.
    pub current_run: Option<(RunId, RunStatus)>,
    pub state_version: Option<StateVersionId>,
    /// `None` when the engine encrypted the state.
    pub resources: Option<i64>,
    pub lock: Option<Lock>,
    pub created_at: Time,
    pub updated_at: Time,
    pub deleted_at: Option<Time>,
}

/// In the order of `ids`.
async fn load(tx: &mut Tx, ids: &[Uuid]) -> Result<Vec<Workspace>> {
    let rows = sqlx::query!(
        r#"SELECT w.id, w.organization_id, o.name AS organization, w.name, w.description, w.engine, w.repository,
                  w.reference, w.submodules, w.working_directory, w.state_backend, w.auto_apply, w.allow_destroy_plan,
                  w.current_run_id, r.status AS "run_status?", w.state_version_id, s.resources,
                  w.engine_version, w.terragrunt, w.pool_id, w.created_at, w.updated_at, w.deleted_at
           FROM workspaces w JOIN organizations o ON o.id = w.organization_id
           LEFT JOIN runs r ON r.id = w.current_run_id LEFT JOIN state_versions s ON s.id = w.state_version_id
           WHERE w.id = ANY($1) ORDER BY array_position($1, w.id)"#,
        ids
    );
    let rows = rows.fetch_all(&mut *tx).await?;
    let mut locks = locks::load(tx, ids).await?;
    let workspaces = rows.into_iter().map(|row| Workspace {
        id: row.id,
        organization_id: row.organization_id,
        organization: row.organization,
        name: row.name,
        description: row.description,
        engine: row.engine,
        engine_version: row.engine_version,
        terragrunt: row.terragrunt,
        pool: row.pool_id,
        source: row.repository.map(|repository| Source {
            repository,
            reference: row.reference,
            submodules: row.submodules,
        }),
        working_directory: row.working_directory,
        state_backend: row.state_backend,
        auto_apply: row.auto_apply,
        allow_destroy_plan: row.allow_destroy_plan,
        current_run: row.current_run_id.zip(row.run_status),
        state_version: row.state_version_id,
        resources: if row.state_version_id.is_some() { row.resources } else { Some(0) },
        lock: locks.remove(&row.id),
        created_at: row.created_at,
        updated_at: row.updated_at,
        deleted_at: row.deleted_at,
    });
    Ok(workspaces.collect())
}

/// Takes the row lock under which a workspace's runs, lock and state change.
pub(crate) async fn lock_row(tx: &mut Tx, id: WorkspaceId) -> Result<()> {
    sqlx::query!("SELECT id FROM workspaces WHERE id = $1 FOR NO KEY UPDATE", id.uuid()).fetch_optional(tx).await?;
    Ok(())
}

/// Takes the row lock, and reads the workspace as it is under that lock.
pub(crate) async fn for_update(tx: &mut Tx, id: WorkspaceId) -> Result<Workspace> {
    lock_row(tx, id).await?;
    let workspace = load(tx, &[id.uuid()]).await?.pop();
    workspace.filter(|workspace| workspace.deleted_at.is_none()).ok_or(Error::NotFound("workspace"))
}

pub async fn find(app: &App, actor: &Actor, id: WorkspaceId) -> Result<Permitted<Workspace>> {
    let stored = load(&mut *app.db.acquire().await?, &[id.uuid()]).await?.pop();
    actor.see("workspace", stored.filter(|workspace| workspace.deleted_at.is_none()))
}

pub async fn find_by_name(app: &App, actor: &Actor, organization: &str, name: &str) -> Result<Permitted<Workspace>> {
    let id = sqlx::query_scalar!(
        "SELECT w.id FROM workspaces w JOIN organizations o ON o.id = w.organization_id
         WHERE lower(o.name) = lower($1) AND lower(w.name) = lower($2) AND w.deleted_at IS NULL",
        organization,
        name
    );
    find(app, actor, id.fetch_optional(&app.db).await?.ok_or(Error::NotFound("workspace"))?).await
}

/// The workspaces whose name contains `search`, by name.
pub async fn list(
    app: &App,
    organization: &Permitted<Organization>,
    search: &str,
    page: Page,
) -> Result<Paged<Permitted<Workspace>>> {
    let mut db = app.db.acquire().await?;
    let found = sqlx::query!(
        r#"WITH matching AS NOT MATERIALIZED (
               SELECT id, name FROM workspaces
               WHERE organization_id = $1 AND deleted_at IS NULL AND strpos(lower(name), lower($2)) > 0
           )
           SELECT (SELECT count(*) FROM matching) AS "total!",
                  ARRAY(SELECT id FROM matching ORDER BY lower(name) LIMIT $3 OFFSET $4) AS "ids!""#,
        organization.id.uuid(),
        search.trim(),
        page.size,
        page.offset(),
    );
    let found = found.fetch_one(&mut *db).await?;
    Ok(Paged { items: organization.extend_to(load(&mut db, &found.ids).await?), page, total: found.total })
}
