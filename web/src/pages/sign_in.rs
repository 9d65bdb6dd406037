use askama::Template;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Form, Router};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::Cookie;
use furrow_core::{App, Error, accounts};
use serde::Deserialize;

use crate::extract::{SESSION, session_cookie};
use crate::render::{Result, form_page, go, page};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/login", get(show).post(sign_in))
        .route("/login/{secret}", get(follow_link))
        .route("/logout", post(sign_out))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    username: String,
    password: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    form: Credentials,
    refusal: &'static str,
}

async fn show(Query(form): Query<Credentials>) -> Result {
    page(SignIn { form, refusal: "" })
}

async fn sign_in(State(app): State<App>, Form(form): Form<Credentials>) -> Result {
    match accounts::sign_in(&app, &form.username, &form.password).await {
        Err(Error::Unauthenticated) => {
            form_page(StatusCode::UNAUTHORIZED, SignIn { form, refusal: "The username or the password is wrong." })
        }
        session => Ok((session_cookie(&app, session?), go(on_this_site(&form.next))?).into_response()),
    }
}

/// Browsers read `//host` and `/\host` as another site.
fn on_this_site(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

async fn follow_link(State(app): State<App>, Path(secret): Path<String>) -> Result {
    match accounts::redeem_link(&app, &secret).await {
        Err(Error::Unauthenticated) => {
            let refusal =
                "This link has been used or has expired. Restart the server for a new one, or sign in with a password.";
            form_page(StatusCode::UNAUTHORIZED, SignIn { form: Credentials::default(), refusal })
        }
        session => Ok((session_cookie(&app, session?), go("/")?).into_response()),
    }
}

async fn sign_out(State(app): State<App>, cookies: CookieJar) -> Result {
    accounts::sign_out(&app, cookies.get(SESSION).map_or("", Cookie::value)).await?;
    Ok((cookies.remove(Cookie::build(SESSION).path("/")), go("/login")?).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_never_leads_to_another_site() {
        assert_eq!(on_this_site("/app/acme/workspaces?page=2"), "/app/acme/workspaces?page=2");
        for elsewhere in
            ["", "//example.invalid", "/\\example.invalid", "/\t/example.invalid", "https://example.invalid"]
        {
            assert_eq!(on_this_site(elsewhere), "/", "{elsewhere:?}");
        }
    }
}
