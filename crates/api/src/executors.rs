//! The executor protocol. The messages are in `furrow_model::protocol`.

use std::collections::BTreeMap;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use furrow_core::jobs::{self, JobAccess};
use furrow_core::pools::{executors, launches, tokens};
use furrow_core::registry::uses;
use furrow_core::state::recovery;
use furrow_core::vcs::observations;
use furrow_core::workflows::reports;
use furrow_core::{App, findings, identity, logs};
use furrow_model::ids::JobId;
use furrow_model::intents::{Aftermath, Intents};
use furrow_model::modules::Installed;
use furrow_model::observed::Observation;
use furrow_model::pods::{Inquiry, Launches, Trouble};
use furrow_model::protocol::{
    Artifact, Binding, Claim, Heartbeat, IdentityRequest, IdentityToken, Job, Outcome, Presence, Report, Stream,
};

use crate::error::{ApiError, Result};
use crate::extract::{self, Plain};

pub fn router() -> Router<App> {
    Router::new()
        .route("/presence", put(announce))
        .route("/claim", post(claim))
        .route("/launches", post(inquire))
        .route("/launches/{job}/trouble", put(report_trouble))
        .route("/job/heartbeat", post(heartbeat))
        .route("/job/binding", put(bind))
        .route("/job/observation", put(observe))
        .route("/job/modules", put(tell_modules))
        .route("/job/lock-file", put(store_lock_file))
        .route("/job/secrets", put(store_secrets))
        .route("/job/intents", put(tell_intents))
        .route("/job/aftermath", put(tell_aftermath))
        .route("/job/reports", put(attach))
        .route("/job/identity-token", post(identify))
        .route("/job/streams/{stream}/{offset}", put(append))
        .route("/job/artifacts/{artifact}", put(store_artifact))
        .route("/job/upload", get(upload))
        .route("/job/bundle", get(bundle))
        .route("/job/recovery-candidates", post(offer))
        .route("/job/outcome", put(finish))
}

struct Member(tokens::Member);

impl FromRequestParts<App> for Member {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(tokens::authenticate(app, &extract::bearer(parts)?).await?))
    }
}

struct Worker(JobAccess);

impl FromRequestParts<App> for Worker {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(jobs::authenticate(app, &extract::bearer(parts)?).await?))
    }
}

async fn announce(State(app): State<App>, Member(member): Member, Plain(presence): Plain<Presence>) -> Result<()> {
    Ok(executors::announce(&app, &member, &presence).await?)
}

async fn claim(State(app): State<App>, Member(pool): Member, Plain(claim): Plain<Claim>) -> Result<Json<Option<Job>>> {
    Ok(Json(jobs::claim(&app, &pool, &claim).await?))
}

async fn inquire(app: State<App>, Member(pool): Member, Plain(inquiry): Plain<Inquiry>) -> Result<Json<Launches>> {
    Ok(Json(launches::inquire(&app, &pool, &inquiry).await?))
}

async fn report_trouble(
    app: State<App>,
    Member(pool): Member,
    Path(job): Path<JobId>,
    Plain(trouble): Plain<Trouble>,
) -> Result<()> {
    Ok(launches::report(&app, &pool, job, trouble).await?)
}

async fn heartbeat(
    State(app): State<App>,
    Worker(job): Worker,
    Plain(beat): Plain<Heartbeat>,
) -> Result<Json<Heartbeat>> {
    Ok(Json(Heartbeat { order: jobs::heartbeat(&app, job, beat.order).await? }))
}

async fn bind(State(app): State<App>, Worker(job): Worker, Plain(binding): Plain<Binding>) -> Result<()> {
    Ok(jobs::bind(&app, job, binding).await?)
}

async fn observe(app: State<App>, Worker(job): Worker, Plain(observation): Plain<Observation>) -> Result<()> {
    Ok(observations::report(&app, job, observation).await?)
}

async fn tell_modules(app: State<App>, Worker(job): Worker, Plain(installed): Plain<Vec<Installed>>) -> Result<()> {
    Ok(uses::report(&app, job, installed).await?)
}

async fn store_lock_file(app: State<App>, Worker(job): Worker, Plain(text): Plain<String>) -> Result<()> {
    Ok(jobs::store_lock_file(&app, job, &text).await?)
}

async fn store_secrets(
    app: State<App>,
    Worker(job): Worker,
    Plain(by_name): Plain<BTreeMap<String, String>>,
) -> Result<()> {
    Ok(jobs::store_secrets(&app, job, by_name).await?)
}

async fn tell_intents(app: State<App>, Worker(job): Worker, Plain(intents): Plain<Intents>) -> Result<()> {
    Ok(findings::note_intents(&app, job, intents).await?)
}

async fn tell_aftermath(app: State<App>, Worker(job): Worker, Plain(aftermath): Plain<Aftermath>) -> Result<()> {
    Ok(findings::learn(&app, job, aftermath).await?)
}

async fn attach(app: State<App>, Worker(job): Worker, Plain(report): Plain<Report>) -> Result<()> {
    Ok(reports::attach(&app, job, report).await?)
}

async fn identify(
    app: State<App>,
    Worker(job): Worker,
    Plain(request): Plain<IdentityRequest>,
) -> Result<Json<IdentityToken>> {
    Ok(Json(identity::issue(&app, job, &request.audience).await?))
}

async fn append(
    State(app): State<App>,
    Worker(job): Worker,
    Path((stream, offset)): Path<(Stream, u64)>,
    bytes: Bytes,
) -> Result<()> {
    Ok(logs::append(&app, job, stream, offset, bytes).await?)
}

async fn store_artifact(
    State(app): State<App>,
    Worker(job): Worker,
    Path(kind): Path<Artifact>,
    body: Body,
) -> Result<()> {
    Ok(jobs::store_artifact(&app, job, kind, extract::stream(body)).await?)
}

async fn bundle(State(app): State<App>, Worker(job): Worker) -> Result<Response> {
    Ok(extract::send(jobs::bundle(&app, job).await?, "application/octet-stream"))
}

async fn upload(State(app): State<App>, Worker(job): Worker) -> Result<Response> {
    Ok(extract::send(jobs::upload(&app, job).await?, "application/gzip"))
}

async fn offer(State(app): State<App>, Worker(job): Worker, body: Body) -> Result<()> {
    Ok(recovery::offer(&app, job, extract::stream(body)).await?)
}

async fn finish(State(app): State<App>, Worker(job): Worker, Plain(outcome): Plain<Outcome>) -> Result<()> {
    Ok(jobs::finish(&app, job, outcome).await?)
}
