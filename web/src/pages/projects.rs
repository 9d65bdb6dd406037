use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::{self, Changes, Project};
use furrow_tenancy::pools::{self, Pool};
use furrow_tenancy::workspaces::{TagEdit, format_tags, parse_tags};

use super::execution;
use crate::extract::{Pairs, Visible};
use crate::forms::{Refusal, require_name};
use crate::paths;
use crate::render::{Result, form_page};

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
    pools: Vec<Permitted<Pool>>,
    refusal: Refusal,
}

async fn render(app: &App, organization: Permitted<Organization>, refusal: Refusal) -> Result {
    let (projects, pools) = (projects::list(app, &organization).await?, pools::list(app, &organization).await?);
    form_page(refusal.status(), Projects { organization, projects, pools, refusal })
}

async fn redirect_or_render(app: &App, organization: Permitted<Organization>, refusal: Option<Refusal>) -> Result {
    match refusal {
        None => crate::frame::redirect_with_toast(
            &paths::organization_page(&organization.name, "projects"),
            "The projects are saved.",
        ),
        Some(refusal) => render(app, organization, refusal).await,
    }
}

async fn show(State(app): State<App>, Visible(organization): Visible<Organization>) -> Result {
    render(&app, organization, Refusal::default()).await
}

fn changes(form: &Pairs) -> Result<Changes> {
    Ok(Changes {
        name: form.typed("name"),
        description: form.description(),
        tags: form.all("tags").next().map(|typed| TagEdit::Replace(parse_tags(typed))),
        execution: execution::chosen(form.all("pool").next())?,
    })
}

async fn create(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let created = projects::create(&app, &organization, changes(&form)?).await;
    redirect_or_render(&app, organization, Refusal::if_any(created, "", form)?).await
}

async fn update(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(project): Visible<Project>,
    Form(form): Form<Pairs>,
) -> Result {
    let updated = projects::update(&app, &project, changes(&form)?).await;
    redirect_or_render(&app, organization, Refusal::if_any(updated, project.id, form)?).await
}

async fn delete(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(project): Visible<Project>,
    Form(form): Form<Pairs>,
) -> Result {
    let deleted = async {
        project.require(Action::DeleteProject)?;
        require_name(&form, &project.name)?;
        projects::delete(&app, &project).await
    };
    let deleted = deleted.await;
    redirect_or_render(&app, organization, Refusal::if_any(deleted, project.id, form)?).await
}
