//! A workspace's state history and recovery candidates.

use askama::Template;
use axum::extract::{DefaultBodyLimit, Multipart, Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::Permitted;
use furrow_core::state::recovery::{self, Candidate};
use furrow_core::state::{self, Declared, StateVersion, sharing};
use furrow_core::variables::sets::Edit;
use furrow_core::workspaces::{self, Changes, Workspace};
use furrow_core::{App, Error, Paged};

use crate::extract::{Listing, Pairs, Params, Seen, with_file};
use crate::forms::{Refusal, blame, require_name};
use crate::paths;
use crate::render::{Result, attachment, form_page, go};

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

async fn show(State(app): State<App>, Seen(workspace): Seen<Workspace>, Query(listing): Query<Listing>) -> Result {
    render(&app, workspace, listing, Refusal::default()).await
}

async fn conclude<T>(app: &App, workspace: Permitted<Workspace>, result: furrow_core::Result<T>) -> Result {
    match result {
        Ok(_) => go(&paths::tab(&workspace, "state")),
        Err(error) => render(app, workspace, Listing::default(), Refusal::of(error)?).await,
    }
}

async fn upload(State(app): State<App>, Seen(workspace): Seen<Workspace>, form: Multipart) -> Result {
    let (_, stored) =
        with_file(form, "file", |_, body| state::upload(&app, &workspace, Declared::default(), body)).await;
    conclude(&app, workspace, stored).await
}

async fn share(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Pairs>) -> Result {
    let shared = async {
        let readers = workspaces::find_named(&app, workspace.actor(), &workspace.organization, form.text("readers"));
        sharing::edit_consumers(&app, &workspace, Edit::Replace(readers.await.map_err(blame("readers"))?)).await?;
        workspaces::update(
            &app,
            &workspace,
            Changes { global_remote_state: Some(form.is_on("all")), ..Changes::default() },
        )
        .await
    };
    match shared.await {
        Ok(_) => go(&paths::tab(&workspace, "state")),
        Err(error) => render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("readers", form)).await,
    }
}

async fn download(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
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
struct Inspection {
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
    form_page(refusal.status(), Inspection { is_outdated, difference, workspace, candidate, refusal })
}

async fn inspect(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    let candidate = candidate(&app, &workspace, &params).await?;
    render_candidate(&app, workspace, candidate, Refusal::default()).await
}

async fn download_candidate(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    let candidate = candidate(&app, &workspace, &params).await?;
    attachment(&format!("{}.tfstate", candidate.id), recovery::download(&app, &candidate).await?.body)
}

async fn promote(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    let result = recovery::promote(&app, &candidate(&app, &workspace, &params).await?).await;
    conclude(&app, workspace, result).await
}

async fn discard(app: State<App>, Seen(workspace): Seen<Workspace>, params: Params, Form(form): Form<Pairs>) -> Result {
    let candidate = candidate(&app, &workspace, &params).await?;
    if let Err(error) = require_name(&form, &workspace.name) {
        return render_candidate(&app, workspace, candidate, Refusal::of(error)?).await;
    }
    let result = recovery::discard(&app, &candidate).await;
    conclude(&app, workspace, result).await
}
