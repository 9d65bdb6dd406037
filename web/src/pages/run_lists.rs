//! The runs of an organization, and those of one workspace.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_model::ids::WorkspaceId;
use furrow_model::run::lifecycle::RunStatus::{self, *};
use furrow_platform::wakeups::Topic;
use furrow_platform::{Error, Paged};
use furrow_runs::runs::{self, Run};
use furrow_server::{App, activity};
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workspaces::{self, Workspace};

use crate::extract::{Listing, Visible};
use crate::live::{self, Update, View};
use crate::paths;
use crate::render::{Result, page};

/// The filters of a workspace's runs, each with its value in the query, its label and its statuses.
const FILTERS: [(&str, &str, &[RunStatus]); 4] = [
    ("", "All", &[]),
    ("waiting", "Needs a decision", &[Planned, PlannedAndSaved, PolicyOverride, PostPlanAwaitingDecision]),
    ("applied", "Applied", &[Applied]),
    ("errored", "Errored", &[Errored, PolicySoftFailed]),
];

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/runs", get(of_organization))
        .route("/app/{organization}/runs/live", get(stream_organization))
        .route("/app/{organization}/workspaces/{workspace}/runs", get(of_workspace))
        .route("/app/{organization}/workspaces/{workspace}/runs/live", get(stream_workspace))
}

#[derive(Template)]
#[template(path = "runs/list.html")]
struct RunList<'a> {
    runs: Paged<Permitted<Run>>,
    listing: &'a Listing,
    is_of_organization: bool,
}

enum RunsView {
    Organization(String, Listing),
    Workspace(WorkspaceId, Listing),
}

impl View for RunsView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        let list = match self {
            Self::Organization(name, listing) => {
                let organization = organizations::find(app, actor, name).await?;
                let runs = activity::recent(app, actor, Some(&organization), &[], listing.page()).await?;
                RunList { runs, listing, is_of_organization: true }
            }
            Self::Workspace(id, listing) => {
                let statuses = FILTERS.iter().filter(|it| it.0 == listing.status).flat_map(|it| it.2);
                let filter =
                    runs::Filter { statuses: statuses.map(ToString::to_string).collect(), ..Default::default() };
                let runs = runs::list(app, &workspaces::find(app, actor, *id).await?, &filter, listing.page()).await?;
                RunList { runs, listing, is_of_organization: false }
            }
        };
        Update::of("runs", list)
    }
}

#[derive(Template)]
#[template(path = "runs/of_organization.html")]
struct OrganizationRuns {
    organization: Permitted<Organization>,
    listing: Listing,
    update: Update,
}

async fn of_organization(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    let update =
        RunsView::Organization(organization.name.clone(), listing.clone()).update(&app, organization.actor()).await?;
    page(OrganizationRuns { organization, listing, update })
}

async fn stream_organization(
    State(app): State<App>,
    Visible(it): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    Ok(live::stream_updates(
        app,
        it.actor().clone(),
        vec![Topic::organization(it.id)],
        RunsView::Organization(it.name.clone(), listing),
    ))
}

#[derive(Template)]
#[template(path = "runs/of_workspace.html")]
struct WorkspaceRuns {
    workspace: Permitted<Workspace>,
    listing: Listing,
    update: Update,
}

async fn of_workspace(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(listing): Query<Listing>,
) -> Result {
    let update = RunsView::Workspace(workspace.id, listing.clone()).update(&app, workspace.actor()).await?;
    page(WorkspaceRuns { workspace, listing, update })
}

async fn stream_workspace(
    State(app): State<App>,
    Visible(it): Visible<Workspace>,
    Query(listing): Query<Listing>,
) -> Result {
    Ok(live::stream_updates(
        app,
        it.actor().clone(),
        vec![Topic::workspace(it.id)],
        RunsView::Workspace(it.id, listing),
    ))
}
