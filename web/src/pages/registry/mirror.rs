//! What the site's mirror of public providers holds.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use furrow_core::registry::mirror::{self, Stored};
use furrow_core::{App, Paged};

use crate::extract::{Listing, Params, Visitor};
use crate::render::{Result, go, page};
use crate::show;

pub fn routes() -> Router<App> {
    Router::new().route("/admin/mirror", get(show)).route("/admin/mirror/{mirrored_provider}/delete", post(forget))
}

#[derive(Template)]
#[template(path = "registry/mirror.html")]
struct Mirror<'a> {
    hosts: &'a [String],
    stored: Paged<Stored>,
}

async fn show(app: State<App>, Visitor(actor): Visitor, Query(listing): Query<Listing>) -> Result {
    page(Mirror { hosts: &app.settings.mirror.hosts, stored: mirror::list(&app, &actor, listing.page()).await? })
}

async fn forget(app: State<App>, Visitor(actor): Visitor, params: Params) -> Result {
    mirror::forget(&app, &actor, params.parse("mirrored_provider")?).await?;
    go("/admin/mirror")
}
