//! The stored list of the paths that a workspace reads in its repository.

use furrow_model::code::observed::{MAX_PATHS, Paths};
use furrow_model::ids::WorkspaceId;
use furrow_platform::{Result, Time, Tx};
use sqlx::types::Json;

use super::Workspace;
use crate::Tenancy;
use crate::access::Permitted;

pub async fn of(app: &Tenancy, workspace: &Permitted<Workspace>) -> Result<Paths> {
    let paths = sqlx::query_scalar!("SELECT paths FROM observations WHERE workspace_id = $1", workspace.id.uuid());
    Ok(paths.fetch_optional(&app.db).await?.unwrap_or_default().0)
}

/// Marks the list as incomplete because the workspace's code or settings have changed. Until a plan has refreshed it,
/// every change in the repository concerns the workspace.
pub async fn mark_stale(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    sqlx::query!("SELECT FROM doubt_observations(ARRAY[$1::uuid])", workspace.uuid()).execute(tx).await?;
    Ok(())
}

/// Marks the list as stale as of `time`, so that the plan of a run that was created at that time can refresh it.
pub async fn mark_stale_as_of(tx: &mut Tx, workspace: WorkspaceId, time: Time) -> Result<()> {
    sqlx::query!(
        "UPDATE observations SET doubted_at = greatest(doubted_at, $2) WHERE workspace_id = $1",
        workspace.uuid(),
        time
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Gives the workspace an empty list if it has none.
pub async fn ensure_exists(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    sqlx::query!("INSERT INTO observations (workspace_id) VALUES ($1) ON CONFLICT DO NOTHING", workspace.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

/// `complete_as_of` is the creation time of the run, if its plan has seen all that the workspace reads. A list that is
/// too long is cut, and counts as incomplete.
pub async fn save(
    tx: &mut Tx,
    workspace: WorkspaceId,
    paths: Paths,
    complete_as_of: Option<Time>,
    lacks_apply_scripts: bool,
) -> Result<()> {
    let is_too_long = paths.len() > MAX_PATHS;
    sqlx::query!(
        "UPDATE observations SET paths = $2, observed_at = CASE WHEN $3 THEN NULL ELSE coalesce($4, observed_at) END,
            lacks_apply_scripts = $5
         WHERE workspace_id = $1",
        workspace.uuid(),
        Json(Paths::from_iter(paths.into_iter().take(MAX_PATHS))) as _,
        is_too_long,
        complete_as_of,
        lacks_apply_scripts,
    )
    .execute(tx)
    .await?;
    Ok(())
}
