//! Workload identity: what a workspace's jobs are given, and the keys that sign it.

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use axum::{Form, Router};
use furrow_runs::identity::keys::{self, Key};
use furrow_runs::identity::{self, Preview};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::Workspace;

use crate::extract::{Pairs, Visible};
use crate::paths;
use crate::render::{Result, page, redirect};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/workspaces/{workspace}/cloud-access", get(show))
        .route("/admin/keys", get(list_keys).post(change_keys))
}

#[derive(Template)]
#[template(path = "cloud_access.html")]
struct CloudAccess {
    workspace: Permitted<Workspace>,
    issuer: String,
    phases: [Preview; 2],
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>) -> Result {
    page(CloudAccess { phases: identity::preview(&app, &workspace).await?, issuer: app.url(""), workspace })
}

#[derive(Template)]
#[template(path = "keys.html")]
struct Keys {
    keys: Vec<Key>,
    address: String,
}

async fn list_keys(app: State<App>, Visitor(actor): Visitor) -> Result {
    page(Keys { keys: keys::list(&app, &actor).await?, address: app.url(identity::KEYS_PATH) })
}

async fn change_keys(app: State<App>, Visitor(actor): Visitor, Form(form): Form<Pairs>) -> Result {
    if form.is_on("trim") {
        keys::trim(&app, &actor).await?
    } else {
        keys::rotate(&app, &actor).await?
    }
    redirect("/admin/keys")
}
