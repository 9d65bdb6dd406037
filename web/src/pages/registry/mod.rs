//! An organization's registry: its lists and its signing keys.

mod mirror;
mod module;
mod provider;
mod provision;

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::protocol::MIRROR;
use furrow_registry::modules::{self, Module};
use furrow_registry::providers::keys::{self, SigningKey};
use furrow_registry::providers::{self, Provider};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;

use crate::extract::{Listing, Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/registry", get(list))
        .route("/app/{organization}/signing-keys", post(add_key))
        .route("/app/{organization}/signing-keys/{key_id}/delete", post(delete_key))
        .merge(provider::routes())
        .merge(mirror::routes())
        .merge(module::routes())
        .merge(provision::routes())
}

fn home(organization: &str) -> Result {
    redirect(&paths::organization_page(organization, "registry"))
}

#[derive(Template)]
#[template(path = "registry/list.html")]
struct RegistryPage<'a> {
    app: &'a App,
    organization: Permitted<Organization>,
    search: String,
    modules: Vec<Permitted<Module>>,
    providers: Vec<Permitted<Provider>>,
    keys: Vec<SigningKey>,
    refusal: Refusal,
}

async fn render(app: &App, organization: Permitted<Organization>, search: String, refusal: Refusal) -> Result {
    let keys = keys::list(app, &organization).await?;
    let (mut modules, mut providers) =
        (modules::list(app, &organization).await?, providers::list(app, &organization).await?);
    let part = search.trim().to_lowercase();
    modules.retain(|it| format!("{}/{}", it.name.to_lowercase(), it.system).contains(&part));
    providers.retain(|it| it.name.contains(&part));
    form_page(refusal.status(), RegistryPage { app, organization, search, modules, providers, keys, refusal })
}

async fn list(app: State<App>, Visible(organization): Visible<Organization>, Query(listing): Query<Listing>) -> Result {
    render(&app, organization, listing.search, Refusal::default()).await
}

async fn add_key(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    match keys::create(&app, &organization, form.text("key")).await {
        Ok(_) => home(&organization.name),
        // The key is not shown again, because the user may have pasted a private key.
        Err(error) => {
            render(&app, organization, String::new(), Refusal::of(error)?.in_form("key", form.without(&["key"]))).await
        }
    }
}

async fn delete_key(app: State<App>, Visible(organization): Visible<Organization>, params: Params) -> Result {
    match keys::delete(&app, &organization, params.text("key_id")).await {
        Ok(()) => home(&organization.name),
        Err(error) => render(&app, organization, String::new(), Refusal::of(error)?).await,
    }
}
