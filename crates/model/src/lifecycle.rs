//! The life of a run.
//!
//! Invariant: [`next`] decides every change of a run's status, and what must follow from it.

crate::text_enum! {
    pub enum RunStatus {
        Pending = "pending",
        PlanQueued = "plan_queued",
        Planning = "planning",
        PolicyChecking = "policy_checking",
        /// A soft-mandatory policy has failed, and someone may override it.
        PolicyOverride = "policy_override",
        /// The same in a plan-only run, where there is nothing to override it for.
        PolicySoftFailed = "policy_soft_failed",
        Planned = "planned",
        /// Planned without the workspace's lock, to be applied later.
        PlannedAndSaved = "planned_and_saved",
        /// A saved plan that waits for the workspace's lock.
        Confirmed = "confirmed",
        ApplyQueued = "apply_queued",
        Applying = "applying",
        Applied = "applied",
        PlannedAndFinished = "planned_and_finished",
        Errored = "errored",
        Canceled = "canceled",
        Discarded = "discarded",
    }
}

impl RunStatus {
    pub fn is_final(self) -> bool {
        use RunStatus::*;
        matches!(self, Applied | PlannedAndFinished | PolicySoftFailed | Errored | Canceled | Discarded)
    }
}

crate::text_enum! {
    pub enum StepKind {
        Plan = "plan",
        Apply = "apply",
    }
}

crate::text_enum! {
    pub enum StepStatus {
        Pending = "pending",
        Queued = "queued",
        Running = "running",
        Finished = "finished",
        Errored = "errored",
        Canceled = "canceled",
        Unreachable = "unreachable",
    }
}

impl StepStatus {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Queued | Self::Running)
    }
}

/// A plan that keeps killing its executor must not go round the whole pool.
pub const PLAN_ATTEMPTS: i32 = 3;

/// What [`next`] needs to know of a run.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub status: RunStatus,
    pub plan_only: bool,
    pub save_plan: bool,
    pub auto_apply: bool,
    /// Someone who may apply has said to.
    pub confirmed: bool,
    /// Its workspace or its workflow asks for more approvals than it has.
    pub lacks_approvals: bool,
    pub has_policies: bool,
    pub cancel_requested: bool,
    /// How often an executor has taken the plan.
    pub plan_attempts: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It is the run's turn in its workspace.
    Start,
    Claimed,
    Planned {
        changes: bool,
    },
    /// Its policies have been evaluated. One that blocks the run is [`Event::Failed`].
    Checked {
        needs_override: bool,
    },
    Override,
    Applied,
    /// The step failed or ran out of time, and all that it changed is in the state.
    Failed,
    /// The engine was interrupted, and all that it changed is in the state.
    Interrupted,
    /// The job ended and nobody can vouch for what it changed.
    Lost,
    Confirm,
    /// One more approval has been counted.
    Approve,
    /// Its apply is about to start, but an approval or the confirmation no longer counts.
    Lapse,
    Discard,
    Cancel,
    ForceCancel,
}

/// What follows a change of status, in the same transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Queue(StepKind),
    CheckPolicies,
    /// Join the runs that wait for the workspace.
    AwaitTurn,
    /// Ask the executor to stop the engine gracefully.
    Interrupt,
    /// The run is over: free its workspace.
    Release,
    /// The run is over and the state may be incomplete: keep the workspace locked for a person.
    Hold,
}

#[derive(Debug, thiserror::Error)]
#[error("a run that is {status} cannot take {event:?}")]
pub struct IllegalTransition {
    pub status: RunStatus,
    pub event: Event,
}

fn with_accepted_plan(run: Facts) -> (RunStatus, Effect) {
    if run.plan_only {
        (RunStatus::PlannedAndFinished, Effect::Release)
    } else if run.save_plan {
        (RunStatus::PlannedAndSaved, Effect::Nothing)
    } else if run.auto_apply && !run.lacks_approvals {
        (RunStatus::ApplyQueued, Effect::Queue(StepKind::Apply))
    } else {
        (RunStatus::Planned, Effect::Nothing)
    }
}

pub fn next(run: Facts, event: Event) -> Result<(RunStatus, Effect), IllegalTransition> {
    use Effect::*;
    use RunStatus::*;

    Ok(match (run.status, event) {
        (Pending, Event::Start) => (PlanQueued, Queue(StepKind::Plan)),
        (PlanQueued, Event::Claimed) => (Planning, Nothing),
        (ApplyQueued, Event::Claimed) => (Applying, Nothing),

        // A plan that outran its cancellation must not go on to apply.
        (Planning, Event::Planned { .. } | Event::Interrupted | Event::Lost) if run.cancel_requested => {
            (Canceled, Release)
        }
        (Planning, Event::Planned { changes: false }) => (PlannedAndFinished, Release),
        (Planning, Event::Planned { .. }) if run.has_policies => (PolicyChecking, CheckPolicies),
        (PolicyChecking, Event::Checked { needs_override: true }) if run.plan_only => (PolicySoftFailed, Release),
        (PolicyChecking, Event::Checked { needs_override: true }) => (PolicyOverride, Nothing),
        (Planning, Event::Planned { .. })
        | (PolicyChecking, Event::Checked { .. })
        | (PolicyOverride, Event::Override) => with_accepted_plan(run),
        (Planning, Event::Interrupted | Event::Lost) if run.plan_attempts < PLAN_ATTEMPTS => {
            (PlanQueued, Queue(StepKind::Plan))
        }
        (Planning, Event::Interrupted | Event::Lost) => (Errored, Release),

        // An apply takes both the approvals and a confirmation, in either order.
        (Planned | PlannedAndSaved, Event::Confirm | Event::Approve) if run.lacks_approvals => (run.status, Nothing),
        (Planned, Event::Approve) if !run.confirmed && !run.auto_apply => (Planned, Nothing),
        (PlannedAndSaved, Event::Approve) if !run.confirmed => (PlannedAndSaved, Nothing),
        (PlannedAndSaved, Event::Confirm | Event::Approve) => (Confirmed, AwaitTurn),
        (Planned, Event::Confirm | Event::Approve) | (Confirmed, Event::Start) => (ApplyQueued, Queue(StepKind::Apply)),
        (ApplyQueued, Event::Lapse) => (if run.save_plan { PlannedAndSaved } else { Planned }, Nothing),
        (Applying, Event::Applied) => (Applied, Release),
        (Applying, Event::Interrupted) if run.cancel_requested => (Canceled, Release),
        (Applying, Event::Interrupted) => (Errored, Release),
        // Never retried: the executor may have changed real infrastructure.
        (Applying, Event::Lost) if run.cancel_requested => (Canceled, Hold),
        (Applying, Event::Lost) => (Errored, Hold),

        (PlanQueued | Planning | PolicyChecking | Planned | ApplyQueued | Applying, Event::Failed) => {
            (Errored, Release)
        }
        (Pending | PolicyOverride | Planned | PlannedAndSaved | Confirmed, Event::Discard) => (Discarded, Release),
        (Pending | PlanQueued | PolicyChecking | Confirmed | ApplyQueued, Event::Cancel | Event::ForceCancel) => {
            (Canceled, Release)
        }
        (Planning | Applying, Event::Cancel) if !run.cancel_requested => (run.status, Interrupt),
        (Planning, Event::ForceCancel) => (Canceled, Release),
        (Applying, Event::ForceCancel) => (Canceled, Hold),

        (status, event) => return Err(IllegalTransition { status, event }),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EVENTS: &[Event] = &[
        Event::Start,
        Event::Claimed,
        Event::Planned { changes: true },
        Event::Planned { changes: false },
        Event::Checked { needs_override: false },
        Event::Checked { needs_override: true },
        Event::Override,
        Event::Applied,
        Event::Failed,
        Event::Interrupted,
        Event::Lost,
        Event::Confirm,
        Event::Approve,
        Event::Discard,
        Event::Cancel,
        Event::ForceCancel,
    ];

    fn run(status: RunStatus) -> Facts {
        Facts {
            status,
            plan_only: false,
            save_plan: false,
            auto_apply: false,
            confirmed: false,
            lacks_approvals: false,
            has_policies: false,
            cancel_requested: false,
            plan_attempts: 0,
        }
    }

    #[test]
    fn a_person_can_end_every_open_run_and_nothing_reopens_one() {
        for &status in RunStatus::ALL {
            let ends = |event| next(run(status), event).is_ok_and(|(to, _)| to.is_final());
            assert_eq!(ends(Event::Discard) || ends(Event::ForceCancel), !status.is_final(), "{status}");
            assert_eq!(EVENTS.iter().all(|&event| next(run(status), event).is_err()), status.is_final(), "{status}");
        }
    }

    #[test]
    fn a_lost_plan_is_retried_and_a_lost_apply_holds_the_workspace() {
        let retried = next(run(RunStatus::Planning), Event::Lost).unwrap();
        assert_eq!(retried, (RunStatus::PlanQueued, Effect::Queue(StepKind::Plan)));
        assert_eq!(next(run(RunStatus::Applying), Event::Lost).unwrap(), (RunStatus::Errored, Effect::Hold));
    }

    #[test]
    fn a_lapsed_approval_sends_back_only_an_apply_that_has_not_started() {
        for &status in RunStatus::ALL {
            let wanted = (status == RunStatus::ApplyQueued).then_some((RunStatus::Planned, Effect::Nothing));
            assert_eq!(next(run(status), Event::Lapse).ok(), wanted, "{status}");
        }
        let saved = Facts { save_plan: true, ..run(RunStatus::ApplyQueued) };
        assert_eq!(next(saved, Event::Lapse).unwrap().0, RunStatus::PlannedAndSaved);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

        #[test]
        fn any_history_applies_at_most_once_and_only_with_consent_approvals_and_policies(
            plan_only: bool,
            save_plan: bool,
            auto_apply: bool,
            has_policies: bool,
            required in 0..3,
            events in prop::collection::vec(prop::sample::select(EVENTS), 0..80),
        ) {
            let mut facts = Facts { plan_only, save_plan, auto_apply, has_policies, ..run(RunStatus::Pending) };
            let (mut applies, mut approvals, mut is_allowed) = (0, 0, !has_policies);
            for event in events {
                let given = approvals + i32::from(event == Event::Approve);
                facts.lacks_approvals = given < required;
                let Ok((status, effect)) = next(facts, event) else { continue };
                approvals = given;
                is_allowed |= matches!(event, Event::Checked { needs_override: false } | Event::Override);
                facts.confirmed |= event == Event::Confirm;
                let has_consent = facts.confirmed || auto_apply && !save_plan;
                if effect == Effect::Queue(StepKind::Apply) {
                    applies += 1;
                    prop_assert!(is_allowed);
                    prop_assert!(!plan_only && !facts.cancel_requested && has_consent && approvals >= required);
                }
                let is_waiting = matches!(status, RunStatus::Planned | RunStatus::PlannedAndSaved);
                prop_assert!(!(is_waiting && has_consent && approvals >= required), "it waits for nothing");
                prop_assert_eq!(status.is_final(), matches!(effect, Effect::Release | Effect::Hold));
                prop_assert!(effect != Effect::Hold || facts.status == RunStatus::Applying);
                facts.plan_attempts += i32::from(event == Event::Claimed && status == RunStatus::Planning);
                facts.cancel_requested |= effect == Effect::Interrupt;
                facts.status = status;
            }
            prop_assert!(applies <= 1 && facts.plan_attempts <= PLAN_ATTEMPTS);
        }
    }
}
