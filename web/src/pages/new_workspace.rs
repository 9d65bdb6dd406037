//! The form that creates a workspace. It can first list the repository's branches and folders.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::Engine;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces;
use furrow_vcs::survey::{self, Survey};

use super::workspace_form::{Choices, Fields};
use crate::extract::{Pairs, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/app/{organization}/new-workspace", get(show).post(create))
}

#[derive(Template)]
#[template(path = "new_workspace.html")]
struct New {
    organization: Permitted<Organization>,
    choices: Choices,
    survey: Option<Survey>,
    form: Fields,
    refusal: Refusal,
}

async fn render(
    app: &App,
    organization: Permitted<Organization>,
    survey: Option<Survey>,
    form: Fields,
    refusal: Refusal,
) -> Result {
    let mut choices = Choices::of(app, &organization).await?;
    choices.projects.retain(|project| project.allows(Action::CreateWorkspace));
    if choices.projects.is_empty() {
        organization.require(Action::CreateWorkspace)?;
    }
    form_page(refusal.status(), New { choices, organization, survey, form, refusal })
}

async fn show(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(query): Query<Pairs>,
) -> Result {
    let form = Fields::for_new_workspace(query.text("connection").to_owned());
    render(&app, organization, None, form, Refusal::default()).await
}

async fn create(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Form(mut form): Form<Fields>,
) -> Result {
    if form.survey {
        let connection = form.connection.parse().ok();
        return match survey::survey(&app, &organization, connection, &form.repository, &form.reference).await {
            Ok(survey) => {
                form.fill_from(&survey);
                render(&app, organization, Some(survey), form, Refusal::default()).await
            }
            Err(error) => render(&app, organization, None, form, Refusal::of(error)?).await,
        };
    }
    match workspaces::create(&app, &organization, form.changes()?).await {
        Ok(workspace) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, organization, None, form, Refusal::of(error)?).await,
    }
}
