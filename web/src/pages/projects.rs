use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::Permitted;
use furrow_core::organizations::Organization;
use furrow_core::projects::{self, Project};
use furrow_core::{App, Error};

use crate::extract::{Pairs, Seen};
use crate::forms::{Refusal, require_name};
use crate::render::{Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/projects", get(show).post(create))
        .route("/app/{organization}/projects/{project}", post(update))
        .route("/app/{organization}/projects/{project}/delete", post(delete))
}

#[derive(Template)]
#[template(path = "projects.html")]
struct Projects {
    organization: Permitted<Organization>,
    projects: Vec<Permitted<Project>>,
    refusal: Refusal,
}

async fn render(app: &App, organization: Permitted<Organization>, refusal: Refusal) -> Result {
    form_page(refusal.status(), Projects { projects: projects::list(app, &organization).await?, organization, refusal })
}

async fn conclude<T>(
    app: &App,
    organization: Permitted<Organization>,
    (key, form): (&str, Pairs),
    result: Result<T, Error>,
) -> Result {
    match result {
        Ok(_) => go(&format!("/app/{}/projects", organization.name)),
        Err(error) => render(app, organization, Refusal::of(error)?.in_form(key, form)).await,
    }
}

async fn show(State(app): State<App>, Seen(organization): Seen<Organization>) -> Result {
    render(&app, organization, Refusal::default()).await
}

async fn create(app: State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Pairs>) -> Result {
    let created = projects::create(&app, &organization, form.text("name"), form.text("description")).await;
    conclude(&app, organization, ("", form), created).await
}

async fn update(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    Seen(project): Seen<Project>,
    Form(form): Form<Pairs>,
) -> Result {
    let updated = projects::update(&app, &project, Some(form.text("name")), Some(form.text("description"))).await;
    conclude(&app, organization, (&project.id.to_string(), form), updated).await
}

async fn delete(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    Seen(project): Seen<Project>,
    Form(form): Form<Pairs>,
) -> Result {
    let deleted = async {
        project.require(crate::Action::DeleteProject)?;
        require_name(&form, &project.name)?;
        projects::delete(&app, &project).await
    };
    let deleted = deleted.await;
    conclude(&app, organization, (&project.id.to_string(), form), deleted).await
}
