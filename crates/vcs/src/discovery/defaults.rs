//! The settings that discovered workspaces get.

use furrow_model::code::discovery::Proposal;
use furrow_model::ids::{PoolId, ProjectId, TeamId, WorkflowId};
use furrow_model::workspace::{Settings, SettingsPatch, TAGS_REGEX};
use furrow_model::{Engine, StateBackend};
use furrow_platform::{Error, Result};
use furrow_tenancy::workspaces::{Changes, Execution, SourceChanges, TagEdit, Tags};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::Search;

/// The plain setting that discovery detects for each folder, and so does not take as a default.
const TERRAGRUNT: &str = "terragrunt";

/// Where a rule does not give one of these, it shows the default value. For any other setting it shows `null`.
const NEVER_NULL: &[&str] = &[
    "auto-apply",
    "required-approvals",
    "trigger-patterns",
    "trigger-prefixes",
    TAGS_REGEX,
    "queue-all-runs",
    "apply-after-merge",
];

/// For a value that is `None`, empty or absent, a workspace gets what its proposal says, or else the usual default.
/// A rule stores this struct as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    pub project: Option<ProjectId>,
    pub description: Option<String>,
    pub engine: Option<Engine>,
    /// The version for the proposals that name none.
    pub engine_version: String,
    pub pool: Option<PoolId>,
    pub is_local: bool,
    pub state_backend: Option<StateBackend>,
    pub tags: Tags,
    pub submodules: Option<bool>,
    pub approval_team: Option<TeamId>,
    pub workflow: Option<WorkflowId>,
    pub idle_time: Option<String>,
    /// The trigger patterns in it are added to the proposal's own.
    #[serde(flatten, serialize_with = "write_snake_case", deserialize_with = "read_snake_case")]
    pub settings: SettingsPatch,
}

/// Every plain setting that a rule can give, with the value that the rule shows for it.
fn shown_settings(patch: &SettingsPatch) -> impl Iterator<Item = (String, Value)> {
    Settings::default().to_map().into_iter().filter(|(name, _)| name != TERRAGRUNT).map(|(name, default)| {
        let value = patch.get(&name).cloned().or(NEVER_NULL.contains(&name.as_str()).then_some(default));
        (name, value.unwrap_or_default())
    })
}

/// Stored rules spell the settings' names with underscores, where the API has hyphens.
fn write_snake_case<S: Serializer>(patch: &SettingsPatch, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(shown_settings(patch).map(|(name, value)| (name.replace('-', "_"), value)))
}

fn read_snake_case<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SettingsPatch, D::Error> {
    let stored = Map::deserialize(deserializer)?;
    Ok(Map::from_iter(stored.into_iter().map(|(name, value)| (name.replace('_', "-"), value))).into())
}

impl Defaults {
    /// Takes every setting of a request, or refuses it by name. The pattern names every field, so that a new field of
    /// `Changes` cannot be dropped here unnoticed.
    pub fn from_changes(changes: Changes) -> Result<Self> {
        let Changes {
            settings,
            name,
            description,
            engine,
            engine_version,
            execution,
            project,
            tags,
            terraform_workspace,
            source,
            module,
            ssh_key,
            working_directory,
            state_backend,
            approval_team,
            workflow,
            auto_destroy_at,
            idle_time,
        } = changes;

        let is_given = |text: Option<String>| text.is_some_and(|text| !text.trim().is_empty());
        let per_workspace = [
            ("name", is_given(name)),
            ("working-directory", is_given(working_directory)),
            ("terraform-workspace", is_given(terraform_workspace)),
            (TERRAGRUNT, settings.get(TERRAGRUNT).is_some()),
            ("module", module.flatten().is_some()),
            ("ssh-key", ssh_key.flatten().is_some()),
            ("auto-destroy-at", auto_destroy_at.flatten().is_some()),
        ];
        if let Some((field, _)) = per_workspace.into_iter().find(|(_, is_given)| *is_given) {
            let why = format!(
                "Discovery cannot give all workspaces one {field}. Leave it out, and set it on each afterwards."
            );
            return Err(Error::invalid(field, why));
        }
        let triggers = Settings::default().patched(&settings).and_then(|it| it.triggers.validate());
        let triggers = triggers.map_err(|(field, why)| Error::invalid(field, why))?;
        Ok(Self {
            project,
            description,
            engine,
            engine_version: engine_version.unwrap_or_default(),
            pool: if let Some(Execution::Pool(pool)) = execution { Some(pool) } else { None },
            is_local: matches!(execution, Some(Execution::Local)),
            state_backend: state_backend.flatten(),
            tags: if let Some(TagEdit::Add(tags) | TagEdit::Replace(tags)) = tags { tags } else { Tags::new() },
            submodules: source.flatten().and_then(|source| source.submodules),
            approval_team: approval_team.flatten(),
            workflow: workflow.flatten(),
            idle_time: idle_time.flatten(),
            settings: settings
                .with("trigger-patterns", triggers.trigger_patterns)
                .with("trigger-prefixes", triggers.trigger_prefixes)
                .with(TAGS_REGEX, triggers.tags_regex),
        })
    }

    pub fn has_auto_apply(&self) -> bool {
        self.settings.get("auto-apply") == Some(&Value::Bool(true))
    }

    /// Everything that is needed to create the workspace for `proposal`.
    pub(crate) fn for_proposal(&self, search: &Search, proposal: &Proposal) -> Changes {
        let (it, proposal) = (self.clone(), proposal.clone());
        let source = SourceChanges {
            connection: Some(search.connection),
            repository: Some(search.identifier.clone()),
            reference: Some(search.reference.clone()),
            submodules: it.submodules,
        };
        let more_patterns = self.settings.get("trigger-patterns").and_then(Value::as_array).into_iter().flatten();
        let patterns = proposal.trigger_patterns.into_iter().map(Value::from).chain(more_patterns.cloned());
        let plans_pull_requests = self.settings.get("speculative-enabled").and_then(Value::as_bool);
        let settings = it
            .settings
            .with("trigger-patterns", Value::from_iter(patterns))
            .with("speculative-enabled", plans_pull_requests.unwrap_or(!proposal.skips_pull_requests))
            .with(TERRAGRUNT, proposal.is_terragrunt);
        let version = if proposal.engine_version.is_empty() { it.engine_version } else { proposal.engine_version };
        Changes {
            settings,
            name: Some(proposal.name),
            description: it.description,
            engine: it.engine.or(proposal.engine),
            engine_version: Some(version),
            execution: it.pool.map(Execution::Pool).or(it.is_local.then_some(Execution::Local)),
            project: it.project,
            tags: Some(TagEdit::Add(it.tags)),
            terraform_workspace: Some(proposal.terraform_workspace),
            source: Some(Some(source)),
            module: None,
            ssh_key: None,
            working_directory: Some(proposal.folder),
            state_backend: Some(it.state_backend),
            approval_team: Some(it.approval_team),
            workflow: Some(it.workflow),
            auto_destroy_at: None,
            idle_time: it.idle_time.map(Some),
        }
    }

    /// The defaults as the API shows them among a rule's attributes.
    pub fn to_attributes(&self) -> Value {
        let mode = if self.is_local { "local" } else { self.pool.map_or("remote", |_| "agent") };
        let mut attributes = json!({
            "description": self.description, "engine": self.engine, "terraform-version": self.engine_version,
            "execution-mode": mode, "agent-pool-id": self.pool, "state-backend": self.state_backend, "tags": self.tags,
            "vcs-repo": {"ingress-submodules": self.submodules}, "approval-team-id": self.approval_team,
            "workflow-id": self.workflow, "auto-destroy-activity-duration": self.idle_time,
        });
        for (name, value) in shown_settings(&self.settings) {
            let parent = if name == TAGS_REGEX { &mut attributes["vcs-repo"] } else { &mut attributes };
            parent[name] = value;
        }
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_defaults_keep_their_snake_case_names() {
        let stored = json!({
            "pool": null, "tags": {"env": "prod"}, "engine_version": "1.9.0", "auto_apply": true, "tags_regex": "^v",
            "required_approvals": 2, "speculative_enabled": null, "drift_repair": false, "idle_time": "14d",
        });
        let defaults = Defaults::deserialize(&stored).unwrap();
        let expected = SettingsPatch::default().with("auto-apply", true).with("required-approvals", 2);
        assert_eq!(defaults.settings, expected.with(TAGS_REGEX, "^v").with("drift-repair", false));
        let written = json!(defaults);
        for (name, value) in stored.as_object().unwrap() {
            assert_eq!(written.get(name), Some(value), "{name}");
        }
        assert_eq!((written.get("queue_all_runs"), written.get(TERRAGRUNT)), (Some(&json!(false)), None));
        assert_eq!(defaults.to_attributes()["vcs-repo"], json!({"ingress-submodules": null, "tags-regex": "^v"}));
    }
}
