//! Starts, lists and shows runs.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::origin::Origin;
use furrow_model::{RunOperation, RunOptions};
use furrow_platform::Error;
use furrow_runs::configurations;
use furrow_runs::runs::{self, Request, Run};
use furrow_server::App;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::run_schema::{RunAttributes, StateOperationAttribute, resource};
use super::{Routes, steps};
use crate::error::{ApiError, Result};
use crate::extract::{self, Caller, Cli, Paging, Query, Visible, words};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_run))
        .routes(routes!(list_runs))
        .routes(routes!(list_recent_runs))
        .routes(routes!(read_run))
        .routes(routes!(list_test_results))
        .routes(routes!(list_queue))
        .routes(routes!(read_capacity))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunInput {
    message: Option<String>,
    plan_only: Option<bool>,
    /// Follows the workspace if absent.
    auto_apply: Option<bool>,
    is_destroy: Option<bool>,
    refresh: Option<bool>,
    refresh_only: Option<bool>,
    target_addrs: Option<Vec<String>>,
    /// OpenTofu's `-exclude`. Refused with Terraform.
    exclude_addrs: Option<Vec<String>>,
    replace_addrs: Option<Vec<String>>,
    /// In a module workspace, take the newest providers in place of the locked ones.
    upgrade_providers: Option<bool>,
    /// Plan without waiting for the workspace, to be applied later.
    save_plan: Option<bool>,
    allow_empty_apply: Option<bool>,
    allow_config_generation: Option<bool>,
    variables: Option<Vec<RunVariable>>,
    /// The workspace's own by default.
    workflow_id: Option<String>,
    /// For a plan-only run, in place of the workspace's.
    terraform_version: Option<String>,
    /// Start nothing if you have made a run with this message in the workspace, and answer with that run.
    once: Option<bool>,
    state_operation: Option<StateOperationAttribute>,
    /// Run the code's tests in place of a plan.
    is_test: Option<bool>,
    /// With `is-test`, only these files, as paths from the working directory.
    test_files: Option<Vec<String>>,
}

#[derive(Deserialize, ToSchema)]
struct RunVariable {
    key: String,
    /// In HCL, so a string has its quotes.
    value: String,
}

impl RequestAttributes for RunInput {
    const UNSUPPORTED: &[&str] =
        &["attributes/debugging-mode", "attributes/invoke-action-addrs", "attributes/policy-paths"];
}

/// Start a run in the workspace named by the relationship `workspace`
#[utoipa::path(post, path = "/runs", request_body = Input<RunInput>,
    responses((status = 201, body = One<RunAttributes>)))]
async fn create_run(
    State(app): State<App>,
    Caller(actor): Caller,
    cli: Cli,
    input: Input<RunInput>,
) -> Result<Response> {
    let workspace = workspaces::find(&app, &actor, input.needed("workspace")?).await?;
    let configuration = input.related_id("configuration-version", "configuration version")?;
    let input = input.data.attributes;
    let (is_test, test_files) = (input.is_test.unwrap_or(false), input.test_files.unwrap_or_default());
    if !is_test && !test_files.is_empty() {
        return Err(Error::invalid("test-files", "Only a test run takes test-files. Set is-test.").into());
    }
    let request = Request {
        origin: if cli.0.is_some() { Origin::Cli } else { Origin::Api },
        configuration,
        workflow: extract::optional_id("workflow", input.workflow_id)?,
        engine_version: input.terraform_version.filter(|typed| !typed.trim().is_empty()),
        once: input.once.unwrap_or(false),
        due_at: None,
        save_plan: input.save_plan.unwrap_or(false),
        variables: input.variables.into_iter().flatten().map(|it| (it.key, it.value)).collect(),
        message: input.message.unwrap_or_default(),
        plan_only: input.plan_only.unwrap_or(false),
        auto_apply: input.auto_apply,
        options: RunOptions {
            destroy: input.is_destroy.unwrap_or(false),
            refresh: input.refresh.unwrap_or(true),
            refresh_only: input.refresh_only.unwrap_or(false),
            targets: input.target_addrs.unwrap_or_default(),
            exclude: input.exclude_addrs.unwrap_or_default(),
            upgrade_providers: input.upgrade_providers.unwrap_or(false),
            replace: input.replace_addrs.unwrap_or_default(),
            allow_empty_apply: input.allow_empty_apply.unwrap_or(false),
            generate_config: input.allow_config_generation.unwrap_or(false),
            state_operation: input.state_operation.map(StateOperationAttribute::parse).transpose()?,
            tests: is_test.then_some(test_files),
        },
    };
    Ok(created(resource(&runs::create(&app, &workspace, request).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Statuses, separated by commas.
    #[serde(rename = "filter[status]")]
    status: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OperationFilter {
    /// Any of `plan_and_apply`, `plan_only`, `save_plan`, `refresh_only`, `destroy`, `empty_apply`, `test` and
    /// `state_operation`, separated by commas.
    #[serde(rename = "filter[operation]")]
    operation: Option<String>,
}

impl OperationFilter {
    fn operations(&self) -> Result<Vec<RunOperation>> {
        let refusal = |why| ApiError::new(StatusCode::BAD_REQUEST, format!("The filter[operation] {why}."));
        words(&self.operation).map(|word| word.to_lowercase().parse().map_err(refusal)).collect()
    }
}

/// List a workspace's runs, newest first
#[utoipa::path(get, path = "/workspaces/{workspace_id}/runs", params(Paging, Filter, OperationFilter),
    responses((status = 200, body = Many<RunAttributes>)))]
async fn list_runs(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    Query(filter): Query<Filter>,
    Query(kinds): Query<OperationFilter>,
) -> Result<Many<RunAttributes>> {
    let statuses: Vec<_> = words(&filter.status).map(str::to_owned).collect();
    Ok(Many::of(runs::list(&app, &workspace, &statuses, &kinds.operations()?, paging.page()).await?, |run| {
        resource(&run)
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Include {
    /// Any of `plan`, `apply`, `workspace` and `configuration_version`, separated by commas.
    include: Option<String>,
}

/// Show a run
#[utoipa::path(get, path = "/runs/{run_id}", params(Include), responses((status = 200, body = One<RunAttributes>)))]
async fn read_run(
    State(app): State<App>,
    Visible(run): Visible<Run>,
    Query(query): Query<Include>,
    cli: Cli,
) -> Result<One<RunAttributes>> {
    let mut document = One::from(resource(&run));
    if cli.0.is_some() {
        document.data.attributes.status = run.status_for_cli().as_str();
    }
    for name in words(&query.include).collect::<std::collections::BTreeSet<_>>() {
        document.included.push(match name.parse().ok().and_then(|kind| run.step(kind)) {
            Some(step) => steps::resource(&app, &run, step).erased(),
            None if name == "workspace" => {
                super::workspaces::resource_for(cli, workspaces::find(&app, run.actor(), run.workspace_id).await?)
                    .erased()
            }
            None if name == "configuration_version" => match run.spec.upload() {
                Some(id) => {
                    super::configurations::resource(&*configurations::find(&app, run.actor(), id).await?, None).erased()
                }
                None => super::configurations::of_run(&run).erased(),
            },
            // No run has any of these, so there is nothing to include.
            None if matches!(name, "task_stages" | "cost_estimate") => continue,
            None => {
                let why =
                    format!("Invalid include parameter {name:?}. Use plan, apply, workspace or configuration_version.");
                return Err(ApiError::new(StatusCode::BAD_REQUEST, why));
            }
        });
    }
    Ok(document)
}

#[derive(Serialize, ToSchema)]
struct TestResult {
    file: String,
    /// The name of the `run` block.
    name: String,
    /// `pass`, `fail`, `error`, `skip`, or `pending` for a test that never ended.
    status: &'static str,
}

/// List the result of each test that a run has run
#[utoipa::path(get, path = "/runs/{run_id}/test-results", params(Paging), responses((status = 200, body = Many<TestResult>)))]
async fn list_test_results(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
) -> Result<Many<TestResult>> {
    let results = Vec::from_iter(runs::test_runs::results(&app, &run).await?.into_iter().enumerate());
    Ok(Many::of(paging.page().cut(results), |(index, it)| {
        let attributes = TestResult { file: it.file, name: it.name, status: it.status.as_str() };
        Resource::new("test-results", format!("{}:{index}", run.id), attributes)
    }))
}

/// List the organization's runs, newest first. The total counts only as far as the next page
#[utoipa::path(get, path = "/organizations/{organization}/runs", params(Paging, OperationFilter), responses((status = 200, body = Many<RunAttributes>)))]
async fn list_recent_runs(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(kinds): Query<OperationFilter>,
    Query(all): Query<Vec<(String, String)>>,
) -> Result<Many<RunAttributes>> {
    let is_served = |name: &str| name.starts_with("page[") || name == "filter[operation]";
    if let Some((name, _)) = all.iter().find(|(name, value)| !is_served(name) && !value.is_empty()) {
        return Err(Error::invalid("", format!("This list cannot honour {name}. List a workspace's runs.")).into());
    }
    let runs = furrow_server::activity::recent(
        &app,
        organization.actor(),
        Some(&organization),
        &kinds.operations()?,
        paging.page(),
    )
    .await?;
    Ok(Many::of(runs, |run| resource(&run)))
}

/// List the organization's runs that wait for an executor or have one, oldest first
#[utoipa::path(get, path = "/organizations/{organization}/runs/queue", params(Paging), responses((status = 200, body = Many<RunAttributes>)))]
async fn list_queue(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<RunAttributes>> {
    Ok(Many::of(paging.page().cut(runs::active(&app, &organization).await?), |run| resource(&run)))
}

#[derive(Serialize, ToSchema)]
struct Capacity {
    pending: usize,
    running: usize,
}

/// Count the runs of the queue
#[utoipa::path(get, path = "/organizations/{organization}/capacity", responses((status = 200, body = One<Capacity>)))]
async fn read_capacity(app: State<App>, Visible(organization): Visible<Organization>) -> Result<One<Capacity>> {
    let active = runs::active(&app, &organization).await?;
    let running = active.iter().filter(|run| matches!(run.status, RunStatus::Planning | RunStatus::Applying)).count();
    Ok(Resource::new(
        "organization-capacity",
        &organization.name,
        Capacity { pending: active.len() - running, running },
    )
    .into())
}
