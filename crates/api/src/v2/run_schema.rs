//! How the API shows a run.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use furrow_model::code::versions::Constraint;
use furrow_model::run::lifecycle::{StepKind, StepStatus};
use furrow_model::run::state_operation::StateOperation;
use furrow_platform::Error;
use furrow_runs::runs::{Decision, Run, RunDecisions};
use furrow_tenancy::access::Permitted;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::steps;
use crate::jsonapi::Resource;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct RunAttributes {
    pub status: &'static str,
    status_timestamps: BTreeMap<String, DateTime<Utc>>,
    message: String,
    source: &'static str,
    /// `manual` for a run that a person or a program has asked for, and otherwise its source.
    trigger_reason: &'static str,
    /// Why it started, if no person started it.
    cause: Option<String>,
    has_changes: bool,
    plan_only: bool,
    save_plan: bool,
    allow_empty_apply: bool,
    allow_config_generation: bool,
    auto_apply: bool,
    /// Why it no longer applies by itself.
    held_back: Option<String>,
    workflow_name: Option<String>,
    /// The approvals by teams that its workflow asks for, in their order.
    approval_steps: Vec<ApprovalStep>,
    is_destroy: bool,
    refresh: bool,
    refresh_only: bool,
    target_addrs: Vec<String>,
    exclude_addrs: Vec<String>,
    replace_addrs: Vec<String>,
    upgrade_providers: bool,
    state_operation: Option<StateOperationAttribute>,
    /// Whether it runs the code's tests, in place of a plan or after a pull request's plan.
    runs_tests: bool,
    /// While the plan waits: whether variables have changed since the run was created. It would apply the old values.
    variables_changed: bool,
    /// A Terraform variable was withheld from it, because its code is a pull request's. It cannot be applied.
    lacks_variables: bool,
    /// Whether its plan changes an output that another workspace reads.
    has_downstream_effects: bool,
    /// Whether some of those effects are still being previewed.
    previews_pending: bool,
    /// The outputs that its plan removes, and that other workspaces read or may read.
    removed_read_outputs: Vec<String>,
    /// The admin who has accepted that.
    removal_overridden_by: Option<String>,
    engine: &'static str,
    /// Known once the plan has started, as is the commit, or sooner if one version was asked for.
    terraform_version: Option<String>,
    commit_sha: Option<String>,
    commit_message: Option<String>,
    required_approvals: usize,
    /// The usernames of those whose approval counts.
    approved_by: Vec<String>,
    /// For a pull request's plan.
    approved_for_merge_by: Vec<String>,
    /// After a merge, how it differs from the plan that was approved. Empty if it does not, and `null` if there was none.
    differences_from_approved: Option<Vec<String>>,
    /// In words, while the run is pending, queued, or short of approvals or apply requirements.
    waiting_for: Option<String>,
    /// Why the run failed, and what to do.
    error: Option<RunError>,
    created_at: DateTime<Utc>,
    canceled_at: Option<DateTime<Utc>>,
    /// The same, since a run can be force-canceled as soon as it was canceled.
    force_cancel_available_at: Option<DateTime<Utc>>,
    actions: RunActions,
    permissions: RunPermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ApprovalStep {
    name: String,
    team: String,
    approved_by: Option<String>,
}

/// What a run does to the state, in place of planning the code.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StateOperationAttribute {
    /// `import`, `mv`, `rm`, `taint`, `untaint`, `move-here` or `move-back`.
    command: String,
    /// The addresses, and for `import` the object's id, as the engine's command takes them.
    #[serde(default)]
    args: Vec<String>,
}

impl StateOperationAttribute {
    pub fn parse(self) -> Result<StateOperation, Error> {
        let command = self.command.trim().to_lowercase().parse();
        let command = command.map_err(|why| Error::invalid("state-operation", format!("The command {why}.")))?;
        Ok(StateOperation::new(command, self.args))
    }
}

#[derive(Serialize, ToSchema)]
struct RunError {
    code: &'static str,
    summary: String,
    detail: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunActions {
    is_confirmable: bool,
    is_approvable: bool,
    is_discardable: bool,
    is_cancelable: bool,
    is_force_cancelable: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunPermissions {
    can_apply: bool,
    can_approve: bool,
    can_discard: bool,
    can_cancel: bool,
    can_force_cancel: bool,
    /// Always false. pytfe cannot read a run without it.
    can_force_execute: bool,
}

pub fn resource(run: &Permitted<Run>) -> Resource<RunAttributes> {
    let may = |decision| run.may(decision);
    let (options, binding) = (&run.spec.options, run.binding.as_ref());
    let commit = binding.and_then(|binding| binding.commit.as_ref());
    let stamp = |(status, time): (&String, &DateTime<Utc>)| (format!("{}-at", status.replace('_', "-")), *time);
    let mut timestamps = BTreeMap::from_iter(run.timestamps.iter().map(stamp));
    // HCP Terraform's runs pass through these statuses, where Furrow's may skip them.
    let first = |statuses: &[&str]| statuses.iter().filter_map(|status| run.timestamps.get(*status)).min().copied();
    let planned =
        run.step(StepKind::Plan).filter(|plan| plan.status == StepStatus::Finished).and_then(|plan| plan.finished_at);
    for (name, time) in [
        ("plan-queueable-at", first(&["pre_plan_running", "plan_queued"])),
        ("planned-at", planned),
        ("confirmed-at", first(&["pre_apply_running", "apply_queued"])),
    ] {
        time.into_iter().for_each(|time| _ = timestamps.entry(name.to_owned()).or_insert(time));
    }
    // A run that has no job yet is canceled at once, without a request to an executor.
    let canceled_at = run.cancel_requested_at.or(first(&["canceled"]));
    let pinned = || Some(run.spec.engine_version.parse::<Constraint>().ok()?.exact()?.to_string());
    let gates = run.approvals.gates.iter().cloned();
    let attributes = RunAttributes {
        status: run.status.as_str(),
        status_timestamps: timestamps,
        trigger_reason: if run.cause.is_none() { "manual" } else { run.origin.as_str() },
        force_cancel_available_at: canceled_at,
        message: run.message.clone(),
        source: run.origin.as_str(),
        cause: run.cause.clone(),
        has_changes: run.has_changes,
        plan_only: run.plan_only,
        save_plan: run.save_plan,
        allow_empty_apply: options.allow_empty_apply,
        allow_config_generation: options.generate_config,
        auto_apply: run.auto_apply,
        held_back: run.held_back.clone(),
        workflow_name: run.spec.workflow.as_ref().map(|workflow| workflow.name.clone()),
        approval_steps: gates
            .map(|it| ApprovalStep { name: it.name, team: it.team, approved_by: it.passed_by })
            .collect(),
        is_destroy: options.destroy,
        refresh: options.refresh,
        refresh_only: options.refresh_only,
        target_addrs: options.targets.clone(),
        exclude_addrs: options.exclude.clone(),
        replace_addrs: options.replace.clone(),
        upgrade_providers: options.upgrade_providers,
        state_operation: options
            .state_operation
            .as_ref()
            .map(|it| StateOperationAttribute { command: it.command.to_string(), args: it.args.clone() }),
        runs_tests: run.spec.runs_tests,
        variables_changed: !run.changed_variables.is_empty(),
        lacks_variables: run.lacks_variables,
        has_downstream_effects: run.downstream.is_some(),
        previews_pending: run.awaits_previews(),
        removed_read_outputs: run.downstream.iter().flat_map(|it| &it.removed_outputs).cloned().collect(),
        removal_overridden_by: run.downstream.as_ref().and_then(|it| it.overridden_by.clone()),
        engine: run.spec.engine.as_str(),
        terraform_version: binding.map(|binding| binding.engine_version.clone()).or_else(pinned),
        commit_sha: run.commit().map(str::to_owned),
        commit_message: commit.map(|commit| commit.summary.clone()),
        required_approvals: run.approvals.required,
        approved_by: run.approvals.given.clone(),
        approved_for_merge_by: run.merge_approvers.clone(),
        differences_from_approved: run.comparison.clone().map(|it| it.1),
        waiting_for: run.waiting_for.clone(),
        error: run.problem.clone().map(|problem| RunError {
            code: problem.code.as_str(),
            summary: problem.summary,
            detail: problem.detail,
        }),
        created_at: run.created_at,
        canceled_at,
        actions: RunActions {
            is_confirmable: run.accepts(Decision::Confirm),
            is_approvable: run.accepts(Decision::Approve),
            is_discardable: run.accepts(Decision::Discard),
            is_cancelable: run.accepts(Decision::Cancel),
            is_force_cancelable: run.accepts(Decision::ForceCancel),
        },
        permissions: RunPermissions {
            can_apply: may(Decision::Confirm),
            can_approve: may(Decision::Approve),
            can_discard: may(Decision::Discard),
            can_cancel: may(Decision::Cancel),
            can_force_cancel: may(Decision::ForceCancel),
            can_force_execute: false,
        },
    };
    Resource::new("runs", run.id, attributes)
        .related("workspace", "workspaces", Some(run.workspace_id))
        .related("configuration-version", "configuration-versions", Some(run.configuration_id()))
        .related("created-by", "users", run.creator)
        .related("confirmed-by", "users", run.confirmer)
        .related("cost-estimate", "cost-estimates", super::cost_estimates::id_of(run))
        .related_many("task-stages", "task-stages", &run.task_stages)
        .related("pull-request", "pull-requests", run.pull_request.map(|(id, _)| id))
        .related("change-set", "change-sets", run.change_set)
        .related_many("policy-checks", "policy-checks", run.policy_check.map(|(id, _)| id))
        .related("plan", "plans", run.step(StepKind::Plan).map(steps::public_id))
        .related("apply", "applies", run.step(StepKind::Apply).map(steps::public_id))
}
