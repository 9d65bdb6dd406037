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
    terraform_version: Option<String>,
    execution_mode: Option<String>,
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
        "attributes/agent-pool-id",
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

pub fn changes(input: Input<WorkspaceInput>) -> Result<Changes> {
    let input = input.data.attributes;
    if !matches!(input.terraform_version.as_deref(), None | Some("" | "latest")) {
        return Err(Error::invalid("terraform-version", "Runs use the executor's own engine. Give latest.").into());
    }
    if !matches!(input.execution_mode.as_deref(), None | Some("" | "remote")) {
        return Err(Error::invalid("execution-mode", "The only execution mode is remote.").into());
    }
    let source = |repo: VcsRepoInput| SourceChanges {
        repository: repo.identifier.filter(|identifier| !identifier.is_empty()),
        reference: repo.branch,
        submodules: repo.ingress_submodules,
    };
    Ok(Changes {
        name: input.name,
        description: input.description,
        engine: word("engine", input.engine)?,
        source: input.vcs_repo.map(|repo| repo.map(source)),
        working_directory: input.working_directory,
        state_backend: input.state_backend.map(|typed| word("state-backend", typed)).transpose()?,
        auto_apply: input.auto_apply,
        allow_destroy_plan: input.allow_destroy_plan,
    })
}
