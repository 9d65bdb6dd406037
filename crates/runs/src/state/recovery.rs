//! Recovery candidates are states that were written but could not become current. A person promotes or discards them.

use furrow_model::ids::{BlobId, CandidateId, RunId, WorkspaceId};
use furrow_platform::audit::AuditEntry;
use furrow_platform::storage::{Body, Download};
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result, Time, Tx};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::{self, Workspace};

use super::browse::Secrets;
use super::write::{Received, WRITE};
use super::{StateVersion, uploads};
use crate::Runs;
use crate::jobs::JobAccess;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: CandidateId,
    pub workspace_id: WorkspaceId,
    blob_id: BlobId,
    pub size: i64,
    pub serial: i64,
    pub lineage: String,
    pub resources: Option<i64>,
    pub run_id: Option<RunId>,
    pub reason: String,
    pub created_at: Time,
    pub promoted_at: Option<Time>,
}

/// Stores a refused state as a candidate. Identical states share one candidate, however often they are refused.
pub(super) async fn keep(
    tx: &mut Tx,
    workspace: WorkspaceId,
    state: &Received,
    run: Option<RunId>,
    reason: &str,
    by: AuditEntry,
) -> Result<CandidateId> {
    if let Some(run) = run {
        wake(tx, run.uuid()).await?;
    }
    let id = sqlx::query_scalar!(
        "INSERT INTO recovery_candidates (id, workspace_id, blob_id, size, sha256, serial, lineage, resources, run_id, reason)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
         ON CONFLICT (workspace_id, sha256) DO UPDATE SET promoted_at = NULL RETURNING id",
        CandidateId::generate().uuid(),
        workspace.uuid(),
        state.blob.id.uuid(),
        state.blob.size,
        state.blob.sha256,
        state.summary.serial,
        state.summary.lineage,
        state.resources(),
        run.map(RunId::uuid),
        reason,
    );
    let id = id.fetch_one(&mut *tx).await?;
    by.named("candidate.create").on(id, "").with(serde_json::json!({"reason": reason})).record(tx).await?;
    Ok(id)
}

/// Stores the `errored.tfstate` that an engine wrote when it could not reach its backend.
pub async fn offer(app: &Runs, job: JobAccess, body: Body) -> Result<()> {
    job.require_running_or_lost_apply()?;
    job.require_apply()?;
    let state = Received::from_body(app, body, None).await?;
    let reason = "The engine could not save this state, and left it as errored.tfstate.";
    let (by, mut tx) = (AuditEntry::by_run(job.run_id, job.workspace_id, WRITE), app.db.begin().await?);
    keep(&mut tx, job.workspace_id, &state, Some(job.run_id), reason, by).await?;
    Ok(tx.commit().await?)
}

/// Lists the workspace's candidates, newest first.
pub async fn list(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Vec<Permitted<Candidate>>> {
    workspace.require(Action::ReadOutputs)?;
    let candidates = sqlx::query_as!(
        Candidate,
        "SELECT id, workspace_id, blob_id, size, serial, lineage, resources, run_id, reason, created_at, promoted_at
         FROM recovery_candidates WHERE workspace_id = $1 ORDER BY created_at DESC",
        workspace.id.uuid()
    );
    Ok(workspace.extend_to(candidates.fetch_all(&app.db).await?))
}

pub async fn find(app: &Runs, actor: &Actor, id: CandidateId) -> Result<Permitted<Candidate>> {
    let missing = || Error::NotFound("recovery candidate");
    let workspace = sqlx::query_scalar!("SELECT workspace_id FROM recovery_candidates WHERE id = $1", id.uuid());
    let workspace = workspaces::find(app, actor, workspace.fetch_optional(&app.db).await?.ok_or_else(missing)?).await;
    let workspace = workspace.map_err(Error::as_missing("recovery candidate"))?;
    list(app, &workspace).await?.into_iter().find(|candidate| candidate.id == id).ok_or_else(missing)
}

pub async fn download(app: &Runs, candidate: &Permitted<Candidate>) -> Result<Download> {
    candidate.require(Action::ReadState)?;
    candidate.audit("candidate.read").on(candidate.id, "").record_alone(app).await?;
    Ok(Download { size: candidate.size, body: app.blobs.read(candidate.blob_id).await? })
}

/// The addresses of the resources that promoting a candidate would add to the state, remove from it, or give another
/// id.
pub struct Difference {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub replaced: Vec<String>,
}

/// Compares the candidate with the current state. Returns `None` if the engine encrypted either of them.
pub async fn compare(app: &Runs, candidate: &Permitted<Candidate>) -> Result<Option<Difference>> {
    candidate.require(Action::ReadState)?;
    let workspace = workspaces::find(app, candidate.actor(), candidate.workspace_id).await?;
    let Some(in_current) = super::current_instances(app, &workspace).await?.filter(|_| candidate.resources.is_some())
    else {
        return Ok(None);
    };
    candidate.audit("candidate.compare").on(candidate.id, "").record_alone(app).await?;
    let in_candidate = super::instances(app, candidate.blob_id).await?;
    let secrets = Secrets::of(app, workspace.id).await?;
    let masked = |address: &String| secrets.mask_address(address);
    let is_replaced = |address: &&String| in_current.get(*address).is_some_and(|id| *id != in_candidate[*address]);
    Ok(Some(Difference {
        added: in_candidate.keys().filter(|address| !in_current.contains_key(*address)).map(masked).collect(),
        removed: in_current.keys().filter(|address| !in_candidate.contains_key(*address)).map(masked).collect(),
        replaced: in_candidate.keys().filter(is_replaced).map(masked).collect(),
    }))
}

/// Makes the candidate the current state. A hold stays until the workspace is unlocked.
pub async fn promote(app: &Runs, candidate: &Permitted<Candidate>) -> Result<Permitted<StateVersion>> {
    candidate.require(Action::WriteState)?;
    if candidate.promoted_at.is_some() {
        return Err(Error::Conflict(
            "The candidate has been promoted already. To go back to it, roll the state back.".into(),
        ));
    }
    let workspace = workspaces::find(app, candidate.actor(), candidate.workspace_id).await?;
    let (serial, note) = (candidate.resources.map(|_| candidate.serial), format!("Promoted from {}", candidate.id));
    let version = uploads::make_current(app, &workspace, candidate.blob_id, serial, note).await?;
    sqlx::query!("UPDATE recovery_candidates SET promoted_at = now() WHERE id = $1", candidate.id.uuid())
        .execute(&app.db)
        .await?;
    Ok(version)
}

pub async fn discard(app: &Runs, candidate: &Permitted<Candidate>) -> Result<()> {
    candidate.require(Action::WriteState)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM recovery_candidates WHERE id = $1", candidate.id.uuid()).execute(&mut *tx).await?;
    candidate.audit("candidate.delete").on(candidate.id, "").commit(tx).await
}
