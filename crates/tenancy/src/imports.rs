//! The records of imported workspaces. The client does the importing, so the server holds no credentials of the source.
//!
//! Invariant: a shadow has no run that could apply. One that has such a run cannot become a shadow, and a shadow gets none.

use furrow_model::ids::WorkspaceId;
use furrow_model::import::{Record, Status};
use furrow_model::tasks::RepositoryTask;
use furrow_platform::{Error, Result, Time, Tx};
use serde_json::json;
use sqlx::types::Json;

use crate::Tenancy;
use crate::access::{Action, Permitted};
use crate::organizations::Organization;
use crate::sources::repository_tasks;
use crate::variables::secrets;
use crate::workspaces::{self, Workspace};

pub const SHADOW_REFUSAL: &str = "The workspace is a shadow of one in another system, which is still in charge. \
    It can only plan until it is switched with `furrow import switch`.";

pub struct Import {
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub project: String,
    pub record: Json<Record>,
    /// When its state was last known to be the source's.
    pub followed_at: Option<Time>,
}

async fn load(tx: &mut Tx, owner: uuid::Uuid) -> Result<Vec<Import>> {
    let all = sqlx::query_as!(
        Import,
        r#"SELECT w.id AS workspace_id, w.name AS workspace, (SELECT name FROM projects WHERE id = w.project_id) AS "project!",
                  i.record AS "record: Json<Record>", i.followed_at
           FROM imports i JOIN workspaces w ON w.id = i.workspace_id
           WHERE (w.id = $1 OR w.organization_id = $1) AND w.deleted_at IS NULL ORDER BY lower(w.name)"#,
        owner
    );
    Ok(all.fetch_all(tx).await?)
}

pub async fn list(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Vec<Import>> {
    organization.require(Action::ManageOrganization)?;
    load(&mut *app.db.acquire().await?, organization.id.uuid()).await
}

/// Only an owner may write a record, since the client acts on it with its token for the source.
pub async fn save(
    app: &Tenancy,
    workspace: &Permitted<Workspace>,
    mut record: Record,
    previous: Option<Status>,
    is_followed: bool,
) -> Result<Import> {
    workspace.require(Action::ManageOrganization)?;
    record.check().map_err(|(field, why)| Error::invalid(field, why))?;
    if !record.comparison.differences.is_empty() {
        let secrets = secrets::in_states(app, workspace.id).await?;
        record.comparison.differences.iter_mut().for_each(|it| it.address = secrets.mask_address(&it.address));
    }
    let mut tx = app.db.begin().await?;
    let locked = workspaces::for_update(&mut tx, workspace.id).await?;
    let before = load(&mut tx, workspace.id.uuid()).await?.pop().map(|it| it.record.0);
    if before.as_ref().is_some_and(|before| !before.has_same_source(&record)) {
        return Err(Error::Conflict("The workspace was imported from somewhere else.".into()));
    }
    if let Some(before) = before.as_ref().filter(|before| previous.is_some_and(|previous| previous != before.status)) {
        return Err(Error::Conflict(format!("Another command has made the workspace {} meanwhile.", before.status)));
    }
    let is_shadow = record.status != Status::Switched;
    if is_shadow && !locked.is_shadow {
        if let Some(pull) = &locked.pull_request_lock {
            return Err(Error::Conflict(format!(
                "Pull request #{} has applied here, and the old system would undo that. Merge it, or release its lock.",
                pull.number
            )));
        }
        let open = sqlx::query!("SELECT id FROM open_runs WHERE workspace_id = $1 LIMIT 1", workspace.id.uuid());
        if locked.lock.is_some() || open.fetch_optional(&mut *tx).await?.is_some() {
            return Err(Error::Conflict(
                "The workspace is locked, or has a run that has not ended. Finish or discard it first.".into(),
            ));
        }
    }
    sqlx::query!(
        "INSERT INTO imports AS i (workspace_id, record, followed_at) VALUES ($1, $2, CASE WHEN $3 THEN now() END)
         ON CONFLICT (workspace_id) DO UPDATE SET record = $2, followed_at = CASE WHEN $3 THEN now() ELSE i.followed_at END",
        workspace.id.uuid(),
        Json(&record) as _,
        is_followed,
    )
    .execute(&mut *tx)
    .await?;
    if let Some(repository) = locked.repository.as_ref().filter(|_| is_shadow != locked.is_shadow) {
        repository_tasks::queue(&mut tx, repository.id, RepositoryTask::UpdateWebhook { recreate: false }).await?;
    }
    // Following the source saves the same record every minute, which would flood the log.
    if before.as_ref() != Some(&record) {
        let details = json!({
            "source-url": record.source_url, "status": {"from": before.map(|it| it.status), "to": record.status},
            "host-aliases": record.host_aliases, "verdict": record.comparison.verdict,
        });
        workspace.audit("workspace.import").on(workspace.id, &workspace.name).with(details).record(&mut tx).await?;
    }
    let saved = load(&mut tx, workspace.id.uuid()).await?.remove(0);
    tx.commit().await?;
    Ok(saved)
}
