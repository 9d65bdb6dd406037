//! One provider, with its versions.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::{Action, Actor, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::registry::providers::{self, Provider};
use furrow_core::registry::{self, releases};

use crate::extract::{InPath, Pairs, Params, Seen};
use crate::forms::{Refusal, once_confirmed};
use crate::render::{Result, form_page, go};
use crate::{paths, show};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/providers/{provider}", get(show))
        .route("/app/{organization}/providers/{provider}/delete", post(delete))
        .route("/app/{organization}/providers/{provider}/{provider_version}/withdraw", post(withdraw))
}

impl InPath for Provider {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(providers::find(app, actor, params.parse("provider")?).await?)
    }
}

#[derive(Template)]
#[template(path = "registry/provider.html")]
struct One<'a> {
    organization: Permitted<Organization>,
    provider: Permitted<Provider>,
    host: &'a str,
    refusal: Refusal,
}

async fn render(app: &App, provider: Permitted<Provider>, refusal: Refusal) -> Result {
    let organization = organizations::find(app, provider.actor(), &provider.organization).await?;
    form_page(refusal.status(), One { organization, provider, host: registry::host(app), refusal })
}

async fn show(app: State<App>, Seen(provider): Seen<Provider>) -> Result {
    render(&app, provider, Refusal::default()).await
}

async fn withdraw(app: State<App>, Seen(provider): Seen<Provider>, params: Params) -> Result {
    releases::withdraw(&app, &provider, params.text("provider_version")).await?;
    go(&paths::provider(&provider))
}

async fn delete(app: State<App>, Seen(provider): Seen<Provider>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &provider.name, providers::delete(&app, &provider)).await {
        Ok(()) => super::home(&provider.organization),
        Err(error) => render(&app, provider, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
