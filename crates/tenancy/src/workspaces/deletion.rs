//! Deleted workspaces. They are only hidden at first, because a state may be the only record of what was created.

use furrow_model::ids::WorkspaceId;
use furrow_platform::audit::AuditEntry;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result};

use super::{Workspace, load};
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted};
use crate::organizations::Organization;

pub const RESTORABLE_DAYS: i32 = 30;

pub async fn list_deleted(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Workspace>>> {
    organization.require(Action::ManageOrganization)?;
    let mut db = app.db.acquire().await?;
    let ids = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE organization_id = $1 AND deleted_at IS NOT NULL ORDER BY deleted_at DESC",
        organization.id.uuid()
    );
    let ids: Vec<_> = ids.fetch_all(&mut *db).await?.into_iter().map(WorkspaceId::uuid).collect();
    Ok(organization.actor().filter_visible(load(&mut db, &ids).await?))
}

pub async fn find_deleted(app: &Tenancy, actor: &Actor, id: WorkspaceId) -> Result<Permitted<Workspace>> {
    let stored = load(&mut *app.db.acquire().await?, &[id.uuid()]).await?.pop();
    actor.see(stored.filter(|workspace| workspace.deleted_at.is_some())).map_err(Error::as_missing("deleted workspace"))
}

pub async fn purge_deleted(app: &Tenancy) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let expired = sqlx::query!(
        "SELECT id, name, organization_id, project_id FROM workspaces WHERE deleted_at < now() - make_interval(days => $1) FOR UPDATE",
        RESTORABLE_DAYS
    );
    for it in expired.fetch_all(&mut *tx).await? {
        let scope = Scope::workspace(it.organization_id, it.project_id, it.id);
        AuditEntry::by_server("workspace.purge").within(scope).on(it.id, &it.name).record(&mut tx).await?;
        sqlx::query!("DELETE FROM workspaces WHERE id = $1", it.id.uuid()).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}
