//! The list of an organization's workspaces.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_core::access::{Action, Actor, Permitted};
use furrow_core::locks::LockKind;
use furrow_core::organizations::{self, Organization};
use furrow_core::projects::{self, Project};
use furrow_core::workspaces::{self, Filter, Workspace};
use furrow_core::{App, Error, Paged, Topic};
use furrow_model::lifecycle::RunStatus::{self, *};

use crate::extract::{Listing, Seen};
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
    Router::new().route("/app/{organization}/workspaces", get(show)).route("/app/{organization}/live", get(follow))
}

#[derive(Template)]
#[template(path = "workspace_list.html")]
struct List<'a> {
    organization: &'a Permitted<Organization>,
    workspaces: Paged<Permitted<Workspace>>,
    listing: &'a Listing,
}

impl List<'_> {
    fn has_never_run(&self) -> bool {
        self.workspaces.items.iter().any(|workspace| workspace.awaits_first_run())
    }
}

async fn draw(app: &App, organization: &Permitted<Organization>, listing: &Listing) -> Result<Update, Error> {
    let filter = Filter {
        search: listing.search.clone(),
        project: listing.project.parse().ok(),
        statuses: STATUSES.iter().filter(|it| it.0 == listing.status).flat_map(|it| it.2).copied().collect(),
        is_locked: listing.status == LOCKED,
        ..Filter::by_tags(&listing.tags)
    };
    let workspaces = workspaces::browse(app, organization, &filter, listing.page()).await?;
    Update::of("list", List { organization, workspaces, listing })
}

struct ListView(String, Listing);

impl View for ListView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        draw(app, &organizations::find(app, actor, &self.0).await?, &self.1).await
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

async fn show(app: State<App>, Seen(organization): Seen<Organization>, Query(listing): Query<Listing>) -> Result {
    let (update, projects) = (draw(&app, &organization, &listing).await?, projects::list(&app, &organization).await?);
    page(Workspaces { organization, projects, listing, update })
}

async fn follow(State(app): State<App>, Seen(it): Seen<Organization>, Query(listing): Query<Listing>) -> Result {
    Ok(live::follow(app, it.actor().clone(), vec![Topic::organization(&it)], ListView(it.name.clone(), listing)))
}
