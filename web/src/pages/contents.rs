//! Inside a workspace's states: resources, one resource's history, and the difference between two versions.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_platform::{Error, Page, Paged};
use furrow_runs::state::browse::{self, Entry, Wanted};
use furrow_runs::state::history::{self, Difference, History};
use furrow_runs::state::outputs::{self, Output};
use furrow_runs::state::{self, StateVersion};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::Workspace;

use crate::extract::{Listing, Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/resources", get(list))
        .route("/resource", get(show))
        .route("/compare", get(compare))
        .route("/state/{version}/roll-back", post(roll_back))
}

/// Finds the workspace's state version with this id, or its current version if `id` is empty.
pub async fn version(app: &App, workspace: &Permitted<Workspace>, id: &str) -> Result<Permitted<StateVersion>, Error> {
    let found = match id {
        "" => state::shown(app, workspace).await?,
        id => {
            Some(state::find(app, workspace.actor(), id.parse().map_err(|_| Error::NotFound("state version"))?).await?)
        }
    };
    found.filter(|version| version.workspace_id == workspace.id).ok_or(Error::NotFound("state version"))
}

/// Moves a conflict, which means that the state cannot be inspected, into the inner result for the page to show.
pub fn conflict_as_message<T>(read: Result<T, Error>) -> Result<Result<T, String>, Error> {
    match read {
        Err(Error::Conflict(why)) => Ok(Err(why)),
        read => read.map(Ok),
    }
}

#[derive(Template)]
#[template(path = "state/resources.html")]
struct Resources {
    workspace: Permitted<Workspace>,
    version: Permitted<StateVersion>,
    resources: Result<Paged<Entry>, String>,
    outputs: Vec<Output>,
    listing: Listing,
}

async fn list(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    let (version, wanted) = (version(&app, &workspace, &listing.version).await?, Wanted::Part(listing.search.clone()));
    // The workspace's overview asks for a preview.
    let size = if listing.kind == "preview" { 8 } else { 50 };
    let resources = conflict_as_message(browse::resources(&app, &version, wanted, listing.page_of(size)).await)?;
    page(Resources { outputs: outputs::of_version(&app, &version).await?, workspace, version, resources, listing })
}

#[derive(Template)]
#[template(path = "state/resource.html")]
struct Resource {
    workspace: Permitted<Workspace>,
    version: Permitted<StateVersion>,
    address: String,
    entry: Option<Entry>,
    history: History,
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    let (version, address) = (version(&app, &workspace, &listing.version).await?, listing.address);
    let found = browse::resources(&app, &version, Wanted::Whole(address.clone()), Page::new(None, Some(1))).await;
    let entry = conflict_as_message(found)?.ok().and_then(|mut found| found.items.pop());
    page(Resource {
        history: history::of_resource(&app, &version, &address).await?,
        workspace,
        version,
        address,
        entry,
    })
}

#[derive(Template)]
#[template(path = "state/compare.html")]
struct Comparison {
    workspace: Permitted<Workspace>,
    from: Permitted<StateVersion>,
    to: Permitted<StateVersion>,
    differences: Result<Paged<Difference>, String>,
    listing: Listing,
    refusal: Refusal,
}

impl Comparison {
    fn offers_roll_back(&self) -> bool {
        let current = self.workspace.state_version;
        current == Some(self.from.id) && current != Some(self.to.id) && self.workspace.allows(Action::WriteState)
    }
}

async fn render(app: &App, workspace: Permitted<Workspace>, listing: Listing, refusal: Refusal) -> Result {
    let to = version(app, &workspace, &listing.to).await?;
    let from = match listing.from.as_str() {
        "" => history::previous(app, &to).await?,
        id => Some(version(app, &workspace, id).await?),
    };
    let Some(from) = from else {
        return redirect(&format!("{}?version={}", paths::tab(&workspace, "resources"), to.id));
    };
    let differences = conflict_as_message(history::compare(app, &from, &to, listing.page_of(50)).await)?;
    form_page(refusal.status(), Comparison { workspace, from, to, differences, listing, refusal })
}

async fn compare(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    workspace.require(Action::ReadState)?;
    render(&app, workspace, listing, Refusal::default()).await
}

async fn roll_back(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let version = version(&app, &workspace, params.text("version")).await?;
    workspace.require(Action::WriteState)?;
    let rolled = once_confirmed(&form, &workspace.name, state::roll_back(&app, &workspace, &version)).await;
    let Err(error) = rolled else { return redirect(&paths::tab(&workspace, "state")) };
    let mut listing = Listing::default();
    (listing.from, listing.to) = (workspace.state_version.unwrap_or(version.id).into(), version.id.into());
    render(&app, workspace, listing, Refusal::of(error)?.in_form("", form)).await
}
