//! The rules of the `http` state backend, for Furrow's own jobs and for engines outside.
//!
//! Invariant: nothing here answers "not found". An engine takes that for an empty state, and would create
//! everything again.

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::StepKind;

use super::uploads::require_state_in_furrow;
use super::write::{self, Received, WRITE, Write};
use super::{READ, StateVersion, load_one, sharing};
use crate::access::{Action, Permitted, Visit};
use crate::audit::Act;
use crate::jobs::JobAccess;
use crate::locks::{self, Lock, LockKind};
use crate::signing::Purpose;
use crate::storage::{Body, Download};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, accounts};

/// Stands in place of the organization when a workspace is addressed by its id, which a rename cannot break.
pub const BY_ID: &str = "-";

pub enum Client {
    Job(JobAccess),
    /// A job that reads the state of another workspace.
    Consumer(WorkspaceId, RunId),
    User(Box<Permitted<Workspace>>),
}

pub fn never_not_found(error: Error) -> Error {
    match error {
        Error::NotFound(_) => Error::Forbidden("There is no such workspace, or you may not use its state.".into()),
        other => other,
    }
}

const READ_ONLY: &str = "A run can read the state of another workspace, but not lock or write it.";

impl Client {
    /// For a job, any name that is no id stands for its own workspace in the organization [`BY_ID`].
    pub async fn authenticate(app: &App, token: &str, organization: &str, name: &str, visit: &Visit) -> Result<Self> {
        match JobAccess::verify(app, Purpose::JobState, token).await {
            Ok(job)
                if organization == BY_ID && name.parse().ok().is_none_or(|id: WorkspaceId| id == job.workspace_id) =>
            {
                Ok(Self::Job(job))
            }
            Ok(job) => {
                job.require_running()?;
                Ok(Self::Consumer(sharing::producer(app, job.workspace_id, organization, name).await?, job.run_id))
            }
            Err(Error::Unauthenticated) => {
                let actor = accounts::authenticate(app, token, visit).await?;
                let workspace = match name.parse() {
                    Ok(id) if organization == BY_ID => workspaces::find(app, &actor, id).await,
                    _ => workspaces::find_by_name(app, &actor, organization, name).await,
                };
                Ok(Self::User(workspace.map_err(never_not_found)?.into()))
            }
            Err(other) => Err(other),
        }
    }

    pub fn workspace_id(&self) -> WorkspaceId {
        match self {
            Self::Job(job) => job.workspace_id,
            Self::Consumer(id, _) => *id,
            Self::User(workspace) => workspace.id,
        }
    }

    /// The state that this client sees.
    pub async fn version(&self, app: &App) -> Result<Option<StateVersion>> {
        let id = match self {
            Self::Consumer(id, _) => {
                sqlx::query_scalar!("SELECT state_version_id FROM workspaces WHERE id = $1", id.uuid())
                    .fetch_one(&app.db)
                    .await?
            }
            Self::User(workspace) => workspace.require(Action::ReadState).map(|()| workspace.state_version)?,
            Self::Job(job) => {
                job.require_heard()?;
                let versions = sqlx::query!(
                    "SELECT r.state_version_id AS pinned, w.state_version_id AS current
                     FROM runs r JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1",
                    job.run_id.uuid()
                );
                let versions = versions.fetch_one(&app.db).await?;
                // Before its first write an engine looks again for a state, and a lost apply must get to that write.
                if job.require_running().is_err() {
                    return versions.pinned.map_or(Ok(None), |_| Err(Error::JobEnded));
                }
                if job.kind == StepKind::Plan { versions.pinned } else { versions.current }
            }
        };
        load_one(&mut *app.db.acquire().await?, id).await
    }

    pub async fn read(&self, app: &App) -> Result<Option<Download>> {
        match self.version(app).await? {
            Some(version) => version.open(app, self.did(READ)).await.map(Some),
            None => Ok(None),
        }
    }

    fn did(&self, action: &str) -> Act {
        match self {
            Self::Job(JobAccess { run_id: run, .. }) | Self::Consumer(_, run) => {
                Act::by_run(*run, self.workspace_id(), action)
            }
            Self::User(workspace) => workspace.did(action),
        }
    }

    pub async fn write(&self, app: &App, lock_id: Option<&str>, md5: Option<&[u8]>, body: Body) -> Result<()> {
        match self {
            Self::Job(job) => job.require_apply().and_then(|()| job.require_heard())?,
            Self::Consumer(..) => return Err(Error::Forbidden(READ_ONLY.into())),
            Self::User(workspace) => workspace.require(Action::WriteState)?,
        }
        let state = Received::from_body(app, body, md5).await?;
        let mut tx = app.db.begin().await?;
        let mut write = Write {
            act: self.did(WRITE),
            announced: None,
            run: None,
            user: None,
            note: String::new(),
            force: false,
            obstacle: None,
        };
        let now = match self {
            Self::Consumer(..) => return Err(Error::Forbidden(READ_ONLY.into())),
            Self::Job(job) => {
                let now = workspaces::for_update(&mut tx, job.workspace_id).await?;
                write.run = Some(job.run_id);
                if job.locked(&mut tx).await?.require_running().is_err() {
                    write.obstacle = Some("It arrived after its apply was given up for lost.".into());
                }
                now
            }
            Self::User(workspace) => {
                let now = workspaces::for_update(&mut tx, workspace.id).await?;
                let user = workspace.actor().id;
                (write.user, write.note) = (Some(user), "Written through the http backend".into());
                write.obstacle = match (&now.lock, lock_id) {
                    _ if let Err(unused) = require_state_in_furrow(&now) => Some(unused.to_string()),
                    (None, None) => None,
                    (None, Some(_)) => Some("Its writer's lock has been released.".into()),
                    (Some(lock), Some(_))
                        if lock.engine_lock_id.as_deref() == lock_id && lock.user_id == Some(user) =>
                    {
                        None
                    }
                    (Some(lock), None) if lock.yields_to(user) => None,
                    (Some(lock), _) => Some(lock.conflict().to_string()),
                };
                now
            }
        };
        write::commit(app, tx, &now, state, write).await.map(drop)
    }

    /// Returns the lock that is in the way, if any. A job's engine joins the lock of its run.
    pub async fn lock(&self, app: &App, lock_id: &str, reason: &str) -> Result<Option<Lock>> {
        match self {
            Self::Job(job) => job.require_running().map(|()| None),
            Self::Consumer(..) => Err(Error::Forbidden(READ_ONLY.into())),
            Self::User(_) if lock_id.is_empty() || lock_id.len() > 256 => {
                Err(Error::invalid("ID", "A lock needs an ID of at most 256 bytes."))
            }
            Self::User(workspace) => {
                // Refused now, so that an engine does not apply and then fail to save its state.
                require_state_in_furrow(workspace).map_err(|unused| Error::invalid("", unused.to_string()))?;
                locks::try_lock(app, workspace, Some(lock_id), reason).await
            }
        }
    }

    /// Terraform's `force-unlock` sends no id.
    pub async fn unlock(&self, app: &App, lock_id: Option<&str>) -> Result<()> {
        let Self::User(workspace) = self else { return Ok(()) };
        if lock_id.is_none() {
            workspace.require(Action::ForceUnlock)?;
        }
        // Whoever is refused a lock is told its id, so knowing that proves nothing.
        let is_mine = |lock: &Lock| {
            let may_break = lock.user_id == Some(workspace.actor().id) || workspace.allows(Action::ForceUnlock);
            may_break
                && lock.kind == LockKind::Engine
                && (lock_id.is_none() || lock.engine_lock_id.as_deref() == lock_id)
        };
        locks::release(app, workspace, false, is_mine).await.map(drop)
    }
}
