//! The settings that discovered workspaces get.

use std::hash::Hash;

use furrow_model::code::discovery::Proposal;
use furrow_model::code::environments;
use furrow_model::ids::{PoolId, ProjectId, SshKeyId, TeamId, WorkflowId};
use furrow_model::workspace::{Settings, SettingsPatch, TAGS_REGEX, is_backend_file};
use furrow_model::{Engine, StateBackend};
use furrow_platform::{Error, Result, Time};
use furrow_tenancy::workspaces::{Changes, Execution, SourceChanges, TagEdit, Tags};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::Search;

const TERRAGRUNT: &str = "terragrunt";
const VAR_FILES: &str = "var-files";
const BACKEND_CONFIG: &str = "backend-config";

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
    /// Runs use the server's executors, whatever the project's default is.
    pub is_on_server: bool,
    pub state_backend: Option<StateBackend>,
    pub tags: Tags,
    pub submodules: Option<bool>,
    pub approval_team: Option<TeamId>,
    pub workflow: Option<WorkflowId>,
    pub idle_time: Option<String>,
    pub auto_destroy_at: Option<Time>,
    pub ssh_key: Option<SshKeyId>,
    /// It can have the placeholders of [`Proposal::fill`], as can the var files and the backend settings.
    pub terraform_workspace: String,
    /// The trigger patterns, var files and backend settings in it are added to the proposal's own.
    #[serde(flatten, serialize_with = "write_snake_case", deserialize_with = "read_snake_case")]
    pub settings: SettingsPatch,
}

/// Every plain setting that a rule can give, with the value that the rule shows for it.
fn shown_settings(patch: &SettingsPatch) -> impl Iterator<Item = (String, Value)> {
    Settings::default().to_map().into_iter().map(|(name, default)| {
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
            tag_names,
            tag_bindings,
            as_written: _,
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

        let given_tags =
            |edit| if let Some(TagEdit::Add(tags) | TagEdit::Replace(tags)) = edit { tags } else { Tags::new() };
        let is_given = |text: Option<String>| text.is_some_and(|text| !text.trim().is_empty());
        let per_workspace = [
            ("name", is_given(name)),
            ("working-directory", is_given(working_directory)),
            ("module", module.flatten().is_some()),
        ];
        if let Some((field, _)) = per_workspace.into_iter().find(|(_, is_given)| *is_given) {
            let why = format!(
                "Discovery cannot give all workspaces one {field}. Leave it out, and set it on each afterwards."
            );
            return Err(Error::invalid(field, why));
        }
        let valid = Settings::default().patched(&settings).and_then(Settings::validate);
        let triggers = valid.map_err(|(field, why)| Error::invalid(field, why))?.triggers;
        Ok(Self {
            project,
            description,
            engine,
            engine_version: engine_version.unwrap_or_default(),
            pool: if let Some(Execution::Pool(pool)) = execution { Some(pool) } else { None },
            is_local: matches!(execution, Some(Execution::Local)),
            is_on_server: execution == Some(Execution::Server),
            state_backend: state_backend.flatten(),
            tags: [tag_names, tag_bindings, tags].into_iter().flat_map(given_tags).collect(),
            submodules: source.flatten().and_then(|source| source.submodules),
            approval_team: approval_team.flatten(),
            workflow: workflow.flatten(),
            idle_time: idle_time.flatten(),
            auto_destroy_at: auto_destroy_at.flatten(),
            ssh_key: ssh_key.flatten(),
            terraform_workspace: terraform_workspace.unwrap_or_default(),
            settings: settings
                .with("trigger-patterns", triggers.trigger_patterns)
                .with("trigger-prefixes", triggers.trigger_prefixes)
                .with(TAGS_REGEX, triggers.tags_regex),
        })
    }

    pub fn execution(&self) -> Execution {
        match Execution::of(self.is_local, self.pool) {
            Execution::Server if !self.is_on_server => Execution::Inherited,
            chosen => chosen,
        }
    }

    pub fn has_auto_apply(&self) -> bool {
        self.settings.get("auto-apply") == Some(&Value::Bool(true))
    }

    /// The entries of a list setting, with their placeholders filled in.
    fn entries(&self, setting: &str, proposal: &Proposal) -> Vec<String> {
        let given = self.settings.get(setting).and_then(Value::as_array).into_iter().flatten();
        given.filter_map(Value::as_str).map(|entry| proposal.fill(entry.trim())).filter(|it| !it.is_empty()).collect()
    }

    fn terraform_workspace(&self, proposal: &Proposal) -> String {
        let own = &proposal.terraform_workspace;
        if own.is_empty() { proposal.fill(self.terraform_workspace.trim()) } else { own.clone() }
    }

    /// Returns a value that is equal for two proposals exactly if they name the same state in the code's backend.
    pub(super) fn state_location(&self, proposal: &Proposal) -> impl Eq + Hash + use<> {
        let given =
            self.entries(BACKEND_CONFIG, proposal).into_iter().filter(|it| !proposal.backend_config.contains(it));
        let (files, pairs): (Vec<_>, Vec<_>) = given.partition(|entry| is_backend_file(entry));
        let settings = environments::backend_settings(proposal.backend_texts.iter().chain(&pairs).map(String::as_str));
        let workspace = Some(self.terraform_workspace(proposal)).filter(|name| name != "default").unwrap_or_default();
        (proposal.folder.clone(), workspace, settings, files)
    }

    /// Everything that is needed to create the workspace for `proposal`.
    pub(crate) fn for_proposal(&self, search: &Search, proposal: &Proposal) -> Changes {
        let joined = |own: &[String], setting| {
            let given = self.entries(setting, proposal).into_iter().filter(|entry| !own.contains(entry));
            Value::from_iter(own.iter().cloned().chain(given))
        };
        let (var_files, backend_config) =
            (joined(&proposal.var_files, VAR_FILES), joined(&proposal.backend_config, BACKEND_CONFIG));
        let terraform_workspace = self.terraform_workspace(proposal);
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
            .with(VAR_FILES, var_files)
            .with(BACKEND_CONFIG, backend_config)
            .with(TERRAGRUNT, self.settings.get(TERRAGRUNT).and_then(Value::as_bool).unwrap_or(proposal.is_terragrunt));
        let version = if proposal.engine_version.is_empty() { it.engine_version } else { proposal.engine_version };
        Changes {
            settings,
            name: Some(proposal.name),
            description: it.description,
            engine: it.engine.or(proposal.engine),
            engine_version: Some(version),
            execution: Some(self.execution()),
            project: it.project,
            tags: Some(TagEdit::Add(it.tags)),
            tag_names: None,
            tag_bindings: None,
            as_written: Map::new(),
            terraform_workspace: Some(terraform_workspace),
            source: Some(Some(source)),
            module: None,
            ssh_key: Some(it.ssh_key),
            working_directory: Some(proposal.folder),
            state_backend: Some(it.state_backend),
            approval_team: Some(it.approval_team),
            workflow: Some(it.workflow),
            auto_destroy_at: it.auto_destroy_at.map(Some),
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
            "terraform-workspace": self.terraform_workspace, "workflow-id": self.workflow, "auto-destroy-activity-duration": self.idle_time,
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
        assert_eq!((written.get("queue_all_runs"), written.get(TERRAGRUNT)), (Some(&json!(false)), Some(&Value::Null)));
        assert_eq!(defaults.to_attributes()["vcs-repo"], json!({"ingress-submodules": null, "tags-regex": "^v"}));
    }
}
