//! State that a person supplies: an upload, or an earlier state made current again.

use std::time::Duration;

use furrow_model::StateBackend;
use furrow_model::ids::{BlobId, StateVersionId, UserId, WorkspaceId};
use serde::{Deserialize, Serialize};

use super::write::{self, Received, WRITE, Write};
use super::{StateVersion, find, load_one};
use crate::access::{Action, Actor, Pass, Permitted};
use crate::signing::Purpose;
use crate::storage::Body;
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Tx};

/// What the sender says of a state. Each part that is given is checked.
#[derive(Default, Serialize, Deserialize)]
pub struct Declared {
    pub serial: Option<i64>,
    pub lineage: Option<String>,
    /// In hex.
    pub md5: Option<String>,
    /// Accept another lineage, or a serial that is not higher.
    pub force: bool,
    /// From a CLI under a `cloud` block, which never says when `state push` was given `-force`.
    pub may_be_forced: bool,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    id: StateVersionId,
    workspace: WorkspaceId,
    pass: Pass,
    declared: Declared,
}

/// Refuses a state that no run would ever read.
pub(super) fn require_state_in_furrow(workspace: &Workspace) -> Result<()> {
    if workspace.state_backend != Some(StateBackend::Own) || workspace.is_local {
        return Ok(());
    }
    let why = "The workspace's state-backend is own, so its runs use the code's backend and would never read this state. \
               Push the state to that backend. To move it into Furrow instead, clear state-backend first.";
    Err(Error::Conflict(why.into()))
}

fn obstacle(workspace: &Workspace, user: UserId) -> Option<String> {
    workspace.lock.as_ref().filter(|lock| !lock.yields_to(user)).map(|lock| lock.conflict().to_string())
}

pub async fn upload(
    app: &App,
    workspace: &Permitted<Workspace>,
    declared: Declared,
    body: Body,
) -> Result<Permitted<StateVersion>> {
    let id = store(app, workspace, None, declared, body).await?;
    find(app, workspace.actor(), id).await
}

/// Returns the id that the version will have, and the secret of the URL to send its bytes to.
pub fn prepare_upload(
    app: &App,
    workspace: &Permitted<Workspace>,
    declared: Declared,
) -> Result<(StateVersionId, String)> {
    workspace.require(Action::WriteState)?;
    require_state_in_furrow(workspace)?;
    let id = StateVersionId::generate();
    let ticket = Ticket { id, workspace: workspace.id, pass: workspace.actor().pass, declared };
    Ok((id, app.signer.sign(Purpose::StateUpload, ticket, Duration::from_secs(3600))))
}

pub fn check_upload(app: &App, secret: &str) -> Result<()> {
    app.signer.verify::<Ticket>(Purpose::StateUpload, secret).map(drop).map_err(|_| Error::NotFound("upload"))
}

pub async fn complete_upload(app: &App, secret: &str, body: Body) -> Result<()> {
    let ticket: Ticket = app.signer.verify(Purpose::StateUpload, secret).map_err(|_| Error::NotFound("upload"))?;
    let workspace = workspaces::find(app, &Actor::load(app, ticket.pass).await?, ticket.workspace).await?;
    store(app, &workspace, Some(ticket.id), ticket.declared, body).await.map(drop)
}

/// A push is the first write under its sender's lock. Another CLI of the same user looks no different, so nothing
/// counts as a push while one whose lock was broken may still be about to overwrite what has been written since.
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
    app: &App,
    workspace: &Permitted<Workspace>,
    announced: Option<StateVersionId>,
    declared: Declared,
    body: Body,
) -> Result<StateVersionId> {
    workspace.require(Action::WriteState)?;
    require_state_in_furrow(workspace)?;
    let md5 = declared.md5.map(|md5| hex::decode(md5.trim())).transpose();
    let md5 = md5.map_err(|_| Error::invalid("md5", "The MD5 checksum must be in hex."))?;
    let state = Received::from_body(app, body, md5.as_deref()).await?;
    if declared.serial.is_some_and(|serial| serial != state.summary.serial) {
        return Err(Error::invalid("serial", format!("The state itself has serial {}.", state.summary.serial)));
    }
    if declared.lineage.is_some_and(|lineage| lineage != state.summary.lineage) {
        return Err(Error::invalid("lineage", format!("The state itself has lineage {}.", state.summary.lineage)));
    }
    let user = workspace.actor().id;
    let mut tx = app.db.begin().await?;
    let now = workspaces::for_update(&mut tx, workspace.id).await?;
    let force = declared.force
        || declared.may_be_forced && looks_like_a_push(&mut tx, &now, user, &state.summary.lineage).await?;
    let write = Write {
        act: workspace.did(WRITE),
        announced,
        run: None,
        user: Some(user),
        note: "Uploaded".into(),
        force,
        obstacle: obstacle(&now, user),
    };
    write::commit(app, tx, &now, state, write).await
}

/// Adds a copy of `version` to the history as the current state. No infrastructure changes.
pub async fn roll_back(
    app: &App,
    workspace: &Permitted<Workspace>,
    version: &Permitted<StateVersion>,
) -> Result<Permitted<StateVersion>> {
    if version.workspace_id != workspace.id {
        return Err(Error::NotFound("state version in this workspace"));
    }
    let serial = version.resources.map(|_| version.serial);
    reinstate(
        app,
        workspace,
        version.blob_id,
        serial,
        format!("Rolled back to serial {} ({})", version.serial, version.id),
    )
    .await
}

/// Makes a stored state current. `serial` is its own, or `None` if the engine encrypted it.
pub(super) async fn reinstate(
    app: &App,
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
    if let Some(obstacle) = obstacle(&now, user) {
        return Err(Error::Conflict(obstacle));
    }
    if now.state_version != workspace.state_version {
        return Err(Error::Conflict("The state has just changed. Look at the new one, then try again.".into()));
    }
    let write = Write {
        act: workspace.did(WRITE),
        announced: None,
        run: None,
        user: Some(user),
        note,
        force: true,
        obstacle: None,
    };
    find(app, workspace.actor(), write::commit(app, tx, &now, state, write).await?).await
}
