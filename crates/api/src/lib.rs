//! Furrow over HTTP: `/api/v2`, the state backend, the registry, webhooks and the executor protocol. No rules and no SQL live here.

mod backend;
mod discovery;
mod engines;
mod error;
mod executors;
mod extract;
mod git;
mod jsonapi;
mod metrics;
mod openapi;
mod registry;
mod signing_keys;
mod v2;
mod webhooks;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::get;
use furrow_core::App;

use crate::error::Result;

/// For every body but a streamed one.
const MAX_BODY_BYTES: usize = 4 << 20;

pub fn router(app: &App) -> Router<App> {
    around(v2::finish(v2::routes(), app)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// The same routes without their layers, for listing them.
pub fn routes() -> Router<App> {
    around(v2::routes())
}

fn around(v2: Router<App>) -> Router<App> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::show))
        .nest("/api/v2", v2)
        .merge(discovery::router())
        .nest(furrow_model::protocol::PREFIX, executors::router().merge(engines::upload_routes()).merge(git::router()))
        .merge(registry::router())
        .merge(signing_keys::router())
        .merge(webhooks::router())
        .nest("/state", backend::router())
}

async fn ready(State(app): State<App>) -> Result<&'static str> {
    app.check_ready().await?;
    Ok("ready\n")
}
