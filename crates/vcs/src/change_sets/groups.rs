//! Groups the runs of a change set whose statuses and plans are equivalent.

use std::collections::BTreeMap;

use furrow_git::hosts::State;
use furrow_model::ProblemCode;
use furrow_model::plan::summary::PlanSummary;
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::crypto::sha256;
use furrow_runs::runs::Run;

/// Returns the run's state for a commit status, and a few words that describe it.
pub(crate) fn state_and_label(run: &Run) -> (State, &'static str) {
    let (state, label) = of_status(run);
    if run.pull_request.is_none()
        || matches!(state, State::Failure | State::Canceled)
        || run.status.is_making_plan()
        || run.status.awaits_override()
    {
        return (state, label);
    }
    // A pull request's check is about its plan. It stays passed while the plan is applied, since `mergeable` may require it.
    match run.status {
        RunStatus::Pending => (state, label),
        _ if run.breaks_readers() && run.downstream.as_ref().is_some_and(|it| it.is_removal_pending) => {
            (State::Pending, "checking who reads a removed output")
        }
        _ if run.breaks_readers() => (State::Failure, "removing an output that is still read"),
        RunStatus::Applied if run.spec.options.is_partial() => (State::Pending, "applied in part"),
        _ if run.spec.options.is_partial() => (State::Pending, "planned in part"),
        _ => (State::Success, label),
    }
}

fn of_status(run: &Run) -> (State, &'static str) {
    let code = run.problem.as_ref().map(|problem| problem.code);
    match run.status {
        RunStatus::Pending if !run.obstacles.is_empty() => {
            (State::Pending, "waiting for a pull request that has applied")
        }
        RunStatus::Pending => (State::Pending, "waiting to plan"),
        RunStatus::PlanQueued | RunStatus::Planning => (State::Pending, "planning"),
        RunStatus::PrePlanRunning | RunStatus::PostPlanRunning | RunStatus::PreApplyRunning => {
            (State::Pending, "waiting for run tasks")
        }
        RunStatus::PostPlanAwaitingDecision => (State::Pending, "waiting for a run task's override"),
        RunStatus::Errored if code == Some(ProblemCode::RunTaskFailed) => (State::Failure, "refused by a run task"),
        RunStatus::PolicyChecking => (State::Pending, "checking policies"),
        RunStatus::PolicyOverride => (State::Pending, "waiting for a policy override"),
        RunStatus::PolicySoftFailed => (State::Failure, "in need of a policy override"),
        RunStatus::Errored if code == Some(ProblemCode::PolicyFailed) => (State::Failure, "refused by a policy"),
        RunStatus::Planned if !run.freezes.is_empty() => (State::Pending, "stopped by a freeze"),
        RunStatus::PlannedAndSaved if run.has_consent() && !run.obstacles.is_empty() => {
            (State::Pending, "confirmed and waiting")
        }
        RunStatus::Planned | RunStatus::PlannedAndSaved if run.has_consent() => {
            (State::Pending, "waiting for approval")
        }
        RunStatus::Planned => (State::Pending, "waiting for confirmation"),
        RunStatus::Confirmed => (State::Pending, "waiting for the workspace's other runs"),
        RunStatus::ApplyQueued | RunStatus::Applying => (State::Pending, "applying"),
        RunStatus::PlannedAndFinished if !run.has_changes => (State::Success, "unchanged"),
        RunStatus::PlannedAndFinished | RunStatus::PlannedAndSaved => (State::Success, "planned"),
        RunStatus::Applied => (State::Success, "applied"),
        RunStatus::Errored => (State::Failure, "failed"),
        RunStatus::Canceled | RunStatus::Discarded if code == Some(ProblemCode::Superseded) => {
            (State::Canceled, "superseded")
        }
        RunStatus::Discarded if code == Some(ProblemCode::UpstreamStopped) => (State::Canceled, "stopped upstream"),
        RunStatus::Canceled => (State::Canceled, "canceled"),
        RunStatus::Discarded => (State::Canceled, "discarded"),
    }
}

/// Runs that have the same status label, and whose plans take the same actions on the same attributes.
pub struct Group<R> {
    /// Identifies the group. It changes when the runs' status label or plan changes.
    pub key: String,
    pub status_label: &'static str,
    /// `None` unless the runs have a plan with changes.
    pub plan_summary: Option<PlanSummary>,
    pub runs: Vec<R>,
}

/// Groups the runs. Failures come first, then the most dangerous plans.
pub fn group<R>(runs: Vec<R>, as_run: impl Fn(&R) -> &Run) -> Vec<Group<R>> {
    let mut groups = BTreeMap::<_, Vec<R>>::new();
    for it in runs {
        let run = as_run(&it);
        let ((state, word), plan_summary) =
            (state_and_label(run), run.plan_summary.clone().filter(|_| run.has_changes));
        let stands_alone = run.has_changes && plan_summary.as_ref().is_none_or(|plan_summary| plan_summary.is_cut);
        let danger =
            (plan_summary.is_none(), plan_summary.as_ref().is_none_or(|plan_summary| plan_summary.items.is_empty()));
        groups
            .entry((state != State::Failure, danger, plan_summary, word, stands_alone.then_some(run.id)))
            .or_default()
            .push(it);
    }
    let groups = groups.into_iter().map(|((.., plan_summary, status_label, alone), runs)| {
        let key = hex::encode(&sha256(&serde_json::json!([plan_summary, status_label, alone]).to_string())[..12]);
        Group { key, status_label, plan_summary, runs }
    });
    groups.collect()
}
