//! A deleted workspace is only hidden at first, since its state may be the only record of what it made.

use furrow_model::ids::WorkspaceId;

use super::{Workspace, find, for_update, load, settings};
use crate::access::{Action, Actor, Permitted, Scope};
use crate::audit::Act;
use crate::locks::{self, LockKind};
use crate::organizations::Organization;
use crate::{App, Error, Result, Tx, names, runs};

pub const RESTORABLE_DAYS: i32 = 30;

/// Without `force`, refused while the workspace is locked or has resources.
pub async fn delete(app: &App, workspace: &Permitted<Workspace>, force: bool) -> Result<()> {
    workspace.require(Action::DeleteWorkspace)?;
    let mut tx = app.db.begin().await?;
    let now = for_update(&mut tx, workspace.id).await?;
    // A new workspace of the same name would have its cloud roles, and no rule.
    if now.required_approvals > 0 || now.workflow.is_some() {
        workspace.require(Action::ManageWorkspace)?;
    }
    if let Some(lock) = now.lock.as_ref().filter(|_| !force) {
        return Err(lock.conflict());
    }
    if !force && now.resources != Some(0) {
        let count = now.resources.map_or("its state is encrypted".to_owned(), |count| count.to_string());
        return Err(Error::Conflict(format!(
            "The workspace still manages resources ({count}). Destroy them first, or force the deletion: \
             they are then left running, and the state can be restored for {RESTORABLE_DAYS} days."
        )));
    }
    if !force {
        require_empty_own_backend(&mut tx, now.id).await?;
    }
    let unjudged = sqlx::query!(
        "SELECT id FROM recovery_candidates WHERE workspace_id = $1 AND promoted_at IS NULL AND resources IS DISTINCT FROM 0",
        now.id.uuid()
    );
    if !force && unjudged.fetch_optional(&mut *tx).await?.is_some() {
        let why =
            "The workspace has a recovery candidate with resources. Promote or discard it, or force the deletion.";
        return Err(Error::Conflict(why.into()));
    }
    sqlx::query!("UPDATE workspaces SET deleted_at = now() WHERE id = $1", now.id.uuid()).execute(&mut *tx).await?;
    runs::end_all(app, &mut tx, now.id).await?;
    attend(app, &mut tx, &now).await?;
    // A hold is a warning about the state, and comes back with it.
    if now.lock.is_some_and(|lock| lock.kind != LockKind::Hold) {
        locks::remove(&mut tx, now.id).await?;
    }
    let details = serde_json::json!({"forced": force, "resource-count": now.resources});
    workspace.did("workspace.delete").on(now.id, &now.name).with(details).commit(tx).await
}

/// Furrow cannot read the code's own backend, so it goes by what the last apply left there.
async fn require_empty_own_backend(tx: &mut Tx, id: WorkspaceId) -> Result<()> {
    let in_use = sqlx::query_scalar!(
        "SELECT w.own_backend_resources FROM workspaces w LEFT JOIN state_versions s ON s.id = w.state_version_id
         WHERE w.id = $1 AND w.own_backend_resources IS DISTINCT FROM 0
           AND (w.state_backend = 'own' OR w.own_backend_applied_at > coalesce(s.created_at, '-infinity'))",
        id.uuid()
    );
    let what = match in_use.fetch_optional(tx).await? {
        None => return Ok(()),
        Some(Some(count)) => format!("The workspace still manages resources ({count}), in the code's own backend."),
        Some(None) => {
            "The workspace may still manage resources: no apply has left the code's own backend empty.".into()
        }
    };
    Err(Error::Conflict(format!("{what} Destroy them first, or force the deletion: they are then left running.")))
}

/// Its repository may need a webhook now, or no longer.
async fn attend(app: &App, tx: &mut Tx, workspace: &Workspace) -> Result<()> {
    let Some(repository) = &workspace.repository else { return Ok(()) };
    crate::vcs::outbox::attend(app, tx, repository.id, true).await
}

pub async fn list_deleted(app: &App, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Workspace>>> {
    organization.require(Action::ManageOrganization)?;
    let mut db = app.db.acquire().await?;
    let ids = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE organization_id = $1 AND deleted_at IS NOT NULL ORDER BY deleted_at DESC",
        organization.id.uuid()
    );
    let ids: Vec<_> = ids.fetch_all(&mut *db).await?.into_iter().map(WorkspaceId::uuid).collect();
    Ok(organization.actor().sift(load(&mut db, &ids).await?))
}

pub async fn find_deleted(app: &App, actor: &Actor, id: WorkspaceId) -> Result<Permitted<Workspace>> {
    let stored = load(&mut *app.db.acquire().await?, &[id.uuid()]).await?.pop();
    actor.see(stored.filter(|workspace| workspace.deleted_at.is_some())).map_err(Error::as_missing("deleted workspace"))
}

/// Brings the workspace back with its state, variables and runs, under a new name if its own was taken since.
pub async fn restore(app: &App, deleted: &Permitted<Workspace>, name: Option<&str>) -> Result<Permitted<Workspace>> {
    deleted.require(Action::ManageOrganization)?;
    let name = names::name(name.unwrap_or(&deleted.name))?;
    let mut tx = app.db.begin().await?;
    // What fell due meanwhile must not strike the moment that it is back.
    sqlx::query!(
        "WITH stopped AS (UPDATE schedules SET enabled = false, next_at = NULL WHERE workspace_id = $1 AND next_at < now())
         UPDATE workspaces SET deleted_at = NULL, name = $2, auto_destroy_at = CASE WHEN auto_destroy_at > now() THEN auto_destroy_at END
         WHERE id = $1",
        deleted.id.uuid(),
        name
    )
        .execute(&mut *tx)
        .await
        .map_err(settings::taken(name))?;
    crate::vcs::observations::doubt(&mut tx, deleted.id).await?;
    attend(app, &mut tx, deleted).await?;
    deleted.did("workspace.restore").on(deleted.id, name).commit(tx).await?;
    find(app, deleted.actor(), deleted.id).await
}

pub(crate) async fn purge_deleted(app: &App) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let expired = sqlx::query!(
        "SELECT id, name, organization_id, project_id FROM workspaces WHERE deleted_at < now() - make_interval(days => $1) FOR UPDATE",
        RESTORABLE_DAYS
    );
    for it in expired.fetch_all(&mut *tx).await? {
        let scope = Scope::workspace(it.organization_id, it.project_id, it.id);
        Act::by_server("workspace.purge").within(scope).on(it.id, &it.name).record(&mut tx).await?;
        sqlx::query!("DELETE FROM workspaces WHERE id = $1", it.id.uuid()).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}
