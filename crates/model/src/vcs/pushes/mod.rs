//! Decides when a workspace's branch needs a run.
//!
//! Invariant: a change that concerns a workspace stays in its [`Backlog`] until it has a result: a run has applied it,
//! has found nothing to do, has failed for a cause of its own, or was declined by a person. After any other ending, a
//! poll starts a new run.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::ProblemCode;
use crate::run::lifecycle::RunStatus;

/// How many runs of one commit may be interrupted before Furrow waits for the next commit or for a person. Without a
/// limit, a plan that kills its executor would be repeated at every poll.
pub const MAX_INTERRUPTIONS: u32 = 3;

crate::text_enum! {
    /// Why a run ended without a result for its changes.
    pub enum Interruption {
        CommitGone = "commit-gone",
        Superseded = "superseded",
        UpstreamStopped = "upstream-stopped",
        /// An executor, the repository or the state was out of reach, and nothing was applied.
        Outage = "outage",
        /// An outage happened during the apply, which may have changed something.
        ApplyLost = "apply-lost",
        StalePlan = "stale-plan",
        ForceUnlocked = "force-unlocked",
        WorkspaceDeleted = "workspace-deleted",
        ManualRunFailed = "manual-run-failed",
        ManualApplyFailed = "manual-apply-failed",
        ManualRunDeclined = "manual-run-declined",
    }
}

impl Interruption {
    /// The cause to show on the run that replaces the interrupted one.
    pub fn cause(self) -> &'static str {
        match self {
            Self::CommitGone => "The commit of its last run was pushed over before that run had applied.",
            Self::Superseded => "Its last run was superseded, and the branch's changes are still not applied.",
            Self::UpstreamStopped => "Its last run was stopped by an upstream workspace that no longer blocks it.",
            Self::Outage => "Its last run of these changes was cut short by an outage.",
            Self::ApplyLost => "Its last apply of these changes did not come to its end.",
            Self::StalePlan => "Its last plan of these changes was out of date.",
            Self::ForceUnlocked => "Its last run of these changes ended when the workspace was force-unlocked.",
            Self::WorkspaceDeleted => "Its last run of these changes ended when the workspace was deleted.",
            Self::ManualRunFailed | Self::ManualApplyFailed | Self::ManualRunDeclined => {
                "The branch has changes that a run started by hand took and did not apply."
            }
        }
    }

    /// Why the run that replaces the interrupted one must wait for confirmation, or `None` if it may apply
    /// automatically.
    pub fn hold(self) -> Option<&'static str> {
        Some(match self {
            Self::ManualRunDeclined => {
                "A run of these changes that was started by hand was discarded or canceled, so this one waits for confirmation."
            }
            Self::ApplyLost | Self::ManualApplyFailed => {
                "An earlier apply of these changes stopped part of the way, so this run waits for confirmation."
            }
            Self::StalePlan => {
                "The state was changed or restored after these changes were last planned, so this run waits for confirmation."
            }
            Self::ForceUnlocked => {
                "A force-unlock ended the last run of these changes, so this one waits for confirmation."
            }
            Self::WorkspaceDeleted => {
                "The workspace was deleted during the last run of these changes, so this one waits for confirmation."
            }
            Self::CommitGone | Self::Superseded | Self::UpstreamStopped | Self::Outage | Self::ManualRunFailed => {
                return None;
            }
        })
    }
}

/// The changes on a workspace's branch that still need a run. A run is identified by its position, which is unique
/// among all runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    /// Whether changes that concern the workspace still need a run's result.
    pub has_changes: bool,
    /// Set when a manual run has checked out commits that no poll has evaluated. It is the commit before those.
    pub unjudged_since: Option<String>,
    /// The open run that covers the backlog.
    pub run: Option<i64>,
    /// How the last run that covered the backlog was interrupted.
    pub interruption: Option<Interruption>,
    /// The interruption that makes the next run wait for confirmation. A later interruption does not clear it.
    pub hold: Option<Interruption>,
    /// How many runs of the newest commit were interrupted.
    pub interruptions: u32,
}

/// How far a workspace has processed its branch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The newest commit that the workspace knows of.
    pub commit: String,
    pub backlog: Backlog,
}

/// What the decisions need to know about the repository.
pub trait History {
    type Error;

    /// Whether the change from `before` to `after` concerns the workspace. The inner `Ok` says why it does, and the
    /// inner `Err` says why it does not.
    fn concerns(&mut self, before: &str, after: &str) -> Result<Result<String, String>, Self::Error>;

    /// Whether `commit` is `tip` or one of its ancestors.
    fn leads_to(&self, tip: &str, commit: &str) -> bool;
}

/// What a poll, a webhook or a refresh has found.
pub struct Poll<'a> {
    pub tip: &'a str,
    /// The commits of the workspace's runs that may yet be applied.
    pub open_commits: &'a [String],
    /// A reason for a run that the branch's changes do not show, such as a replay.
    pub other_cause: Option<String>,
    /// Whether the last run of a workspace that this one depends on is still open or did not succeed.
    pub is_blocked_upstream: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The tip needs a run. [`choose_run`] decides whether that is a new one.
    Run { cause: String, hold: Option<Interruption> },
    /// No run is needed, and the workspace moves on to the tip with this backlog. `why` is `None` if the tip is not
    /// new.
    Pass { why: Option<String>, backlog: Backlog },
}

/// An open, ordinary run of the workspace's branch that nobody has asked to cancel.
#[derive(Clone, Debug)]
pub struct OpenRun {
    pub position: i64,
    pub status: RunStatus,
    /// The run's commit, or `None` until a manual run has checked out the branch.
    pub commit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    New,
    /// The run at this position already has the tip as its commit.
    Existing(i64),
    /// The run at this position is about to check out the branch. The decision is repeated once its commit is known.
    AwaitCheckout(i64),
}

/// Chooses the run for a [`Decision::Run`]. `open` must be read under the workspace's lock.
pub fn choose_run(open: &[OpenRun], tip: &str) -> Choice {
    let of_tip = open.iter().find(|run| run.commit.as_deref() == Some(tip));
    let checking_out = open.iter().find(|run| run.commit.is_none() && run.status != RunStatus::Pending);
    match (of_tip, checking_out) {
        (Some(run), _) => Choice::Existing(run.position),
        (None, Some(run)) => Choice::AwaitCheckout(run.position),
        (None, None) => Choice::New,
    }
}

/// An ordinary run that has just ended.
#[derive(Clone, Debug)]
pub struct Ended<'a> {
    pub position: i64,
    /// The run's commit. It is `None` if the run never had one, or is not of the branch that the workspace tracks now.
    pub commit: Option<&'a str>,
    /// Whether a person or a schedule started the run. If so, its failure is not a result for a push.
    pub is_manual: bool,
    pub status: RunStatus,
    pub problem: Option<ProblemCode>,
    /// Whether an executor took the run's apply.
    pub reached_apply: bool,
    /// Whether the run ended while it waited for an executor.
    pub was_unclaimed: bool,
    pub is_workspace_deleted: bool,
}

impl Ended<'_> {
    fn has_succeeded(&self) -> bool {
        matches!(self.status, RunStatus::Applied | RunStatus::PlannedAndFinished)
    }

    /// Why the run was interrupted, or `None` if its ending is a result for its changes.
    fn interruption(&self) -> Option<Interruption> {
        use Interruption::*;
        use ProblemCode as Code;

        let has_failed = self.status == RunStatus::Errored;
        Some(match self.problem {
            _ if self.has_succeeded() => return None,
            _ if self.is_workspace_deleted => WorkspaceDeleted,
            Some(Code::Superseded) => Superseded,
            Some(Code::UpstreamStopped) => UpstreamStopped,
            Some(Code::StalePlan) => StalePlan,
            Some(Code::ForceUnlocked) => ForceUnlocked,
            // A person asked for the run to stop, whatever happened to it afterwards.
            _ if !has_failed && self.is_manual => ManualRunDeclined,
            _ if !has_failed => return None,
            Some(Code::CommitGone) => CommitGone,
            Some(Code::RepositoryUnreachable | Code::PodFailed) => Outage,
            Some(Code::TimedOut) if self.was_unclaimed => Outage,
            Some(Code::ExecutorLost | Code::ExecutorFailed | Code::StateNotRead | Code::StateNotSaved) => {
                if self.reached_apply { ApplyLost } else { Outage }
            }
            _ if self.is_manual && self.reached_apply => ManualApplyFailed,
            _ if self.is_manual => ManualRunFailed,
            _ => return None,
        })
    }
}

impl Progress {
    /// The progress of a workspace that starts to track its branch at `commit`.
    pub fn at(commit: &str) -> Self {
        Self { commit: commit.to_owned(), backlog: Backlog::default() }
    }

    pub fn decide<H: History>(&self, poll: Poll<'_>, history: &mut H) -> Result<Decision, H::Error> {
        let (mut backlog, mut why) = (self.backlog.clone(), None);
        if poll.tip != self.commit {
            match history.concerns(&self.commit, poll.tip)? {
                // A new change is never held, whatever happened to earlier changes. The workspace's settings decide
                // whether it applies.
                Ok(cause) => return Ok(Decision::Run { cause, hold: None }),
                Err(reason) => why = Some(reason),
            }
            if poll.open_commits.iter().any(|open| !history.leads_to(poll.tip, open)) {
                let cause = "The commit of its waiting run was pushed over.".into();
                return Ok(Decision::Run { cause, hold: backlog.hold });
            }
            backlog.interruptions = 0;
        }
        if let Some(cause) = poll.other_cause {
            return Ok(Decision::Run { cause, hold: backlog.hold });
        }
        if let Some(since) = backlog.unjudged_since.take() {
            backlog.has_changes |= history.concerns(&since, &self.commit)?.is_ok();
        }
        let must_wait = backlog.run.is_some()
            || backlog.interruptions >= MAX_INTERRUPTIONS
            || backlog.interruption == Some(Interruption::UpstreamStopped) && poll.is_blocked_upstream;
        if !backlog.has_changes {
            backlog = Backlog::default();
        } else if !must_wait {
            let cause = backlog.interruption.map_or("The branch has changes that no run has applied.", |it| it.cause());
            return Ok(Decision::Run { cause: cause.into(), hold: backlog.hold });
        }
        Ok(Decision::Pass { why, backlog })
    }

    /// Records the run that was chosen for a [`Decision::Run`].
    pub fn cover(&mut self, tip: &str, run: i64, hold: Option<Interruption>) {
        let interruptions = if tip == self.commit { self.backlog.interruptions } else { 0 };
        self.backlog = Backlog { has_changes: true, run: Some(run), hold, interruptions, ..Backlog::default() };
        self.commit = tip.to_owned();
    }

    /// Records that an ordinary manual run has checked out `commit`, and that the runs of older commits which waited
    /// behind it have been superseded.
    pub fn check_out(&mut self, commit: &str, run: i64) {
        if commit != self.commit {
            let before = std::mem::replace(&mut self.commit, commit.to_owned());
            self.backlog.unjudged_since.get_or_insert(before);
            (self.backlog.run, self.backlog.interruptions) = (Some(run), 0);
        } else if self.backlog != Backlog::default() {
            self.backlog.run.get_or_insert(run);
        }
    }

    /// Records that a run has ended. If another run covers the backlog and must now wait for confirmation, returns that
    /// run and the reason.
    pub fn end(&mut self, run: &Ended<'_>) -> Option<(i64, Interruption)> {
        let backlog = &mut self.backlog;
        let covers = backlog.run == Some(run.position);
        if *backlog == Backlog::default() || !covers && run.commit != Some(&self.commit) {
            return None;
        }
        let Some(interruption) = run.interruption() else {
            if covers || backlog.run.is_none() || run.has_succeeded() {
                *backlog = Backlog::default();
            }
            return None;
        };
        if covers {
            (backlog.run, backlog.interruption) = (None, Some(interruption));
            backlog.interruptions += u32::from(!run.is_manual);
        }
        interruption.hold()?;
        backlog.hold = Some(interruption);
        Some((backlog.run?, interruption))
    }
}
