//! The phases of a run, and how long each took.

use furrow_model::run::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_runs::runs::{Run, Step};

pub struct Phase {
    pub name: &'static str,
    /// The phase's state, used both as a CSS class and as text for screen readers.
    pub state: &'static str,
    /// The phase's duration, or `None` if it has not begun.
    pub seconds: Option<u64>,
}

pub fn of(run: &Run) -> Vec<Phase> {
    let (plan, apply) = (run.step(StepKind::Plan), run.step(StepKind::Apply));
    let planned =
        plan.filter(|plan| plan.status == StepStatus::Finished && run.status != RunStatus::PlannedAndFinished);
    let entered = |status: RunStatus| run.timestamps.get(status.as_str()).copied();
    let starts = [
        ("Queue", Some(run.created_at)),
        ("Plan", plan.and_then(|plan| plan.started_at)),
        ("Review", planned.and_then(|plan| plan.finished_at)),
        ("Apply queue", entered(RunStatus::ApplyQueued)),
        ("Apply", apply.and_then(|apply| apply.started_at)),
    ];
    let (is_over, reached) = (run.status.is_final(), starts.iter().take_while(|(_, start)| start.is_some()).count());
    let end = entered(run.status).filter(|_| is_over).unwrap_or_else(chrono::Utc::now);
    let phase = |index: usize| {
        let (name, start) = starts[index];
        let state = match run.status {
            _ if index >= reached => "ahead",
            _ if index + 1 < reached => "done",
            RunStatus::Errored | RunStatus::PolicySoftFailed => "failed",
            RunStatus::Canceled | RunStatus::Discarded => "stopped",
            _ if is_over => "done",
            _ => "current",
        };
        let next = starts.get(index + 1).and_then(|next| next.1).unwrap_or(end);
        Phase { name, state, seconds: start.map(|start| (next - start).num_seconds().max(0) as u64) }
    };
    (0..if is_over {
        reached
    } else if run.plan_only {
        2
    } else {
        starts.len()
    })
        .map(phase)
        .collect()
}

pub fn has_stage_times(step: &Step) -> bool {
    !step.stage_times.is_empty()
}
