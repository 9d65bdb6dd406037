//! The rules of the `http` state backend, for Furrow's own jobs and for engines that run elsewhere.
//!
//! Invariant: nothing here answers "not found". An engine treats that as an empty state, and would create everything
//! again.

use furrow_model::ids::{StateVersionId, WorkspaceId};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::audit::AuditEntry;
use furrow_platform::database::BEGIN_WITH_GENERIC_PLANS;
use furrow_platform::signing::Purpose;
use furrow_platform::storage::{Body, Download};
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::accounts;
use furrow_tenancy::workspaces::state_lock::{Lock, LockKind};
use furrow_tenancy::workspaces::{self, Workspace};

use super::uploads::require_state_in_furrow;
use super::write::{self, Received, WRITE, Write};
use super::{READ, StateVersion, load_one, sharing};
use crate::dependencies::{planned, reads};
use crate::jobs::JobAccess;
use crate::{Runs, locks};

/// Replaces the organization's name in a URL that addresses a workspace by its id, so that a rename cannot break it.
pub const BY_ID: &str = "-";

pub enum Client {
    Job(JobAccess),
    /// A job that reads the state of another workspace.
    Consumer(WorkspaceId, JobAccess),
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
    /// Identifies the client and its workspace. For a job, the organization [`BY_ID`] with a name that is not an id
    /// means the job's own workspace.
    pub async fn authenticate(
        app: &Runs,
        token: &str,
        organization: &str,
        name: &str,
        visit: &ClientInfo,
    ) -> Result<Self> {
        match JobAccess::verify(app, Purpose::JobState, token).await {
            Ok(job)
                if organization == BY_ID && name.parse().ok().is_none_or(|id: WorkspaceId| id == job.workspace_id) =>
            {
                Ok(Self::Job(job))
            }
            Ok(job) => {
                job.require_running()?;
                let producer = sharing::producer(app, job.workspace_id, organization, name).await?;
                if producer.shares_outputs_only {
                    let why = "That workspace shares only its outputs, and not its state. Read them with tfe_outputs.";
                    return Err(Error::Forbidden(why.into()));
                }
                Ok(Self::Consumer(producer.id, job))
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

    /// Records a job's read of another workspace. For a preview, returns the planned outputs that it gets in place of the
    /// state.
    async fn begin_read(&self, app: &Runs) -> Result<Option<(planned::Input, JobAccess)>> {
        let &Self::Consumer(source, job) = self else { return Ok(None) };
        reads::record(app, job, source, false).await?;
        Ok(planned::inputs(app, job, Some(source)).await?.pop().map(|input| (input, job)))
    }

    /// The id and the serial of the state that this client sees.
    pub async fn current(&self, app: &Runs) -> Result<Option<(StateVersionId, i64)>> {
        Ok(match self.begin_read(app).await? {
            Some((input, _)) => Some((input.planned_by.uuid().into(), 1)),
            None => self.version(app).await?.map(|version| (version.id, version.serial)),
        })
    }

    async fn version(&self, app: &Runs) -> Result<Option<StateVersion>> {
        let id = match self {
            Self::Consumer(id, _) => {
                sqlx::query_scalar!("SELECT state_version_id FROM workspaces WHERE id = $1", id.uuid())
                    .fetch_one(&app.db)
                    .await?
            }
            Self::User(workspace) => workspace.require(Action::ReadState).map(|()| workspace.state_version)?,
            Self::Job(job) => {
                job.require_running_or_lost_apply()?;
                let versions = sqlx::query!(
                    "SELECT r.state_version_id AS pinned, w.state_version_id AS current
                     FROM runs r JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1",
                    job.run_id.uuid()
                );
                let versions = versions.fetch_one(&app.db).await?;
                // An engine reads the state again before it writes a workspace's first one. A lost apply must get past
                // that read, so that its state becomes a recovery candidate.
                if job.require_running().is_err() {
                    return versions.pinned.map_or(Ok(None), |_| Err(Error::JobEnded));
                }
                if job.kind == StepKind::Plan { versions.pinned } else { versions.current }
            }
        };
        load_one(&mut *app.db.acquire().await?, id).await
    }

    pub async fn read(&self, app: &Runs) -> Result<Option<Download>> {
        if let Some((input, job)) = self.begin_read(app).await? {
            let lineage = input.planned_by;
            let outputs = serde_json::to_string(&planned::without_ids(input.read(app, job).await?));
            let outputs = outputs.map_err(|error| Error::internal("Cannot write the outputs", error))?;
            let state =
                format!(r#"{{"version":4,"serial":1,"lineage":"{lineage}","outputs":{outputs},"resources":[]}}"#);
            let size = state.len() as i64;
            return Ok(Some(Download { size, body: Box::pin(futures::stream::once(async { Ok(state.into()) })) }));
        }
        match self.version(app).await? {
            Some(version) => version.open(app, self.audit(READ)).await.map(Some),
            None => Ok(None),
        }
    }

    fn audit(&self, action: &str) -> AuditEntry {
        match self {
            Self::Job(JobAccess { run_id: run, .. }) | Self::Consumer(_, JobAccess { run_id: run, .. }) => {
                AuditEntry::by_run(*run, self.workspace_id(), action)
            }
            Self::User(workspace) => workspace.audit(action),
        }
    }

    pub async fn write(&self, app: &Runs, lock_id: Option<&str>, md5: Option<&[u8]>, body: Body) -> Result<()> {
        match self {
            Self::Job(job) => job.require_apply().and_then(|()| job.require_running_or_lost_apply())?,
            Self::Consumer(..) => return Err(Error::Forbidden(READ_ONLY.into())),
            Self::User(workspace) => workspace.require(Action::WriteState)?,
        }
        let state = Received::from_body(app, body, md5).await?;
        let mut tx = app.db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?;
        let mut write = Write {
            imported: None,
            audit_entry: self.audit(WRITE),
            reserved_id: None,
            run: None,
            user: None,
            note: String::new(),
            force: false,
            conflict: None,
        };
        let locked = match self {
            Self::Consumer(..) => return Err(Error::Forbidden(READ_ONLY.into())),
            Self::Job(job) => {
                let locked = workspaces::for_update(&mut tx, job.workspace_id).await?;
                write.run = Some(job.run_id);
                if job.locked(&mut tx).await?.require_running().is_err() {
                    write.conflict = Some("It arrived after its apply was given up for lost.".into());
                }
                locked
            }
            Self::User(workspace) => {
                let locked = workspaces::for_update(&mut tx, workspace.id).await?;
                let user = workspace.actor().id;
                (write.user, write.note) = (Some(user), "Written through the http backend".into());
                write.conflict = match (&locked.lock, lock_id) {
                    _ if let Err(unused) = require_state_in_furrow(&locked) => Some(unused.to_string()),
                    (None, None) => None,
                    (None, Some(_)) => Some("Its writer's lock has been released.".into()),
                    (Some(lock), Some(_))
                        if lock.engine_lock_id.as_deref() == lock_id && lock.user_id == Some(user) =>
                    {
                        None
                    }
                    (Some(lock), None) if lock.is_releasable_by(user) => None,
                    (Some(lock), _) => Some(lock.conflict().to_string()),
                };
                locked
            }
        };
        write::commit(app, tx, &locked, state, write).await.map(drop)
    }

    /// Takes the lock, or returns the existing lock that prevents it. A job's engine shares the lock of its run.
    pub async fn lock(&self, app: &Runs, lock_id: &str, reason: &str) -> Result<Option<Lock>> {
        match self {
            Self::Job(job) => job.require_running().map(|()| None),
            Self::Consumer(..) => Err(Error::Forbidden(READ_ONLY.into())),
            Self::User(_) if lock_id.is_empty() || lock_id.len() > 256 => {
                Err(Error::invalid("ID", "A lock needs an ID of at most 256 bytes."))
            }
            Self::User(workspace) => {
                // The lock is refused, so that an engine does not apply and then fail to save its state.
                require_state_in_furrow(workspace).map_err(|unused| Error::invalid("", unused.to_string()))?;
                locks::try_lock(app, workspace, Some(lock_id), reason).await
            }
        }
    }

    /// Releases an engine's lock. `lock_id` is `None` for Terraform's `force-unlock`, which sends no id.
    pub async fn unlock(&self, app: &Runs, lock_id: Option<&str>) -> Result<()> {
        let Self::User(workspace) = self else { return Ok(()) };
        if lock_id.is_none() {
            workspace.require(Action::ForceUnlock)?;
        }
        // The id alone does not prove ownership, because anyone who is refused the lock is sent its id.
        let is_mine = |lock: &Lock| {
            let may_break = lock.user_id == Some(workspace.actor().id) || workspace.allows(Action::ForceUnlock);
            may_break
                && lock.kind == LockKind::Engine
                && (lock_id.is_none() || lock.engine_lock_id.as_deref() == lock_id)
        };
        locks::release(app, workspace, false, is_mine).await.map(drop)
    }
}
