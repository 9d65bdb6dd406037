//! The settings of a workspace, as a request gives them.

use furrow_model::modules::{self, Call};
use furrow_model::workspace::triggers::Triggers;
use furrow_model::workspace::{Settings, SettingsPatch, TAGS_REGEX};
use furrow_platform::Error;
use furrow_tenancy::workspaces::{Changes, Execution, SourceChanges, TagEdit, Tags, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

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
    /// The keys of its tags. The relationship `tag-bindings` has the same tags with their values.
    tag_names: Option<Vec<String>>,
    /// An older way to say the execution mode: `false` is `local`.
    operations: Option<bool>,
    /// `remote`, the default, runs jobs on the shared executors. `agent` runs them in a pool. `local` allows no runs,
    /// and only keeps the state.
    execution_mode: Option<String>,
    /// The pool that runs its jobs, with the execution mode `agent`.
    agent_pool_id: Option<String>,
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
    const UNSUPPORTED: &[&str] = &["attributes/project-remote-state", "attributes/vcs-repo/github-app-installation-id"];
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
    let has_pool = now.is_some_and(|it| it.pool.is_some());
    let project = input.related_id("project", "project")?;
    let (plain, bindings) = (input.related_list("tags")?, input.related_list("tag-bindings")?);
    let input = input.data.attributes;
    let named = input.tag_names.iter().flatten().map(|name| (name.clone(), String::new()));
    let all: Tags = named.chain(plain.iter().chain(&bindings).flat_map(tags::read)).collect();
    let replaces = input.tag_names.is_some() || bindings.is_some();
    let refuse = |field, why: &str| Err(Error::invalid(field, why).into());
    let mode = input
        .execution_mode
        .or(input.operations.map(|on| if on { "remote" } else { "local" }.into()))
        .unwrap_or_default()
        .trim()
        .to_lowercase();
    let execution = match (mode.as_str(), input.agent_pool_id.filter(|id| !id.is_empty()).map(|id| id.trim().parse())) {
        ("", None) => None,
        ("agent", None) if has_pool => None,
        ("remote", None) => Some(Execution::Server),
        ("local", None) => Some(Execution::Local),
        ("" | "agent", Some(Ok(pool))) => Some(Execution::Pool(pool)),
        ("" | "agent", _) => return refuse("agent-pool-id", "Give the id of a pool, which starts with apool-."),
        ("remote" | "local", Some(_)) => return refuse("agent-pool-id", "A pool needs the execution mode agent."),
        _ => return refuse("execution-mode", "The execution mode is remote, agent or local."),
    };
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
        tags: Some(if replaces { TagEdit::Replace(all) } else { TagEdit::Add(all) }),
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
