//! Workspaces for the root modules of a repository: proposed, accepted, or made by a rule.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_core::access::Permitted;
use furrow_core::organizations::Organization;
use furrow_core::vcs::discovery::rules::{self, Rule};
use furrow_core::vcs::discovery::{self, Defaults, Search};
use furrow_core::{App, Page};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::repositories::SurveyedRepository;
use crate::error::Result;
use crate::extract::{self, Caller, Paging, Params, Query, Seen};
use crate::jsonapi::{Accepts, Input, Many, One, Resource, created, word};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(propose_workspaces))
        .routes(routes!(accept_proposals))
        .routes(routes!(list_discovery_rules, create_discovery_rule))
        .routes(routes!(delete_discovery_rule))
}

/// The settings of the new workspaces are named as a workspace's are. Their project is the relationship `project`.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, rename_all = "kebab-case")]
struct DiscoveryInput {
    vcs_repo: SurveyedRepository,
    /// Globs of folders. None takes all.
    patterns: Vec<String>,
    exclusions: Vec<String>,
    /// With `{path}`, which is the default, `{folder}`, `{parent}` and `{repository}`.
    name_pattern: String,
    /// For accepting: the proposals to create. All if absent.
    names: Option<Vec<String>>,
    /// For a rule: whether the folders that are there now get workspaces too.
    include_existing: bool,
    engine: Option<String>,
    terraform_version: String,
    agent_pool_id: Option<String>,
    tag_names: Vec<String>,
    auto_apply: bool,
    queue_all_runs: bool,
    apply_after_merge: bool,
    required_approvals: i32,
}

impl Accepts for DiscoveryInput {}

fn read(input: &Input<DiscoveryInput>) -> Result<(Search, Defaults)> {
    let it = &input.data.attributes;
    let search = Search {
        connection: super::connections::named(&it.vcs_repo.oauth_token_id)?,
        identifier: it.vcs_repo.identifier.clone(),
        reference: it.vcs_repo.branch.trim().to_owned(),
        patterns: it.patterns.clone(),
        exclusions: it.exclusions.clone(),
        name_pattern: it.name_pattern.clone(),
    };
    let defaults = Defaults {
        project: input.related_id("project", "project")?,
        engine: word("engine", it.engine.clone())?,
        engine_version: it.terraform_version.clone(),
        pool: it.agent_pool_id.iter().find(|id| !id.is_empty()).map(|id| extract::id("pool", id)).transpose()?,
        tags: it.tag_names.iter().map(|name| (name.clone(), String::new())).collect(),
        auto_apply: it.auto_apply,
        queue_all_runs: it.queue_all_runs,
        apply_after_merge: it.apply_after_merge,
        required_approvals: it.required_approvals,
    };
    Ok((search, defaults))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceProposals {
    proposals: Vec<WorkspaceProposal>,
    /// The other folders with code.
    other_folders: Vec<OtherFolder>,
    /// What an `atlantis.yaml` says that was not carried over.
    not_carried_over: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceProposal {
    name: String,
    working_directory: String,
    reason: String,
    /// Whether a workspace has that folder already.
    exists: bool,
    terragrunt: bool,
    engine: Option<&'static str>,
    terraform_version: String,
    terraform_workspace: String,
    trigger_patterns: Vec<String>,
    speculative_enabled: bool,
    depends_on: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct OtherFolder {
    path: String,
    reason: String,
}

/// Propose a workspace for each root module of a repository, or each project of its atlantis.yaml. Nothing is stored
#[utoipa::path(post, path = "/organizations/{organization}/workspace-proposals", request_body = Input<DiscoveryInput>,
    responses((status = 200, body = One<WorkspaceProposals>)))]
async fn propose_workspaces(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    input: Input<DiscoveryInput>,
) -> Result<One<WorkspaceProposals>> {
    let found = discovery::propose(&app, &organization, &read(&input)?.0).await?;
    let proposals = found.proposals.into_iter().map(|(it, exists)| WorkspaceProposal {
        name: it.name,
        working_directory: it.folder,
        reason: it.reason,
        exists,
        terragrunt: it.is_terragrunt,
        engine: it.engine.map(|engine| engine.as_str()),
        terraform_version: it.engine_version,
        terraform_workspace: it.terraform_workspace,
        trigger_patterns: it.trigger_patterns,
        speculative_enabled: !it.skips_pull_requests,
        depends_on: it.depends_on,
    });
    let other_folders = found.shared.into_iter().map(|(path, reason)| OtherFolder { path, reason }).collect();
    let attributes =
        WorkspaceProposals { proposals: proposals.collect(), other_folders, not_carried_over: found.losses };
    Ok(Resource::new("workspace-proposals", &organization.name, attributes).into())
}

#[derive(Serialize, ToSchema)]
struct AcceptedProposal {
    name: String,
    /// Why it was not created, or lacks a dependency.
    problem: Option<String>,
}

/// Create the proposed workspaces that do not exist yet. One that is refused stops no other
#[utoipa::path(post, path = "/organizations/{organization}/workspace-proposals/actions/accept", request_body = Input<DiscoveryInput>,
    responses((status = 200, body = Many<AcceptedProposal>)))]
async fn accept_proposals(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    input: Input<DiscoveryInput>,
) -> Result<Many<AcceptedProposal>> {
    let (search, defaults) = read(&input)?;
    let accepted =
        discovery::accept(&app, &organization, &search, &defaults, input.data.attributes.names.as_deref()).await?;
    Ok(Many::of(Page::ALL.cut(accepted), |it| {
        let attributes = AcceptedProposal { name: it.proposal.name.clone(), problem: it.problem };
        Resource::new("accepted-proposals", it.proposal.name, attributes).related(
            "workspace",
            "workspaces",
            it.workspace,
        )
    }))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DiscoveryRule {
    branch: String,
    patterns: Vec<String>,
    exclusions: Vec<String>,
    name_pattern: String,
    auto_apply: bool,
    queue_all_runs: bool,
    /// Workspaces are created with this user's rights.
    created_by: Option<String>,
    /// By folder, why it has no workspace.
    problems: std::collections::BTreeMap<String, String>,
}

fn resource(rule: Permitted<Rule>) -> Resource<DiscoveryRule> {
    let Search { reference: branch, patterns, exclusions, name_pattern, .. } = rule.search.0.clone();
    let Defaults { auto_apply, queue_all_runs, .. } = rule.defaults.0;
    let (created_by, problems) = (rule.created_by.clone(), rule.problems.0.clone());
    Resource::new(
        "discovery-rules",
        rule.id,
        DiscoveryRule { branch, patterns, exclusions, name_pattern, auto_apply, queue_all_runs, created_by, problems },
    )
    .related("repository", "repositories", Some(rule.repository_id))
}

/// List the rules that create workspaces for new folders
#[utoipa::path(get, path = "/organizations/{organization}/discovery-rules", params(Paging), responses((status = 200, body = Many<DiscoveryRule>)))]
async fn list_discovery_rules(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<DiscoveryRule>> {
    Ok(Many::of(paging.page().cut(rules::list(&app, &organization).await?), resource))
}

/// Have a workspace created, with your rights, for each new root module
#[utoipa::path(post, path = "/organizations/{organization}/discovery-rules", request_body = Input<DiscoveryInput>, responses((status = 201, body = One<DiscoveryRule>)))]
async fn create_discovery_rule(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    input: Input<DiscoveryInput>,
) -> Result<Response> {
    let (search, defaults) = read(&input)?;
    Ok(created(resource(
        rules::create(&app, &organization, search, defaults, input.data.attributes.include_existing).await?,
    )))
}

/// Delete a rule. Its workspaces stay
#[utoipa::path(delete, path = "/discovery-rules/{discovery_rule_id}", responses((status = 204)))]
async fn delete_discovery_rule(app: State<App>, Caller(actor): Caller, params: Params) -> Result<StatusCode> {
    rules::delete(&app, &actor, params.id("discovery rule")?).await?;
    Ok(StatusCode::NO_CONTENT)
}
