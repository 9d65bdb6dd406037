//! The one way by which bytes become a workspace's current state.

use std::sync::{Arc, Mutex, PoisonError};

use furrow_model::ids::{BlobId, RunId, StateVersionId, UserId};
use furrow_model::state::{Summary, copy_with_serial};
use futures::{StreamExt, TryStreamExt};
use md5::{Digest, Md5};
use sqlx::PgTransaction;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{StateVersion, load_one, outputs, recovery};
use crate::audit::Act;
use crate::storage::{Blob, Body};
use crate::variables::secrets;
use crate::workspaces::Workspace;
use crate::{App, Error, Result};

pub(super) const WRITE: &str = "state.write";
pub const MAX_STATE_BYTES: u64 = 512 << 20;

/// A state that is safely stored, and not yet part of any history.
pub(super) struct Received {
    pub blob: Blob,
    pub summary: Summary,
}

impl Received {
    pub(super) async fn from_body(app: &App, body: Body, md5: Option<&[u8]>) -> Result<Self> {
        let digest = Arc::new(Mutex::new(Md5::new()));
        let feed = digest.clone();
        let body = body.inspect_ok(move |piece| feed.lock().unwrap_or_else(PoisonError::into_inner).update(piece));
        let blob = app.blobs.write(body.boxed(), "state", MAX_STATE_BYTES).await?;
        let digest = digest.lock().unwrap_or_else(PoisonError::into_inner).finalize_reset();
        if md5.is_some_and(|md5| md5 != digest.as_slice()) {
            return Err(Error::invalid("md5", "The state does not match its MD5 checksum. Send it again."));
        }
        // Reading it back also proves that it can be read.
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

    /// A copy of a stored state, with a serial that lets it follow `current`.
    ///
    /// An engine tells a stale plan by the serial alone. A state that the engine encrypted cannot be changed.
    pub(super) async fn copy(app: &App, blob: BlobId, raise_to: Option<i64>) -> Result<Self> {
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

    fn objection(&self, current: &StateVersion) -> Option<String> {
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
    pub act: Act,
    /// The id that the writer was promised, and will ask for.
    pub announced: Option<StateVersionId>,
    pub run: Option<RunId>,
    pub user: Option<UserId>,
    pub note: String,
    /// Skips the check of lineage and serial.
    pub force: bool,
    /// Why the writer may not write just now, if so.
    pub obstacle: Option<String>,
}

/// Makes `state` current, or keeps it as a recovery candidate, and commits either way.
///
/// `workspace` was read under its row lock in `tx`.
pub(super) async fn commit(
    app: &App,
    mut tx: PgTransaction<'_>,
    workspace: &Workspace,
    state: Received,
    write: Write,
) -> Result<StateVersionId> {
    let current = load_one(&mut tx, workspace.state_version).await?;
    let same = current.as_ref().filter(|current| current.sha256 == state.blob.sha256);
    // A client repeats its write when the answer is lost.
    if let Some(current) = same.filter(|current| write.announced.is_none_or(|id| id == current.id)) {
        tx.commit().await?;
        return Ok(current.id);
    }
    let id = write.announced.unwrap_or_else(StateVersionId::generate);
    let mut objection = current.as_ref().filter(|_| same.is_none()).and_then(|current| state.objection(current));
    let note = match current.filter(|_| write.force && objection.take().is_some()) {
        Some(current) => format!("{}, forced over serial {}", write.note, current.serial),
        None => write.note,
    };
    if let Some(reason) = write.obstacle.or(objection) {
        let candidate = recovery::keep(&mut tx, workspace.id, &state, write.run, &reason, write.act).await?;
        tx.commit().await?;
        return Err(Error::Conflict(format!(
            "The state was not made current. {reason} It is kept as recovery candidate {candidate}."
        )));
    }
    if write.run.is_none() {
        crate::workspaces::note_activity(&mut tx, workspace.id).await?;
        // Nothing says which code it belongs to, and a repair would undo it.
        sqlx::query!("UPDATE workspaces SET baseline_run_id = NULL WHERE id = $1", workspace.id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    sqlx::query!(
        "WITH version AS (
             INSERT INTO state_versions (id, workspace_id, blob_id, size, sha256, serial, lineage, engine_version,
                                         resources, run_id, created_by, note)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
         )
         UPDATE workspaces SET state_version_id = $1 WHERE id = $2",
        id.uuid(),
        workspace.id.uuid(),
        state.blob.id.uuid(),
        state.blob.size,
        state.blob.sha256,
        state.summary.serial,
        state.summary.lineage,
        state.summary.terraform_version,
        state.resources(),
        write.run.map(RunId::uuid),
        write.user.map(UserId::uuid),
        note,
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("", "This upload address has been used. Create a new state version.".into()))?;
    let copied = state.summary.copied_secrets.iter().map(|value| secrets::from_state(value));
    secrets::remember(app, &mut tx, workspace.id, copied.collect()).await?;
    outputs::store(app, &mut tx, id, &state.summary.outputs).await?;
    let details = serde_json::json!({"lineage": state.summary.lineage, "note": note});
    write.act.on(id, &format!("serial {}", state.summary.serial)).with(details).commit(tx).await?;
    Ok(id)
}
