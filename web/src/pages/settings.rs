//! Changing, locking and deleting a workspace.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::Engine;
use furrow_runs::locks;
use furrow_server::{App, workspace_deletion};
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations;
use furrow_tenancy::sources::repositories;
use furrow_tenancy::workspaces::{self, Workspace};

use super::workspace_form::{Choices, Fields};
use crate::extract::{Pairs, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/settings", get(show).post(update)).route("/lock", post(lock)).route("/delete", post(delete))
}

#[derive(Template)]
#[template(path = "settings.html")]
struct SettingsPage {
    workspace: Permitted<Workspace>,
    choices: Choices,
    form: Fields,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, form: Option<Fields>, refusal: Refusal) -> Result {
    let mut choices =
        Choices::of(app, &organizations::find(app, workspace.actor(), &workspace.organization).await?).await?;
    if let Some(repository) = &workspace.repository {
        choices.branches =
            repositories::branches(app, &repositories::find(app, workspace.actor(), repository.id).await?).await?;
    }
    let form = form.unwrap_or_else(|| Fields::of(&workspace));
    form_page(refusal.status(), SettingsPage { workspace, choices, form, refusal })
}

async fn show(State(app): State<App>, Visible(workspace): Visible<Workspace>) -> Result {
    render(&app, workspace, None, Refusal::default()).await
}

async fn update(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Fields>) -> Result {
    match workspaces::update(&app, &workspace, form.changes()).await {
        Ok(workspace) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, Some(form), Refusal::of(error)?).await,
    }
}

async fn lock(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    match locks::lock(&app, &workspace, form.text("reason")).await {
        Ok(_) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, None, Refusal::of(error)?.in_form("lock", form)).await,
    }
}

async fn delete(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &workspace.name, workspace_deletion::delete(&app, &workspace, form.is_on("force")))
        .await
    {
        Ok(()) => redirect(&paths::organization(&workspace.organization)),
        Err(error) => render(&app, workspace, None, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
