//! Decides whether a run may apply.
//!
//! Invariant: every button, status change, claim and automatic step asks [`decide`]. A new reason against applying is
//! one more field of [`ApplyInputs`].

use super::origin::Origin;
use super::problem::{Problem, ProblemCode};

#[cfg(test)]
mod tests;

/// How late a scheduled destroy may be, and still apply without a confirmation.
pub const MAX_DESTROY_DELAY: std::time::Duration = std::time::Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RunMode {
    #[default]
    Normal,
    PlanOnly,
    /// The run plans without the workspace's lock, and takes the lock once it is confirmed.
    SavedPlan,
}

impl RunMode {
    pub fn new(plan_only: bool, save_plan: bool) -> Self {
        match (plan_only, save_plan) {
            (true, _) => Self::PlanOnly,
            (false, true) => Self::SavedPlan,
            (false, false) => Self::Normal,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PolicyResult {
    /// No policy applies to the run, or none stands in its way.
    #[default]
    Passed,
    NotChecked,
    NeedsOverride,
}

/// All that the decision depends on. The default is a run that lacks only its confirmation.
#[derive(Clone, Copy, Debug, Default)]
pub struct ApplyInputs {
    pub mode: RunMode,
    pub auto_apply: bool,
    /// Someone has confirmed the run, and still has the right to apply.
    pub confirmed: bool,
    pub cancel_requested: bool,
    pub missing_approvals: u32,
    /// How many approval steps of the run's workflow nobody has passed.
    pub open_workflow_gates: u32,
    pub policies: PolicyResult,
    pub open_task_stages: super::tasks::OpenStages,
    /// The run is a pull request's, and the git host has not said that it is as approved or mergeable as it must be.
    pub requirements_unmet: bool,
    /// Another pull request has applied in the workspace and is not merged, so this run would undo it.
    pub locked_by_pull_request: bool,
    /// A freeze covers the workspace, and nobody has made an exception for the run.
    pub frozen: bool,
    /// The run is a pull request's, and removes an output that is still read. An admin must accept that.
    pub removal_needs_override: bool,

    // These stop an automatic apply. A person can still confirm the run.
    /// The installation was restored from a backup, and no administrator has resumed automatic applies.
    pub restore_unreviewed: bool,
    /// Since the run was created, auto-apply was turned off or the workspace was given other code.
    pub settings_changed: bool,
    pub paused_by_finding: bool,
    /// The run is a scheduled destroy that is more than [`MAX_DESTROY_DELAY`] late.
    pub is_late_destroy: bool,
    pub workflow_wants_confirmation: bool,
    /// The plan removes an output that is still read. Unlike the others, this no longer counts once it has gone away.
    pub removal_needs_confirmation: bool,

    // These stop every apply.
    /// The state is no longer the one that the plan was made against.
    pub state_changed: bool,
    pub created_before_restore: bool,
    /// The run is a pull request's, and the workspace does not allow applying before the merge.
    pub must_wait_for_merge: bool,
    /// A Terraform variable was withheld from the plan, which holds the values that it applies.
    pub lacks_variables: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyDecision {
    Apply,
    /// The run may apply once all of these are resolved.
    Wait(Vec<WaitReason>),
    Refuse(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    RunTasks,
    Policies,
    PolicyOverride,
    Approvals,
    WorkflowGates,
    ApplyRequirements,
    PullRequestLock,
    Freeze,
    RemovalOverride,
    /// For a run with auto-apply, this has the reason why it needs a confirmation all the same.
    Confirmation(Option<ConfirmationReason>),
}

/// Why a run with auto-apply needs a confirmation. The run keeps needing it after the reason has gone away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfirmationReason {
    RestoreUnreviewed,
    Freeze,
    SettingsChanged,
    PausedByFinding,
    LateDestroy,
    Workflow,
    /// Found when the run is created, and not by [`decide`].
    OldUpload,
    /// Found when the hold of a lost apply is released, and not by [`decide`].
    BehindLostApply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    PlanOnly,
    Canceled,
    NotMerged,
    LacksVariables,
    StateChanged,
    CreatedBeforeRestore,
}

pub fn decide(run: &ApplyInputs) -> ApplyDecision {
    let first_of = |checks: &[(bool, Refusal)]| checks.iter().find(|it| it.0).map(|it| ApplyDecision::Refuse(it.1));
    let pointless_to_wait = first_of(&[
        (run.mode == RunMode::PlanOnly, Refusal::PlanOnly),
        (run.cancel_requested, Refusal::Canceled),
        (run.must_wait_for_merge, Refusal::NotMerged),
        (run.lacks_variables, Refusal::LacksVariables),
        (run.mode == RunMode::SavedPlan && run.state_changed, Refusal::StateChanged),
    ]);
    if let Some(refusal) = pointless_to_wait {
        return refusal;
    }

    let hold = run.confirmation_reason().filter(|_| run.auto_apply);
    let applies_by_itself =
        run.auto_apply && run.mode == RunMode::Normal && hold.is_none() && !run.removal_needs_confirmation;
    let waits = [
        (run.open_task_stages.any(), WaitReason::RunTasks),
        (run.policies == PolicyResult::NotChecked, WaitReason::Policies),
        (run.policies == PolicyResult::NeedsOverride, WaitReason::PolicyOverride),
        (run.open_workflow_gates > 0, WaitReason::WorkflowGates),
        (run.missing_approvals > 0, WaitReason::Approvals),
        (run.requirements_unmet, WaitReason::ApplyRequirements),
        (run.locked_by_pull_request, WaitReason::PullRequestLock),
        (run.frozen, WaitReason::Freeze),
        (run.removal_needs_override, WaitReason::RemovalOverride),
        (!run.confirmed && !applies_by_itself, WaitReason::Confirmation(hold)),
    ];
    let waits = Vec::from_iter(waits.into_iter().filter_map(|(applies, reason)| applies.then_some(reason)));
    if !waits.is_empty() {
        return ApplyDecision::Wait(waits);
    }

    // An outdated plan is refused only when nothing else keeps it waiting. Until then, people can read it and discard it.
    first_of(&[(run.created_before_restore, Refusal::CreatedBeforeRestore), (run.state_changed, Refusal::StateChanged)])
        .unwrap_or(ApplyDecision::Apply)
}

impl ApplyInputs {
    /// Why the run must not apply without a person now, whether or not it has auto-apply.
    pub fn confirmation_reason(&self) -> Option<ConfirmationReason> {
        let reasons = [
            (self.restore_unreviewed, ConfirmationReason::RestoreUnreviewed),
            (self.frozen, ConfirmationReason::Freeze),
            (self.settings_changed, ConfirmationReason::SettingsChanged),
            (self.paused_by_finding, ConfirmationReason::PausedByFinding),
            (self.is_late_destroy, ConfirmationReason::LateDestroy),
            (self.workflow_wants_confirmation, ConfirmationReason::Workflow),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

impl ApplyDecision {
    pub fn wait_reasons(&self) -> &[WaitReason] {
        if let Self::Wait(reasons) = self { reasons } else { &[] }
    }

    pub fn waits_for_approvers(&self) -> bool {
        self.wait_reasons().iter().any(|it| matches!(it, WaitReason::Approvals | WaitReason::WorkflowGates))
    }

    /// Whether it waits for something that no decision on the run can change.
    pub fn is_obstructed(&self) -> bool {
        use WaitReason::*;
        self.wait_reasons()
            .iter()
            .any(|it| matches!(it, ApplyRequirements | PullRequestLock | Freeze | RemovalOverride))
    }

    pub fn waits_for_confirmation(&self) -> bool {
        self.wait_reasons().iter().any(|it| matches!(it, WaitReason::Confirmation(_)))
    }
}

/// What decides whether a run is created with auto-apply.
#[derive(Clone, Copy, Debug)]
pub struct NewRun {
    pub origin: Origin,
    pub mode: RunMode,
    pub is_destroy: bool,
    /// `None` follows the workspace's setting.
    pub requested_auto_apply: Option<bool>,
    /// This is true for a run that the server starts.
    pub creator_may_apply: bool,
    pub workspace_auto_apply: bool,
    pub workspace_auto_apply_run_trigger: bool,
    /// The run's upload is not the workspace's current code.
    pub is_old_upload: bool,
    pub restore_unreviewed: bool,
    pub is_late_destroy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoApply {
    On,
    Off,
    HeldBack(ConfirmationReason),
}

pub fn auto_apply_at_creation(run: &NewRun) -> AutoApply {
    let explicit = match run.origin {
        _ if run.mode != RunMode::Normal || !run.creator_may_apply => Some(false),
        // One wrong click must not destroy everything.
        Origin::Ui if run.is_destroy => Some(false),
        // Only the schedule's own setting lets a destroy apply by itself.
        Origin::Schedule if run.is_destroy => run.requested_auto_apply.or(Some(false)),
        Origin::Upstream => Some(run.workspace_auto_apply_run_trigger),
        Origin::DriftRepair | Origin::AutoDestroy => Some(true),
        _ => run.requested_auto_apply,
    };
    if !explicit.unwrap_or(run.workspace_auto_apply) {
        AutoApply::Off
    } else if run.restore_unreviewed {
        AutoApply::HeldBack(ConfirmationReason::RestoreUnreviewed)
    } else if run.is_late_destroy {
        AutoApply::HeldBack(ConfirmationReason::LateDestroy)
    } else if run.is_old_upload && explicit.is_none() {
        // A request that names both the upload and auto-apply is not held back, since it asks for just that.
        AutoApply::HeldBack(ConfirmationReason::OldUpload)
    } else {
        AutoApply::On
    }
}

impl ConfirmationReason {
    pub fn message(self) -> &'static str {
        match self {
            Self::RestoreUnreviewed => {
                "The installation was restored from a backup, and no administrator had resumed automatic applies. \
                 Check that the state is up to date before you confirm this run."
            }
            Self::SettingsChanged => {
                "Since the run was started, auto-apply has been turned off or the workspace has been given other code, \
                 so it is not applied automatically."
            }
            Self::PausedByFinding => {
                "The workspace has a finding that nobody has acknowledged, so nothing is applied automatically."
            }
            Self::Freeze => "It was stopped by a freeze, so it is not applied automatically.",
            Self::LateDestroy => "The destroy is more than an hour late, so it is not applied automatically.",
            Self::Workflow => "Its workflow asks for a confirmation, so it is not applied automatically.",
            Self::OldUpload => "Its upload is not the workspace's current code, so it is not applied automatically.",
            Self::BehindLostApply => {
                "It waited behind an apply that was lost, so it is not applied automatically. \
                 Check that its plan does not create again what that apply has made."
            }
        }
    }
}

impl Refusal {
    /// The error that the run ends with. Its detail also answers a person who tries to confirm the run.
    pub fn problem(self) -> Problem {
        let (summary, detail) = match self {
            Self::PlanOnly => ("The run is plan-only", "A plan-only run cannot be applied. Start a new run."),
            Self::Canceled => {
                ("The run was canceled", "The run was canceled, so nothing was applied. Start a new run.")
            }
            Self::NotMerged => {
                ("The pull request is not merged", "The workspace no longer allows applying before the merge.")
            }
            Self::LacksVariables => (
                "The plan lacked a variable",
                "Its code is a pull request's, and a Terraform variable is withheld from those. Nothing was applied.",
            ),
            Self::StateChanged => (
                "The plan is out of date",
                "The state has changed since the plan was made, so nothing was applied. Start a new run.",
            ),
            Self::CreatedBeforeRestore => (
                "The run is older than the restored backup",
                "The run came out of a backup, and may have applied since that was made. Nothing was applied now. \
                 Check that the workspace's state is up to date, then start a new run.",
            ),
        };
        Problem::new(ProblemCode::StalePlan, summary, detail)
    }
}
