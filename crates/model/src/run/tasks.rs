//! Run tasks: outside services, such as scanners, whose verdict a run waits for at one of its stages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

crate::text_enum! {
    #[derive(PartialOrd, Ord)]
    pub enum Stage {
        PrePlan = "pre_plan",
        PostPlan = "post_plan",
        PreApply = "pre_apply",
        PostApply = "post_apply",
    }
}

impl Stage {
    pub fn title(self) -> &'static str {
        match self {
            Self::PrePlan => "Before the plan",
            Self::PostPlan => "After the plan",
            Self::PreApply => "Before the apply",
            Self::PostApply => "After the apply",
        }
    }
}

crate::text_enum! {
    #[derive(PartialOrd, Ord)]
    pub enum Level {
        /// A failure is shown, and the run goes on.
        Advisory = "advisory",
        Mandatory = "mandatory",
    }
}

crate::text_enum! {
    /// The status of a stage, or of one task's result in it.
    pub enum Status {
        Pending = "pending",
        Running = "running",
        Passed = "passed",
        Failed = "failed",
        /// Only a stage has this status.
        AwaitingOverride = "awaiting_override",
        /// The task could not be reached, or gave no verdict in time.
        Errored = "errored",
        Canceled = "canceled",
        /// The run ended before it got this far.
        Unreachable = "unreachable",
    }
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// The stages before the apply that a run has and has not passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenStages {
    pub pre_plan: bool,
    pub post_plan: bool,
    pub pre_apply: bool,
}

impl OpenStages {
    pub fn of(stages: &[Stage]) -> Self {
        let [pre_plan, post_plan, pre_apply] =
            [Stage::PrePlan, Stage::PostPlan, Stage::PreApply].map(|stage| stages.contains(&stage));
        Self { pre_plan, post_plan, pre_apply }
    }

    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// What a stage's status depends on, for one of its tasks.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub status: Status,
    pub level: Level,
    pub is_overridable: bool,
}

impl Verdict {
    pub fn blocks(self) -> bool {
        self.level == Level::Mandatory && self.status != Status::Passed
    }
}

/// Returns the status of a stage that has started.
pub fn stage_status(verdicts: &[Verdict]) -> Status {
    let mut blocking = verdicts.iter().filter(|it| it.blocks()).peekable();
    if verdicts.iter().any(|it| it.status.is_open()) {
        Status::Running
    } else if blocking.peek().is_none() {
        Status::Passed
    } else if blocking.all(|it| it.is_overridable) {
        Status::AwaitingOverride
    } else {
        Status::Failed
    }
}

crate::text_enum! {
    #[derive(Default)]
    pub enum TagLevel {
        #[default]
        None = "none",
        Info = "info",
        Warning = "warning",
        Error = "error",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutcomeTag {
    pub label: String,
    pub level: Option<TagLevel>,
}

/// The labels of one of a task's outcomes, by a name such as `Severity`.
pub type OutcomeTags = BTreeMap<String, Vec<OutcomeTag>>;

#[cfg(test)]
mod tests {
    use super::Level::*;
    use super::Status::*;
    use super::*;

    #[test]
    fn a_stage_waits_for_all_tasks_and_only_a_mandatory_one_can_stop_it() {
        for (verdicts, expected) in [
            (vec![(Passed, Mandatory, false), (Failed, Advisory, false), (Errored, Advisory, false)], Passed),
            (vec![(Failed, Mandatory, false), (Running, Advisory, false)], Running),
            (vec![(Errored, Mandatory, false)], Failed),
            (vec![(Failed, Mandatory, true), (Passed, Mandatory, false)], AwaitingOverride),
            (vec![(Failed, Mandatory, true), (Failed, Mandatory, false)], Failed),
        ] {
            let of = |&(status, level, is_overridable): &_| Verdict { status, level, is_overridable };
            assert_eq!(stage_status(&Vec::from_iter(verdicts.iter().map(of))), expected, "{verdicts:?}");
        }
    }
}
