//! Deciding when a workspace's branch needs a run.
//!
//! Invariant: a change that concerns a workspace stays in its [`Backlog`] until a run has applied it, has found nothing
//! to do, has failed for a cause of its own, or was declined by a person. After any other ending, a poll starts a new run.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::ProblemCode;
use crate::lifecycle::RunStatus;

/// How many runs of one commit may be interrupted before Furrow waits for the next commit or for a person. Without a
/// limit, a plan that kills its executor would be repeated at every poll.
pub const MAX_INTERRUPTIONS: u32 = 3;

crate::text_enum! {
    /// Why a run ended without a verdict on its changes.
    pub enum Interruption {
        CommitGone = "commit-gone",
        Superseded = "superseded",
        UpstreamStopped = "upstream-stopped",
        /// An executor, the repository or the state was out of reach, and nothing was applied.
        Outage = "outage",
        /// The same during the apply, which may have changed something.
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
    /// The cause of the run that takes the interrupted one's place.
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

    /// Why the run that takes the interrupted one's place must not apply by itself, if it must not.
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

/// What a workspace still has to run of its branch. A run is known by its position, which is unique among all runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    /// Whether changes that concern the workspace still need a run's verdict.
    pub has_changes: bool,
    /// Set when a run by hand has taken commits that no poll has judged. It is the commit before those.
    pub unjudged_since: Option<String>,
    /// The open run that covers the backlog.
    pub run: Option<i64>,
    /// How the last run that covered it ended.
    pub interruption: Option<Interruption>,
    /// The interruption because of which the next run waits for confirmation. It outlasts later interruptions.
    pub hold: Option<Interruption>,
    /// How many runs of the newest commit were interrupted.
    pub interruptions: u32,
}

/// How far a workspace has come with its branch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The newest commit that it knows of.
    pub commit: String,
    pub backlog: Backlog,
}

/// What the decisions need to know of the repository.
pub trait History {
    type Error;

    /// Why the change from `before` to `after` concerns the workspace, or as the inner error why it does not.
    fn concerns(&mut self, before: &str, after: &str) -> Result<Result<String, String>, Self::Error>;

    fn leads_to(&self, tip: &str, commit: &str) -> bool;
}

/// What a poll, a webhook or a refresh has found.
pub struct Poll<'a> {
    pub tip: &'a str,
    /// The commits of the workspace's runs that may yet be applied.
    pub open_commits: &'a [String],
    /// A reason for a run that the branch's changes do not show, such as a replay.
    pub other_cause: Option<String>,
    /// Whether a workspace that this one depends on has a last run that is open or did not end well.
    pub is_blocked_upstream: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The tip needs a run. [`choose_run`] tells whether that is a new one.
    Run { cause: String, hold: Option<Interruption> },
    /// The workspace moves on to the tip with this backlog. `why` is `None` if the tip is not new.
    Pass { why: Option<String>, backlog: Backlog },
}

/// An open, ordinary run of the workspace's branch that nobody has asked to cancel.
#[derive(Clone, Debug)]
pub struct OpenRun {
    pub position: i64,
    pub status: RunStatus,
    /// `None` until a run by hand has checked the branch out.
    pub commit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    New,
    /// This run is of the tip already.
    Existing(i64),
    /// This run is about to check the branch out. The decision is repeated once its commit is known.
    AwaitCheckout(i64),
}

/// Called for a [`Decision::Run`], with the runs that are open under the workspace's lock.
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
    /// `None` if it never had one, or is not a run of what the workspace follows now.
    pub commit: Option<&'a str>,
    /// A person or a schedule started it, so its ending is no verdict on a push.
    pub is_manual: bool,
    pub status: RunStatus,
    pub problem: Option<ProblemCode>,
    /// Whether an executor took its apply.
    pub reached_apply: bool,
    /// Whether it ended while it waited for an executor.
    pub was_unclaimed: bool,
    pub is_workspace_deleted: bool,
}

impl Ended<'_> {
    fn has_succeeded(&self) -> bool {
        matches!(self.status, RunStatus::Applied | RunStatus::PlannedAndFinished)
    }

    /// `None` if the ending is a verdict on the run's changes.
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
            // A person asked for the run to stop, whatever became of it afterwards.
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
    /// For a workspace that follows its branch from `commit` on.
    pub fn at(commit: &str) -> Self {
        Self { commit: commit.to_owned(), backlog: Backlog::default() }
    }

    pub fn decide<H: History>(&self, poll: Poll<'_>, history: &mut H) -> Result<Decision, H::Error> {
        let (mut backlog, mut why) = (self.backlog.clone(), None);
        if poll.tip != self.commit {
            match history.concerns(&self.commit, poll.tip)? {
                // A new change follows the workspace's settings, whatever became of the changes before it.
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

    /// Notes the run that a [`Decision::Run`] has led to.
    pub fn cover(&mut self, tip: &str, run: i64, hold: Option<Interruption>) {
        let interruptions = if tip == self.commit { self.backlog.interruptions } else { 0 };
        self.backlog = Backlog { has_changes: true, run: Some(run), hold, interruptions, ..Backlog::default() };
        self.commit = tip.to_owned();
    }

    /// Notes that an ordinary run by hand has checked `commit` out, and that the runs of older commits which waited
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

    /// Notes a run's ending. Returns the other run that covers the backlog, if that must now wait for confirmation.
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
