//! Writes state. Every new current state of a workspace goes through [`commit`].

use std::sync::{Arc, Mutex, PoisonError};

use furrow_model::ids::{BlobId, RunId, StateVersionId, UserId};
use furrow_model::state::{Summary, copy_with_serial};
use furrow_model::tasks::Task;
use furrow_platform::audit::AuditEntry;
use furrow_platform::storage::{Blob, Body};
use furrow_platform::{Error, Result, Tx, tasks};
use furrow_tenancy::variables::secrets;
use furrow_tenancy::workspaces::WorkspaceForUpdate;
use futures::{StreamExt, TryStreamExt};
use md5::{Digest, Md5};
use sqlx::PgTransaction;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{StateVersion, load_one, outputs, recovery};
use crate::Runs;
use crate::dependencies::output_changes;

pub(super) const WRITE: &str = "state.write";
pub const MAX_STATE_BYTES: u64 = 512 << 20;

/// A state that is in the blob store, but is not yet a state version.
pub(super) struct Received {
    pub blob: Blob,
    pub summary: Summary,
}

impl Received {
    pub(super) async fn from_body(app: &Runs, body: Body, md5: Option<&[u8]>) -> Result<Self> {
        let digest = Arc::new(Mutex::new(Md5::new()));
        let feed = digest.clone();
        let body = body.inspect_ok(move |piece| feed.lock().unwrap_or_else(PoisonError::into_inner).update(piece));
        let blob = app.blobs.write(body.boxed(), "state", MAX_STATE_BYTES).await?;
        let digest = digest.lock().unwrap_or_else(PoisonError::into_inner).finalize_reset();
        if md5.is_some_and(|md5| md5 != digest.as_slice()) {
            return Err(Error::invalid("md5", "The state does not match its MD5 checksum. Send it again."));
        }
        // The summary is read from the stored blob, which also proves that the blob is readable.
        let reader = app.blobs.blocking_reader(blob.id).await?;
        match tokio::task::spawn_blocking(|| Summary::read(reader)).await? {
            Ok(summary) => Ok(Self { blob, summary }),
            Err(error) if error.is_io() => Err(Error::Unavailable(format!("The state cannot be read back: {error}."))),
            Err(error) => Err(Error::invalid(
                "state",
                format!(
                    "This is not a state file: {error}. Use the output of `tofu state pull`, saved as plain UTF-8."
                ),
            )),
        }
    }

    /// Copies a stored state, and sets the copy's serial to `raise_to` if that is given.
    ///
    /// The serial must rise because an engine detects a stale plan by the serial alone. The serial of a state that the
    /// engine encrypted cannot be changed.
    pub(super) async fn copy(app: &Runs, blob: BlobId, raise_to: Option<i64>) -> Result<Self> {
        let Some(serial) = raise_to else {
            return Self::from_body(app, app.blobs.read(blob).await?, None).await;
        };
        let reader = app.blobs.blocking_reader(blob).await?;
        let (writer, copy) = tokio::io::duplex(64 << 10);
        let writer = std::io::BufWriter::with_capacity(64 << 10, SyncIoBridge::new(writer));
        let copying = tokio::task::spawn_blocking(move || copy_with_serial(reader, writer, serial));
        let received = Self::from_body(app, ReaderStream::new(copy).boxed(), None).await;
        match (copying.await?, received) {
            (Err(cause), Ok(_) | Err(Error::Invalid { .. })) => Err(Error::internal("Cannot copy the state", cause)),
            (_, received) => received,
        }
    }

    pub(super) fn resources(&self) -> Option<i64> {
        (!self.summary.is_encrypted()).then_some(self.summary.resources)
    }

    fn mismatch(&self, current: &StateVersion) -> Option<String> {
        let Summary { serial, lineage, .. } = &self.summary;
        if *lineage != current.lineage {
            Some(format!("Its lineage is {lineage}, but that of the current state is {}.", current.lineage))
        } else if *serial <= current.serial {
            Some(format!("Its serial is {serial}, but the current state already has serial {}.", current.serial))
        } else {
            None
        }
    }
}

pub(super) struct Write {
    pub audit_entry: AuditEntry,
    /// The version id that the client was given before its upload, and will look up afterwards.
    pub reserved_id: Option<StateVersionId>,
    pub run: Option<RunId>,
    pub user: Option<UserId>,
    pub note: String,
    /// Skips the check of lineage and serial.
    pub force: bool,
    /// Why the client may not write at the moment, such as another owner's lock.
    pub conflict: Option<String>,
    /// For a shadow's state, its id in the source and when it was written there.
    pub imported: Option<(String, furrow_platform::Time)>,
}

/// Makes `state` current, or stores it as a recovery candidate and returns an error. Commits `tx` in both cases.
pub(super) async fn commit(
    app: &Runs,
    mut tx: PgTransaction<'_>,
    workspace: &WorkspaceForUpdate,
    state: Received,
    write: Write,
) -> Result<StateVersionId> {
    let current = load_one(&mut tx, workspace.state_version).await?;
    let same = current.as_ref().filter(|current| current.sha256 == state.blob.sha256);
    // A client repeats its write if the response was lost.
    if let Some(current) = same.filter(|current| write.reserved_id.is_none_or(|id| id == current.id)) {
        tx.commit().await?;
        return Ok(current.id);
    }
    let id = write.reserved_id.unwrap_or_else(StateVersionId::generate);
    let mut mismatch = current.as_ref().filter(|_| same.is_none()).and_then(|current| state.mismatch(current));
    let note = match current.filter(|_| write.force && mismatch.take().is_some()) {
        Some(current) => format!("{}, forced over serial {}", write.note, current.serial),
        None => write.note,
    };
    let in_shadow =
        (workspace.is_shadow && write.imported.is_none()).then(|| furrow_tenancy::imports::SHADOW_REFUSAL.to_owned());
    if let Some(reason) = in_shadow.or(write.conflict).or(mismatch) {
        let candidate = recovery::keep(&mut tx, workspace.id, &state, write.run, &reason, write.audit_entry).await?;
        tx.commit().await?;
        return Err(Error::Conflict(format!(
            "The state was not made current. {reason} It is kept as recovery candidate {candidate}."
        )));
    }
    if write.run.is_none() {
        workspace.row().record_activity(&mut tx).await?;
        // It is unknown which code this state belongs to, and a drift repair with the baseline's code would undo it.
        workspace.row().clear_baseline(&mut tx).await?;
    }
    let origin = VersionOrigin { run: write.run, user: write.user, note: &note, is_copy: false };
    let changed =
        output_changes::find(app, &mut tx, workspace.id, workspace.shown_state(), &state.summary.outputs).await?;
    insert(app, &mut tx, workspace, id, &state, origin).await?;
    output_changes::record(&mut tx, workspace.id, &changed).await?;
    // After a run, the readers are updated when that run ends.
    if write.run.is_none() && !changed.is_empty() {
        tasks::enqueue(&mut tx, workspace.organization_id, Task::UpdateReaders(workspace.id)).await?;
    }
    let mut details = serde_json::json!({"lineage": state.summary.lineage, "note": note});
    if let Some((source_id, created_at)) = write.imported {
        (details["source-id"], details["source-created-at"]) =
            (source_id.as_str().into(), serde_json::json!(created_at));
        sqlx::query!(
            "UPDATE state_versions SET source_id = $2, created_at = least($3, now()) WHERE id = $1",
            id.uuid(),
            source_id,
            created_at
        )
        .execute(&mut *tx)
        .await
        .map_err(|error| match error.as_database_error() {
            Some(it) if it.is_unique_violation() => {
                Error::Conflict("That state is here already. Another import may be running.".into())
            }
            _ => error.into(),
        })?;
    }
    workspace.row().set_state_version(&mut tx, id).await?;
    write.audit_entry.on(id, &format!("serial {}", state.summary.serial)).with(details).commit(tx).await?;
    Ok(id)
}

pub(super) struct VersionOrigin<'a> {
    pub run: Option<RunId>,
    pub user: Option<UserId>,
    pub note: &'a str,
    pub is_copy: bool,
}

/// Stores a state version with its outputs, without making it current.
pub(super) async fn insert(
    app: &Runs,
    tx: &mut Tx,
    workspace: &WorkspaceForUpdate,
    id: StateVersionId,
    state: &Received,
    origin: VersionOrigin<'_>,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO state_versions (id, workspace_id, blob_id, size, sha256, serial, lineage, engine_version, resources,
                                     run_id, created_by, note, is_copy)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        id.uuid(),
        workspace.id.uuid(),
        state.blob.id.uuid(),
        state.blob.size,
        state.blob.sha256,
        state.summary.serial,
        state.summary.lineage,
        state.summary.terraform_version,
        state.resources(),
        origin.run.map(RunId::uuid),
        origin.user.map(UserId::uuid),
        origin.note,
        origin.is_copy,
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("", "This upload address has been used. Create a new state version.".into()))?;
    let copied = state.summary.copied_secrets.iter().map(|value| secrets::from_state(value));
    secrets::remember(app, tx, workspace.id, copied.collect()).await?;
    tasks::enqueue(tx, workspace.organization_id, Task::IndexResources(workspace.id)).await?;
    outputs::store(app, tx, id, &state.summary.outputs).await
}
