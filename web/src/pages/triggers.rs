//! What starts a workspace's runs: the workspaces that it depends on, and the paths that it reads.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::dependencies::{self, Dependency};
use furrow_model::code::observed::{Kind, Source};
use furrow_platform::{Error, Paged};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::{self, Workspace, observed_paths};

use crate::extract::{Listing, Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/triggers", get(show).post(add_dependency))
        .route("/triggers/{run_trigger}/delete", post(remove))
}

#[derive(Template)]
#[template(path = "triggers.html")]
struct Triggers {
    workspace: Permitted<Workspace>,
    upstream: Vec<Dependency>,
    downstream: Vec<Dependency>,
    observed: Paged<(String, (Kind, Source))>,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, listing: Listing, refusal: Refusal) -> Result {
    let (upstream, downstream) = dependencies::list(app, &workspace).await?;
    let observed = listing.page_of(100).cut(Vec::from_iter(observed_paths::of(app, &workspace).await?));
    form_page(refusal.status(), Triggers { workspace, upstream, downstream, observed, refusal })
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    render(&app, workspace, listing, Refusal::default()).await
}

async fn add_dependency(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let created =
        match workspaces::find_by_name(&app, workspace.actor(), &workspace.organization, form.text("source").trim())
            .await
        {
            Ok(source) => dependencies::create(&app, &workspace, &source).await,
            Err(error @ Error::NotFound(_)) => Err(Error::invalid("sourceable", error.to_string())),
            Err(error) => Err(error),
        };
    match created {
        Ok(_) => redirect(&paths::tab(&workspace, "triggers")),
        Err(error) => render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn remove(app: State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    dependencies::delete(&app, &dependencies::find(&app, workspace.actor(), params.parse("run_trigger")?).await?)
        .await?;
    redirect(&paths::tab(&workspace, "triggers"))
}
