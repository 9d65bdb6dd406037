//! Starting the first runs of the workspaces that ignore pushes until they have had one.

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::run::origin::Origin;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use furrow_vcs::first_runs::{self, FirstRun};

use crate::extract::{Pairs, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/app/{organization}/first-runs", get(show).post(start))
}

#[derive(Template)]
#[template(path = "first_runs.html")]
struct FirstRuns {
    organization: Permitted<Organization>,
    waiting: Vec<Permitted<Workspace>>,
    /// The result for each workspace. It is empty unless at least one run was refused.
    results: Vec<FirstRun>,
    refusal: Refusal,
}

impl FirstRuns {
    fn may_start_any(&self) -> bool {
        self.waiting.iter().any(|workspace| workspace.allows(Action::Plan))
    }

    fn started(&self) -> usize {
        self.results.iter().filter(|it| it.run.is_ok()).count()
    }
}

async fn render(app: &App, organization: Permitted<Organization>, results: Vec<FirstRun>, refusal: Refusal) -> Result {
    let waiting = first_runs::waiting(app, &organization).await?;
    form_page(refusal.status(), FirstRuns { organization, waiting, results, refusal })
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>) -> Result {
    render(&app, organization, Vec::new(), Refusal::default()).await
}

async fn start(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    match first_runs::start(&app, &organization, Some(&form.parse_all("workspace")?), Origin::Ui).await {
        Ok(results) if results.iter().all(|it| it.run.is_ok()) => redirect(&paths::organization(&organization.name)),
        Ok(results) => render(&app, organization, results, Refusal::default()).await,
        Err(error) => render(&app, organization, Vec::new(), Refusal::of(error)?).await,
    }
}
