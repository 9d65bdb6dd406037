//! An organization's registry: its lists, its signing keys and its providers. Also the site's mirror.

mod module;
mod provision;

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Actor, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::registry::keys::{self, SigningKey};
use furrow_core::registry::mirror::{self, Stored};
use furrow_core::registry::modules::{self, Module};
use furrow_core::registry::providers::{self, Provider};
use furrow_core::registry::{self, releases};
use furrow_core::{App, Paged};
use furrow_model::protocol::MIRROR;

use crate::extract::{InPath, Listing, Pairs, Params, Seen, Visitor};
use crate::forms::{Refusal, require_name};
use crate::render::{Result, form_page, go, page};
use crate::{paths, show};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/registry", get(list))
        .route("/app/{organization}/signing-keys", post(add_key))
        .route("/app/{organization}/signing-keys/{key_id}/delete", post(delete_key))
        .route("/app/{organization}/providers/{provider}", get(show_provider))
        .route("/app/{organization}/providers/{provider}/delete", post(delete_provider))
        .route("/app/{organization}/providers/{provider}/{provider_version}/withdraw", post(withdraw))
        .route("/admin/mirror", get(show_mirror))
        .route("/admin/mirror/{mirrored_provider}/delete", post(forget))
        .merge(module::routes())
        .merge(provision::routes())
}

fn home(organization: &str) -> Result {
    go(&paths::organization_page(organization, "registry"))
}

#[derive(Template)]
#[template(path = "registry/list.html")]
struct List<'a> {
    app: &'a App,
    organization: Permitted<Organization>,
    search: String,
    modules: Vec<Permitted<Module>>,
    providers: Vec<Permitted<Provider>>,
    keys: Vec<SigningKey>,
    refusal: Refusal,
}

async fn render_list(app: &App, organization: Permitted<Organization>, search: String, refusal: Refusal) -> Result {
    let keys = keys::list(app, &organization).await?;
    let (mut modules, mut providers) =
        (modules::list(app, &organization).await?, providers::list(app, &organization).await?);
    let part = search.trim().to_lowercase();
    modules.retain(|it| format!("{}/{}", it.name.to_lowercase(), it.system).contains(&part));
    providers.retain(|it| it.name.contains(&part));
    form_page(refusal.status(), List { app, organization, search, modules, providers, keys, refusal })
}

async fn list(app: State<App>, Seen(organization): Seen<Organization>, Query(listing): Query<Listing>) -> Result {
    render_list(&app, organization, listing.search, Refusal::default()).await
}

async fn add_key(app: State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Pairs>) -> Result {
    match keys::create(&app, &organization, form.text("key")).await {
        Ok(_) => home(&organization.name),
        // It may be a private key.
        Err(error) => {
            render_list(&app, organization, String::new(), Refusal::of(error)?.in_form("key", form.without(&["key"])))
                .await
        }
    }
}

async fn delete_key(app: State<App>, Seen(organization): Seen<Organization>, params: Params) -> Result {
    match keys::delete(&app, &organization, params.text("key_id")).await {
        Ok(()) => home(&organization.name),
        Err(error) => render_list(&app, organization, String::new(), Refusal::of(error)?).await,
    }
}

impl InPath for Provider {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(providers::find(app, actor, params.parse("provider")?).await?)
    }
}

#[derive(Template)]
#[template(path = "registry/provider.html")]
struct OneProvider<'a> {
    organization: Permitted<Organization>,
    provider: Permitted<Provider>,
    host: &'a str,
    refusal: Refusal,
}

async fn render_provider(app: &App, provider: Permitted<Provider>, refusal: Refusal) -> Result {
    let organization = organizations::find(app, provider.actor(), &provider.organization).await?;
    form_page(refusal.status(), OneProvider { organization, provider, host: registry::host(app), refusal })
}

async fn show_provider(app: State<App>, Seen(provider): Seen<Provider>) -> Result {
    render_provider(&app, provider, Refusal::default()).await
}

async fn withdraw(app: State<App>, Seen(provider): Seen<Provider>, params: Params) -> Result {
    releases::withdraw(&app, &provider, params.text("provider_version")).await?;
    go(&paths::provider(&provider))
}

async fn delete_provider(app: State<App>, Seen(provider): Seen<Provider>, Form(form): Form<Pairs>) -> Result {
    let deleted = async {
        require_name(&form, &provider.name)?;
        providers::delete(&app, &provider).await
    };
    match deleted.await {
        Ok(()) => home(&provider.organization),
        Err(error) => render_provider(&app, provider, Refusal::of(error)?.in_form("delete", form)).await,
    }
}

#[derive(Template)]
#[template(path = "registry/mirror.html")]
struct Mirror<'a> {
    hosts: &'a [String],
    stored: Paged<Stored>,
}

async fn show_mirror(app: State<App>, Visitor(actor): Visitor, Query(listing): Query<Listing>) -> Result {
    page(Mirror { hosts: &app.settings.mirror.hosts, stored: mirror::list(&app, &actor, listing.page()).await? })
}

async fn forget(app: State<App>, Visitor(actor): Visitor, params: Params) -> Result {
    mirror::forget(&app, &actor, params.parse("mirrored_provider")?).await?;
    go("/admin/mirror")
}
