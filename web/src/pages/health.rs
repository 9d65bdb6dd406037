//! Findings and drift, of one workspace or of all.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Permitted};
use furrow_core::drift::statuses::{self, Overview, WorkspaceDrift};
use furrow_core::drift::{self, Assessment};
use furrow_core::findings::{self, Finding, Status};
use furrow_core::organizations::Organization;
use furrow_core::workspaces::{self, Changes, UpkeepChanges, Workspace};
use furrow_core::{App, Error, Page, Paged};

use crate::extract::{Listing, Pairs, Params, Seen, Visitor};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, go, page};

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
fn tone(status: &drift::Status) -> &'static str {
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
    Seen(organization): Seen<Organization>,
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

async fn show_drift(app: State<App>, Seen(organization): Seen<Organization>, Query(listing): Query<Listing>) -> Result {
    page(AllDrift { drift: statuses::of_organization(&app, &organization, listing.page()).await?, organization })
}

async fn answer(app: State<App>, Visitor(actor): Visitor, params: Params, Form(form): Form<Pairs>) -> Result {
    let finding = findings::find(&app, &actor, params.parse("finding")?).await?;
    findings::answer(&app, &finding, form.text("answer").parse().map_err(|_| Error::NotFound("answer"))?).await?;
    go(paths::on_this_site(form.text("next")))
}

#[derive(Template)]
#[template(path = "health/tab.html")]
struct Health {
    workspace: Permitted<Workspace>,
    findings: Paged<Permitted<Finding>>,
    status: Status,
    drift: WorkspaceDrift,
    results: Vec<Assessment>,
    /// Between two checks, in seconds.
    interval: u64,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, listing: Listing, refusal: Refusal) -> Result {
    let (status, interval) = (status(&listing), app.settings.assessment_interval.as_secs());
    let findings = findings::of_workspace(app, &workspace, status, listing.page()).await?;
    let results = drift::of_workspace(app, &workspace).await?;
    let drift = statuses::of_workspace(app, &workspace).await?;
    form_page(refusal.status(), Health { workspace, findings, status, drift, results, interval, refusal })
}

async fn show(app: State<App>, Seen(workspace): Seen<Workspace>, Query(listing): Query<Listing>) -> Result {
    render(&app, workspace, listing, Refusal::default()).await
}

async fn update(app: State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Pairs>) -> Result {
    let [assessments_enabled, drift_repair, convergence_check] =
        ["assessments", "repair", "convergence"].map(|name| Some(form.is_on(name)));
    let upkeep = UpkeepChanges { assessments_enabled, drift_repair, convergence_check, ..UpkeepChanges::default() };
    match workspaces::update(&app, &workspace, Changes { upkeep, ..Changes::default() }).await {
        Ok(_) => go(&paths::tab(&workspace, "health")),
        Err(error) => render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn assess(app: State<App>, Seen(workspace): Seen<Workspace>) -> Result {
    match drift::assess(&app, &workspace).await {
        Ok(run) => go(&paths::run(&run)),
        Err(error) => {
            render(&app, workspace, Listing::default(), Refusal::of(error)?.in_form("assess", Pairs::default())).await
        }
    }
}
