//! Signing in: with a password, with a link, or through the identity provider.

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Form, Router};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::Cookie;
use furrow_core::access::Visit;
use furrow_core::accounts::{passwords, sessions, sso};
use furrow_core::teams::invitations;
use furrow_core::{App, Error};
use serde::Deserialize;

use crate::extract::{SESSION, Visitor, cookie, enter};
use crate::forms::Refusal;
use crate::render::{PageError, Result, form_page, go, page};

const FLOW: &str = "furrow_sso";

pub fn routes() -> Router<App> {
    Router::new()
        .route("/login", get(show).post(sign_in))
        .route("/login/{secret}", get(follow_link))
        .route("/logout", post(sign_out))
        .route("/sso/start", get(start_sso).post(link_sso))
        .route(sso::CALLBACK, get(finish_sso))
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
    has_sso: bool,
    refusal: String,
}

fn render(app: &App, status: StatusCode, form: Credentials, refusal: &str) -> Result {
    form_page(status, SignIn { form, has_sso: app.settings.sso.is_some(), refusal: refusal.into() })
}

/// `unknown` says what it means here when the credentials are not recognized.
fn refuse(app: &App, form: Credentials, error: Error, unknown: &str) -> Result {
    let message = if matches!(error, Error::Unauthenticated) { unknown.to_owned() } else { error.to_string() };
    render(app, Refusal::of(error)?.status(), form, &message)
}

async fn show(State(app): State<App>, Query(form): Query<Credentials>) -> Result {
    render(&app, StatusCode::OK, form, "")
}

async fn sign_in(State(app): State<App>, visit: Extension<Visit>, Form(form): Form<Credentials>) -> Result {
    match passwords::sign_in(&app, &form.username, &form.password, &visit).await {
        Ok(session) => enter(&app, session, &form.next),
        Err(error) => refuse(&app, form, error, "The username or the password is wrong."),
    }
}

async fn follow_link(State(app): State<App>, visit: Extension<Visit>, Path(secret): Path<String>) -> Result {
    let used = "This link has been used or has expired. Restart the server for a new one, or sign in with a password.";
    match sessions::redeem_link(&app, &secret, &visit).await {
        Ok(session) => enter(&app, session, "/"),
        Err(error) => refuse(&app, Credentials::default(), error, used),
    }
}

async fn sign_out(State(app): State<App>, visitor: Result<Visitor, PageError>, cookies: CookieJar) -> Result {
    match visitor {
        Ok(Visitor(actor)) => {
            sessions::revoke(&app, &actor, sessions::current(&actor).ok_or(Error::NotFound("session"))?).await?
        }
        Err(error @ PageError::Failed(_)) => return Err(error),
        Err(_) => {}
    }
    Ok((cookies.remove(Cookie::build(SESSION).path("/")), go("/login")?).into_response())
}

fn flow_cookie(app: &App, flow: String) -> CookieJar {
    CookieJar::new().add(cookie(app, FLOW, flow, sso::FLOW_LIFETIME))
}

async fn start_sso(State(app): State<App>, Query(form): Query<Credentials>) -> Result {
    match sso::begin(&app, &form.next, None).await {
        Ok((url, flow)) => Ok((flow_cookie(&app, flow), go(&url)?).into_response()),
        Err(error) => refuse(&app, form, error, ""),
    }
}

#[derive(Template)]
#[template(path = "leaving.html")]
struct Leaving<'a> {
    url: &'a str,
}

/// By way of a page, since `form-action` forbids a form's redirect to another site.
async fn link_sso(State(app): State<App>, Visitor(actor): Visitor) -> Result {
    let (url, flow) = sso::begin(&app, "/account", Some(&actor)).await?;
    Ok((flow_cookie(&app, flow), [("refresh", format!("0; url={url}"))], page(Leaving { url: &url })?).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    code: String,
    state: String,
    error: String,
}

async fn finish_sso(
    State(app): State<App>,
    visit: Extension<Visit>,
    cookies: CookieJar,
    Query(answer): Query<Answer>,
) -> Result {
    let completed = match answer.error.as_str() {
        "" => {
            sso::complete(&app, cookies.get(FLOW).map_or("", Cookie::value), &answer.state, &answer.code, &visit).await
        }
        // Anyone can link here, so no sentence of theirs may appear as ours.
        error => {
            let code: String = error.chars().take_while(|c| c.is_ascii_alphabetic() || *c == '_').take(40).collect();
            Err(Error::Conflict(format!("The identity provider refused the sign-in ({code}).")))
        }
    };
    let page = match completed {
        Ok((session, next)) => match next.strip_prefix("/invitations/") {
            // The sign-in itself has accepted it.
            Some(secret) if invitations::find(&app, secret).await.is_err() => enter(&app, session, "/"),
            _ => enter(&app, session, &next),
        },
        Err(error) => {
            refuse(&app, Credentials::default(), error, "The session that began this has ended. Sign in again.")
        }
    };
    Ok((cookies.remove(Cookie::build(FLOW).path("/")), page?).into_response())
}
