//! Previews of Ansible inventories, and the machine types from which their hosts are read.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::state::inventory::{Host, Inventory, Mapping, Options, Types};
use furrow_platform::Paged;
use furrow_runs::state::inventory;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::organizations::{Organization, machine_types};
use furrow_tenancy::workspaces::{Filter, Workspace};

use crate::extract::{Listing, Pairs, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/workspaces/{workspace}/inventory", get(of_workspace))
        .route("/app/{organization}/inventory", get(of_organization).post(change_type))
}

struct Preview {
    hosts: Paged<(String, Host)>,
    /// The inventory without its hosts, which are in `hosts`.
    rest: Inventory,
    query: String,
}

impl Preview {
    fn of(mut rest: Inventory, listing: &Listing) -> Self {
        let hosts = listing.page_of(100).cut(std::mem::take(&mut rest.hosts).into_iter().collect());
        Self {
            hosts,
            rest,
            query: format!("kind=preview&{}", Listing { kind: String::new(), ..listing.clone() }.query()),
        }
    }
}

#[derive(Template)]
#[template(path = "inventory/one.html")]
struct WorkspaceInventoryPage {
    workspace: Permitted<Workspace>,
    preview: Preview,
    address: String,
}

async fn of_workspace(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(listing): Query<Listing>,
) -> Result {
    let preview = Preview::of(inventory::of_workspace(&app, &workspace, Options::default()).await?, &listing);
    page(WorkspaceInventoryPage { workspace, preview, address: app.url("") })
}

#[derive(Template)]
#[template(path = "inventory/several.html")]
struct OrganizationInventoryPage {
    organization: Permitted<Organization>,
    projects: Vec<Permitted<Project>>,
    listing: Listing,
    /// The preview is built only on request, because it reads many states.
    preview: Option<Preview>,
    types: Types,
    address: String,
    refusal: Refusal,
}

async fn render(app: &App, organization: Permitted<Organization>, listing: Listing, refusal: Refusal) -> Result {
    let (types, projects) =
        (machine_types::types(app, &organization).await?, projects::list(app, &organization).await?);
    let mut preview = None;
    if listing.kind == "preview" {
        let filter = Filter {
            project: projects::find_named(app, &organization, &listing.project).await?,
            ..Filter::by_tags(&listing.tags)
        };
        preview =
            Some(Preview::of(inventory::across(app, &organization, &filter, Options::default()).await?, &listing));
    }
    form_page(
        refusal.status(),
        OrganizationInventoryPage { organization, projects, listing, preview, types, address: app.url(""), refusal },
    )
}

async fn of_organization(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    render(&app, organization, listing, Refusal::default()).await
}

async fn change_type(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let (kind, mapping) = (
        form.text("kind").trim().to_lowercase(),
        Mapping::of(["name", "public", "private", "tags"].map(|it| form.text(it))),
    );
    let change = |types: &mut Types| {
        _ = if form.is_on("remove") { types.0.remove(&kind) } else { types.0.insert(kind, mapping) }
    };
    match machine_types::change_types(&app, &organization, change).await {
        Ok(_) => redirect(&paths::organization_page(&organization.name, "inventory")),
        Err(error) => render(&app, organization, Listing::default(), Refusal::of(error)?.in_form("", form)).await,
    }
}
