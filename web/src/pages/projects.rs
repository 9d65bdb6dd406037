use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::Permitted;
use furrow_core::organizations::Organization;
use furrow_core::projects::{self, Project};
use furrow_core::{App, Error};
use serde::Deserialize;

use crate::extract::{Params, Seen};
use crate::render::{Refusal, Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/projects", get(show).post(create))
        .route("/app/{organization}/projects/{project}", post(update))
        .route("/app/{organization}/projects/{project}/delete", post(delete))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    name: String,
    description: String,
}

#[derive(Template)]
#[template(path = "projects.html")]
struct Projects {
    organization: Permitted<Organization>,
    projects: Vec<Permitted<Project>>,
    form: Fields,
    refusal: Refusal,
}

async fn render(app: &App, organization: Permitted<Organization>, form: Fields, refusal: Refusal) -> Result {
    form_page(
        refusal.status(),
        Projects { projects: projects::list(app, &organization).await?, organization, form, refusal },
    )
}

async fn conclude<T>(
    app: &App,
    organization: Permitted<Organization>,
    form: Fields,
    result: Result<T, Error>,
) -> Result {
    match result {
        Ok(_) => go(&format!("/app/{}/projects", organization.name)),
        Err(error) => render(app, organization, form, Refusal::of(error)?).await,
    }
}

async fn show(State(app): State<App>, Seen(organization): Seen<Organization>) -> Result {
    render(&app, organization, Fields::default(), Refusal::default()).await
}

async fn create(State(app): State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Fields>) -> Result {
    let created = projects::create(&app, &organization, &form.name, &form.description).await;
    conclude(&app, organization, form, created).await
}

async fn update(
    State(app): State<App>,
    Seen(organization): Seen<Organization>,
    params: Params,
    Form(form): Form<Fields>,
) -> Result {
    let project = projects::find(&app, organization.actor(), params.parse("project")?).await?;
    let updated = projects::update(&app, &project, Some(&form.name), Some(&form.description)).await;
    conclude(&app, organization, Fields::default(), updated).await
}

async fn delete(State(app): State<App>, Seen(organization): Seen<Organization>, params: Params) -> Result {
    let deleted =
        projects::delete(&app, &projects::find(&app, organization.actor(), params.parse("project")?).await?).await;
    conclude(&app, organization, Fields::default(), deleted).await
}
