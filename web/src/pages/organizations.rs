//! Organizations, and the list of each one's workspaces.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Actor, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::projects::{self, Project};
use furrow_core::workspaces::{self, Filter, Workspace};
use furrow_core::{App, Paged, accounts};
use serde::Deserialize;

use super::settings;
use crate::extract::{Listing, Params, Seen, Visitor};
use crate::paths;
use crate::render::{Refusal, Result, form_page, go, page};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(home))
        .route("/app", get(list).post(create))
        .route("/app/{organization}", get(async |Seen::<Organization>(it)| go(&paths::organization(&it.name))))
        .route("/app/{organization}/workspaces", get(list_workspaces))
        .route("/app/{organization}/new-workspace", get(settings::show_new).post(settings::create))
        .route("/app/{organization}/settings", get(show_settings).post(update))
        .route("/app/{organization}/delete", post(delete))
        .route("/app/{organization}/restore/{workspace}", post(restore))
}

async fn home(State(app): State<App>, Visitor(actor): Visitor) -> Result {
    match organizations::list(&app, &actor).await?.as_slice() {
        [only] => go(&paths::organization(&only.name)),
        _ => go("/app"),
    }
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
    match organizations::create(&app, &actor, &form.name, &form.email).await {
        Ok(organization) => go(&paths::organization(&organization.name)),
        Err(error) => render(&app, &actor, form, Refusal::of(error)?).await,
    }
}

#[derive(Template)]
#[template(path = "workspaces.html")]
struct Workspaces {
    organization: Permitted<Organization>,
    workspaces: Paged<Permitted<Workspace>>,
    projects: Vec<Permitted<Project>>,
    listing: Listing,
    needs_password: bool,
}

async fn list_workspaces(
    State(app): State<App>,
    Seen(organization): Seen<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    let mut tags = workspaces::parse_tags(&listing.tags);
    let with_tags = tags.keys().cloned().collect();
    tags.retain(|_, value| !value.is_empty());
    let filter = Filter {
        search: listing.search.clone(),
        project: listing.project.parse().ok(),
        with_tags,
        with_values: tags,
        ..Filter::default()
    };
    let workspaces = workspaces::list(&app, &organization, &filter, listing.page()).await?;
    let projects = projects::list(&app, &organization).await?;
    let user = accounts::users::own(&app, organization.actor()).await?;
    let needs_password = !user.has_password() && !user.uses_sso;
    page(Workspaces { organization, workspaces, projects, listing, needs_password })
}

#[derive(Template)]
#[template(path = "organization_settings.html")]
struct Settings {
    organization: Permitted<Organization>,
    deleted: Vec<Permitted<Workspace>>,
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
    form_page(refusal.status(), Settings { organization, deleted, form, refusal })
}

async fn show_settings(State(app): State<App>, Seen(organization): Seen<Organization>) -> Result {
    render_settings(&app, organization, None, Refusal::default()).await
}

async fn update(State(app): State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Details>) -> Result {
    match organizations::update(&app, &organization, Some(&form.name), Some(&form.email)).await {
        Ok(organization) => go(&paths::organization(&organization.name)),
        Err(error) => render_settings(&app, organization, Some(form), Refusal::of(error)?).await,
    }
}

async fn delete(State(app): State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Details>) -> Result {
    let deleted = async {
        settings::require_name(&form.name, &organization.name)?;
        organizations::delete(&app, &organization).await
    };
    match deleted.await {
        Ok(()) => go("/app"),
        Err(error) => render_settings(&app, organization, None, Refusal::of(error)?).await,
    }
}

async fn restore(
    State(app): State<App>,
    Seen(organization): Seen<Organization>,
    params: Params,
    Form(form): Form<Details>,
) -> Result {
    let deleted = workspaces::find_deleted(&app, organization.actor(), params.parse("workspace")?).await?;
    match workspaces::restore(&app, &deleted, Some(&form.name)).await {
        Ok(workspace) => go(&paths::workspace(&workspace)),
        Err(error) => render_settings(&app, organization, None, Refusal::of(error)?).await,
    }
}
