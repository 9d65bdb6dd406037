//! Workspaces for the root modules of a repository: proposed, accepted, or made by a rule.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_platform::{Error, Page};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Changes;
use furrow_vcs::discovery::rules::{self, Rule};
use furrow_vcs::discovery::{self, Chosen, Defaults, Search};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::workspace_input::{self, WorkspaceInput};
use crate::error::Result;
use crate::extract::{Caller, JsonBody, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(propose_workspaces))
        .routes(routes!(accept_proposals))
        .routes(routes!(list_discovery_rules, create_discovery_rule))
        .routes(routes!(delete_discovery_rule))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, rename_all = "kebab-case")]
struct SearchInput {
    /// Globs of folders. None takes all.
    patterns: Vec<String>,
    exclusions: Vec<String>,
    /// With `{path}`, which is the default, `{folder}`, `{parent}`, `{environment}` and `{repository}`.
    name_pattern: String,
    /// For accepting: the proposals to create, by their `id`. All if this and `names` are absent.
    ids: Option<Vec<String>>,
    /// The same by name.
    names: Option<Vec<String>>,
    /// For a rule: whether the folders that are there now get workspaces too.
    include_existing: bool,
}

impl RequestAttributes for SearchInput {}

/// Where to look, beside the settings of the new workspaces. Their project is the relationship `project`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes the request, whose two parts are read one by one for exact errors")]
struct DiscoveryInput {
    #[serde(flatten)]
    search: SearchInput,
    #[serde(flatten)]
    settings: WorkspaceInput,
}

fn read(document: Value) -> Result<(SearchInput, Search, Changes)> {
    let it = Input::<SearchInput>::read(document.clone())?.data.attributes;
    let changes = workspace_input::changes(Input::read(document)?, None)?;
    let source = changes.source.as_ref().and_then(Option::as_ref);
    let search = Search {
        connection: source.and_then(|source| source.connection.flatten()),
        identifier: source.and_then(|source| source.repository.clone()).unwrap_or_default(),
        reference: source.and_then(|source| source.reference.as_deref()).unwrap_or_default().trim().to_owned(),
        patterns: it.patterns.clone(),
        exclusions: it.exclusions.clone(),
        name_pattern: it.name_pattern.clone(),
    };
    Ok((it, search, changes))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceProposals {
    proposals: Vec<WorkspaceProposal>,
    /// The other folders with code.
    other_folders: Vec<OtherFolder>,
    /// What an `atlantis.yaml` or Terragrunt's files say that was not carried over.
    not_carried_over: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct WorkspaceProposal {
    /// It stays the same whatever the name pattern is.
    id: String,
    name: String,
    working_directory: String,
    reason: String,
    /// Whether it has a workspace already.
    exists: bool,
    terragrunt: bool,
    engine: Option<&'static str>,
    terraform_version: String,
    terraform_workspace: String,
    /// Empty unless the folder has var files or backend files for environments.
    environment: String,
    var_files: Vec<String>,
    backend_config: Vec<String>,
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
    Visible(organization): Visible<Organization>,
    JsonBody(document): JsonBody<Value>,
) -> Result<One<WorkspaceProposals>> {
    let found = discovery::propose(&app, &organization, &read(document)?.1).await?;
    let proposals = found.proposals.into_iter().map(|(it, exists)| WorkspaceProposal {
        id: it.id,
        name: it.name,
        working_directory: it.folder,
        reason: it.reason,
        exists,
        terragrunt: it.is_terragrunt,
        engine: it.engine.map(|engine| engine.as_str()),
        terraform_version: it.engine_version,
        terraform_workspace: it.terraform_workspace,
        environment: it.environment,
        var_files: it.var_files,
        backend_config: it.backend_config,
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
#[serde(rename_all = "kebab-case")]
struct AcceptedProposal {
    name: String,
    working_directory: String,
    /// Why it was not created, or lacks a dependency.
    problem: Option<String>,
}

/// Create the proposed workspaces that do not exist yet. One that is refused stops no other
#[utoipa::path(post, path = "/organizations/{organization}/workspace-proposals/actions/accept", request_body = Input<DiscoveryInput>,
    responses((status = 200, body = Many<AcceptedProposal>)))]
async fn accept_proposals(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    JsonBody(document): JsonBody<Value>,
) -> Result<Many<AcceptedProposal>> {
    let (input, search, changes) = read(document)?;
    if input.include_existing {
        return Err(Error::invalid("include-existing", "Only a rule takes include-existing. Leave it out.").into());
    }
    let chosen = match (input.ids, input.names) {
        (None, None) => Chosen::All,
        (Some(ids), None) => Chosen::Ids(ids),
        (None, Some(names)) => Chosen::Names(names),
        (Some(_), Some(_)) => return Err(Error::invalid("names", "Give either ids or names, not both.").into()),
    };
    let accepted = discovery::accept(&app, &organization, &search, &Defaults::from_changes(changes)?, chosen).await?;
    let notice = accepted.as_ref().err().copied();
    let created = Many::of(Page::ALL.cut(accepted.unwrap_or_default()), |it| {
        let attributes =
            AcceptedProposal { name: it.proposal.name, working_directory: it.proposal.folder, problem: it.problem };
        Resource::new("accepted-proposals", it.proposal.id, attributes).related("workspace", "workspaces", it.workspace)
    });
    Ok(created.with_notice(notice))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DiscoveryRule {
    branch: String,
    patterns: Vec<String>,
    exclusions: Vec<String>,
    name_pattern: String,
    /// The settings that it gives its workspaces. `null` leaves one as in any new workspace.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    settings: Value,
    /// Workspaces are created with this user's rights.
    created_by: Option<String>,
    /// By folder, why it has no workspace.
    problems: std::collections::BTreeMap<String, String>,
}

fn resource(rule: Permitted<Rule>) -> Resource<DiscoveryRule> {
    let Search { reference: branch, patterns, exclusions, name_pattern, .. } = rule.search.0.clone();
    let settings = rule.defaults.to_attributes();
    let (created_by, problems) = (rule.created_by.clone(), rule.problems.0.clone());
    Resource::new(
        "discovery-rules",
        rule.id,
        DiscoveryRule { branch, patterns, exclusions, name_pattern, settings, created_by, problems },
    )
    .related("repository", "repositories", Some(rule.repository_id))
}

/// List the rules that create workspaces for new folders
#[utoipa::path(get, path = "/organizations/{organization}/discovery-rules", params(Paging), responses((status = 200, body = Many<DiscoveryRule>)))]
async fn list_discovery_rules(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<DiscoveryRule>> {
    Ok(Many::of(paging.page().cut(rules::list(&app, &organization).await?), resource))
}

/// Have a workspace created, with your rights, for each new root module
#[utoipa::path(post, path = "/organizations/{organization}/discovery-rules", request_body = Input<DiscoveryInput>, responses((status = 201, body = One<DiscoveryRule>)))]
async fn create_discovery_rule(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    JsonBody(document): JsonBody<Value>,
) -> Result<Response> {
    let (input, search, changes) = read(document)?;
    if let Some(field) = input.ids.map(|_| "ids").or(input.names.map(|_| "names")) {
        return Err(Error::invalid(field, format!("A rule takes no {field}. Choose its folders with patterns.")).into());
    }
    let defaults = Defaults::from_changes(changes)?;
    Ok(created(resource(rules::create(&app, &organization, search, defaults, input.include_existing).await?)))
}

/// Delete a rule. Its workspaces stay
#[utoipa::path(delete, path = "/discovery-rules/{discovery_rule_id}", responses((status = 204)))]
async fn delete_discovery_rule(app: State<App>, Caller(actor): Caller, params: Params) -> Result<StatusCode> {
    rules::delete(&app, &actor, params.id("discovery rule")?).await?;
    Ok(StatusCode::NO_CONTENT)
}
