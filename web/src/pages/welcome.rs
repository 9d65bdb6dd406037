//! The pages for accepting an invitation and for setting a password, which users reach by a secret link.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Extension, Form, Router};
use furrow_platform::visit::ClientInfo;
use furrow_server::App;
use furrow_tenancy::access::Actor;
use furrow_tenancy::accounts::passwords;
use furrow_tenancy::organizations::teams::invitations;
use furrow_tenancy::organizations::teams::memberships::Membership;
use serde::Deserialize;

use crate::forms::Refusal;
use crate::paths;
use crate::render::{PageError, Result, form_page, redirect};
use crate::session::{Visitor, start_session};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/invitations/{secret}", get(show_invitation).post(accept))
        .route("/reset/{secret}", get(show_reset).post(reset))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    username: String,
    password: String,
}

#[derive(Template)]
#[template(path = "invitation.html")]
struct Invitation {
    invitation: Membership,
    secret: String,
    actor: Option<Actor>,
    allows_password: bool,
    username: String,
    refusal: Refusal,
}

async fn render(app: &App, secret: String, actor: Option<Actor>, username: String, refusal: Refusal) -> Result {
    let allows_password = app.sign_in.sso.as_ref().is_none_or(|sso| !sso.is_required);
    let invitation = invitations::find(app, &secret).await?;
    form_page(refusal.status(), Invitation { invitation, secret, actor, allows_password, username, refusal })
}

async fn show_invitation(app: State<App>, visitor: Result<Visitor, PageError>, Path(secret): Path<String>) -> Result {
    render(&app, secret, visitor.ok().map(|visitor| visitor.0), String::new(), Refusal::default()).await
}

async fn accept(
    app: State<App>,
    visitor: Result<Visitor, PageError>,
    visit: Extension<ClientInfo>,
    Path(secret): Path<String>,
    Form(form): Form<Fields>,
) -> Result {
    if let Ok(Visitor(actor)) = visitor {
        return redirect(&paths::organization(&invitations::accept(&app, &actor, &secret).await?));
    }
    match invitations::accept_as_new(&app, &secret, &form.username, &form.password, &visit).await {
        Ok(session) => start_session(&app, session, "/"),
        Err(error) => render(&app, secret, None, form.username, Refusal::of(error)?).await,
    }
}

#[derive(Template)]
#[template(path = "reset.html")]
struct Reset {
    username: String,
    refusal: Refusal,
}

async fn render_reset(app: &App, secret: &str, refusal: Refusal) -> Result {
    form_page(refusal.status(), Reset { username: passwords::check_reset(app, secret).await?, refusal })
}

async fn show_reset(app: State<App>, Path(secret): Path<String>) -> Result {
    render_reset(&app, &secret, Refusal::default()).await
}

async fn reset(
    app: State<App>,
    visit: Extension<ClientInfo>,
    Path(secret): Path<String>,
    Form(form): Form<Fields>,
) -> Result {
    match passwords::reset(&app, &secret, &form.password, &visit).await {
        Ok(session) => start_session(&app, session, "/"),
        Err(error) => render_reset(&app, &secret, Refusal::of(error)?).await,
    }
}
