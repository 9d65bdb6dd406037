//! Pauses automatic applies after a restore, until an administrator resumes them. A backup lacks whatever was applied
//! or canceled after it was made.

use furrow_model::ids::WorkspaceId;
use furrow_platform::{Result, Time, installation};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::{self, Workspace};

use crate::App;

pub struct Restore {
    /// `None` if the installation has never been restored.
    pub restored_at: Option<Time>,
    pub awaits_resume: bool,
}

pub async fn status(app: &App, actor: &Actor) -> Result<Restore> {
    actor.site().require(Action::ManageSite)?;
    Ok(sqlx::query_as!(Restore, "SELECT restored_at, awaits_resume FROM installation").fetch_one(&app.db).await?)
}

/// Whether automatic applies are paused. This checks no right, since every member is shown a notice about the pause.
pub async fn is_awaited(app: &App) -> Result<bool> {
    Ok(sqlx::query_scalar!("SELECT awaits_resume FROM installation").fetch_one(&app.db).await?)
}

/// Lists the workspaces in which a schedule or an auto-destroy may destroy resources without a confirmation. Such a
/// destroy may have been canceled after the backup was made.
pub async fn planned_destroys(app: &App, actor: &Actor) -> Result<Vec<Permitted<Workspace>>> {
    actor.site().require(Action::ManageSite)?;
    let ids = sqlx::query_scalar!(
        r#"SELECT id AS "id: WorkspaceId" FROM workspaces w WHERE deleted_at IS NULL AND (auto_destroy_at IS NOT NULL OR EXISTS (
               SELECT FROM schedules s WHERE workspace_id = w.id AND enabled AND s.auto_apply AND (operation = 'destroy' OR workflow_id IS NOT NULL)))
           ORDER BY auto_destroy_at, lower(name)"#
    );
    workspaces::find_all(app, actor, &ids.fetch_all(&app.db).await?).await
}

/// Lets new runs apply automatically again. Runs that were held back still need their confirmation.
pub async fn resume(app: &App, actor: &Actor) -> Result<()> {
    let site = actor.site();
    site.require(Action::ManageSite)?;
    let mut tx = app.db.begin().await?;
    let id = installation::record_resume(&mut tx).await?;
    site.audit("installation.resume").on(id, "").commit(tx).await
}
