//! One provider, with its versions.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_registry::providers::{self, Provider, releases};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::{self, Organization};

use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::render::{Result, form_page, redirect};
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
struct ProviderPage<'a> {
    organization: Permitted<Organization>,
    provider: Permitted<Provider>,
    host: &'a str,
    refusal: Refusal,
}

async fn render(app: &App, provider: Permitted<Provider>, refusal: Refusal) -> Result {
    let organization = organizations::find(app, provider.actor(), &provider.organization).await?;
    form_page(refusal.status(), ProviderPage { organization, provider, host: furrow_registry::host(app), refusal })
}

async fn show(app: State<App>, Visible(provider): Visible<Provider>) -> Result {
    render(&app, provider, Refusal::default()).await
}

async fn withdraw(app: State<App>, Visible(provider): Visible<Provider>, params: Params) -> Result {
    releases::withdraw(&app, &provider, params.text("provider_version")).await?;
    redirect(&paths::provider(&provider))
}

async fn delete(app: State<App>, Visible(provider): Visible<Provider>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &provider.name, providers::delete(&app, &provider)).await {
        Ok(()) => super::home(&provider.organization),
        Err(error) => render(&app, provider, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
