//! Furrow's web pages, rendered on the server. This crate holds no business rules and no SQL.

mod assets;
mod extract;
mod forms;
mod frame;
mod live;
mod manual;
mod pages;
mod paths;
mod render;
mod session;
mod show;
mod submissions;

use axum::Router;
use axum::extract::{DefaultBodyLimit, OriginalUri};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::Action;
pub use paths::sign_in_link;
pub use session::SESSION_COOKIE;
use tower_http::csrf::CsrfLayer;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::render::PageError;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// The most bytes that a form without a file can have.
const BODY_LIMIT: usize = 4 << 20;

/// Returns the routes without their layers.
pub fn routes() -> Router<App> {
    pages::routes().merge(manual::routes()).route("/assets/{*path}", get(assets::serve))
}

/// Answers a request whose route does not take its method. A browser stays on a form's address if the form answers with a
/// page, so opening that address again leads to the page that has the form.
async fn open_page_of_form(method: Method, OriginalUri(uri): OriginalUri) -> Response {
    match paths::page_of_form(uri.path()).filter(|_| method == Method::GET) {
        Some(page) => Redirect::to(paths::on_this_site(&page)).into_response(),
        None => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    }
}

pub fn router(app: &App) -> Router<App> {
    let origin = app.settings.public_url.origin().ascii_serialization();
    let set = |name, value| SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value));
    let pages = submissions::Pages { app: app.clone(), router: routes().with_state(app.clone()) };
    routes()
        .fallback(async || PageError::from(Error::NotFound("page")))
        .method_not_allowed_fallback(open_page_of_form)
        .layer(axum::middleware::from_fn(frame::layer))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .layer(axum::middleware::from_fn_with_state(pages, submissions::layer))
        .layer(CsrfLayer::new().add_trusted_origin(origin).expect("the public URL is an HTTP address"))
        .layer(set(header::CONTENT_SECURITY_POLICY, POLICY))
        .layer(set(header::REFERRER_POLICY, "same-origin"))
        .layer(set(header::CACHE_CONTROL, "no-store"))
}
