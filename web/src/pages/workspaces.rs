//! The list of an organization's workspaces.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::lifecycle::RunStatus::*;
use furrow_platform::wakeups::Topic;
use furrow_platform::{Error, Paged};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workspaces::state_lock::LockKind;
use furrow_tenancy::workspaces::{self, Filter, Workspace};

use crate::extract::{Listing, Visible};
use crate::live::{self, Update, View};
use crate::render::{Result, page};
use crate::{paths, show};

const LOCKED: &str = "locked";
const STATUSES: [(&str, &str, &[RunStatus]); 6] = [
    ("waiting", "Needs a decision", &[Planned, PolicyOverride]),
    ("running", "Running", &[Pending, PlanQueued, Planning, PolicyChecking, Confirmed, ApplyQueued, Applying]),
    ("errored", "Errored", &[Errored]),
    ("succeeded", "Succeeded", &[Applied, PlannedAndFinished]),
    ("stopped", "Canceled or discarded", &[Canceled, Discarded]),
    (LOCKED, "Locked or held", &[]),
];

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/workspaces", get(show))
        .route("/app/{organization}/live", get(stream_updates))
}

#[derive(Template)]
#[template(path = "workspace_list.html")]
struct WorkspaceList<'a> {
    organization: &'a Permitted<Organization>,
    workspaces: Paged<Permitted<Workspace>>,
    listing: &'a Listing,
}

impl WorkspaceList<'_> {
    fn has_never_run(&self) -> bool {
        self.workspaces.items.iter().any(|workspace| workspace.awaits_first_run())
    }
}

async fn render_parts(app: &App, organization: &Permitted<Organization>, listing: &Listing) -> Result<Update, Error> {
    let filter = Filter {
        search: listing.search.clone(),
        project: listing.project.parse().ok(),
        statuses: STATUSES.iter().filter(|it| it.0 == listing.status).flat_map(|it| it.2).copied().collect(),
        is_locked: listing.status == LOCKED,
        ..Filter::by_tags(&listing.tags)
    };
    let workspaces = workspaces::browse(app, organization, &filter, listing.page()).await?;
    Update::of("list", WorkspaceList { organization, workspaces, listing })
}

struct ListView(String, Listing);

impl View for ListView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        render_parts(app, &organizations::find(app, actor, &self.0).await?, &self.1).await
    }
}

#[derive(Template)]
#[template(path = "workspaces.html")]
struct Workspaces {
    organization: Permitted<Organization>,
    projects: Vec<Permitted<Project>>,
    listing: Listing,
    update: Update,
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>, Query(listing): Query<Listing>) -> Result {
    let (update, projects) =
        (render_parts(&app, &organization, &listing).await?, projects::list(&app, &organization).await?);
    page(Workspaces { organization, projects, listing, update })
}

async fn stream_updates(
    State(app): State<App>,
    Visible(it): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    Ok(live::stream_updates(
        app,
        it.actor().clone(),
        vec![Topic::organization(it.id)],
        ListView(it.name.clone(), listing),
    ))
}
