//! Confirms, approves, discards and cancels runs.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_runs::runs::{self, Decision, Run};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{JsonBody, Visible};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(apply_run))
        .routes(routes!(approve_run))
        .routes(routes!(discard_run))
        .routes(routes!(cancel_run))
        .routes(routes!(force_cancel_run))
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
