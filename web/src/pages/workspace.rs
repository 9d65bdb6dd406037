//! A workspace's first page: its outputs, its runs and its lock.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Permitted};
use furrow_core::runs::{self, Run};
use furrow_core::state::outputs::{self, Output};
use furrow_core::workspaces::Workspace;
use furrow_core::{App, Paged, locks};
use serde::Deserialize;

use crate::extract::{Listing, Params, Seen};
use crate::render::{Result, go, page};
use crate::{paths, show};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(overview))
        .route("/outputs/{output}", get(reveal))
        .route("/lock", post(lock))
        .route("/unlock", post(unlock))
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    workspace: Permitted<Workspace>,
    outputs: Vec<Output>,
    runs: Paged<Permitted<Run>>,
}

async fn overview(State(app): State<App>, Seen(workspace): Seen<Workspace>, Query(listing): Query<Listing>) -> Result {
    let outputs =
        if workspace.allows(Action::ReadOutputs) { outputs::current(&app, &workspace).await? } else { Vec::new() };
    let runs = runs::list(&app, &workspace, &[], listing.page()).await?;
    page(Overview { workspace, outputs, runs })
}

/// As plain text, so that a sensitive value is never part of a page.
async fn reveal(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    Ok(show::value(&outputs::reveal(&app, workspace.actor(), params.parse("output")?).await?).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Locking {
    reason: String,
    force: bool,
}

async fn lock(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Locking>) -> Result {
    locks::lock(&app, &workspace, &form.reason).await?;
    go(&paths::workspace(&workspace))
}

async fn unlock(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Locking>) -> Result {
    locks::unlock(&app, &workspace, form.force).await?;
    go(&paths::workspace(&workspace))
}
