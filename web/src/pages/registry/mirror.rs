//! The packages stored in the site's mirror of public providers.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use furrow_platform::Paged;
use furrow_registry::mirror::{self, Stored};
use furrow_server::App;

use crate::extract::{Listing, Params};
use crate::render::{Result, page, redirect};
use crate::session::Visitor;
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
    page(Mirror {
        hosts: &app.provider_mirror().upstream.hosts,
        stored: mirror::list(app.provider_mirror(), &actor, listing.page()).await?,
    })
}

async fn forget(app: State<App>, Visitor(actor): Visitor, params: Params) -> Result {
    mirror::forget(app.provider_mirror(), &actor, params.parse("mirrored_provider")?).await?;
    redirect("/admin/mirror")
}
