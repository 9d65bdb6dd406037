//! Deletes and restores workspaces. This is in `server` because it also affects their runs, schedules and repositories.

use furrow_automation::dependencies::{links, previews};
use furrow_automation::schedules;
use furrow_model::ids::WorkspaceId;
use furrow_platform::{Error, Result, Tx, names};
use furrow_runs::{locks, runs};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::sources::repository_tasks;
use furrow_tenancy::workspaces::deletion::RESTORABLE_DAYS;
use furrow_tenancy::workspaces::state_lock::LockKind;
use furrow_tenancy::workspaces::{self, Workspace, find, for_update};

use crate::App;

/// Deletes the workspace. Without `force`, this fails while the workspace is locked, has resources, or has outputs
/// that others read.
pub async fn delete(app: &App, workspace: &Permitted<Workspace>, force: bool) -> Result<()> {
    if !force || may_force(workspace) {
        return mark_deleted(app, workspace, force).await;
    }
    mark_deleted(app, workspace, false).await.map_err(|error| match error {
        Error::Conflict(why) => {
            Error::Forbidden(format!("In this organization, only owners may force a deletion. {why}"))
        }
        error => error,
    })
}

pub fn may_force(workspace: &Permitted<Workspace>) -> bool {
    workspace.allows(if workspace.allows_force_delete { Action::DeleteWorkspace } else { Action::ManageOrganization })
}

fn require_unused(workspace: &Workspace) -> Result<()> {
    if let Some(lock) = workspace.lock.as_ref() {
        return Err(lock.conflict());
    }
    if workspace.resources != Some(0) {
        let count = workspace.resources.map_or("its state is encrypted".to_owned(), |count| count.to_string());
        return Err(Error::Conflict(format!(
            "The workspace still manages resources ({count}). Destroy them first, or force the deletion: \
             they are then left running, and the state can be restored for {RESTORABLE_DAYS} days."
        )));
    }
    Ok(())
}

/// Gives the refusals of [`delete`] that the workspace itself shows, for a preview.
pub(crate) fn require_deletable(workspace: &Permitted<Workspace>, force: bool) -> Result<()> {
    if force && may_force(workspace) { Ok(()) } else { require_unused(workspace) }
}

async fn mark_deleted(app: &App, workspace: &Permitted<Workspace>, force: bool) -> Result<()> {
    workspace.require(Action::DeleteWorkspace)?;
    let readers = links::describe_readers(app, workspace).await?;
    let mut tx = app.db.begin().await?;
    let locked = for_update(&mut tx, workspace.id).await?;
    // A new workspace with the same name would get this one's cloud roles without its freezes, approvals or workflow.
    if !locked.freezes.is_empty() && !workspace.allows(Action::ManagePolicies) {
        return Err(furrow_tenancy::access::freeze_escape_refused());
    }
    if locked.settings.required_approvals > 0 || locked.workflow.is_some() || !locked.requirements.is_empty() {
        workspace.require(Action::ManageWorkspace)?;
    }
    if !force {
        let unused = async {
            require_unused(&locked)?;
            require_empty_own_backend(&mut tx, locked.id).await
        };
        match (unused.await, readers) {
            (Err(Error::Conflict(why)), Some(readers)) => return Err(Error::Conflict(format!("{why} {readers}"))),
            (Ok(()), Some(readers)) => require_no_outputs(&mut tx, &locked, &readers).await?,
            (unused, _) => unused?,
        }
    }
    let open_candidates = sqlx::query!(
        "SELECT id FROM recovery_candidates WHERE workspace_id = $1 AND promoted_at IS NULL AND resources IS DISTINCT FROM 0",
        locked.id.uuid()
    );
    if !force && open_candidates.fetch_optional(&mut *tx).await?.is_some() {
        let why =
            "The workspace has a recovery candidate with resources. Promote or discard it, or force the deletion.";
        return Err(Error::Conflict(why.into()));
    }
    locked.row().mark_deleted(&mut tx).await?;
    runs::end_open_runs(app, &mut tx, locked.row()).await?;
    sync_repository(app, &mut tx, &locked).await?;
    previews::recheck_removals(&mut tx, locked.organization_id, locked.id).await?;
    // A hold warns that the state may be incomplete, so it is kept for when the workspace is restored.
    if locked.lock.as_ref().is_some_and(|lock| lock.kind != LockKind::Hold) {
        locks::remove(&mut tx, locked.id).await?;
    }
    let details = serde_json::json!({"forced": force, "resource-count": locked.resources});
    workspace.audit("workspace.delete").on(locked.id, &locked.name).with(details).commit(tx).await
}

pub(crate) async fn require_no_outputs(tx: &mut Tx, workspace: &Workspace, readers: &str) -> Result<()> {
    let state = workspace.shown_state().map(|id| id.uuid());
    match sqlx::query!("SELECT id FROM outputs WHERE state_version_id = $1 LIMIT 1", state).fetch_optional(tx).await? {
        Some(_) => Err(Error::Conflict(format!("{readers} Change their code first, or force the deletion."))),
        None => Ok(()),
    }
}

/// Fails if the code's own backend may hold resources. Furrow cannot read that backend, so it uses the count from the
/// last apply.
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

/// Schedules a sync of the workspace's repository, whose webhook may have to be added or removed.
pub(crate) async fn sync_repository(app: &App, tx: &mut Tx, workspace: &Workspace) -> Result<()> {
    let Some(repository) = &workspace.repository else { return Ok(()) };
    repository_tasks::schedule_sync(app, tx, repository.id, true).await
}

/// Restores the workspace with its state, variables and runs. `name` renames it, in case its old name has been taken.
pub async fn restore(app: &App, deleted: &Permitted<Workspace>, name: Option<&str>) -> Result<Permitted<Workspace>> {
    deleted.require(Action::ManageOrganization)?;
    let name = names::name(name.unwrap_or(&deleted.name))?;
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, deleted.id).await?;
    schedules::disable_overdue(&mut tx, row).await?;
    row.restore(&mut tx, name).await?;
    furrow_tenancy::workspaces::observed_paths::mark_stale(&mut tx, deleted.id).await?;
    sync_repository(app, &mut tx, deleted).await?;
    deleted.audit("workspace.restore").on(deleted.id, name).commit(tx).await?;
    find(app, deleted.actor(), deleted.id).await
}
