//! A workspace's state history and recovery candidates.

use askama::Template;
use axum::extract::{DefaultBodyLimit, Multipart, Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::workspace::SettingsPatch;
use furrow_platform::edit::Edit;
use furrow_platform::{Error, Paged};
use furrow_runs::state::recovery::{self, Candidate};
use furrow_runs::state::{self, Declared, StateVersion, sharing};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::{self, Workspace};

use crate::extract::{Listing, Pairs, Params, Visible, with_file};
use crate::forms::{Refusal, blame, require_name};
use crate::paths;
use crate::render::{Result, attachment, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        // The upload is streamed, and has a limit of its own.
        .route("/state", get(show).post(upload).layer(DefaultBodyLimit::disable()))
        .route("/state-readers", post(share))
        .route("/state/{version}", get(download))
        .route("/recovery/{candidate}", get(inspect))
        .route("/recovery/{candidate}/download", get(download_candidate))
        .route("/recovery/{candidate}/promote", post(promote))
        .route("/recovery/{candidate}/discard", post(discard))
}

#[derive(Template)]
#[template(path = "state/history.html")]
struct History {
    workspace: Permitted<Workspace>,
    versions: Paged<Permitted<StateVersion>>,
    candidates: Vec<Permitted<Candidate>>,
    readers: Vec<String>,
    listing: Listing,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, listing: Listing, refusal: Refusal) -> Result {
    let versions = state::list(app, &workspace, listing.page()).await?;
    let mut candidates = recovery::list(app, &workspace).await?;
    candidates.retain(|candidate| candidate.promoted_at.is_none());
    let readers = sharing::consumers(app, &workspace).await?.iter().map(|reader| reader.name.clone()).collect();
    form_page(refusal.status(), History { readers, workspace, versions, candidates, listing, refusal })
}

async fn show(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(listing): Query<Listing>,
) -> Result {
    render(&app, workspace, listing, Refusal::default()).await
}

async fn redirect_or_render<T>(
    app: &App,
    workspace: Permitted<Workspace>,
    result: furrow_platform::Result<T>,
) -> Result {
    match result {
        Ok(_) => redirect(&paths::tab(&workspace, "state")),
        Err(error) => render(app, workspace, Listing::default(), Refusal::of(error)?).await,
    }
}

async fn upload(State(app): State<App>, Visible(workspace): Visible<Workspace>, form: Multipart) -> Result {
    let (_, stored) =
        with_file(form, "file", |_, body| state::upload(&app, &workspace, Declared::default(), body)).await;
    redirect_or_render(&app, workspace, stored).await
}

async fn share(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let shared = async {
        let readers = workspaces::find_named(&app, workspace.actor(), &workspace.organization, form.text("readers"));
        sharing::edit_consumers(&app, &workspace, Edit::Replace(readers.await.map_err(blame("readers"))?)).await?;
        let settings = SettingsPatch::default().with("global-remote-state", form.is_on("all"));
        workspaces::update(&app, &workspace, settings.into()).await
    };
    match shared.await {
        Ok(_) => redirect(&paths::tab(&workspace, "state")),
        Err(error) => render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("readers", form)).await,
    }
}

async fn download(State(app): State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let version = state::find(&app, workspace.actor(), params.parse("version")?).await?;
    attachment(&format!("{}-{}.tfstate", workspace.name, version.serial), state::download(&app, &version).await?.body)
}

async fn candidate(app: &App, workspace: &Permitted<Workspace>, params: &Params) -> Result<Permitted<Candidate>> {
    let candidate = recovery::find(app, workspace.actor(), params.parse("candidate")?).await?;
    Ok(Some(candidate)
        .filter(|found| found.workspace_id == workspace.id)
        .ok_or(Error::NotFound("recovery candidate"))?)
}

#[derive(Template)]
#[template(path = "state/candidate.html")]
struct CandidatePage {
    workspace: Permitted<Workspace>,
    candidate: Permitted<Candidate>,
    difference: Option<recovery::Difference>,
    is_outdated: bool,
    refusal: Refusal,
}

async fn render_candidate(
    app: &App,
    workspace: Permitted<Workspace>,
    candidate: Permitted<Candidate>,
    refusal: Refusal,
) -> Result {
    let is_outdated = state::current(app, &workspace).await?.is_some_and(|now| now.created_at > candidate.created_at);
    let difference = recovery::compare(app, &candidate).await?;
    form_page(refusal.status(), CandidatePage { is_outdated, difference, workspace, candidate, refusal })
}

async fn inspect(State(app): State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let candidate = candidate(&app, &workspace, &params).await?;
    render_candidate(&app, workspace, candidate, Refusal::default()).await
}

async fn download_candidate(State(app): State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let candidate = candidate(&app, &workspace, &params).await?;
    attachment(&format!("{}.tfstate", candidate.id), recovery::download(&app, &candidate).await?.body)
}

async fn promote(State(app): State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let result = recovery::promote(&app, &candidate(&app, &workspace, &params).await?).await;
    redirect_or_render(&app, workspace, result).await
}

async fn discard(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let candidate = candidate(&app, &workspace, &params).await?;
    if let Err(error) = require_name(&form, &workspace.name) {
        return render_candidate(&app, workspace, candidate, Refusal::of(error)?).await;
    }
    let result = recovery::discard(&app, &candidate).await;
    redirect_or_render(&app, workspace, result).await
}
