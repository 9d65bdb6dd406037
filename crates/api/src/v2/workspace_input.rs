//! The settings of a workspace, as a request gives them.

use furrow_core::Error;
use furrow_core::workspaces::{Changes, SourceChanges};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::error::Result;
use crate::jsonapi::{Accepts, Input, nullable, word};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct WorkspaceInput {
    name: Option<String>,
    description: Option<String>,
    /// `tofu` or `terraform`.
    engine: Option<String>,
    /// Of either engine: a version, a constraint, or `latest` to leave the choice to the repository.
    terraform_version: Option<String>,
    terragrunt: Option<bool>,
    /// `remote` for the servers' local executors, or `agent` for a pool.
    execution_mode: Option<String>,
    agent_pool_id: Option<String>,
    /// From the repository's root.
    working_directory: Option<String>,
    /// `null` disconnects the repository.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<VcsRepoInput>)]
    vcs_repo: Option<Option<VcsRepoInput>>,
    /// `furrow`, `own`, or `null` to be asked when the code declares a backend.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    state_backend: Option<Option<String>>,
    auto_apply: Option<bool>,
    allow_destroy_plan: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct VcsRepoInput {
    /// A clone address.
    identifier: Option<String>,
    /// A branch, tag or commit. Empty means the default branch.
    branch: Option<String>,
    ingress_submodules: Option<bool>,
}

impl Accepts for WorkspaceInput {
    const UNSUPPORTED: &[&str] = &[
        "attributes/assessments-enabled",
        "attributes/auto-apply-run-trigger",
        "attributes/auto-destroy-activity-duration",
        "attributes/auto-destroy-at",
        "attributes/convergence-check",
        "attributes/global-remote-state",
        "attributes/module",
        "attributes/queue-all-runs",
        "attributes/tag-names",
        "attributes/terraform-workspace",
        "attributes/trigger-patterns",
        "attributes/trigger-prefixes",
        "attributes/vcs-repo/github-app-installation-id",
        "attributes/vcs-repo/oauth-token-id",
        "attributes/vcs-repo/tags-regex",
        "relationships/project",
        "relationships/tag-bindings",
        "relationships/tags",
    ];
}

/// `has_pool` tells whether the workspace has one now.
pub fn changes(input: Input<WorkspaceInput>, has_pool: bool) -> Result<Changes> {
    let input = input.data.attributes;
    let refuse = |field, why: &str| Err(Error::invalid(field, why).into());
    let mode = input.execution_mode.unwrap_or_default().trim().to_lowercase();
    let pool = match (mode.as_str(), input.agent_pool_id.filter(|id| !id.is_empty()).map(|id| id.trim().parse())) {
        ("", None) => None,
        ("agent", None) if has_pool => None,
        ("remote", None) => Some(None),
        ("" | "agent", Some(Ok(pool))) => Some(Some(pool)),
        ("" | "agent", _) => return refuse("agent-pool-id", "Give the id of a pool, which starts with apool-."),
        ("remote", Some(_)) => return refuse("agent-pool-id", "A pool needs the execution mode agent."),
        _ => return refuse("execution-mode", "The execution mode is remote or agent."),
    };
    let source = |repo: VcsRepoInput| SourceChanges {
        repository: repo.identifier.filter(|identifier| !identifier.is_empty()),
        reference: repo.branch,
        submodules: repo.ingress_submodules,
    };
    Ok(Changes {
        name: input.name,
        description: input.description,
        engine: word("engine", input.engine)?,
        engine_version: input.terraform_version,
        terragrunt: input.terragrunt,
        pool,
        source: input.vcs_repo.map(|repo| repo.map(source)),
        working_directory: input.working_directory,
        state_backend: input.state_backend.map(|typed| word("state-backend", typed)).transpose()?,
        auto_apply: input.auto_apply,
        allow_destroy_plan: input.allow_destroy_plan,
    })
}
