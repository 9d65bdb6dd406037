//! The pause after a restore. A backup does not know what was applied or called off after it was made, so no run
//! applies by itself until an administrator has looked and resumed.

use furrow_model::ids::WorkspaceId;

use crate::access::{Action, Actor, Permitted};
use crate::workspaces::{self, Workspace};
use crate::{App, Result, Time};

pub struct Restore {
    /// `None` if the installation has never been restored.
    pub restored_at: Option<Time>,
    pub awaits_resume: bool,
}

pub async fn status(app: &App, actor: &Actor) -> Result<Restore> {
    actor.site().require(Action::ManageSite)?;
    Ok(sqlx::query_as!(Restore, "SELECT restored_at, awaits_resume FROM installation").fetch_one(&app.db).await?)
}

/// For the notice that every member gets.
pub async fn is_awaited(app: &App) -> Result<bool> {
    Ok(sqlx::query_scalar!("SELECT awaits_resume FROM installation").fetch_one(&app.db).await?)
}

/// The workspaces in which the clock will destroy resources without asking. That may have been called off after the
/// backup was made.
pub async fn planned_destroys(app: &App, actor: &Actor) -> Result<Vec<Permitted<Workspace>>> {
    actor.site().require(Action::ManageSite)?;
    let ids = sqlx::query_scalar!(
        r#"SELECT id AS "id: WorkspaceId" FROM workspaces w WHERE deleted_at IS NULL AND (auto_destroy_at IS NOT NULL OR EXISTS (
               SELECT FROM schedules s WHERE workspace_id = w.id AND enabled AND s.auto_apply AND (operation = 'destroy' OR workflow_id IS NOT NULL)))
           ORDER BY auto_destroy_at, lower(name)"#
    );
    workspaces::find_all(app, actor, &ids.fetch_all(&app.db).await?).await
}

/// Lets new runs apply by themselves again. Runs that were held back still need their confirmation.
pub async fn resume(app: &App, actor: &Actor) -> Result<()> {
    let site = actor.site();
    site.require(Action::ManageSite)?;
    let mut tx = app.db.begin().await?;
    let id =
        sqlx::query_scalar!("UPDATE installation SET awaits_resume = false RETURNING id").fetch_one(&mut *tx).await?;
    site.did("installation.resume").on(id, "").commit(tx).await
}
