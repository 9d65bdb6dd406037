//! An organization's own tokens, and what all pages with tokens share.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::Permitted;
use furrow_core::accounts::Token;
use furrow_core::accounts::api_tokens::{self, Holder};
use furrow_core::organizations::Organization;
use serde::Deserialize;

use crate::extract::{Pairs, Params, Seen, Visitor};
use crate::forms::News;
use crate::paths;
use crate::render::{Result, go, page};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/tokens/{token}/delete", post(revoke))
        .route("/app/{organization}/tokens", get(show).post(replace))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NewToken {
    description: String,
    /// 0 for no expiry.
    days: u16,
    for_audit: bool,
}

impl NewToken {
    /// Returns the secret.
    pub async fn create(&self, app: &App, holder: &Permitted<Holder>) -> furrow_core::Result<String> {
        let end = (self.days > 0).then(|| chrono::Utc::now() + chrono::Duration::days(self.days.into()));
        Ok(api_tokens::create(app, holder, &self.description, end).await?.1)
    }
}

async fn revoke(app: State<App>, Visitor(actor): Visitor, params: Params, Form(form): Form<Pairs>) -> Result {
    api_tokens::revoke(&app, &actor, params.parse("token")?).await?;
    go(paths::on_this_site(form.text("next")))
}

#[derive(Template)]
#[template(path = "organization_tokens.html")]
struct Tokens {
    organization: Permitted<Organization>,
    general: Vec<Token>,
    audit: Vec<Token>,
    news: News,
}

async fn render(app: &App, organization: Permitted<Organization>, news: News) -> Result {
    let general = api_tokens::list(app, &api_tokens::of_organization(app, &organization, false).await?).await?;
    let audit = api_tokens::list(app, &api_tokens::of_organization(app, &organization, true).await?).await?;
    page(Tokens { organization, general, audit, news })
}

async fn show(app: State<App>, Seen(organization): Seen<Organization>) -> Result {
    render(&app, organization, News::default()).await
}

async fn replace(app: State<App>, Seen(organization): Seen<Organization>, Form(form): Form<NewToken>) -> Result {
    let secret = form.create(&app, &api_tokens::of_organization(&app, &organization, form.for_audit).await?).await?;
    render(&app, organization, News::secret(Ok(secret))?).await
}
