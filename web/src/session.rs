//! The session cookie, and the signed-in user that it identifies.

use std::time::Duration;

use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::Actor;
use furrow_tenancy::accounts;

use crate::paths;
use crate::render::{PageError, Result, redirect};

pub const SESSION_COOKIE: &str = "furrow_session";

pub fn cookie(app: &App, name: &'static str, value: String, lifetime: Duration) -> Cookie<'static> {
    let cookie = Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax);
    cookie.secure(app.settings.public_url.scheme() == "https").max_age(lifetime.try_into().unwrap_or_default()).build()
}

/// Sets the session cookie after a successful sign-in, and redirects to `next`.
pub fn start_session(app: &App, session: String, next: &str) -> Result {
    let cookies = CookieJar::new().add(cookie(app, SESSION_COOKIE, session, app.sign_in.session_lifetime));
    Ok((cookies, redirect(paths::on_this_site(next))?).into_response())
}

/// The user who is signed in. Several extractors of one request share one look-up.
#[derive(Clone)]
pub struct Visitor(pub Actor);

impl FromRequestParts<App> for Visitor {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        if let Some(known) = parts.extensions.get::<Self>() {
            return Ok(known.clone());
        }
        let cookies = CookieJar::from_headers(&parts.headers);
        let visit = parts.extensions.get().cloned().unwrap_or_default();
        match accounts::sessions::resume(app, cookies.get(SESSION_COOKIE).map_or("", Cookie::value), &visit).await {
            Err(Error::Unauthenticated) if parts.headers.contains_key("hx-request") => Err(PageError::Reload),
            Err(Error::Unauthenticated) => {
                // In a nested route, the request's own URI lacks the prefix.
                let uri = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
                let here = uri.path_and_query().filter(|_| parts.method == Method::GET);
                Err(PageError::SignIn(here.map_or("/", |here| here.as_str()).to_owned()))
            }
            actor => {
                let visitor = Self(actor?);
                crate::frame::note_actor(&visitor.0);
                parts.extensions.insert(visitor.clone());
                Ok(visitor)
            }
        }
    }
}
