//! The page to which `tofu login` sends the browser.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use furrow_server::App;
use furrow_tenancy::access::Actor;
use furrow_tenancy::accounts::login;
use serde::Deserialize;

use crate::render::{Result, page, redirect};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new().route("/oauth/authorize", get(show).post(allow))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    redirect_uri: String,
    code_challenge: String,
    state: String,
}

#[derive(Template)]
#[template(path = "authorize.html")]
struct AuthorizePage {
    actor: Actor,
}

async fn show(Visitor(actor): Visitor, Query(request): Query<Request>) -> Result {
    let cli = login::check_redirect(&request.redirect_uri)?.origin().ascii_serialization();
    // Some browsers apply `form-action` to the redirect that answers a form.
    let policy = crate::POLICY.replace("form-action 'self'", &format!("form-action 'self' {cli}"));
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], page(AuthorizePage { actor })?).into_response())
}

async fn allow(State(app): State<App>, Visitor(actor): Visitor, Query(request): Query<Request>) -> Result {
    let mut cli = login::check_redirect(&request.redirect_uri)?;
    let code = login::authorize(&app, &actor, &request.code_challenge, &cli).await?;
    cli.query_pairs_mut().append_pair("code", &code).append_pair("state", &request.state);
    redirect(cli.as_str())
}
