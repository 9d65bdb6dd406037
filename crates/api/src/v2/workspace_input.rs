//! The settings of a workspace, as a request gives them.

use furrow_model::modules::{self, Call};
use furrow_model::workspace::as_written::{NORMALIZED, ONLY_KEPT};
use furrow_model::workspace::triggers::Triggers;
use furrow_model::workspace::{Settings, SettingsPatch, TAGS_REGEX};
use furrow_platform::Error;
use furrow_tenancy::workspaces::{Changes, SourceChanges, TagEdit, Tags, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::execution::ExecutionInput;
use super::tags;
use crate::error::Result;
use crate::extract;
use crate::jsonapi::{Input, RequestAttributes, nullable, parse_enum};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct WorkspaceInput {
    #[serde(flatten)]
    settings: SettingsPatch,
    /// The name, which is unique in the organization.
    name: Option<String>,
    /// What the workspace is for.
    description: Option<String>,
    /// `tofu`, which is the default, or `terraform`.
    engine: Option<String>,
    /// The version of either engine, or a constraint such as `~> 1.9.0`. `latest`, the default, leaves the choice to
    /// the repository.
    terraform_version: Option<String>,
    /// The value of `terraform.workspace` in a run. `null`, the default, leaves it to the code.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    terraform_workspace: Option<Option<String>>,
    /// Its plain tags. Those with values are in the relationship `tag-bindings`.
    tag_names: Option<Vec<String>>,
    /// An older way to say the execution mode: `false` is `local`.
    operations: Option<bool>,
    /// `remote` runs jobs on the shared executors. `agent` runs them in a pool. `local` allows no runs, and only keeps
    /// the state. Until it is given, the workspace follows the default of its project or its organization.
    execution_mode: Option<String>,
    /// The pool that runs its jobs, with the execution mode `agent`.
    agent_pool_id: Option<String>,
    /// `execution-mode: false` goes back to the default of the project or the organization.
    setting_overwrites: Option<WorkspaceOverwrites>,
    /// The name of the program that has made the workspace. It is kept for HCP Terraform's clients.
    source_name: Option<String>,
    /// That program's address.
    source_url: Option<String>,
    /// It is kept for HCP Terraform's clients. A run's page always has both the plan's changes and its log.
    structured_run_output_enabled: Option<bool>,
    /// The folder in which the engine starts, as a path from the repository's root. The rest of the repository is
    /// checked out too.
    working_directory: Option<String>,
    /// The repository that holds the code. `null` disconnects it.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<VcsRepoInput>)]
    vcs_repo: Option<Option<VcsRepoInput>>,
    /// A module to run in place of a root configuration. The repository then only supplies credentials. `null` ends
    /// that.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<ModuleCall>)]
    module: Option<Option<ModuleCall>>,
    /// `furrow` keeps the state here, and `own` keeps it in the backend that the code declares. With `null`, the
    /// default, a run stops and asks if the code declares a backend.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    state_backend: Option<Option<String>>,
    /// The team whose members approve runs. With `null`, the default, anyone who may apply can approve.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    approval_team_id: Option<Option<String>>,
    /// The workflow that adds scripts and approval steps to its runs. `null` is none.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    workflow_id: Option<Option<String>>,
    /// When to destroy the resources. `null` is never.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    auto_destroy_at: Option<Option<String>>,
    /// After how much inactivity to destroy them, such as `12h` or `14d`. `null` is never.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    auto_destroy_activity_duration: Option<Option<String>>,
}

/// Whether the workspace has a choice of its own. The two are always the same.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct WorkspaceOverwrites {
    pub execution_mode: Option<bool>,
    pub agent_pool: Option<bool>,
}

impl WorkspaceInput {
    /// The attributes that are to be read back as they are given here.
    fn as_written(&self) -> Result<serde_json::Map<String, Value>> {
        let given = json!({
            "terraform-version": self.terraform_version, "working-directory": self.working_directory,
            "auto-destroy-activity-duration": self.auto_destroy_activity_duration,
            "source-name": self.source_name, "source-url": self.source_url,
            "structured-run-output-enabled": self.structured_run_output_enabled,
        });
        let mut kept = serde_json::Map::new();
        for name in NORMALIZED.into_iter().chain(ONLY_KEPT) {
            let Some(value) = given.get(name).or(self.settings.get(name)).filter(|value| !value.is_null()) else {
                continue;
            };
            value.as_str().map(|text| furrow_platform::names::prose(name, text)).transpose()?;
            kept.insert(name.to_owned(), value.clone());
        }
        Ok(kept)
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct VcsRepoInput {
    /// The token id of the connection to the git host, which a private repository and pull requests need. Empty is
    /// none.
    oauth_token_id: Option<String>,
    /// If it is not empty, new tags that match it start runs, and pushes to the branch do not.
    tags_regex: Option<String>,
    /// A clone address without a password, or with a connection the host's name for the repository. A site
    /// administrator may also give an absolute path.
    identifier: Option<String>,
    /// A branch, tag or commit. Empty means the default branch. A name that is both a branch and a tag needs
    /// `refs/heads/` or `refs/tags/` before it.
    branch: Option<String>,
    /// Check out submodules at their pinned commits. It is `true` by default.
    ingress_submodules: Option<bool>,
}

#[derive(PartialEq, Default, Serialize, Deserialize, ToSchema)]
pub struct ModuleCall {
    source: Option<String>,
    /// A constraint for a registry, or a tag, branch or commit for git.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    version: Option<Option<String>>,
    /// The block's label, which is part of each resource's address. `this` by default.
    name: Option<String>,
    /// Those of the workspace's variables to pass. `null` passes all that the module declares.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Vec<String>>)]
    variables: Option<Option<Vec<String>>>,
    outputs: Option<Vec<ExposedOutput>>,
}

#[derive(PartialEq, Serialize, Deserialize, ToSchema)]
struct ExposedOutput {
    name: String,
    sensitive: Option<bool>,
}

impl From<Call> for ModuleCall {
    fn from(Call { source, version, name, variables, outputs, .. }: Call) -> Self {
        let outputs = outputs.into_iter().map(|it| ExposedOutput { name: it.name, sensitive: Some(it.sensitive) });
        let (version, variables) = (Some(Some(version).filter(|version| !version.is_empty())), Some(variables));
        Self { source: Some(source), version, name: Some(name), variables, outputs: Some(outputs.collect()) }
    }
}

impl ModuleCall {
    /// Merges the request into the stored call `now`. A new source resets `variables` and `version`.
    fn merged_into(self, now: Option<&Call>) -> Call {
        let mut call = now.cloned().unwrap_or_default();
        if let Some(source) = self.source.filter(|source| source.trim() != call.source) {
            call = Call { source, name: call.name, outputs: call.outputs, ..Call::default() };
        }
        let exposed =
            |it: ExposedOutput| modules::ExposedOutput { name: it.name, sensitive: it.sensitive.unwrap_or_default() };
        Call {
            source: call.source,
            version: self.version.map_or(call.version, Option::unwrap_or_default),
            name: self.name.unwrap_or(call.name),
            former_names: Vec::new(),
            variables: self.variables.unwrap_or(call.variables),
            outputs: self.outputs.map_or(call.outputs, |all| all.into_iter().map(exposed).collect()),
        }
    }
}

impl RequestAttributes for WorkspaceInput {
    const UNSUPPORTED: &[&str] = &["attributes/hyok-enabled", "attributes/vcs-repo/github-app-installation-id"];
}

impl RequestAttributes for Settings {}

impl RequestAttributes for Triggers {}

/// Refuses a value of the wrong type in the same way as for any other attribute.
fn check_types(patch: &SettingsPatch) -> Result<()> {
    let document = json!({"data": {"attributes": patch}});
    // serde does not tell which field of a flattened struct is at fault, so the triggers are read by themselves first.
    Input::<Triggers>::read(document.clone())?;
    Input::<Settings>::read(document).map(drop)
}

/// Turns a request into changes to the workspace `now`, or into those for a new workspace.
pub fn changes(input: Input<WorkspaceInput>, now: Option<&Workspace>) -> Result<Changes> {
    let mut settings = input.data.attributes.settings.clone().without(TAGS_REGEX);
    check_types(&settings)?;
    let project = input.related_id("project", "project")?;
    let (plain, bindings) = (input.related_list("tags")?, input.related_list("tag-bindings")?);
    let input = input.data.attributes;
    let as_written = input.as_written()?;
    let named = input.tag_names.iter().flatten().map(|name| (name.clone(), String::new()));
    let names: Tags = named.chain(plain.iter().flat_map(tags::read)).collect();
    let execution = ExecutionInput {
        fields: ["execution-mode", "agent-pool-id"],
        mode: input.execution_mode.as_deref().or(input.operations.map(|on| if on { "remote" } else { "local" })),
        pool: input.agent_pool_id.as_deref(),
        overwrites: input.setting_overwrites.and_then(|it| it.execution_mode),
    };
    let execution = execution.read(now.map(Workspace::effective_execution))?;
    let repo = input.vcs_repo.as_ref().and_then(Option::as_ref);
    let connection = repo.and_then(|repo| repo.oauth_token_id.as_deref()).map(super::connections::named).transpose()?;
    if let Some(pattern) = repo.and_then(|repo| repo.tags_regex.clone()) {
        settings = settings.with(TAGS_REGEX, pattern);
    }
    let source = |repo: VcsRepoInput| SourceChanges {
        connection,
        repository: repo.identifier.filter(|identifier| !identifier.is_empty()),
        reference: repo.branch,
        submodules: repo.ingress_submodules,
    };
    let time = |typed: Option<String>| typed.filter(|it| !it.trim().is_empty()).map(|it| it.trim().parse()).transpose();
    let not_a_time = |_| Error::invalid("auto-destroy-at", "Give a time such as 2030-01-31T18:00:00Z.");
    let auto_destroy_at = input.auto_destroy_at.map(time).transpose().map_err(not_a_time)?;
    Ok(Changes {
        settings,
        name: input.name,
        description: input.description,
        engine: parse_enum("engine", input.engine)?,
        engine_version: input.terraform_version,
        execution,
        project,
        tags: None,
        tag_names: Some(if input.tag_names.is_some() { TagEdit::Replace(names) } else { TagEdit::Add(names) }),
        tag_bindings: bindings.map(|list| TagEdit::Replace(tags::read(&list))),
        as_written,
        terraform_workspace: input.terraform_workspace.map(Option::unwrap_or_default),
        source: input.vcs_repo.map(|repo| repo.map(source)),
        module: input
            .module
            .filter(|it| *it != Some(ModuleCall::default()))
            .map(|call| Some(call?.merged_into(now.and_then(|it| it.module.as_ref())))),
        ssh_key: None,
        working_directory: input.working_directory,
        state_backend: input.state_backend.map(|typed| parse_enum("state-backend", typed)).transpose()?,
        approval_team: input.approval_team_id.map(|id| extract::optional_id("team", id)).transpose()?,
        workflow: input.workflow_id.map(|id| extract::optional_id("workflow", id)).transpose()?,
        auto_destroy_at,
        idle_time: input.auto_destroy_activity_duration,
    })
}
