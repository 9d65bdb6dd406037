//! Resuming automatic applies after a restore.

use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use furrow_server::App;
use furrow_server::backup::resuming::{self, Restore};
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::Workspace;

use crate::paths;
use crate::render::{Result, page, redirect};
use crate::session::Visitor;

const PATH: &str = "/admin/restore";

pub fn routes() -> Router<App> {
    Router::new().route(PATH, get(show).post(resume))
}

#[derive(Template)]
#[template(path = "restore.html")]
struct RestorePage {
    restore: Restore,
    planned_destroys: Vec<Permitted<Workspace>>,
}

async fn show(app: State<App>, Visitor(actor): Visitor) -> Result {
    let restore = resuming::status(&app, &actor).await?;
    page(RestorePage { restore, planned_destroys: resuming::planned_destroys(&app, &actor).await? })
}

async fn resume(app: State<App>, Visitor(actor): Visitor) -> Result {
    resuming::resume(&app, &actor).await?;
    redirect(PATH)
}
