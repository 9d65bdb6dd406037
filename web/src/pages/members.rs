//! An organization's members and invitations.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::{Action, Permitted};
use furrow_core::organizations::Organization;
use furrow_core::teams::memberships::{self, Membership};
use furrow_core::teams::{self, Team, invitations};
use furrow_model::ids::UserId;

use super::tokens::LeftTokens;
use crate::extract::{Pairs, Params, Seen};
use crate::forms::{News, blame};
use crate::paths;
use crate::render::{Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/members", get(show).post(invite))
        .route("/app/{organization}/members/{membership}/delete", post(remove))
}

#[derive(Template)]
#[template(path = "members.html")]
struct Members {
    organization: Permitted<Organization>,
    members: Vec<Permitted<Membership>>,
    teams: Vec<Permitted<Team>>,
    left_tokens: LeftTokens,
    form: Pairs,
    news: News,
}

async fn render(
    app: &App,
    organization: Permitted<Organization>,
    removed: Option<UserId>,
    form: Pairs,
    news: News,
) -> Result {
    let (members, teams) = (memberships::list(app, &organization).await?, teams::list(app, &organization).await?);
    let form = if news.is_bad() { form } else { Pairs::default() };
    let page = paths::organization_page(&organization.name, "members");
    let left_tokens = LeftTokens::find(app, &organization, &page, removed).await?;
    form_page(news.refusal.status(), Members { organization, members, teams, left_tokens, form, news })
}

async fn show(app: State<App>, Seen(organization): Seen<Organization>, Query(query): Query<Pairs>) -> Result {
    render(&app, organization, query.text("removed").parse().ok(), Pairs::default(), News::default()).await
}

async fn invite(app: State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Pairs>) -> Result {
    let (who, teams) = (form.text("who"), form.parse_all("team")?);
    let news = if organization.allows(Action::ManageSite) && !who.contains('@') {
        News::done(
            memberships::add(&app, &organization, who, &teams).await.map_err(blame("who")),
            "The user is a member now.",
        )?
    } else {
        News::secret(
            invitations::create(&app, &organization, who, &teams).await.map(|(_, link)| link).map_err(blame("who")),
        )?
    };
    render(&app, organization, None, form, news).await
}

async fn remove(app: State<App>, Seen(organization): Seen<Organization>, params: Params) -> Result {
    let member = memberships::find(&app, organization.actor(), params.parse("membership")?).await?;
    match memberships::remove(&app, &member).await {
        Ok(()) if member.user_id == Some(organization.actor().id) => go("/app"),
        Ok(()) => {
            let page = paths::organization_page(&organization.name, "members");
            LeftTokens::go_after_removal(&app, &organization, &page, member.user_id).await
        }
        refused => render(&app, organization, None, Pairs::default(), News::done(refused, "")?).await,
    }
}
