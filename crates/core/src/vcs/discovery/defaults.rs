//! The settings that discovered workspaces get.

use furrow_model::discovery::Proposal;
use furrow_model::ids::{PoolId, ProjectId, TeamId, WorkflowId};
use furrow_model::triggers::Triggers;
use furrow_model::{Engine, StateBackend};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Search;
use crate::workspaces::{Changes, Execution, SourceChanges, TagEdit, Tags, TriggerChanges, UpkeepChanges};
use crate::{Error, Result};

/// What is `None` or empty is left to the proposal, or else is as in any new workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    pub project: Option<ProjectId>,
    pub description: Option<String>,
    pub engine: Option<Engine>,
    /// For the proposals that name no version.
    pub engine_version: String,
    pub pool: Option<PoolId>,
    pub is_local: bool,
    pub state_backend: Option<StateBackend>,
    pub global_remote_state: Option<bool>,
    pub tags: Tags,
    pub submodules: Option<bool>,
    pub auto_apply: bool,
    pub allow_destroy_plan: Option<bool>,
    pub required_approvals: i32,
    pub approval_team: Option<TeamId>,
    pub workflow: Option<WorkflowId>,
    pub file_triggers_enabled: Option<bool>,
    /// In addition to the proposal's own.
    pub trigger_patterns: Vec<String>,
    pub trigger_prefixes: Vec<String>,
    pub tags_regex: String,
    pub queue_all_runs: bool,
    pub speculative_enabled: Option<bool>,
    pub apply_before_merge: Option<bool>,
    pub observed_paths_enabled: Option<bool>,
    pub apply_after_merge: bool,
    pub auto_apply_run_trigger: Option<bool>,
    pub convergence_check: Option<bool>,
    pub assessments_enabled: Option<bool>,
    pub drift_repair: Option<bool>,
    pub idle_time: Option<String>,
}

impl Defaults {
    /// Takes every setting of a request, or refuses it by name. The patterns below name each field, so that a setting
    /// which is added to workspaces cannot be dropped here without notice.
    pub fn from_changes(changes: Changes) -> Result<Self> {
        let Changes {
            name,
            description,
            engine,
            engine_version,
            terragrunt,
            execution,
            project,
            tags,
            terraform_workspace,
            global_remote_state,
            source,
            module,
            triggers,
            ssh_key,
            working_directory,
            state_backend,
            auto_apply,
            allow_destroy_plan,
            required_approvals,
            approval_team,
            workflow,
            upkeep,
        } = changes;
        let TriggerChanges {
            file_triggers_enabled,
            trigger_patterns,
            trigger_prefixes,
            tags_regex,
            queue_all_runs,
            speculative_enabled,
            apply_before_merge,
            observed_paths_enabled,
            apply_after_merge,
            auto_apply_run_trigger,
        } = triggers;
        let UpkeepChanges { convergence_check, assessments_enabled, drift_repair, auto_destroy_at, idle_time } = upkeep;

        let is_given = |text: Option<String>| text.is_some_and(|text| !text.trim().is_empty());
        let own_to_each = [
            ("name", is_given(name)),
            ("working-directory", is_given(working_directory)),
            ("terraform-workspace", is_given(terraform_workspace)),
            ("terragrunt", terragrunt.is_some()),
            ("module", module.flatten().is_some()),
            ("ssh-key", ssh_key.flatten().is_some()),
            ("auto-destroy-at", auto_destroy_at.flatten().is_some()),
        ];
        if let Some((field, _)) = own_to_each.into_iter().find(|(_, is_given)| *is_given) {
            let why = format!(
                "Discovery cannot give all workspaces one {field}. Leave it out, and set it on each afterwards."
            );
            return Err(Error::invalid(field, why));
        }
        let lists = Triggers {
            trigger_patterns: trigger_patterns.unwrap_or_default(),
            trigger_prefixes: trigger_prefixes.unwrap_or_default(),
            tags_regex: tags_regex.unwrap_or_default(),
            ..Triggers::default()
        };
        let Triggers { trigger_patterns, trigger_prefixes, tags_regex, .. } =
            lists.checked().map_err(|(field, why)| Error::invalid(field, why))?;
        Ok(Self {
            project,
            description,
            engine,
            engine_version: engine_version.unwrap_or_default(),
            pool: if let Some(Execution::Pool(pool)) = execution { Some(pool) } else { None },
            is_local: matches!(execution, Some(Execution::Local)),
            state_backend: state_backend.flatten(),
            global_remote_state,
            tags: if let Some(TagEdit::Add(tags) | TagEdit::Replace(tags)) = tags { tags } else { Tags::new() },
            submodules: source.flatten().and_then(|source| source.submodules),
            auto_apply: auto_apply.unwrap_or_default(),
            allow_destroy_plan,
            required_approvals: required_approvals.unwrap_or_default(),
            approval_team: approval_team.flatten(),
            workflow: workflow.flatten(),
            file_triggers_enabled,
            trigger_patterns,
            trigger_prefixes,
            tags_regex,
            queue_all_runs: queue_all_runs.unwrap_or_default(),
            speculative_enabled,
            apply_before_merge,
            observed_paths_enabled,
            apply_after_merge: apply_after_merge.unwrap_or_default(),
            auto_apply_run_trigger,
            convergence_check,
            assessments_enabled,
            drift_repair,
            idle_time: idle_time.flatten(),
        })
    }

    /// The whole settings of the workspace for `proposal`.
    pub(super) fn for_proposal(&self, search: &Search, proposal: &Proposal) -> Changes {
        let (it, proposal) = (self.clone(), proposal.clone());
        let source = SourceChanges {
            connection: Some(search.connection),
            repository: Some(search.identifier.clone()),
            reference: Some(search.reference.clone()),
            submodules: it.submodules,
        };
        let triggers = TriggerChanges {
            file_triggers_enabled: it.file_triggers_enabled,
            trigger_patterns: Some([proposal.trigger_patterns, it.trigger_patterns].concat()),
            trigger_prefixes: Some(it.trigger_prefixes),
            tags_regex: Some(it.tags_regex),
            queue_all_runs: Some(it.queue_all_runs),
            speculative_enabled: it.speculative_enabled.or(Some(!proposal.skips_pull_requests)),
            apply_before_merge: it.apply_before_merge,
            observed_paths_enabled: it.observed_paths_enabled,
            apply_after_merge: Some(it.apply_after_merge),
            auto_apply_run_trigger: it.auto_apply_run_trigger,
        };
        let upkeep = UpkeepChanges {
            convergence_check: it.convergence_check,
            assessments_enabled: it.assessments_enabled,
            drift_repair: it.drift_repair,
            auto_destroy_at: None,
            idle_time: it.idle_time.map(Some),
        };
        Changes {
            name: Some(proposal.name),
            description: it.description,
            engine: it.engine.or(proposal.engine),
            engine_version: Some(if proposal.engine_version.is_empty() {
                it.engine_version
            } else {
                proposal.engine_version
            }),
            terragrunt: Some(proposal.is_terragrunt),
            execution: it.pool.map(Execution::Pool).or(it.is_local.then_some(Execution::Local)),
            project: it.project,
            tags: Some(TagEdit::Add(it.tags)),
            terraform_workspace: Some(proposal.terraform_workspace),
            global_remote_state: it.global_remote_state,
            source: Some(Some(source)),
            module: None,
            triggers,
            ssh_key: None,
            working_directory: Some(proposal.folder),
            state_backend: Some(it.state_backend),
            auto_apply: Some(it.auto_apply),
            allow_destroy_plan: it.allow_destroy_plan,
            required_approvals: Some(it.required_approvals),
            approval_team: Some(it.approval_team),
            workflow: Some(it.workflow),
            upkeep,
        }
    }

    /// Under their names in the API.
    pub fn describe(&self) -> Value {
        let mode = if self.is_local { "local" } else { self.pool.map_or("remote", |_| "agent") };
        let mut settings = json!({
            "description": self.description, "engine": self.engine, "terraform-version": self.engine_version,
            "execution-mode": mode, "agent-pool-id": self.pool, "state-backend": self.state_backend,
            "global-remote-state": self.global_remote_state, "tags": self.tags, "auto-apply": self.auto_apply,
            "vcs-repo": {"ingress-submodules": self.submodules, "tags-regex": self.tags_regex},
            "allow-destroy-plan": self.allow_destroy_plan, "required-approvals": self.required_approvals,
            "approval-team-id": self.approval_team, "workflow-id": self.workflow,
        });
        let triggers = json!({
            "file-triggers-enabled": self.file_triggers_enabled, "trigger-patterns": self.trigger_patterns,
            "trigger-prefixes": self.trigger_prefixes, "queue-all-runs": self.queue_all_runs,
            "speculative-enabled": self.speculative_enabled, "apply-before-merge": self.apply_before_merge,
            "observed-paths-enabled": self.observed_paths_enabled, "apply-after-merge": self.apply_after_merge,
            "auto-apply-run-trigger": self.auto_apply_run_trigger, "convergence-check": self.convergence_check,
            "assessments-enabled": self.assessments_enabled, "drift-repair": self.drift_repair,
            "auto-destroy-activity-duration": self.idle_time,
        });
        triggers.as_object().into_iter().flatten().for_each(|(name, value)| settings[name] = value.clone());
        settings
    }
}
