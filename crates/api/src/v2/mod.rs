//! `/api/v2`. Each handler's `#[utoipa::path]` makes both its route and its description.

mod account;
mod locks;
mod logs;
mod organizations;
mod outputs;
mod pools;
mod recovery;
mod runs;
mod state;
mod steps;
mod variables;
mod workspace_input;
mod workspaces;

use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use furrow_core::App;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::error::ApiError;
use crate::openapi;

type Routes = OpenApiRouter<App>;

pub fn router() -> Router<App> {
    let areas = [
        account::routes(),
        organizations::routes(),
        workspaces::routes(),
        pools::routes(),
        locks::routes(),
        variables::routes(),
        runs::routes(),
        steps::routes(),
        logs::routes(),
        state::routes(),
        outputs::routes(),
        recovery::routes(),
    ];
    let base = Routes::with_openapi(openapi::Base::openapi()).routes(routes!(ping));
    let (router, description) = areas.into_iter().fold(base, Routes::merge).split_for_parts();
    let description = Bytes::from(openapi::complete(&description));
    router
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], description)))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "No such route. /api/v2/openapi.json lists them all."))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "This route does not take that method.")
        })
}

/// Tell which version of the API is served
#[utoipa::path(get, path = "/ping", security(()), responses((status = 204)))]
async fn ping() -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [("tfp-api-version", "2.6"), ("tfp-appname", "Furrow")])
}
