//! An organization's members and invitations.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::ids::{MembershipId, UserId};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::teams::memberships::{self, Membership};
use furrow_tenancy::organizations::teams::{self, Team, invitations};

use super::tokens::LeftTokens;
use crate::extract::{Pairs, Params, Visible};
use crate::forms::{FormOutcome, blame};
use crate::paths;
use crate::render::{Result, form_page, redirect};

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
    /// The invitations whose links no longer work, though they have not expired.
    unusable: Vec<MembershipId>,
    left_tokens: LeftTokens,
    form: Pairs,
    news: FormOutcome,
}

async fn render(
    app: &App,
    organization: Permitted<Organization>,
    removed: Option<UserId>,
    form: Pairs,
    news: FormOutcome,
) -> Result {
    let (members, teams) = (memberships::list(app, &organization).await?, teams::list(app, &organization).await?);
    let form = if news.is_bad() { form } else { Pairs::default() };
    let page = paths::organization_page(&organization.name, "members");
    let left_tokens = LeftTokens::find(app, &organization, &page, removed).await?;
    form_page(
        news.refusal.status(),
        Members {
            unusable: invitations::unusable(app, &members).await?,
            organization,
            members,
            teams,
            left_tokens,
            form,
            news,
        },
    )
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>, Query(query): Query<Pairs>) -> Result {
    render(&app, organization, query.text("removed").parse().ok(), Pairs::default(), FormOutcome::default()).await
}

async fn invite(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let (who, teams) = (form.text("who"), form.parse_all("team")?);
    let news = if organization.allows(Action::ManageSite) && !who.contains('@') {
        FormOutcome::done(
            memberships::add(&app, &organization, who, &teams).await.map_err(blame("who")),
            "The user is a member now.",
        )?
    } else {
        FormOutcome::secret(
            invitations::create(&app, &organization, who, &teams).await.map(|(_, link)| link).map_err(blame("who")),
        )?
    };
    render(&app, organization, None, form, news).await
}

async fn remove(app: State<App>, Visible(organization): Visible<Organization>, params: Params) -> Result {
    let member = memberships::find(&app, organization.actor(), params.parse("membership")?).await?;
    match memberships::remove(&app, &member).await {
        Ok(()) if member.user_id == Some(organization.actor().id) => redirect("/app"),
        Ok(()) => {
            let page = paths::organization_page(&organization.name, "members");
            LeftTokens::go_after_removal(&app, &organization, &page, member.user_id).await
        }
        refused => render(&app, organization, None, Pairs::default(), FormOutcome::done(refused, "")?).await,
    }
}
