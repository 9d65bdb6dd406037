//! All users, for site administrators.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_platform::{Error, Paged};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::accounts::users::{self, User};
use furrow_tenancy::user_admin::{self, Filter};

use crate::extract::{Listing, Pairs, Params};
use crate::forms::{FormOutcome, require_name};
use crate::render::{Result, form_page};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new().route("/admin/users", get(show).post(create)).route("/admin/users/{user}", post(act))
}

#[derive(Template)]
#[template(path = "users.html")]
struct Users {
    app: App,
    users: Paged<Permitted<User>>,
    listing: Listing,
    news: FormOutcome,
}

impl Users {
    fn is_sso_required(&self) -> bool {
        self.app.sign_in.sso.as_ref().is_some_and(|sso| sso.is_required)
    }
}

async fn render(app: &App, actor: &Actor, listing: Listing, news: FormOutcome) -> Result {
    let filter = Filter { search: listing.search.clone(), ..Filter::default() };
    form_page(
        news.refusal.status(),
        Users { app: app.clone(), users: user_admin::list(app, actor, &filter, listing.page()).await?, listing, news },
    )
}

async fn show(app: State<App>, Visitor(actor): Visitor, Query(listing): Query<Listing>) -> Result {
    render(&app, &actor, listing, FormOutcome::default()).await
}

async fn create(app: State<App>, Visitor(actor): Visitor, Form(form): Form<Pairs>) -> Result {
    let created = user_admin::create(&app, &actor, form.text("username"), form.text("email")).await;
    render(&app, &actor, Listing::default(), FormOutcome::secret(created.map(|(_, link)| link))?.in_form("", form))
        .await
}

async fn act(app: State<App>, Visitor(actor): Visitor, params: Params, Form(form): Form<Pairs>) -> Result {
    let user = users::find(&app, &actor, params.parse("user")?).await?;
    let news = match form.text("measure") {
        "reset" => FormOutcome::secret(user_admin::reset_link(&app, &user).await)?,
        "delete" if let refused @ Err(_) = require_name(&form, &user.username) => FormOutcome::done(refused, "")?,
        measure => FormOutcome::done(
            user_admin::apply_action(&app, &user, measure.parse().map_err(|_| Error::NotFound("action"))?).await,
            "Done.",
        )?,
    };
    render(&app, &actor, Listing::default(), news.in_form(user.id, form)).await
}
