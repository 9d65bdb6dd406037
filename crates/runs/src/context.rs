//! What this crate needs from a running server: its settings, and the hooks into the crates that depend on it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use furrow_model::ids::{ChangeSetId, OrganizationId, RunId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::origin::Origin;
use furrow_platform::batches::BatchesByType;
use furrow_platform::{Result, Tx};
use furrow_tenancy::Tenancy;
use furrow_tenancy::workspaces::RowLock;

/// The context that this crate's operations take. It is cheap to clone, and dereferences to [`Tenancy`].
#[derive(Clone)]
pub struct Runs {
    pub tenancy: Tenancy,
    pub run_settings: Arc<RunSettings>,
    pub hooks: Arc<dyn RunHooks>,
    pub(crate) batches: BatchesByType,
}

impl Runs {
    pub fn new(tenancy: Tenancy, run_settings: Arc<RunSettings>, hooks: Arc<dyn RunHooks>) -> Self {
        Self { tenancy, run_settings, hooks, batches: BatchesByType::default() }
    }
}

impl Deref for Runs {
    type Target = Tenancy;

    fn deref(&self) -> &Tenancy {
        &self.tenancy
    }
}

#[derive(Clone)]
pub struct RunSettings {
    /// How long an interrupted engine has before it is killed.
    pub cancel_grace: Duration,
    pub queue_timeout: Duration,
    pub plan_timeout: Duration,
    pub apply_timeout: Duration,
    pub retention: Retention,
    /// How long a workload identity token is valid.
    pub identity_lifetime: Duration,
    /// The registries whose providers executors fetch through this server's mirror.
    pub mirrored_registries: Vec<String>,
}

/// How long each kind of data is kept after its run has ended. `None` sets no limit.
#[derive(Clone, Copy)]
pub struct Retention {
    pub runs: Option<Duration>,
    pub logs: Option<Duration>,
    pub plans: Option<Duration>,
    pub uploads: Option<Duration>,
}

/// Lets the crates above this one act on a run inside the transaction that changes it.
///
/// The workspace's row is locked during each call, so a hook must not wait for anything but the database. For any other
/// work it must queue a task.
#[async_trait::async_trait]
pub trait RunHooks: Send + Sync {
    /// Called when the executor has reported which commit the run uses.
    async fn commit_checked_out(&self, runs: &Runs, tx: &mut Tx, row: RowLock, run: RunId) -> Result<()>;

    /// Called when a plan has finished, before the status changes. Returns a reason if the run must not auto-apply.
    async fn review_plan(
        &self,
        runs: &Runs,
        tx: &mut Tx,
        row: RowLock,
        run: RunId,
        origin: Origin,
    ) -> Result<Option<String>>;

    /// Called when a plan has finished that changes outputs of a workspace with readers, before the status changes.
    async fn outputs_planned(&self, runs: &Runs, tx: &mut Tx, row: RowLock, run: RunId) -> Result<()>;

    /// Called when there is news of one of the change set's runs, other than its status.
    async fn change_set_changed(&self, tx: &mut Tx, set: ChangeSetId) -> Result<()>;

    /// Called when a user overrides the run's failed policies, before the status changes.
    async fn policies_overridden(&self, tx: &mut Tx, run: RunId, username: &str, reason: &str) -> Result<()>;

    /// Called when a user overrides the run's failed tasks, before the status changes.
    async fn tasks_overridden(&self, tx: &mut Tx, run: RunId, username: &str) -> Result<()>;

    /// Asks the git host again about a pull request whose run is about to apply, and stores what the apply gate needs.
    /// Unlike the others, it is called outside any transaction.
    async fn read_apply_requirements(&self, runs: &Runs, run: RunId) -> Result<()>;

    /// Called when a run is created and after each of its events, even one that leaves the status unchanged.
    async fn status_changed(&self, runs: &Runs, tx: &mut Tx, change: &StatusChange) -> Result<()>;
}

pub struct StatusChange {
    pub row: RowLock,
    pub organization: OrganizationId,
    pub run: RunId,
    /// `None` for a new run. It equals `to` after an event that leaves the status as it is, such as a first approval.
    pub from: Option<RunStatus>,
    pub to: RunStatus,
    pub origin: Origin,
    pub plan_only: bool,
    pub change_set: Option<ChangeSetId>,
    /// If this is false, the workspace has no notifications, so a hook can skip the query for them.
    pub may_notify: bool,
    /// Whether a stage of its run tasks has not passed. This too lets a hook skip a query.
    pub has_open_task_stages: bool,
    /// Whether some of the effects of its plan on other workspaces are pending.
    pub has_pending_effects: bool,
    /// Whether a plan in another workspace removes an output that this workspace uses.
    pub uses_removed_outputs: bool,
}

impl StatusChange {
    pub fn is_new_status(&self) -> bool {
        self.from != Some(self.to)
    }
}
