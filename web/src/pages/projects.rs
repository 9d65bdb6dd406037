use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::{Action, Permitted};
use furrow_core::organizations::Organization;
use furrow_core::projects::{self, Project};

use crate::extract::{Pairs, Seen};
use crate::forms::{Refusal, require_name};
use crate::paths;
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

async fn conclude(app: &App, organization: Permitted<Organization>, refusal: Option<Refusal>) -> Result {
    match refusal {
        None => go(&paths::organization_page(&organization.name, "projects")),
        Some(refusal) => render(app, organization, refusal).await,
    }
}

async fn show(State(app): State<App>, Seen(organization): Seen<Organization>) -> Result {
    render(&app, organization, Refusal::default()).await
}

async fn create(app: State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Pairs>) -> Result {
    let created = projects::create(&app, &organization, form.text("name"), form.text("description")).await;
    conclude(&app, organization, Refusal::if_any(created, "", form)?).await
}

async fn update(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    Seen(project): Seen<Project>,
    Form(form): Form<Pairs>,
) -> Result {
    let updated = projects::update(&app, &project, Some(form.text("name")), Some(form.text("description"))).await;
    conclude(&app, organization, Refusal::if_any(updated, project.id, form)?).await
}

async fn delete(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    Seen(project): Seen<Project>,
    Form(form): Form<Pairs>,
) -> Result {
    let deleted = async {
        project.require(Action::DeleteProject)?;
        require_name(&form, &project.name)?;
        projects::delete(&app, &project).await
    };
    let deleted = deleted.await;
    conclude(&app, organization, Refusal::if_any(deleted, project.id, form)?).await
}
