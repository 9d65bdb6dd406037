//! The visitor's password and API tokens.

use askama::Template;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::Actor;
use furrow_core::{App, accounts};
use serde::Deserialize;

use crate::extract::{Params, Visitor, session_cookie};
use crate::render::{Refusal, Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/account", get(show))
        .route("/account/password", post(set_password))
        .route("/account/tokens", post(create_token))
        .route("/account/tokens/{token}/delete", post(delete_token))
}

#[derive(Template)]
#[template(path = "account.html")]
struct Account {
    actor: Actor,
    has_password: bool,
    tokens: Vec<accounts::Token>,
    news: News,
}

#[derive(Default)]
struct News {
    refusal: Refusal,
    password_changed: bool,
    secret: Option<String>,
}

async fn render(app: &App, actor: Actor, news: News) -> Result {
    let (has_password, tokens) =
        (accounts::has_password(app, &actor).await?, accounts::list_tokens(app, &actor).await?);
    form_page(news.refusal.status(), Account { actor, has_password, tokens, news })
}

async fn show(State(app): State<App>, Visitor(actor): Visitor) -> Result {
    render(&app, actor, News::default()).await
}

#[derive(Deserialize)]
struct Passwords {
    #[serde(default)]
    current: String,
    password: String,
}

async fn set_password(State(app): State<App>, Visitor(actor): Visitor, Form(form): Form<Passwords>) -> Result {
    match accounts::set_password(&app, &actor, &form.current, &form.password).await {
        Ok(session) => {
            let page = render(&app, actor, News { password_changed: true, ..News::default() }).await?;
            Ok((session_cookie(&app, session), page).into_response())
        }
        Err(error) => render(&app, actor, News { refusal: Refusal::of(error)?, ..News::default() }).await,
    }
}

#[derive(Deserialize)]
struct NewToken {
    description: String,
}

async fn create_token(State(app): State<App>, Visitor(actor): Visitor, Form(form): Form<NewToken>) -> Result {
    let news = match accounts::create_token(&app, &actor, &form.description, None).await {
        Ok((_, secret)) => News { secret: Some(secret), ..News::default() },
        Err(error) => News { refusal: Refusal::of(error)?, ..News::default() },
    };
    render(&app, actor, news).await
}

async fn delete_token(State(app): State<App>, Visitor(actor): Visitor, params: Params) -> Result {
    accounts::delete_token(&app, &actor, params.parse("token")?).await?;
    go("/account")
}
