//! A workspace's first page: its outputs, its runs and its lock.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::ids::WorkspaceId;
use furrow_platform::wakeups::Topic;
use furrow_platform::{Error, Paged};
use furrow_runs::locks;
use furrow_runs::runs::{self, Run};
use furrow_runs::state::outputs::{self, Output};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::{self, Workspace};

use crate::extract::{Listing, Pairs, Params, Visible};
use crate::forms::{Refusal, require_name};
use crate::live::{self, Swap, Update, View};
use crate::render::{Result, form_page, redirect};
use crate::{paths, show};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(overview))
        .route("/live", get(stream_updates))
        .route("/outputs/{output}", get(reveal))
        .route("/unlock", post(unlock))
}

#[derive(Template)]
#[template(path = "lock.html")]
struct Lock<'a> {
    workspace: &'a Permitted<Workspace>,
}

#[derive(Template)]
#[template(path = "workspace_runs.html")]
struct Runs<'a> {
    workspace: &'a Permitted<Workspace>,
    outputs: Vec<Output>,
    runs: Paged<Permitted<Run>>,
}

async fn render_parts(app: &App, workspace: &Permitted<Workspace>, listing: &Listing) -> Result<Update, Error> {
    let outputs =
        if workspace.allows(Action::ReadOutputs) { outputs::current(app, workspace).await? } else { Vec::new() };
    let runs = runs::list(app, workspace, &[], &[], listing.page_of(15)).await?;
    let mut update = Update::of("runs", Runs { workspace, outputs, runs })?;
    update.add("lock", Swap::Morph, Lock { workspace }).map(|()| update)
}

struct WorkspaceView(WorkspaceId, Listing);

impl View for WorkspaceView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        render_parts(app, &workspaces::find(app, actor, self.0).await?, &self.1).await
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    workspace: Permitted<Workspace>,
    listing: Listing,
    update: Update,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, listing: Listing, refusal: Refusal) -> Result {
    form_page(
        refusal.status(),
        Overview { update: render_parts(app, &workspace, &listing).await?, workspace, listing, refusal },
    )
}

async fn overview(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    render(&app, workspace, listing, Refusal::default()).await
}

async fn stream_updates(
    State(app): State<App>,
    Visible(it): Visible<Workspace>,
    Query(listing): Query<Listing>,
) -> Result {
    Ok(live::stream_updates(app, it.actor().clone(), vec![Topic::workspace(it.id)], WorkspaceView(it.id, listing)))
}

/// Returns an output's value as plain text, so that a sensitive value is never part of a page.
async fn reveal(State(app): State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    Ok(show::value(&outputs::reveal(&app, workspace.actor(), params.parse("output")?).await?).into_response())
}

async fn unlock(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let unlocked = async {
        if form.is_on("force") {
            require_name(&form, &workspace.name)?;
        }
        locks::unlock(&app, &workspace, form.is_on("force")).await
    };
    match unlocked.await {
        Ok(()) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, Listing::default(), Refusal::of(error)?).await,
    }
}
