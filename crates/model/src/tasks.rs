//! The work that servers do in the background, as it is stored in the task queue.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ids::{
    BulkActionId, DeliveryId, NotificationId, PullRequestId, RepositoryId, RunId, TaskResultId, WorkspaceId,
};
use crate::vcs::Subject;

/// A task reads what is true when it runs. Running one twice is therefore harmless, and equal ones can be merged.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Repository(RepositoryId, RepositoryTask),
    CheckPolicies(RunId),
    /// Sends a run task its request, and then waits for the deadline of its verdict.
    CallRunTask(TaskResultId),
    /// Sends the oldest notice that waits for this notification.
    Notify(NotificationId),
    /// Starts or stops the runs of the workspaces that depend on this ended run's workspace.
    StartDependents(RunId),
    /// Starts runs in the workspace's outdated readers, and those that no longer need to wait for it.
    UpdateReaders(WorkspaceId),
    /// Starts the next previews of the run's readers, and records what is known of its effects.
    PreviewReaders(RunId),
    /// Carries out a bulk action in those of its workspaces that are still pending.
    BulkAction(BulkActionId),
    /// Brings the explorer's list of the workspace's resources in line with its state.
    IndexResources(WorkspaceId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum RepositoryTask {
    /// Repeats for as long as anything tracks the repository.
    Poll,
    /// Adds or removes the webhook. With `recreate`, one that looks right is registered again too.
    #[serde(rename = "hook")]
    UpdateWebhook {
        #[serde(rename = "anew")]
        recreate: bool,
    },
    #[serde(rename = "delivery")]
    ProcessDelivery {
        id: DeliveryId,
    },
    /// Reads branches or pull requests from the host, and records a delivery if there is news.
    #[serde(rename = "look")]
    Refresh {
        subject: Subject,
    },
    /// Compares plans with those that were approved before their merge.
    #[serde(rename = "carry")]
    CarryMergeApprovals,
    /// Asks the host about a pull request's reviews and mergeability, and merges it if that is due.
    CheckPull {
        pull: PullRequestId,
        is_poll: bool,
    },
    PlanMergeQueue,
    #[serde(rename = "discover")]
    ApplyDiscoveryRules,
    /// Publishes new tags as versions of the repository's modules.
    #[serde(rename = "publish")]
    PublishModules,
    #[serde(rename = "status")]
    SendStatus {
        commit: String,
        pull: Option<PullRequestId>,
    },
    #[serde(rename = "comment")]
    SendComment {
        pull: PullRequestId,
    },
}

crate::text_enum! {
    pub enum TaskKind {
        Repository = "repository",
        CheckPolicies = "check-policies",
        Notify = "notify",
        StartDependents = "start-dependents",
        BulkAction = "bulk-action",
        CallRunTask = "call-run-task",
        IndexResources = "index-resources",
        UpdateReaders = "update-readers",
        PreviewReaders = "preview-readers",
    }
}

/// How many tasks of one kind run at once.
pub struct Concurrency {
    pub per_server: usize,
    /// This limit keeps one organization's slow host, policies or receivers from delaying other organizations.
    pub per_organization: i64,
}

/// How many tasks may wait for one outside host at once, so that a host that hangs leaves room for the others.
pub const PER_HOST: i64 = 32;
/// How many of those may belong to one organization.
pub const PER_HOST_AND_ORGANIZATION: i64 = 4;

impl TaskKind {
    pub fn concurrency(self) -> Concurrency {
        let (per_server, per_organization) = match self {
            Self::Repository => (64, 16),
            Self::CheckPolicies => (8, 2),
            Self::Notify | Self::CallRunTask => (32, 8),
            // These wait for nothing but the database, and lock many workspaces each.
            Self::StartDependents | Self::UpdateReaders => (1, i64::MAX),
            Self::BulkAction | Self::PreviewReaders => (4, 2),
            Self::IndexResources => (1, i64::MAX),
        };
        Concurrency { per_server, per_organization }
    }
}

impl Task {
    pub fn kind(&self) -> TaskKind {
        match self {
            Self::Repository(..) => TaskKind::Repository,
            Self::CheckPolicies(_) => TaskKind::CheckPolicies,
            Self::CallRunTask(_) => TaskKind::CallRunTask,
            Self::Notify(_) => TaskKind::Notify,
            Self::StartDependents(_) => TaskKind::StartDependents,
            Self::UpdateReaders(_) => TaskKind::UpdateReaders,
            Self::PreviewReaders(_) => TaskKind::PreviewReaders,
            Self::BulkAction(_) => TaskKind::BulkAction,
            Self::IndexResources(_) => TaskKind::IndexResources,
        }
    }

    /// The id of the object that the task works on. Tasks of one kind for one object run one at a time.
    pub fn object_id(&self) -> Uuid {
        match self {
            Self::Repository(id, _) => id.uuid(),
            Self::CheckPolicies(id) | Self::StartDependents(id) | Self::PreviewReaders(id) => id.uuid(),
            Self::CallRunTask(id) => id.uuid(),
            Self::Notify(id) => id.uuid(),
            Self::BulkAction(id) => id.uuid(),
            Self::IndexResources(id) | Self::UpdateReaders(id) => id.uuid(),
        }
    }

    /// What is stored beside the kind and the object's id.
    pub fn detail(&self) -> serde_json::Value {
        if let Self::Repository(_, task) = self { serde_json::json!(task) } else { serde_json::json!({}) }
    }

    pub fn from_stored(kind: TaskKind, object_id: Uuid, detail: serde_json::Value) -> serde_json::Result<Self> {
        Ok(match kind {
            TaskKind::Repository => Self::Repository(object_id.into(), serde_json::from_value(detail)?),
            TaskKind::CheckPolicies => Self::CheckPolicies(object_id.into()),
            TaskKind::CallRunTask => Self::CallRunTask(object_id.into()),
            TaskKind::Notify => Self::Notify(object_id.into()),
            TaskKind::IndexResources => Self::IndexResources(object_id.into()),
            TaskKind::UpdateReaders => Self::UpdateReaders(object_id.into()),
            TaskKind::PreviewReaders => Self::PreviewReaders(object_id.into()),
            TaskKind::BulkAction => Self::BulkAction(object_id.into()),
            TaskKind::StartDependents => Self::StartDependents(object_id.into()),
        })
    }

    /// Polls run after all other tasks that are due, since nobody is waiting for them.
    pub fn is_low_priority(&self) -> bool {
        matches!(self, Self::Repository(_, RepositoryTask::Poll))
    }
}
