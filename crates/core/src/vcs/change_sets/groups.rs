//! Putting equivalent runs together.

use std::collections::BTreeMap;

use furrow_model::ProblemCode;
use furrow_model::lifecycle::RunStatus;
use furrow_model::outline::Outline;
use furrow_vcs::hosts::State;

use crate::accounts::sha256;
use crate::runs::Run;

pub(in crate::vcs) fn standing(run: &Run) -> (State, &'static str) {
    let code = run.problem.as_ref().map(|problem| problem.code);
    match run.status {
        RunStatus::Pending => (State::Pending, "waiting to plan"),
        RunStatus::PlanQueued | RunStatus::Planning => (State::Pending, "planning"),
        RunStatus::PolicyChecking => (State::Pending, "checking policies"),
        RunStatus::PolicyOverride => (State::Pending, "waiting for a policy override"),
        RunStatus::PolicySoftFailed => (State::Failure, "in need of a policy override"),
        RunStatus::Errored if code == Some(ProblemCode::PolicyFailed) => (State::Failure, "refused by a policy"),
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

/// Runs that stand alike, and whose plans do the same things to the same attributes.
pub struct Group<R> {
    /// Changes when they move on.
    pub key: String,
    pub standing: &'static str,
    /// `None` without a plan that has changes.
    pub outline: Option<Outline>,
    pub runs: Vec<R>,
}

/// Failures first, then the most dangerous plans.
pub(in crate::vcs) fn group<R>(runs: Vec<R>, as_run: impl Fn(&R) -> &Run) -> Vec<Group<R>> {
    let mut groups = BTreeMap::<_, Vec<R>>::new();
    for it in runs {
        let run = as_run(&it);
        let ((state, word), outline) = (standing(run), run.outline.clone().filter(|_| run.has_changes));
        let stands_alone = run.has_changes && outline.as_ref().is_none_or(|outline| outline.is_cut);
        let danger = (outline.is_none(), outline.as_ref().is_none_or(|outline| outline.items.is_empty()));
        groups
            .entry((state != State::Failure, danger, outline, word, stands_alone.then_some(run.id)))
            .or_default()
            .push(it);
    }
    let groups = groups.into_iter().map(|((.., outline, standing, alone), runs)| {
        let key = hex::encode(&sha256(&serde_json::json!([outline, standing, alone]).to_string())[..12]);
        Group { key, standing, outline, runs }
    });
    groups.collect()
}
