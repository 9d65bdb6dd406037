//! The executor protocol. The messages are in `furrow_model::protocol`.

use std::collections::BTreeMap;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use furrow_automation::findings;
use furrow_model::code::observed::Observation;
use furrow_model::ids::JobId;
use furrow_model::modules::Installed;
use furrow_model::plan::changes::{ApplyReport, PlannedChanges};
use furrow_model::protocol::pods::{LaunchRequest, Launches, PodProblem};
use furrow_model::protocol::{
    Artifact, Binding, Claim, DependencyOutputs, FinalReport, Heartbeat, IdentityRequest, IdentityToken, Job, Presence,
    Report, Stream,
};
use furrow_model::run::test_results::TestResult;
use furrow_registry::modules::uses;
use furrow_runs::executors::{claim, finish, launches, leases, presence, reports};
use furrow_runs::jobs::{self, JobAccess};
use furrow_runs::runs::test_runs;
use furrow_runs::state::{copies, dependency_outputs, moves, recovery};
use furrow_runs::{identity, logs, workflow_reports};
use furrow_server::App;
use furrow_tenancy::pools::tokens;
use furrow_vcs::observations;

use crate::error::{ApiError, Result};
use crate::extract::{self, JsonBody};

pub fn router() -> Router<App> {
    Router::new()
        .route("/presence", put(announce_presence))
        .route("/claim", post(claim))
        .route("/launches", post(request_launches))
        .route("/launches/{job}/trouble", put(report_pod_problem))
        .route("/job/heartbeat", post(heartbeat))
        .route("/job/binding", put(bind))
        .route("/job/observation", put(report_observation))
        .route("/job/output-uses", put(report_output_uses))
        .route("/job/modules", put(report_modules))
        .route("/job/installed", put(report_installed))
        .route("/job/lock-file", put(store_lock_file))
        .route("/job/secrets", put(store_secrets))
        .route("/job/intents", put(report_planned_changes))
        .route("/job/aftermath", put(report_apply))
        .route("/job/reports", put(attach_report))
        .route("/job/identity-token", post(issue_identity_token))
        .route("/job/streams/{stream}/{offset}", put(append_to_stream))
        .route("/job/artifacts/{artifact}", put(store_artifact))
        .route("/job/upload", get(download_configuration))
        .route("/job/bundle", get(download_bundle))
        .route("/job/recovery-candidates", post(offer_recovery_candidate))
        .route("/job/backend-copy", put(store_backend_copy))
        .route("/job/state", put(store_moved_state).get(download_state))
        .route("/job/test-results", put(store_test_results))
        .route("/job/dependency-outputs", post(read_dependency_outputs))
        .route("/job/outcome", put(finish))
}

struct PoolCredential(tokens::PoolCredential);

impl FromRequestParts<App> for PoolCredential {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(tokens::authenticate(app, &extract::bearer(parts)?).await?))
    }
}

struct AuthenticatedJob(JobAccess);

impl FromRequestParts<App> for AuthenticatedJob {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(jobs::authenticate(app, &extract::bearer(parts)?).await?))
    }
}

/// For a handler that loads the job itself.
struct JobInToken(JobId);

impl FromRequestParts<App> for JobInToken {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(jobs::id_in_token(app, &extract::bearer(parts)?)?))
    }
}

async fn announce_presence(
    State(app): State<App>,
    PoolCredential(credential): PoolCredential,
    JsonBody(presence): JsonBody<Presence>,
) -> Result<()> {
    Ok(presence::announce(&app, &credential, &presence).await?)
}

async fn claim(
    State(app): State<App>,
    PoolCredential(pool): PoolCredential,
    JsonBody(claim): JsonBody<Claim>,
) -> Result<Json<Option<Job>>> {
    Ok(Json(claim::claim(&app, &pool, &claim).await?))
}

async fn request_launches(
    app: State<App>,
    PoolCredential(pool): PoolCredential,
    JsonBody(launch_request): JsonBody<LaunchRequest>,
) -> Result<Json<Launches>> {
    Ok(Json(launches::poll_launches(&app, &pool, &launch_request).await?))
}

async fn report_pod_problem(
    app: State<App>,
    PoolCredential(pool): PoolCredential,
    Path(job): Path<JobId>,
    JsonBody(problem): JsonBody<PodProblem>,
) -> Result<()> {
    Ok(launches::report(&app, &pool, job, problem).await?)
}

async fn heartbeat(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(beat): JsonBody<Heartbeat>,
) -> Result<Json<Heartbeat>> {
    Ok(Json(Heartbeat { order: leases::heartbeat(&app, job, beat.order).await? }))
}

async fn bind(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(binding): JsonBody<Binding>,
) -> Result<()> {
    Ok(reports::bind(&app, job, binding).await?)
}

async fn report_observation(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(observation): JsonBody<Observation>,
) -> Result<()> {
    Ok(observations::report(&app, job, observation).await?)
}

async fn report_output_uses(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(uses): JsonBody<furrow_model::dependencies::uses::OutputUses>,
) -> Result<()> {
    Ok(furrow_runs::dependencies::reads::store_uses(&app, job, uses).await?)
}

async fn report_modules(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(installed): JsonBody<Vec<Installed>>,
) -> Result<()> {
    Ok(uses::report(&app, job, installed).await?)
}

async fn report_installed(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(installed): JsonBody<Vec<furrow_model::explorer::Installed>>,
) -> Result<()> {
    Ok(reports::store_installed(&app, job, &installed).await?)
}

async fn store_lock_file(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(text): JsonBody<String>,
) -> Result<()> {
    Ok(reports::store_lock_file(&app, job, &text).await?)
}

async fn store_secrets(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(by_name): JsonBody<BTreeMap<String, String>>,
) -> Result<()> {
    Ok(reports::store_secrets(&app, job, by_name).await?)
}

async fn report_planned_changes(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(changes): JsonBody<PlannedChanges>,
) -> Result<()> {
    Ok(findings::record_planned_changes(&app, job, changes).await?)
}

async fn report_apply(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(apply_report): JsonBody<ApplyReport>,
) -> Result<()> {
    Ok(findings::record_apply_report(&app, job, apply_report).await?)
}

async fn attach_report(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(report): JsonBody<Report>,
) -> Result<()> {
    Ok(workflow_reports::attach(&app, job, report).await?)
}

async fn issue_identity_token(
    app: State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(request): JsonBody<IdentityRequest>,
) -> Result<Json<IdentityToken>> {
    Ok(Json(identity::issue(&app, job, &request.audience).await?))
}

async fn append_to_stream(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    Path((stream, offset)): Path<(Stream, u64)>,
    bytes: Bytes,
) -> Result<()> {
    Ok(logs::append(&app, job, stream, offset, bytes).await?)
}

async fn store_artifact(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    Path(kind): Path<Artifact>,
    body: Body,
) -> Result<()> {
    Ok(reports::store_artifact(&app, job, kind, extract::stream(body)).await?)
}

async fn download_bundle(State(app): State<App>, AuthenticatedJob(job): AuthenticatedJob) -> Result<Response> {
    Ok(extract::send(reports::bundle(&app, job).await?, "application/octet-stream"))
}

async fn download_configuration(State(app): State<App>, AuthenticatedJob(job): AuthenticatedJob) -> Result<Response> {
    Ok(extract::send(reports::upload(&app, job).await?, "application/gzip"))
}

async fn offer_recovery_candidate(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    body: Body,
) -> Result<()> {
    Ok(recovery::offer(&app, job, extract::stream(body)).await?)
}

async fn store_backend_copy(State(app): State<App>, AuthenticatedJob(job): AuthenticatedJob, body: Body) -> Result<()> {
    Ok(copies::store(&app, job, extract::stream(body)).await?)
}

async fn store_moved_state(State(app): State<App>, AuthenticatedJob(job): AuthenticatedJob, body: Body) -> Result<()> {
    Ok(moves::store_here(&app, job, extract::stream(body)).await?)
}

async fn download_state(State(app): State<App>, AuthenticatedJob(job): AuthenticatedJob) -> Result<Response> {
    Ok(extract::send(moves::download_to_move_back(&app, job).await?, "application/json"))
}

async fn store_test_results(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(results): JsonBody<Vec<TestResult>>,
) -> Result<()> {
    Ok(test_runs::store_results(&app, job, results).await?)
}

async fn read_dependency_outputs(
    State(app): State<App>,
    AuthenticatedJob(job): AuthenticatedJob,
    JsonBody(folder): JsonBody<String>,
) -> Result<Json<DependencyOutputs>> {
    Ok(Json(dependency_outputs::of_unit(&app, job, &folder).await?))
}

async fn finish(
    State(app): State<App>,
    JobInToken(job): JobInToken,
    JsonBody(report): JsonBody<FinalReport>,
) -> Result<()> {
    Ok(finish::finish(&app, job, report).await?)
}
