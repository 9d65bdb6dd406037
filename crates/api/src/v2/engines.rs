//! `/api/v2` as a job's engine sees it: just enough for a `cloud` block in local mode, `terraform_remote_state`
//! and `tfe_outputs`.
//!
//! Invariant: a request with a job's token is answered here, and never reaches the routes of users.

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use furrow_model::ids::StateVersionId;
use furrow_model::protocol::PREFIX;
use furrow_platform::Error;
use furrow_platform::signing::Purpose;
use furrow_runs::jobs::{self, JobAccess};
use furrow_runs::state::backend::{BY_ID, Client};
use furrow_runs::state::shared_outputs;
use furrow_server::App;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::outputs;
use crate::backend;
use crate::error::{ApiError, Result};
use crate::extract::{self, Include, Params, Query};
use crate::jsonapi::{One, Resource, created};

#[derive(Clone)]
pub struct EngineRouter {
    app: App,
    router: Router,
}

impl EngineRouter {
    pub fn new(app: &App) -> Self {
        let refuse = async || {
            ApiError::new(
                StatusCode::FORBIDDEN,
                "A job's token is good for state and outputs alone. Give the run an API token.",
            )
        };
        let router = Router::new()
            .route("/organizations/{organization}/entitlement-set", get(entitlements))
            .route("/organizations/{organization}/workspaces/{name}", get(workspace_by_name))
            .route("/state-version-outputs/{output_id}", get(output))
            .route("/workspaces/{name}", get(workspace))
            .route("/workspaces/{name}/actions/lock", post(join_lock))
            .route("/workspaces/{name}/actions/unlock", post(workspace))
            .route("/workspaces/{name}/current-state-version", get(current_version))
            .route("/workspaces/{name}/state-versions", post(create_version))
            .route("/state-versions/{state_version_id}", get(uploaded_version))
            .fallback(refuse)
            .method_not_allowed_fallback(refuse);
        Self { app: app.clone(), router: router.with_state(app.clone()) }
    }
}

pub async fn route_job_requests(
    State(EngineRouter { app, router }): State<EngineRouter>,
    request: Request,
    next: Next,
) -> Response {
    let token = extract::bearer_in(request.headers());
    if request.uri().path() != "/ping" && token.is_some_and(|token| jobs::address_for_engine(&app, &token).is_some()) {
        return router.oneshot(request).await.into_response();
    }
    next.run(request).await
}

/// The routes to which an engine uploads state. It sends no token header to them, so the token is in the path.
pub fn upload_routes() -> Router<App> {
    Router::new()
        .route("/engine/{token}/state", backend::job_state_route())
        .route("/engine/{token}/json-state", put(discard_json_state))
}

struct Engine {
    client: Client,
    token: String,
}

impl FromRequestParts<App> for Engine {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let (token, path) = (extract::bearer(parts)?, Params::from_request_parts(parts, app).await?);
        let organization = Some(path.text("organization")).filter(|name| !name.is_empty()).unwrap_or(BY_ID);
        // The outer router has already captured path parameters under its own names, so `organization` can be set even
        // where the matched route has no such parameter.
        let organization = if parts.uri.path().starts_with("/organizations/") { organization } else { BY_ID };
        Ok(Self {
            client: Client::authenticate(app, &token, organization, path.text("name"), &extract::visit(parts)).await?,
            token,
        })
    }
}

async fn entitlements(path: Params) -> One<Value> {
    Resource::new("entitlement-sets", path.text("organization"), json!({"operations": false, "state-storage": true}))
        .into()
}

async fn workspace(Engine { client, .. }: Engine, path: Params) -> One<Value> {
    let attributes =
        json!({"name": path.text("name"), "execution-mode": "local", "terraform-version": "latest", "permissions": {}});
    Resource::new("workspaces", client.workspace_id(), attributes)
        .related("organization", "organizations", Some(BY_ID))
        .into()
}

/// The job behind the request's token.
struct Job(JobAccess);

impl FromRequestParts<App> for Job {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(JobAccess::verify(app, Purpose::JobState, &extract::bearer(parts)?).await?))
    }
}

/// `engine` is an error where the workspace shares only its outputs.
async fn workspace_by_name(
    app: State<App>,
    Job(job): Job,
    Query(include): Query<Include>,
    engine: Result<Engine>,
    path: Params,
) -> Result<One<Value>> {
    if !include.has("outputs") {
        return Ok(workspace(engine?, path).await);
    }
    let (organization, name) = (path.text("organization"), path.text("name"));
    let (id, all) = shared_outputs::list(&app, job, organization, name).await?;
    let data = Resource::new("workspaces", id, json!({"name": name}))
        .related("organization", "organizations", Some(organization))
        .related_many("outputs", "workspace-outputs", all.iter().map(|output| output.id));
    Ok(One {
        data,
        included: all.into_iter().map(|it| outputs::resource(it).of_type("workspace-outputs").erased()).collect(),
    })
}

async fn output(app: State<App>, Job(job): Job, path: Params) -> Result<One<outputs::Output>> {
    Ok(outputs::resource(shared_outputs::reveal(&app, job, path.id("output")?).await?).into())
}

async fn join_lock(State(app): State<App>, engine: Engine, path: Params) -> Result<One<Value>> {
    engine.client.lock(&app, "", "").await?;
    Ok(workspace(engine, path).await)
}

async fn current_version(State(app): State<App>, Engine { client, .. }: Engine) -> Result<One<Value>> {
    let (id, serial) = client.current(&app).await?.ok_or(Error::NotFound("state"))?;
    let download = format!("/state/{BY_ID}/{}", client.workspace_id());
    Ok(Resource::new("state-versions", id, json!({"serial": serial, "hosted-state-download-url": download})).into())
}

async fn create_version(State(app): State<App>, Engine { client, token }: Engine, body: Body) -> Result<Response> {
    extract::discard(body).await?;
    if matches!(client, Client::Consumer(..)) {
        client.lock(&app, "", "").await?;
    }
    let base = format!("{}{PREFIX}/engine/{token}", jobs::address_for_engine(&app, &token).unwrap_or_default());
    let attributes = json!({
        "status": "pending",
        "hosted-state-upload-url": format!("{base}/state"),
        "hosted-json-state-upload-url": format!("{base}/json-state"),
    });
    Ok(created(Resource::new("state-versions", StateVersionId::generate(), attributes)))
}

/// Always reports success. An engine calls this only after its upload has succeeded, and ignores the response.
async fn uploaded_version(path: Params) -> One<Value> {
    Resource::new("state-versions", path.text("state_version_id"), json!({"status": "finalized"})).into()
}

async fn discard_json_state(State(app): State<App>, path: Params, body: Body) -> Result<()> {
    jobs::address_for_engine(&app, path.text("token")).ok_or(Error::Unauthenticated)?;
    extract::discard(body).await
}
