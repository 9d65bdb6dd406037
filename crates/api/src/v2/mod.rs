//! `/api/v2`. Each handler's `#[utoipa::path]` makes both its route and its description.

mod account;
mod account_links;
mod admin;
mod assessments;
mod audit;
mod bulk_actions;
mod change_sets;
mod ci;
mod comments;
mod configurations;
mod connections;
mod contents;
mod cost_estimates;
mod deliveries;
mod dependencies;
mod discovery;
mod effective_access;
pub mod engines;
mod execution;
mod explorer;
mod findings;
mod first_runs;
mod freezes;
mod identity;
mod imports;
mod ingress;
mod inventory;
mod locks;
mod logs;
mod memberships;
mod mirror;
mod module_versions;
mod modules;
mod notifications;
mod observed_paths;
mod openapi;
mod organizations;
mod outputs;
mod policies;
mod policy_checks;
mod policy_sets;
mod pools;
mod projects;
mod provider_versions;
mod providers;
mod pull_requests;
mod queries;
mod recovery;
mod rehearsals;
mod repositories;
mod requirements;
mod restore;
mod review;
mod run_actions;
mod run_events;
mod run_lists;
mod run_schema;
mod run_tasks;
mod run_triggers;
mod runs;
mod schedules;
mod scim_tokens;
mod sharing;
mod ssh_keys;
mod state;
mod steps;
mod tags;
mod task_downloads;
mod task_stages;
mod team_access;
mod teams;
mod tokens;
mod trials;
mod two_factor;
mod variable_sets;
mod variables;
mod workflows;
mod workspace_input;
mod workspace_schema;
mod workspace_search;
mod workspaces;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::IntoResponse;
use axum::routing::get;
use furrow_server::App;
use serde_json::Value;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::engines::EngineRouter;
use self::queries::Queries;
use self::task_downloads::TaskRouter;
use crate::error::ApiError;
use crate::long_ids;

type Routes = OpenApiRouter<App>;

/// Returns the routes, and their description.
fn described_routes() -> (Router<App>, Value) {
    let areas = [
        account::routes(),
        tokens::routes(),
        admin::routes(),
        restore::routes(),
        organizations::routes(),
        memberships::routes(),
        teams::routes(),
        team_access::routes(),
        audit::routes(),
        identity::routes(),
        workspaces::routes(),
        workspace_search::routes(),
        projects::routes(),
        tags::routes(),
        sharing::routes(),
        configurations::routes(),
        variable_sets::routes(),
        comments::routes(),
        run_events::routes(),
        pools::routes(),
        locks::routes(),
        variables::routes(),
        runs::routes(),
        run_lists::routes(),
        run_actions::routes(),
        cost_estimates::routes(),
        ingress::routes(),
        steps::routes(),
        logs::routes(),
        state::routes(),
        outputs::routes(),
        recovery::routes(),
        contents::routes(),
        review::routes(),
        repositories::routes(),
        connections::routes(),
        account_links::routes(),
        ssh_keys::routes(),
        deliveries::routes(),
        pull_requests::routes(),
        observed_paths::routes(),
        discovery::routes(),
        first_runs::routes(),
        bulk_actions::routes(),
        effective_access::routes(),
        trials::routes(),
        change_sets::routes(),
        run_tasks::routes(),
        task_stages::routes(),
        run_triggers::routes(),
        dependencies::routes(),
        workflows::routes(),
        findings::routes(),
        assessments::routes(),
        schedules::routes(),
        policies::routes(),
        policy_sets::routes(),
        policy_checks::routes(),
        notifications::routes(),
        modules::routes(),
        module_versions::routes(),
        providers::routes(),
        provider_versions::routes(),
        mirror::routes(),
        inventory::routes(),
        ci::routes(),
        explorer::routes(),
        freezes::routes(),
        imports::routes(),
        rehearsals::routes(),
        requirements::routes(),
        scim_tokens::routes(),
        two_factor::routes(),
    ];
    let base = Routes::with_openapi(openapi::Base::openapi()).routes(routes!(ping));
    let (router, description) = areas.into_iter().fold(base, Routes::merge).split_for_parts();
    let description = openapi::complete(&description);
    let text = Bytes::from(description.to_string());
    (router.route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], text))), description)
}

pub fn routes() -> Router<App> {
    described_routes().0
}

pub fn router(app: &App) -> Router<App> {
    let (routes, description) = described_routes();
    let queries = Queries::new(app, routes.clone(), &description);
    routes
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "No such route. /api/v2/openapi.json lists them all."))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "This route does not take that method.")
        })
        .layer(from_fn_with_state(queries, queries::serve))
        .layer(from_fn_with_state(TaskRouter::new(app), task_downloads::route_task_requests))
        .layer(from_fn_with_state(EngineRouter::new(app), engines::route_job_requests))
        .layer(map_response(long_ids::abbreviate_in_answer))
        // Without this header, an engine that uses a `cloud` block saves no state until its apply ends.
        .layer(SetResponseHeaderLayer::overriding(
            HeaderName::from_static("x-terraform-snapshot-interval"),
            header::HeaderValue::from(20),
        ))
}

/// Tell which version of the API is served
#[utoipa::path(get, path = "/ping", security(()), responses((status = 204)))]
async fn ping() -> impl IntoResponse {
    // The `tfe` provider uses a workspace task's `stages` only with a server that names such a version of Terraform
    // Enterprise. The older header for that would also make the CLIs expect structured logs.
    (
        StatusCode::NO_CONTENT,
        [("tfp-api-version", "2.6"), ("tfp-appname", "Furrow"), ("x-tfe-current-version", "1.0.0")],
    )
}
