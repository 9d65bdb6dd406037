//! Pools, their tokens and their executors, under HCP Terraform's names for them.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_platform::Error;
use furrow_runs::executors::presence::{self, Executor};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects;
use furrow_tenancy::pools::{self, Changes, Pool, ScopeChanges, tokens};
use furrow_tenancy::workspaces;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::queries::Sorting;
use super::tokens::{Token, resource as token_resource};
use crate::error::Result;
use crate::extract::{Caller, InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pools, create_pool))
        .routes(routes!(read_pool, update_pool, delete_pool))
        .routes(routes!(list_pool_tokens, create_pool_token))
        .routes(routes!(list_agents))
        .routes(routes!(list_local_agents))
        .routes(routes!(read_agent))
}

impl InPath for Pool {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(pools::find(app, actor, params.id("pool")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct AgentPool {
    name: String,
    /// The executors that are connected.
    agent_count: i64,
    /// Whether every workspace may use it, but for the excluded ones.
    organization_scoped: bool,
    /// How many Kubernetes Jobs its launchers may have at once. 0 is none.
    kubernetes_max_jobs: i32,
    /// In YAML. Null for those who may not manage pools.
    kubernetes_pod_template: Option<String>,
    launcher_connected: bool,
    /// The memory that one job may use. 0 leaves the limit to each executor.
    job_memory_mb: u32,
    /// What one job may write to the disk. 0 leaves the limit to each executor.
    job_disk_mb: u32,
    /// The processes that one job may have at once. 0 leaves the limit to each executor.
    job_processes: u32,
    created_at: DateTime<Utc>,
}

fn resource(pool: Permitted<Pool>) -> Resource<AgentPool> {
    let Pool { executors: agent_count, created_at, .. } = *pool;
    Resource::new(
        "agent-pools",
        pool.id,
        AgentPool {
            name: pool.name.clone(),
            agent_count,
            organization_scoped: pool.allowed.is_organization_wide,
            created_at,
            kubernetes_max_jobs: pool.max_launches,
            kubernetes_pod_template: pools::pod_template(&pool).map(str::to_owned),
            launcher_connected: pool.has_launcher,
            job_memory_mb: pool.job_limits.memory_mb,
            job_disk_mb: pool.job_limits.disk_mb,
            job_processes: pool.job_limits.processes,
        },
    )
    .related("organization", "organizations", Some(&pool.organization))
    .related_many("workspaces", "workspaces", &pool.workspaces)
    .related_many("allowed-workspaces", "workspaces", &pool.allowed.workspaces)
    .related_many("allowed-projects", "projects", &pool.allowed.projects)
    .related_many("excluded-workspaces", "workspaces", &pool.allowed.excluded)
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct AgentPoolInput {
    name: Option<String>,
    organization_scoped: Option<bool>,
    kubernetes_max_jobs: Option<i64>,
    kubernetes_pod_template: Option<String>,
    job_memory_mb: Option<i64>,
    job_disk_mb: Option<i64>,
    job_processes: Option<i64>,
}

impl RequestAttributes for AgentPoolInput {}

fn changes(input: Input<AgentPoolInput>) -> Result<Changes> {
    let scope = ScopeChanges {
        is_organization_wide: input.data.attributes.organization_scoped,
        workspaces: input.related_ids("allowed-workspaces")?,
        projects: input.related_ids("allowed-projects")?,
        excluded: input.related_ids("excluded-workspaces")?,
    };
    let it = input.data.attributes;
    Ok(Changes {
        scope,
        name: it.name,
        max_launches: it.kubernetes_max_jobs,
        pod_template: it.kubernetes_pod_template,
        job_memory_mb: it.job_memory_mb,
        job_disk_mb: it.job_disk_mb,
        job_processes: it.job_processes,
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// A part of the name, in any letter case.
    q: Option<String>,
    /// Keeps the pools that the workspace of this name may use.
    #[serde(rename = "filter[allowed_workspaces][name]", default)]
    workspace: String,
    /// Keeps the pools that the project of this name may use.
    #[serde(rename = "filter[allowed_projects][name]", default)]
    project: String,
}

/// List an organization's pools
#[utoipa::path(get, path = "/organizations/{organization}/agent-pools", params(Paging, Search, Sorting),
    responses((status = 200, body = Many<AgentPool>)))]
async fn list_pools(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
    Query(sorting): Query<Sorting>,
) -> Result<Many<AgentPool>> {
    let (mut pools, part) = (pools::list(&app, &organization).await?, search.q.unwrap_or_default().to_lowercase());
    pools.retain(|pool| pool.name.to_lowercase().contains(&part));
    if !search.workspace.is_empty() {
        let found =
            match workspaces::find_by_name(&app, organization.actor(), &organization.name, &search.workspace).await {
                Err(Error::NotFound(_)) => None,
                found => Some(found?),
            };
        pools.retain(|pool| found.as_ref().is_some_and(|it| pool.allowed.allows(it.project_id, Some(it.id))));
    }
    if !search.project.is_empty() {
        let all = projects::list(&app, &organization).await?;
        let found = all.iter().find(|it| it.name.to_lowercase() == search.project.to_lowercase());
        pools.retain(|pool| found.is_some_and(|it| pool.allowed.allows(it.id, None)));
    }
    let pools = sorting.apply(pools.into_iter().map(resource).collect(), &["name", "created-at"])?;
    Ok(Many::of(paging.page().cut(pools), |pool| pool))
}

/// Create a pool
#[utoipa::path(post, path = "/organizations/{organization}/agent-pools", request_body = Input<AgentPoolInput>,
    responses((status = 201, body = One<AgentPool>)))]
async fn create_pool(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<AgentPoolInput>,
) -> Result<Response> {
    Ok(created(resource(pools::create(&app, &organization, changes(input)?).await?)))
}

/// Show a pool
#[utoipa::path(get, path = "/agent-pools/{pool_id}", responses((status = 200, body = One<AgentPool>)))]
async fn read_pool(Visible(pool): Visible<Pool>) -> One<AgentPool> {
    resource(pool).into()
}

/// Change a pool
#[utoipa::path(patch, path = "/agent-pools/{pool_id}", request_body = Input<AgentPoolInput>,
    responses((status = 200, body = One<AgentPool>)))]
async fn update_pool(
    State(app): State<App>,
    Visible(pool): Visible<Pool>,
    input: Input<AgentPoolInput>,
) -> Result<One<AgentPool>> {
    Ok(resource(pools::update(&app, &pool, changes(input)?).await?).into())
}

/// Delete a pool that no workspace uses
#[utoipa::path(delete, path = "/agent-pools/{pool_id}", responses((status = 204)))]
async fn delete_pool(State(app): State<App>, Visible(pool): Visible<Pool>) -> Result<StatusCode> {
    pools::delete(&app, &pool).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
struct AgentTokenInput {
    description: Option<String>,
}

impl RequestAttributes for AgentTokenInput {
    const UNSUPPORTED: &[&str] = &["attributes/expired-at"];
}

/// List a pool's tokens
#[utoipa::path(get, path = "/agent-pools/{pool_id}/authentication-tokens", params(Paging),
    responses((status = 200, body = Many<Token>)))]
async fn list_pool_tokens(
    State(app): State<App>,
    Visible(pool): Visible<Pool>,
    Query(paging): Query<Paging>,
) -> Result<Many<Token>> {
    Ok(Many::of(paging.page_or_all().cut(tokens::list(&app, &pool).await?), |token| token_resource(token, None)))
}

/// Create a token with which executors join the pool
#[utoipa::path(post, path = "/agent-pools/{pool_id}/authentication-tokens", request_body = Input<AgentTokenInput>,
    responses((status = 201, body = One<Token>)))]
async fn create_pool_token(
    State(app): State<App>,
    Visible(pool): Visible<Pool>,
    input: Input<AgentTokenInput>,
) -> Result<Response> {
    let (token, secret) = tokens::create(&app, &pool, &input.data.attributes.description.unwrap_or_default()).await?;
    Ok(created(token_resource(token, Some(secret))))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Agent {
    name: String,
    /// `idle`, `busy`, `errored`, `unknown` or `exited`.
    status: &'static str,
    draining: bool,
    /// `bubblewrap`, `landlock` or `none`.
    isolation: &'static str,
    /// Why an `errored` executor takes no jobs, such as that its machine has no sandbox.
    problem: Option<String>,
    version: String,
    slots: i32,
    busy_slots: usize,
    /// The limits that hold for each of its jobs. They are null for an executor that is too old to have any.
    job_memory_mb: Option<u32>,
    job_disk_mb: Option<u32>,
    job_processes: Option<u32>,
    /// Whether each job has a cgroup.
    cgroups: bool,
    last_ping_at: DateTime<Utc>,
}

fn agent(executor: Executor) -> Resource<Agent> {
    let attributes = Agent {
        name: executor.name,
        status: executor.status.as_str(),
        draining: executor.is_draining,
        isolation: executor.isolation.as_str(),
        problem: executor.problem,
        version: executor.version,
        slots: executor.slots,
        busy_slots: executor.busy_slots,
        job_memory_mb: executor.job_limits.map(|it| it.limits.memory_mb),
        job_disk_mb: executor.job_limits.map(|it| it.limits.disk_mb),
        job_processes: executor.job_limits.map(|it| it.limits.processes),
        cgroups: executor.job_limits.is_some_and(|it| it.has_cgroups),
        last_ping_at: executor.last_seen_at,
    };
    Resource::new("agents", executor.id, attributes).related_many(
        "runs",
        "runs",
        executor.jobs.iter().map(|job| job.run),
    )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Since {
    #[serde(rename = "filter[last-ping-since]")]
    time: Option<DateTime<Utc>>,
}

/// List the executors that a pool has heard from in the last six hours
#[utoipa::path(get, path = "/agent-pools/{pool_id}/agents", params(Paging, Since), responses((status = 200, body = Many<Agent>)))]
async fn list_agents(
    State(app): State<App>,
    Visible(pool): Visible<Pool>,
    Query(paging): Query<Paging>,
    Query(since): Query<Since>,
) -> Result<Many<Agent>> {
    let mut executors = presence::of_pool(&app, &pool).await?;
    executors.retain(|executor| Some(executor.last_seen_at) >= since.time);
    Ok(Many::of(paging.page().cut(executors), agent))
}

/// List the servers' local executors, which run the workspaces that have no pool
#[utoipa::path(get, path = "/organizations/{organization}/local-agents", params(Paging),
    responses((status = 200, body = Many<Agent>)))]
async fn list_local_agents(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<Agent>> {
    Ok(Many::of(paging.page().cut(presence::local(&app, &organization).await?), agent))
}

/// Show an executor of a pool
#[utoipa::path(get, path = "/agents/{executor_id}", responses((status = 200, body = One<Agent>)))]
async fn read_agent(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<One<Agent>> {
    Ok(agent(presence::find(&app, &actor, params.id("executor")?).await?).into())
}
