//! A page that shows every component of the design system, for those who change the pages.

use askama::Template;
use axum::Router;
use axum::routing::get;
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::{Error, Time};
use furrow_server::App;

use crate::forms::Refusal;
use crate::render::{Result, page};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new().route("/components", get(show))
}

#[derive(Template)]
#[template(path = "components.html")]
struct Components {
    earlier: Time,
    refusal: Refusal,
}

async fn show(_: Visitor) -> Result {
    let refusal = Refusal::of(Error::invalid("example", "A field at fault says why, and keeps what was typed."))?;
    page(Components { earlier: chrono::Utc::now() - chrono::Duration::hours(3), refusal })
}
