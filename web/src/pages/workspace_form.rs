//! The fields of a workspace's form, and what they offer to choose from.

use furrow_core::App;
use furrow_core::access::Permitted;
use furrow_core::organizations::Organization;
use furrow_core::pools::{self, Pool};
use furrow_core::projects::{self, Project};
use furrow_core::vcs::connections::{self, Connection};
use furrow_core::vcs::ssh_keys::{self, SshKey};
use furrow_core::vcs::survey::Survey;
use furrow_core::workflows::{self, Template};
use furrow_core::workspaces::{self, Changes, Execution, SourceChanges, TagEdit, TriggerChanges, Workspace};
use furrow_model::modules::{Call, Exposed};
use furrow_model::{Engine, StateBackend};
use serde::Deserialize;

use crate::render::Result;

/// Stands among the pools for the execution mode `local`.
const LOCAL: &str = "local";
/// Stands for an empty list, where an empty field means the default.
const NONE: &str = "-";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    pub name: String,
    pub description: String,
    pub connection: String,
    pub repository: String,
    pub reference: String,
    pub working_directory: String,
    pub engine: Engine,
    pub engine_version: String,
    pub terragrunt: bool,
    pub pool: String,
    pub project: String,
    pub tags: String,
    pub terraform_workspace: String,
    pub state_backend: String,
    pub submodules: bool,
    pub ssh_key: String,
    pub workflow: String,
    pub module_source: String,
    pub module_version: String,
    pub module_name: String,
    pub module_variables: String,
    pub module_outputs: String,
    pub module_secrets: String,
    pub trigger_patterns: String,
    pub trigger_prefixes: String,
    pub tags_regex: String,
    pub every_commit: bool,
    pub queue_all_runs: bool,
    pub speculative_enabled: bool,
    pub apply_before_merge: bool,
    pub apply_after_merge: bool,
    pub ignores_reads: bool,
    pub auto_apply_run_trigger: bool,
    pub auto_apply: bool,
    pub allow_destroy_plan: bool,
    /// Asks for a look into the repository, and not yet for a workspace.
    pub survey: bool,
}

impl Fields {
    pub fn of(workspace: &Workspace) -> Self {
        let (source, triggers) = (workspace.source.as_ref(), &workspace.triggers);
        let call = workspace.module.clone().unwrap_or_default();
        let outputs = |sensitive| {
            Vec::from_iter(call.outputs.iter().filter(|it| it.sensitive == sensitive).map(|it| it.name.as_str()))
                .join(", ")
        };
        Self {
            module_outputs: outputs(false),
            module_secrets: outputs(true),
            module_variables: call
                .variables
                .map(|names| if names.is_empty() { NONE.into() } else { names.join(", ") })
                .unwrap_or_default(),
            module_source: call.source,
            module_version: call.version,
            module_name: call.name,
            name: workspace.name.clone(),
            description: workspace.description.clone(),
            connection: source.and_then(|source| source.connection).map(String::from).unwrap_or_default(),
            repository: workspace.repository.as_ref().map(|it| it.identifier.clone()).unwrap_or_default(),
            reference: source.map(|source| source.reference.clone()).unwrap_or_default(),
            working_directory: workspace.working_directory.to_string(),
            engine: workspace.engine,
            engine_version: workspace.engine_version.clone(),
            terragrunt: workspace.terragrunt,
            pool: if workspace.is_local { LOCAL.into() } else { workspace.pool.map(String::from).unwrap_or_default() },
            project: workspace.project_id.into(),
            tags: crate::show::tags(&workspace.tags),
            terraform_workspace: workspace.terraform_workspace.clone(),
            state_backend: workspace.state_backend.map_or("", StateBackend::as_str).to_owned(),
            submodules: source.is_none_or(|source| source.submodules),
            ssh_key: workspace.ssh_key.map(String::from).unwrap_or_default(),
            workflow: workspace.workflow.as_ref().map(|(id, _)| id.to_string()).unwrap_or_default(),
            trigger_patterns: triggers.trigger_patterns.join("\n"),
            trigger_prefixes: triggers.trigger_prefixes.join("\n"),
            tags_regex: triggers.tags_regex.clone(),
            every_commit: !triggers.file_triggers_enabled,
            queue_all_runs: triggers.queue_all_runs,
            speculative_enabled: triggers.speculative_enabled,
            apply_before_merge: triggers.apply_before_merge,
            apply_after_merge: triggers.apply_after_merge,
            ignores_reads: !triggers.observed_paths_enabled,
            auto_apply_run_trigger: triggers.auto_apply_run_trigger,
            auto_apply: workspace.auto_apply,
            allow_destroy_plan: workspace.allow_destroy_plan,
            survey: false,
        }
    }

    /// Fills in what the repository suggests, where nothing fitting was typed.
    pub fn follow(&mut self, survey: &Survey) {
        self.reference = survey.reference.clone();
        self.working_directory = self.working_directory.trim().trim_matches('/').to_owned();
        if !survey.folders.contains(&self.working_directory) {
            self.working_directory = survey.folders.first().cloned().unwrap_or_default();
        }
        if self.name.is_empty() {
            self.name = survey.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        }
    }

    fn module(&self) -> Option<Call> {
        let names = |text: &str| {
            let words = text.split(|c: char| c == ',' || c.is_whitespace());
            Vec::from_iter(words.filter(|word| !word.is_empty() && *word != NONE).map(str::to_owned))
        };
        let secrets = names(&self.module_secrets);
        let plain = names(&self.module_outputs).into_iter().filter(|name| !secrets.contains(name));
        let outputs = plain.chain(secrets.clone()).map(|name| Exposed { sensitive: secrets.contains(&name), name });
        (!self.module_source.trim().is_empty()).then(|| Call {
            former_names: Vec::new(),
            source: self.module_source.clone(),
            version: self.module_version.clone(),
            name: self.module_name.clone(),
            variables: Some(self.module_variables.trim()).filter(|text| !text.is_empty()).map(names),
            outputs: outputs.collect(),
        })
    }

    pub fn changes(&self) -> Changes {
        let module = self.module();
        // A connection alone is for the module's repository.
        let lends_credentials =
            !self.connection.is_empty() && module.as_ref().is_some_and(|it| it.repository().is_some());
        let lines = |text: &str| Some(text.lines().map(str::to_owned).collect());
        let triggers = TriggerChanges {
            file_triggers_enabled: Some(!self.every_commit),
            trigger_patterns: lines(&self.trigger_patterns),
            trigger_prefixes: lines(&self.trigger_prefixes),
            tags_regex: Some(self.tags_regex.clone()),
            queue_all_runs: Some(self.queue_all_runs),
            speculative_enabled: Some(self.speculative_enabled),
            apply_before_merge: Some(self.apply_before_merge),
            apply_after_merge: Some(self.apply_after_merge),
            observed_paths_enabled: Some(!self.ignores_reads),
            auto_apply_run_trigger: Some(self.auto_apply_run_trigger),
        };
        let source = SourceChanges {
            connection: Some(self.connection.parse().ok()),
            repository: Some(self.repository.clone()),
            reference: Some(self.reference.clone()),
            submodules: Some(self.submodules),
        };
        Changes {
            name: Some(self.name.clone()),
            description: Some(self.description.clone()),
            engine: Some(self.engine),
            engine_version: Some(self.engine_version.clone()),
            terragrunt: Some(self.terragrunt),
            execution: Some(if self.pool == LOCAL {
                Execution::Local
            } else {
                self.pool.parse().map_or(Execution::Server, Execution::Pool)
            }),
            project: self.project.parse().ok(),
            tags: Some(TagEdit::Replace(workspaces::parse_tags(&self.tags))),
            terraform_workspace: Some(self.terraform_workspace.clone()),
            source: Some(Some(source).filter(|_| !self.repository.trim().is_empty() || lends_credentials)),
            module: Some(module),
            triggers,
            ssh_key: Some(self.ssh_key.parse().ok()),
            workflow: Some(self.workflow.parse().ok()),
            working_directory: Some(self.working_directory.clone()),
            state_backend: Some(self.state_backend.parse().ok()),
            auto_apply: Some(self.auto_apply),
            allow_destroy_plan: Some(self.allow_destroy_plan),
            ..Changes::default()
        }
    }
}

pub struct Choices {
    pub organization: String,
    pub pools: Vec<Permitted<Pool>>,
    pub projects: Vec<Permitted<Project>>,
    pub connections: Vec<Permitted<Connection>>,
    pub ssh_keys: Vec<Permitted<SshKey>>,
    pub workflows: Vec<Permitted<Template>>,
    pub branches: Vec<String>,
}

impl Choices {
    pub async fn of(app: &App, organization: &Permitted<Organization>) -> Result<Self> {
        Ok(Self {
            organization: organization.name.clone(),
            pools: pools::list(app, organization).await?,
            projects: projects::list(app, organization).await?,
            connections: connections::list(app, organization).await?,
            ssh_keys: ssh_keys::list(app, organization).await?,
            workflows: workflows::list(app, organization)
                .await?
                .into_iter()
                .filter(|it| it.compiled.suits_every_run())
                .collect(),
            branches: Vec::new(),
        })
    }
}
