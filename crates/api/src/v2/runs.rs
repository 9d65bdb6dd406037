use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_model::run::lifecycle::{RunStatus, StepKind};
use furrow_model::run::origin::Origin;
use furrow_model::run::state_operation::StateOperation;
use furrow_model::{RunOperation, RunOptions};
use furrow_platform::Error;
use furrow_runs::configurations;
use furrow_runs::runs::{self, Decision, Request, Run, RunDecisions};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, steps};
use crate::error::{ApiError, Result};
use crate::extract::{self, Caller, Cli, JsonBody, Paging, Query, Visible, words};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_run))
        .routes(routes!(list_runs))
        .routes(routes!(list_recent_runs))
        .routes(routes!(read_run))
        .routes(routes!(list_test_results))
        .routes(routes!(apply_run))
        .routes(routes!(approve_run))
        .routes(routes!(discard_run))
        .routes(routes!(cancel_run))
        .routes(routes!(force_cancel_run))
        .routes(routes!(list_queue))
        .routes(routes!(read_capacity))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct RunAttributes {
    status: &'static str,
    status_timestamps: BTreeMap<String, DateTime<Utc>>,
    message: String,
    source: &'static str,
    /// Why it started, if no person started it.
    cause: Option<String>,
    has_changes: bool,
    plan_only: bool,
    save_plan: bool,
    allow_empty_apply: bool,
    allow_config_generation: bool,
    auto_apply: bool,
    /// Why it no longer applies by itself.
    held_back: Option<String>,
    workflow_name: Option<String>,
    /// The approvals by teams that its workflow asks for, in their order.
    approval_steps: Vec<ApprovalStep>,
    is_destroy: bool,
    refresh: bool,
    refresh_only: bool,
    target_addrs: Vec<String>,
    exclude_addrs: Vec<String>,
    replace_addrs: Vec<String>,
    upgrade_providers: bool,
    state_operation: Option<StateOperationAttribute>,
    /// Whether it runs the code's tests, in place of a plan or after a pull request's plan.
    runs_tests: bool,
    /// While the plan waits: whether variables have changed since the run was created. It would apply the old values.
    variables_changed: bool,
    engine: &'static str,
    /// Known once the plan has started, as is the commit.
    terraform_version: Option<String>,
    commit_sha: Option<String>,
    commit_message: Option<String>,
    required_approvals: usize,
    /// The usernames of those whose approval counts.
    approved_by: Vec<String>,
    /// For a pull request's plan.
    approved_for_merge_by: Vec<String>,
    /// After a merge, how it differs from the plan that was approved. Empty if it does not, and `null` if there was none.
    differences_from_approved: Option<Vec<String>>,
    /// In words, while the run is pending, queued or short of approvals.
    waiting_for: Option<String>,
    /// Why the run failed, and what to do.
    error: Option<RunError>,
    created_at: DateTime<Utc>,
    canceled_at: Option<DateTime<Utc>>,
    actions: RunActions,
    permissions: RunPermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ApprovalStep {
    name: String,
    team: String,
    approved_by: Option<String>,
}

/// What a run does to the state, in place of planning the code.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StateOperationAttribute {
    /// `import`, `mv`, `rm`, `taint`, `untaint`, `move-here` or `move-back`.
    command: String,
    /// The addresses, and for `import` the object's id, as the engine's command takes them.
    #[serde(default)]
    args: Vec<String>,
}

impl StateOperationAttribute {
    fn parse(self) -> Result<StateOperation, Error> {
        let command = self.command.trim().to_lowercase().parse();
        let command = command.map_err(|why| Error::invalid("state-operation", format!("The command {why}.")))?;
        Ok(StateOperation::new(command, self.args))
    }
}

#[derive(Serialize, ToSchema)]
struct RunError {
    code: &'static str,
    summary: String,
    detail: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunActions {
    is_confirmable: bool,
    is_approvable: bool,
    is_discardable: bool,
    is_cancelable: bool,
    is_force_cancelable: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunPermissions {
    can_apply: bool,
    can_approve: bool,
    can_discard: bool,
    can_cancel: bool,
    can_force_cancel: bool,
    /// Always false. pytfe cannot read a run without it.
    can_force_execute: bool,
}

pub fn resource(run: &Permitted<Run>) -> Resource<RunAttributes> {
    let may = |decision| run.may(decision);
    let (options, binding) = (&run.spec.options, run.binding.as_ref());
    let commit = binding.and_then(|binding| binding.commit.as_ref());
    let stamp = |(status, time): (&String, &DateTime<Utc>)| (format!("{}-at", status.replace('_', "-")), *time);
    let gates = run.approvals.gates.iter().cloned();
    let attributes = RunAttributes {
        status: run.status.as_str(),
        status_timestamps: run.timestamps.iter().map(stamp).collect(),
        message: run.message.clone(),
        source: run.origin.as_str(),
        cause: run.cause.clone(),
        has_changes: run.has_changes,
        plan_only: run.plan_only,
        save_plan: run.save_plan,
        allow_empty_apply: options.allow_empty_apply,
        allow_config_generation: options.generate_config,
        auto_apply: run.auto_apply,
        held_back: run.held_back.clone(),
        workflow_name: run.spec.workflow.as_ref().map(|workflow| workflow.name.clone()),
        approval_steps: gates
            .map(|it| ApprovalStep { name: it.name, team: it.team, approved_by: it.passed_by })
            .collect(),
        is_destroy: options.destroy,
        refresh: options.refresh,
        refresh_only: options.refresh_only,
        target_addrs: options.targets.clone(),
        exclude_addrs: options.exclude.clone(),
        replace_addrs: options.replace.clone(),
        upgrade_providers: options.upgrade_providers,
        state_operation: options
            .state_operation
            .as_ref()
            .map(|it| StateOperationAttribute { command: it.command.to_string(), args: it.args.clone() }),
        runs_tests: run.spec.runs_tests,
        variables_changed: !run.changed_variables.is_empty(),
        engine: run.spec.engine.as_str(),
        terraform_version: binding.map(|binding| binding.engine_version.clone()),
        commit_sha: commit.map(|commit| &commit.id).or(run.spec.pinned_commit()).cloned(),
        commit_message: commit.map(|commit| commit.summary.clone()),
        required_approvals: run.approvals.required,
        approved_by: run.approvals.given.clone(),
        approved_for_merge_by: run.merge_approvers.clone(),
        differences_from_approved: run.comparison.clone().map(|it| it.1),
        waiting_for: run.waiting_for.clone(),
        error: run.problem.clone().map(|problem| RunError {
            code: problem.code.as_str(),
            summary: problem.summary,
            detail: problem.detail,
        }),
        created_at: run.created_at,
        canceled_at: run.cancel_requested_at,
        actions: RunActions {
            is_confirmable: run.accepts(Decision::Confirm),
            is_approvable: run.accepts(Decision::Approve),
            is_discardable: run.accepts(Decision::Discard),
            is_cancelable: run.accepts(Decision::Cancel),
            is_force_cancelable: run.accepts(Decision::ForceCancel),
        },
        permissions: RunPermissions {
            can_apply: may(Decision::Confirm),
            can_approve: may(Decision::Approve),
            can_discard: may(Decision::Discard),
            can_cancel: may(Decision::Cancel),
            can_force_cancel: may(Decision::ForceCancel),
            can_force_execute: false,
        },
    };
    Resource::new("runs", run.id, attributes)
        .related("workspace", "workspaces", Some(run.workspace_id))
        .related("configuration-version", "configuration-versions", Some(super::configurations::id_of(run)))
        .related("pull-request", "pull-requests", run.pull_request.map(|(id, _)| id))
        .related("change-set", "change-sets", run.change_set)
        .related_many("policy-checks", "policy-checks", run.policy_check.map(|(id, _)| id))
        .related("plan", "plans", run.step(StepKind::Plan).map(steps::public_id))
        .related("apply", "applies", run.step(StepKind::Apply).map(steps::public_id))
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

#[derive(Deserialize, ToSchema)]
pub struct Remark {
    pub comment: Option<String>,
}

async fn decide(app: &App, run: &Permitted<Run>, decision: Decision, remark: Remark) -> Result<StatusCode> {
    runs::decide(app, run, decision, &remark.comment.unwrap_or_default()).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Confirm a plan. It is applied once it has the approvals that its workspace asks for
#[utoipa::path(post, path = "/runs/{run_id}/actions/apply", request_body = Option<Remark>, responses((status = 202)))]
async fn apply_run(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<StatusCode> {
    decide(&app, &run, Decision::Confirm, remark).await
}

/// Approve a plan that someone else started
#[utoipa::path(post, path = "/runs/{run_id}/actions/approve", request_body = Option<Remark>, responses((status = 202)))]
async fn approve_run(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<StatusCode> {
    decide(&app, &run, Decision::Approve, remark).await
}

/// Drop a run that waits for its turn or for confirmation
#[utoipa::path(post, path = "/runs/{run_id}/actions/discard", request_body = Option<Remark>, responses((status = 202)))]
async fn discard_run(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<StatusCode> {
    decide(&app, &run, Decision::Discard, remark).await
}

/// Interrupt a run, letting the engine save its state
#[utoipa::path(post, path = "/runs/{run_id}/actions/cancel", request_body = Option<Remark>, responses((status = 202)))]
async fn cancel_run(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<StatusCode> {
    decide(&app, &run, Decision::Cancel, remark).await
}

/// Kill the engine of a canceled run. During an apply, this holds the workspace
#[utoipa::path(post, path = "/runs/{run_id}/actions/force-cancel", request_body = Option<Remark>,
    responses((status = 202)))]
async fn force_cancel_run(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<StatusCode> {
    decide(&app, &run, Decision::ForceCancel, remark).await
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
