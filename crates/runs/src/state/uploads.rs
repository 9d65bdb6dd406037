//! State that a person supplies: an upload, or an earlier state made current again.

use std::time::Duration;

use furrow_model::ids::{BlobId, StateVersionId, UserId, WorkspaceId};
use furrow_platform::signing::Purpose;
use furrow_platform::storage::Body;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::access::{Action, Actor, ActorCredential, Permitted};
use furrow_tenancy::workspaces::{self, Workspace};
use serde::{Deserialize, Serialize};

use super::write::{self, Received, WRITE, Write};
use super::{StateVersion, find, load_one};
use crate::Runs;

/// What the sender declares about a state. Each value that is given is checked against the state.
#[derive(Default, Serialize, Deserialize)]
pub struct Declared {
    pub lineage: Option<String>,
    /// The MD5 checksum in hex.
    pub md5: Option<String>,
    /// Whether to accept another lineage, or a serial that is not higher.
    pub force: bool,
    /// Whether the upload is from a CLI with a `cloud` block, which does not report that `state push` had `-force`.
    pub may_be_forced: bool,
    /// For a shadow's state, its id in the source and when it was written there.
    pub imported: Option<(String, furrow_platform::Time)>,
}

#[derive(Serialize, Deserialize)]
struct UploadTicket {
    id: StateVersionId,
    workspace: WorkspaceId,
    credential: ActorCredential,
    declared: Declared,
}

/// Fails if the workspace's runs use the code's own backend, and so would never read a state that Furrow stores.
pub(super) fn require_state_in_furrow(workspace: &Workspace) -> Result<()> {
    if !workspace.uses_own_backend() {
        return Ok(());
    }
    let why = "The workspace's state-backend is own, so its runs use the code's backend and would never read this state. \
               Push the state to that backend. To have Furrow keep it, use Move state here.";
    Err(Error::Conflict(why.into()))
}

fn lock_conflict(workspace: &Workspace, user: UserId) -> Option<String> {
    workspace.lock.as_ref().filter(|lock| !lock.is_releasable_by(user)).map(|lock| lock.conflict().to_string())
}

pub async fn upload(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    declared: Declared,
    body: Body,
) -> Result<Permitted<StateVersion>> {
    let id = store(app, workspace, None, declared, body).await?;
    find(app, workspace.actor(), id).await
}

/// Returns the id that the version will have, and the secret part of its upload URL.
pub fn prepare_upload(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    declared: Declared,
) -> Result<(StateVersionId, String)> {
    workspace.require(Action::WriteState)?;
    require_state_in_furrow(workspace)?;
    let id = StateVersionId::generate();
    let ticket = UploadTicket { id, workspace: workspace.id, credential: workspace.actor().credential, declared };
    Ok((id, app.signer.sign(Purpose::StateUpload, ticket, Duration::from_secs(3600))))
}

pub fn check_upload(app: &Runs, secret: &str) -> Result<()> {
    app.signer.verify::<UploadTicket>(Purpose::StateUpload, secret).map(drop).map_err(|_| Error::NotFound("upload"))
}

pub async fn complete_upload(app: &Runs, secret: &str, body: Body) -> Result<()> {
    let ticket: UploadTicket =
        app.signer.verify(Purpose::StateUpload, secret).map_err(|_| Error::NotFound("upload"))?;
    let workspace = workspaces::find(app, &Actor::load(app, ticket.credential).await?, ticket.workspace).await?;
    store(app, &workspace, Some(ticket.id), ticket.declared, body).await.map(drop)
}

/// Guesses whether an upload comes from `state push`, which is the first write under its sender's lock.
///
/// A CLI of the same user whose lock was broken looks the same, and would overwrite what has been written since. So for
/// a day after a lock was broken, no upload of the same lineage counts as a push if the state has changed since then.
async fn looks_like_a_push(tx: &mut Tx, workspace: &Workspace, user: UserId, lineage: &str) -> Result<bool> {
    let Some(lock) = workspace.lock.as_ref().filter(|lock| lock.user_id == Some(user)) else { return Ok(false) };
    let suspect = sqlx::query!(
        "SELECT w.id FROM workspaces w JOIN state_versions s ON s.id = w.state_version_id
         WHERE w.id = $1 AND (s.created_at > $2
             OR s.lineage = $3 AND s.created_at > w.lock_broken_at AND w.lock_broken_at > now() - interval '1 day')",
        workspace.id.uuid(),
        lock.created_at,
        lineage,
    );
    Ok(suspect.fetch_optional(tx).await?.is_none())
}

async fn store(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    reserved_id: Option<StateVersionId>,
    declared: Declared,
    body: Body,
) -> Result<StateVersionId> {
    workspace.require(Action::WriteState)?;
    if declared.imported.is_some() {
        workspace.require(Action::ManageOrganization)?;
    }
    require_state_in_furrow(workspace)?;
    let md5 = declared.md5.map(|md5| hex::decode(md5.trim())).transpose();
    let md5 = md5.map_err(|_| Error::invalid("md5", "The MD5 checksum must be in hex."))?;
    let state = Received::from_body(app, body, md5.as_deref()).await?;
    if declared.lineage.is_some_and(|lineage| lineage != state.summary.lineage) {
        return Err(Error::invalid("lineage", format!("The state itself has lineage {}.", state.summary.lineage)));
    }
    let user = workspace.actor().id;
    let mut tx = app.db.begin().await?;
    let now = workspaces::for_update(&mut tx, workspace.id).await?;
    if declared.imported.as_ref().is_some_and(|(id, _)| !now.is_shadow || id.len() > 200) {
        return Err(Error::Conflict("Only a shadow takes a state with a source-id, of at most 200 bytes.".into()));
    }
    let force = declared.force
        || declared.may_be_forced && looks_like_a_push(&mut tx, &now, user, &state.summary.lineage).await?;
    let write = Write {
        audit_entry: workspace.audit(WRITE),
        reserved_id,
        run: None,
        user: Some(user),
        note: if declared.imported.is_some() { "Imported" } else { "Uploaded" }.into(),
        imported: declared.imported,
        force,
        conflict: lock_conflict(&now, user),
    };
    write::commit(app, tx, &now, state, write).await
}

/// Adds a copy of `version` to the history as the current state. This changes no infrastructure.
pub async fn roll_back(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    version: &Permitted<StateVersion>,
) -> Result<Permitted<StateVersion>> {
    if version.workspace_id != workspace.id || version.is_copy {
        return Err(Error::NotFound("state version in this workspace"));
    }
    let serial = version.resources.map(|_| version.serial);
    make_current(
        app,
        workspace,
        version.blob_id,
        serial,
        format!("Rolled back to serial {} ({})", version.serial, version.id),
    )
    .await
}

/// Makes a stored state current. `serial` is that state's serial, or `None` if the engine encrypted it.
pub(super) async fn make_current(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    blob: BlobId,
    serial: Option<i64>,
    note: String,
) -> Result<Permitted<StateVersion>> {
    workspace.require(Action::WriteState)?;
    require_state_in_furrow(workspace)?;
    let user = workspace.actor().id;
    let current = load_one(&mut *app.db.acquire().await?, workspace.state_version).await?;
    let raise_to = serial.zip(current).filter(|(own, current)| *own <= current.serial).map(|(_, now)| now.serial + 1);
    let state = Received::copy(app, blob, raise_to).await?;

    let mut tx = app.db.begin().await?;
    let now = workspaces::for_update(&mut tx, workspace.id).await?;
    if let Some(conflict) = lock_conflict(&now, user) {
        return Err(Error::Conflict(conflict));
    }
    if now.state_version != workspace.state_version {
        return Err(Error::Conflict("The state has just changed. Look at the new one, then try again.".into()));
    }
    let write = Write {
        audit_entry: workspace.audit(WRITE),
        reserved_id: None,
        imported: None,
        run: None,
        user: Some(user),
        note,
        force: true,
        conflict: None,
    };
    find(app, workspace.actor(), write::commit(app, tx, &now, state, write).await?).await
}
