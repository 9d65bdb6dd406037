//! Why a run failed or was stopped.

use std::fmt;

use serde::{Deserialize, Serialize};

crate::text_enum! {
    /// Why a run did not succeed. Programs may match on these codes.
    pub enum ProblemCode {
        RepositoryUnreachable = "repository-unreachable",
        RefNotFound = "ref-not-found",
        CommitGone = "commit-gone",
        CheckoutFailed = "checkout-failed",
        WorkingDirectory = "working-directory",
        StateElsewhere = "state-elsewhere",
        BackendOverride = "backend-override",
        EngineUnavailable = "engine-unavailable",
        ProviderUnavailable = "provider-unavailable",
        IdentityFailed = "identity-failed",
        EngineFailed = "engine-failed",
        ScriptFailed = "script-failed",
        TestsFailed = "tests-failed",
        DependencyUnavailable = "dependency-unavailable",
        PolicyFailed = "policy-failed",
        PolicyErrored = "policy-errored",
        StateNotRead = "state-not-read",
        StateNotSaved = "state-not-saved",
        Superseded = "superseded",
        UpstreamStopped = "upstream-stopped",
        StalePlan = "stale-plan",
        ExecutorFailed = "executor-failed",
        LimitExceeded = "limit-exceeded",
        DiskFull = "disk-full",
        PodFailed = "pod-failed",
        ExecutorLost = "executor-lost",
        ForceUnlocked = "force-unlocked",
        ForceCanceled = "force-canceled",
        TimedOut = "timed-out",
    }
}

/// A failure as a person reads it. The summary says what happened, and the detail gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub code: ProblemCode,
    pub summary: String,
    pub detail: String,
}

impl Problem {
    pub fn new(code: ProblemCode, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { code, summary: summary.into(), detail: detail.into() }
    }

    /// Applies `edit` to both texts.
    pub fn map_text(self, edit: impl Fn(&str) -> String) -> Self {
        Self { code: self.code, summary: edit(&self.summary), detail: edit(&self.detail) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.summary, self.detail)
    }
}
