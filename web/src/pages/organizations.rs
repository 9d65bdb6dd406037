//! Organizations and their settings.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_server::{App, workspace_deletion};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::{self, Changes, Organization};
use furrow_tenancy::pools::{self, Pool};
use furrow_tenancy::workspaces::{self, Workspace};
use serde::Deserialize;

use super::execution;
use crate::extract::{Pairs, Params, Visible};
use crate::forms::{Refusal, require_name};
use crate::frame::redirect_with_toast;
use crate::paths;
use crate::render::{Result, form_page, redirect};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app", get(list).post(create))
        .route("/app/{organization}", get(async |Visible::<Organization>(it)| redirect(&paths::organization(&it.name))))
        .route("/app/{organization}/settings", get(show_settings).post(update))
        .route("/app/{organization}/defaults", post(set_defaults))
        .route("/app/{organization}/delete", post(delete))
        .route("/app/{organization}/restore/{workspace}", post(restore))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    name: String,
    email: String,
}

#[derive(Template)]
#[template(path = "organizations.html")]
struct Organizations {
    may_create: bool,
    organizations: Vec<Permitted<Organization>>,
    form: Details,
    refusal: Refusal,
}

async fn render(app: &App, actor: &Actor, form: Details, refusal: Refusal) -> Result {
    let may_create = actor.site().allows(Action::CreateOrganization);
    form_page(
        refusal.status(),
        Organizations { may_create, organizations: organizations::list(app, actor).await?, form, refusal },
    )
}

async fn list(State(app): State<App>, Visitor(actor): Visitor) -> Result {
    render(&app, &actor, Details::default(), Refusal::default()).await
}

async fn create(State(app): State<App>, Visitor(actor): Visitor, Form(form): Form<Details>) -> Result {
    match organizations::create(&app, &actor, Changes::named(&form.name, &form.email)).await {
        Ok(organization) => redirect(&paths::organization(&organization.name)),
        Err(error) => render(&app, &actor, form, Refusal::of(error)?).await,
    }
}

#[derive(Template)]
#[template(path = "organization_settings.html")]
struct Settings {
    organization: Permitted<Organization>,
    deleted: Vec<Permitted<Workspace>>,
    pools: Vec<Permitted<Pool>>,
    form: Details,
    refusal: Refusal,
}

async fn render_settings(
    app: &App,
    organization: Permitted<Organization>,
    form: Option<Details>,
    refusal: Refusal,
) -> Result {
    let form = form.unwrap_or_else(|| Details { name: organization.name.clone(), email: organization.email.clone() });
    let deleted = workspaces::list_deleted(app, &organization).await?;
    let pools = pools::list(app, &organization).await?;
    form_page(refusal.status(), Settings { organization, deleted, pools, form, refusal })
}

async fn show_settings(State(app): State<App>, Visible(organization): Visible<Organization>) -> Result {
    render_settings(&app, organization, None, Refusal::default()).await
}

async fn update(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Form(form): Form<Details>,
) -> Result {
    match organizations::update(&app, &organization, Changes::named(&form.name, &form.email)).await {
        Ok(organization) => redirect(&paths::organization(&organization.name)),
        Err(error) => render_settings(&app, organization, Some(form), Refusal::of(error)?).await,
    }
}

async fn set_defaults(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Form(form): Form<Pairs>,
) -> Result {
    let switches = ["assessments-enforced", "cost-estimation-enabled"];
    let changes = Changes {
        settings: switches.map(|name| (name.to_owned(), form.is_on(name).into())).into_iter().collect(),
        default_execution: execution::chosen(form.all("pool").next())?,
        ..Changes::default()
    };
    match organizations::update(&app, &organization, changes).await {
        Ok(it) => redirect_with_toast(&paths::organization_page(&it.name, "settings"), "The defaults are saved."),
        Err(error) => render_settings(&app, organization, None, Refusal::of(error)?.in_form("defaults", form)).await,
    }
}

async fn delete(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Form(form): Form<Pairs>,
) -> Result {
    let deleted = async {
        organization.require(Action::ManageOrganization)?;
        require_name(&form, &organization.name)?;
        organizations::delete(&app, &organization).await
    };
    match deleted.await {
        Ok(()) => redirect("/app"),
        Err(error) => render_settings(&app, organization, None, Refusal::of(error)?.in_form("delete", form)).await,
    }
}

async fn restore(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let deleted = workspaces::find_deleted(&app, organization.actor(), params.parse("workspace")?).await?;
    match workspace_deletion::restore(&app, &deleted, Some(form.text("name"))).await {
        Ok(workspace) => redirect(&paths::workspace(&workspace)),
        Err(error) => render_settings(&app, organization, None, Refusal::of(error)?.in_form(deleted.id, form)).await,
    }
}
