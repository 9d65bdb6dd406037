//! The lists of an organization's pull requests and change sets.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_platform::Paged;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;
use furrow_vcs::change_sets::ChangeSet;
use furrow_vcs::pulls::PullRequest;
use furrow_vcs::reviews::{self, Review};

use crate::extract::{Listing, Visible};
use crate::render::{Result, page};
use crate::{paths, show};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/pull-requests", get(pull_requests))
        .route("/app/{organization}/change-sets", get(change_sets))
}

#[derive(Template)]
#[template(path = "vcs/pulls.html")]
struct PullRequests {
    organization: Permitted<Organization>,
    reviews: Paged<Review<PullRequest>>,
    is_open: bool,
    listing: Listing,
}

async fn pull_requests(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    let is_open = listing.status != "closed";
    let reviews = reviews::pull_requests(&app, &organization, is_open, listing.page()).await?;
    page(PullRequests { organization, reviews, is_open, listing })
}

#[derive(Template)]
#[template(path = "vcs/change_sets.html")]
struct ChangeSets {
    organization: Permitted<Organization>,
    reviews: Paged<Review<ChangeSet>>,
}

async fn change_sets(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
) -> Result {
    page(ChangeSets { reviews: reviews::pushes(&app, &organization, listing.page()).await?, organization })
}
