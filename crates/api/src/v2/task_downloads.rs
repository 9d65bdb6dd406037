//! The two downloads that a run task's token is good for, at the addresses that people's tokens use too.

use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use furrow_automation::run_tasks::verdicts::{self, TaskAccess};
use furrow_model::ids::PlanId;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::Error;
use furrow_runs::runs;
use furrow_server::App;
use tower::ServiceExt;

use crate::error::{ApiError, Result};
use crate::extract::{self, Params};

/// The run task behind the request's token.
pub struct CallingTask(pub TaskAccess);

impl FromRequestParts<App> for CallingTask {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(TaskAccess::verify(app, &extract::bearer(parts)?).await?))
    }
}

#[derive(Clone)]
pub struct TaskRouter {
    app: App,
    router: Router,
}

impl TaskRouter {
    pub fn new(app: &App) -> Self {
        let router = Router::new()
            .route("/plans/{plan_id}/json-output", get(plan))
            .route("/configuration-versions/{configuration_version_id}/download", get(code))
            .fallback(async || {
                ApiError::new(
                    StatusCode::FORBIDDEN,
                    "A run task's token is good only for the addresses in its request.",
                )
            });
        Self { app: app.clone(), router: router.with_state(app.clone()) }
    }
}

pub async fn route_task_requests(
    State(TaskRouter { app, router }): State<TaskRouter>,
    request: Request,
    next: Next,
) -> Response {
    let token = extract::bearer_in(request.headers())
        .filter(|_| request.method() == Method::GET && request.uri().path() != "/ping");
    if token.is_some_and(|token| verdicts::is_token(&app, &token)) {
        return router.oneshot(request).await.into_response();
    }
    next.run(request).await
}

/// A task is an outside service, so it gets the plan without sensitive values.
async fn plan(app: State<App>, CallingTask(task): CallingTask, params: Params) -> Result<Response> {
    let asked: PlanId = params.id("plan")?;
    task.run.step(StepKind::Plan).filter(|plan| plan.id.uuid() == asked.uuid()).ok_or(Error::NotFound("plan"))?;
    task.audit("plan.read").with(serde_json::json!({"redacted": true})).record_alone(&app).await?;
    let json = runs::plan_json_without_secrets(&app, &task.run).await?.ok_or(Error::NotFound("plan"))?;
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, axum::body::Body::from_stream(json)).into_response())
}

async fn code(app: State<App>, CallingTask(task): CallingTask, params: Params) -> Result<Response> {
    if task.run.configuration_id() != params.id("configuration version")? {
        return Err(Error::NotFound("configuration version").into());
    }
    Ok(extract::send(furrow_vcs::archives::for_task(&app, &task).await?, "application/gzip"))
}
