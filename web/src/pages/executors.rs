//! An organization's pools, with their executors, jobs and tokens.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Permitted};
use furrow_core::accounts::Token;
use furrow_core::organizations::Organization;
use furrow_core::pools::executors::{self, Executor, Status};
use furrow_core::pools::{self, Pool, tokens};
use furrow_core::{App, Error};
use furrow_model::protocol::Isolation;
use serde::Deserialize;

use crate::extract::{Params, Seen};
use crate::render::{Refusal, Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/executors", get(show).post(create_pool))
        .route("/app/{organization}/pools/{pool}/delete", post(delete_pool))
        .route("/app/{organization}/pools/{pool}/tokens", post(create_token))
        .route("/app/{organization}/pool-tokens/{token}/delete", post(revoke_token))
}

struct Section {
    pool: Permitted<Pool>,
    executors: Vec<Executor>,
    tokens: Vec<Token>,
}

#[derive(Template)]
#[template(path = "executors.html")]
struct Executors {
    organization: Permitted<Organization>,
    local: Vec<Executor>,
    sections: Vec<Section>,
    address: String,
    secret: Option<String>,
    refusal: Refusal,
}

async fn render(app: &App, organization: Permitted<Organization>, secret: Option<String>, refusal: Refusal) -> Result {
    let mut sections = Vec::new();
    for pool in pools::list(app, &organization).await? {
        let tokens = if pool.allows(Action::ManagePools) { tokens::list(app, &pool).await? } else { Vec::new() };
        sections.push(Section { executors: executors::of_pool(app, &pool).await?, tokens, pool });
    }
    let local = executors::local(app, &organization).await?;
    form_page(refusal.status(), Executors { organization, local, sections, address: app.url(""), secret, refusal })
}

async fn conclude<T>(app: &App, organization: Permitted<Organization>, result: Result<T, Error>) -> Result {
    match result {
        Ok(_) => go(&format!("/app/{}/executors", organization.name)),
        Err(error) => render(app, organization, None, Refusal::of(error)?).await,
    }
}

async fn show(State(app): State<App>, Seen(organization): Seen<Organization>) -> Result {
    render(&app, organization, None, Refusal::default()).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    name: String,
    description: String,
}

async fn create_pool(
    State(app): State<App>,
    Seen(organization): Seen<Organization>,
    Form(form): Form<Fields>,
) -> Result {
    let created = pools::create(&app, &organization, &form.name).await;
    conclude(&app, organization, created).await
}

async fn delete_pool(State(app): State<App>, Seen(organization): Seen<Organization>, params: Params) -> Result {
    let deleted = pools::delete(&app, &pools::find(&app, organization.actor(), params.parse("pool")?).await?).await;
    conclude(&app, organization, deleted).await
}

async fn create_token(
    State(app): State<App>,
    Seen(organization): Seen<Organization>,
    params: Params,
    Form(form): Form<Fields>,
) -> Result {
    let pool = pools::find(&app, organization.actor(), params.parse("pool")?).await?;
    let (_, secret) = tokens::create(&app, &pool, &form.description).await?;
    render(&app, organization, Some(secret), Refusal::default()).await
}

async fn revoke_token(State(app): State<App>, Seen(organization): Seen<Organization>, params: Params) -> Result {
    let revoked = tokens::revoke(&app, organization.actor(), params.parse("token")?).await;
    conclude(&app, organization, revoked).await
}
