//! An organization's own tokens, and what all pages with tokens share.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::ids::UserId;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::accounts::Token;
use furrow_tenancy::api_tokens::left_tokens::{self, Creators, LeftToken};
use furrow_tenancy::api_tokens::{self, Holder};
use furrow_tenancy::organizations::Organization;
use serde::Deserialize;

use crate::extract::{Pairs, Params, Visible};
use crate::forms::FormOutcome;
use crate::paths;
use crate::render::{Result, page, redirect};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/tokens/{token}/delete", post(revoke))
        .route("/app/{organization}/tokens", get(show).post(replace))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NewToken {
    description: String,
    /// The token's lifetime in days, or 0 for the default of two years.
    days: u16,
    for_audit: bool,
}

impl NewToken {
    /// Creates the token and returns its secret.
    pub async fn create(&self, app: &App, holder: &Permitted<Holder>) -> furrow_platform::Result<String> {
        let end = (self.days > 0).then(|| chrono::Utc::now() + chrono::Duration::days(self.days.into()));
        Ok(api_tokens::create(app, holder, &self.description, end).await?.1)
    }
}

/// The part of a page that shows the tokens of teams and of the organization that removed members made.
#[derive(Template)]
#[template(path = "left_tokens.html")]
pub struct LeftTokens {
    /// The tokens, grouped by the name of their holder.
    groups: BTreeMap<String, Vec<Token>>,
    is_after_removal: bool,
    /// The page to return to after revoking one.
    back: String,
}

impl LeftTokens {
    /// Finds the tokens made by the `removed` user or, without one, by everyone who has left the organization.
    pub async fn find<T>(app: &App, place: &Permitted<T>, page: &str, removed: Option<UserId>) -> Result<Self> {
        let creators = if removed.is_some() { Creators::Users(removed.as_slice()) } else { Creators::FormerMembers };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for LeftToken { holder, token, .. } in left_tokens::list(app, place, creators).await? {
            groups.entry(holder).or_default().push(token);
        }
        let back = removed.map_or_else(|| page.to_owned(), |user| format!("{page}?removed={user}"));
        Ok(Self { groups, is_after_removal: removed.is_some(), back })
    }

    /// Goes to `page` after a removal, and has it show the removed user's tokens if there are any.
    pub async fn go_after_removal<T>(app: &App, place: &Permitted<T>, page: &str, removed: Option<UserId>) -> Result {
        let left = Self::find(app, place, page, removed).await?;
        redirect(if left.groups.is_empty() { page } else { &left.back })
    }
}

async fn revoke(app: State<App>, Visitor(actor): Visitor, params: Params, Form(form): Form<Pairs>) -> Result {
    api_tokens::revoke(&app, &actor, params.parse("token")?).await?;
    redirect(paths::on_this_site(form.text("next")))
}

#[derive(Template)]
#[template(path = "organization_tokens.html")]
struct Tokens {
    organization: Permitted<Organization>,
    general: Vec<Token>,
    audit: Vec<Token>,
    news: FormOutcome,
}

async fn render(app: &App, organization: Permitted<Organization>, news: FormOutcome) -> Result {
    let general = api_tokens::list(app, &api_tokens::of_organization(app, &organization, false).await?).await?;
    let audit = api_tokens::list(app, &api_tokens::of_organization(app, &organization, true).await?).await?;
    page(Tokens { organization, general, audit, news })
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>) -> Result {
    render(&app, organization, FormOutcome::default()).await
}

async fn replace(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<NewToken>) -> Result {
    let secret = form.create(&app, &api_tokens::of_organization(&app, &organization, form.for_audit).await?).await?;
    render(&app, organization, FormOutcome::secret(Ok(secret))?).await
}
