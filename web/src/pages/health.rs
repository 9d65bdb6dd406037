//! Findings and drift, of one workspace or of all.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::drift::statuses::{self, Overview, WorkspaceDrift};
use furrow_automation::drift::{self, Assessment};
use furrow_automation::findings::{self, Finding, FindingAnswers, Status};
use furrow_model::workspace::SettingsPatch;
use furrow_platform::{Error, Page, Paged};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};

use crate::extract::{Listing, Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, page, redirect};
use crate::session::Visitor;

/// The Health page shows this many workspaces, and leaves the rest to the Drift page.
const MOST_URGENT: Page = Page { number: 1, size: 10 };

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/health", get(show_findings))
        .route("/app/{organization}/drift", get(show_drift))
        .route("/app/{organization}/findings/{finding}", post(answer))
        .route("/app/{organization}/workspaces/{workspace}/health", get(show).post(update))
        .route("/app/{organization}/workspaces/{workspace}/drift-checks", post(assess))
}

/// The style sheet's class for the badge of a drift status.
fn badge_class(status: &drift::Status) -> &'static str {
    match status {
        drift::Status::Drifted => "drift",
        drift::Status::Failed | drift::Status::CannotStart | drift::Status::ChecksFailing => "errored",
        drift::Status::Unchecked => "planned",
        drift::Status::Clean => "good",
    }
}

fn status(listing: &Listing) -> Status {
    listing.status.parse().unwrap_or(Status::Open)
}

#[derive(Template)]
#[template(path = "health/findings.html")]
struct AllFindings {
    organization: Permitted<Organization>,
    drift: Overview,
    findings: Paged<Permitted<Finding>>,
    status: Status,
}

async fn show_findings(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    let findings = findings::of_organization(&app, &organization, status(&listing), listing.page()).await?;
    let drift = statuses::of_organization(&app, &organization, MOST_URGENT).await?;
    page(AllFindings { organization, drift, findings, status: status(&listing) })
}

#[derive(Template)]
#[template(path = "health/drift.html")]
struct AllDrift {
    organization: Permitted<Organization>,
    drift: Overview,
}

async fn show_drift(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    page(AllDrift { drift: statuses::of_organization(&app, &organization, listing.page()).await?, organization })
}

async fn answer(app: State<App>, Visitor(actor): Visitor, params: Params, Form(form): Form<Pairs>) -> Result {
    let finding = findings::find(&app, &actor, params.parse("finding")?).await?;
    findings::answer(&app, &finding, form.text("answer").parse().map_err(|_| Error::NotFound("answer"))?).await?;
    redirect(paths::on_this_site(form.text("next")))
}

#[derive(Template)]
#[template(path = "health/tab.html")]
struct Health {
    workspace: Permitted<Workspace>,
    findings: Paged<Permitted<Finding>>,
    status: Status,
    drift: WorkspaceDrift,
    results: Vec<Assessment>,
    /// The time between two drift checks, in seconds.
    interval: u64,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, listing: Listing, refusal: Refusal) -> Result {
    let (status, interval) = (status(&listing), app.assessment_interval.as_secs());
    let findings = findings::of_workspace(app, &workspace, status, listing.page()).await?;
    let results = drift::of_workspace(app, &workspace).await?;
    let drift = statuses::of_workspace(app, &workspace).await?;
    form_page(refusal.status(), Health { workspace, findings, status, drift, results, interval, refusal })
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    render(&app, workspace, listing, Refusal::default()).await
}

async fn update(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let settings = SettingsPatch::default()
        .with("assessments-enabled", form.is_on("assessments"))
        .with("drift-repair", form.is_on("repair"))
        .with("convergence-check", form.is_on("convergence"));
    match workspaces::update(&app, &workspace, settings.into()).await {
        Ok(_) => crate::frame::redirect_with_toast(&paths::tab(&workspace, "health"), "The checks are saved."),
        Err(error) => render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn assess(app: State<App>, Visible(workspace): Visible<Workspace>) -> Result {
    match drift::assess(&app, &workspace).await {
        Ok(run) => redirect(&paths::run(&run)),
        Err(error) => {
            render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("assess", Pairs::default())).await
        }
    }
}
