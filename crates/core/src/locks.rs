//! A workspace has one lock, and every lock has an owner. Only its owner writes state, and runs wait for it.

use std::collections::HashMap;

use furrow_model::ids::{RunId, UserId, WorkspaceId};
use furrow_model::lifecycle::{Event, RunStatus};
use furrow_model::{Problem, ProblemCode};
use serde_json::json;
use uuid::Uuid;

use crate::access::{Action, Permitted};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Time, Tx, names, runs};

furrow_model::text_enum! {
    pub enum LockKind {
        Run = "run",
        User = "user",
        /// Taken through the `http` backend by an engine outside Furrow.
        Engine = "engine",
        /// Left by an apply whose state may be incomplete, until a person has looked.
        Hold = "hold",
    }
}

#[derive(Clone, Debug)]
pub struct Lock {
    workspace_id: WorkspaceId,
    pub kind: LockKind,
    pub run_id: Option<RunId>,
    pub user_id: Option<UserId>,
    pub username: Option<String>,
    pub engine_lock_id: Option<String>,
    pub reason: String,
    pub created_at: Time,
}

impl Lock {
    /// Worded as HCP Terraform's clients match it.
    pub fn holder(&self) -> String {
        match self.run_id {
            Some(run) => format!("Run {run}"),
            None => format!("User {}", self.username.as_deref().unwrap_or("(deleted)")),
        }
    }

    pub(crate) fn conflict(&self) -> Error {
        Error::Conflict(format!("The workspace is locked by {}. {}", self.holder(), self.reason).trim_end().into())
    }

    /// Whether `user` may release it, or write state under it, without force.
    pub fn yields_to(&self, user: UserId) -> bool {
        self.kind == LockKind::Hold || (self.kind == LockKind::User && self.user_id == Some(user))
    }
}

pub(crate) async fn load(tx: &mut Tx, workspaces: &[Uuid]) -> Result<HashMap<WorkspaceId, Lock>> {
    let locks = sqlx::query_as!(
        Lock,
        r#"SELECT l.workspace_id AS "workspace_id!", l.kind AS "kind!", l.run_id, l.user_id, u.username AS "username?",
                  l.engine_lock_id, l.reason AS "reason!", l.created_at AS "created_at!"
           FROM locks l LEFT JOIN users u ON u.id = l.user_id WHERE l.workspace_id = ANY($1)"#,
        workspaces
    );
    Ok(locks.fetch_all(tx).await?.into_iter().map(|lock| (lock.workspace_id, lock)).collect())
}

pub(crate) async fn remove(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    sqlx::query!("DELETE FROM locks WHERE workspace_id = $1", workspace.uuid()).execute(tx).await?;
    Ok(())
}

/// Takes the lock for the actor, or returns the lock that is in the way.
pub(crate) async fn try_lock(
    app: &App,
    workspace: &Permitted<Workspace>,
    engine_lock_id: Option<&str>,
    reason: &str,
) -> Result<Option<Lock>> {
    workspace.require(Action::Lock)?;
    let mut tx = app.db.begin().await?;
    if let Some(lock) = workspaces::for_update(&mut tx, workspace.id).await?.lock {
        // An engine repeats its request when the answer is lost.
        let repeated = engine_lock_id.is_some()
            && lock.engine_lock_id.as_deref() == engine_lock_id
            && lock.user_id == Some(workspace.actor().id);
        return Ok((!repeated).then_some(lock));
    }
    sqlx::query!(
        "INSERT INTO locks (workspace_id, kind, user_id, engine_lock_id, reason) VALUES ($1, $2, $3, $4, $5)",
        workspace.id.uuid(),
        if engine_lock_id.is_some() { LockKind::Engine } else { LockKind::User }.as_str(),
        workspace.actor().id.uuid(),
        engine_lock_id,
        names::prose("reason", reason)?,
    )
    .execute(&mut *tx)
    .await?;
    workspace
        .did("workspace.lock")
        .on(workspace.id, &workspace.name)
        .with(json!({"reason": reason}))
        .commit(tx)
        .await?;
    Ok(None)
}

pub async fn lock(app: &App, workspace: &Permitted<Workspace>, reason: &str) -> Result<()> {
    try_lock(app, workspace, None, reason).await?.map_or(Ok(()), |lock| Err(lock.conflict()))
}

/// Releases the lock with `force`, or if `is_mine` says so. Returns whether there was one.
pub(crate) async fn release(
    app: &App,
    workspace: &Permitted<Workspace>,
    force: bool,
    is_mine: impl FnOnce(&Lock) -> bool,
) -> Result<bool> {
    workspace.require(Action::Lock)?;
    let mut tx = app.db.begin().await?;
    let now = workspaces::for_update(&mut tx, workspace.id).await?;
    let Some(lock) = now.lock else { return Ok(false) };
    if !force && !is_mine(&lock) {
        return Err(lock.conflict());
    }
    if force && lock.kind == LockKind::User {
        sqlx::query!("UPDATE workspaces SET lock_broken_at = now() WHERE id = $1", now.id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    let ended = || {
        let detail = "The run held the workspace's lock, so it was ended. Nothing was applied.";
        let summary = format!("{} force-unlocked the workspace", workspace.actor().username);
        Some(Problem::new(ProblemCode::ForceUnlocked, summary, detail))
    };
    match now.current_run.filter(|_| lock.kind == LockKind::Run) {
        Some((run, RunStatus::Applying)) => {
            let why = format!("Run {run} is applying, and needs the lock to save its state. Cancel the run instead.");
            return Err(Error::invalid("", why));
        }
        // A plan is worth nothing once others may write the state.
        Some((run, RunStatus::Planned | RunStatus::PolicyOverride)) => {
            runs::advance(app, &mut tx, run, Event::Discard, ended()).await?
        }
        Some((run, _)) => runs::advance(app, &mut tx, run, Event::ForceCancel, ended()).await?,
        None => {
            if lock.kind == LockKind::Hold {
                runs::auto_apply::stop_runs_behind_hold(app, &mut tx, now.id).await?;
            }
            remove(&mut tx, now.id).await?;
            runs::start_next(app, &mut tx, now.id).await?;
        }
    }
    let is_forced = lock.kind != LockKind::Hold && lock.user_id != Some(workspace.actor().id);
    let act = workspace.did(if is_forced { "workspace.force-unlock" } else { "workspace.unlock" });
    act.on(workspace.id, &workspace.name).with(json!({"holder": lock.holder(), "kind": lock.kind})).commit(tx).await?;
    Ok(true)
}

/// With `force`, releases anyone's lock, and ends the run that holds it.
pub async fn unlock(app: &App, workspace: &Permitted<Workspace>, force: bool) -> Result<()> {
    if force {
        workspace.require(Action::ForceUnlock)?;
    }
    let released = release(app, workspace, force, |lock| lock.yields_to(workspace.actor().id)).await?;
    if released { Ok(()) } else { Err(Error::Conflict("The workspace is already unlocked.".into())) }
}
