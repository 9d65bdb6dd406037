//! The repositories that a run's connection did not let it fetch.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_platform::Page;
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_vcs::endpoint::fetches;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::error::Result;
use crate::extract::{JsonBody, Visible};
use crate::jsonapi::{Many, Resource};
use crate::v2::Routes;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_refused_fetches)).routes(routes!(allow_fetch))
}

#[derive(Serialize, ToSchema)]
struct RefusedFetch {
    /// The git host's name for it.
    repository: String,
    /// Whether the connection lets runs fetch it by now.
    allowed: bool,
}

/// List the repositories that a run's connection did not let it fetch
#[utoipa::path(get, path = "/runs/{run_id}/refused-fetches", responses((status = 200, body = Many<RefusedFetch>)))]
async fn list_refused_fetches(app: State<App>, Visible(run): Visible<Run>) -> Result<Many<RefusedFetch>> {
    Ok(Many::of(Page::ALL.cut(fetches::refused(&app, &run).await?), |it| {
        let id = format!("{}/{}", run.id, it.repository);
        Resource::new("refused-fetches", id, RefusedFetch { repository: it.repository, allowed: it.is_allowed })
            .related("oauth-client", "oauth-clients", Some(it.connection_id))
    }))
}

#[derive(Deserialize, ToSchema)]
struct FetchToAllow {
    /// As the run's refused fetches name it.
    #[serde(default)]
    repository: String,
}

/// Add a repository that a run was refused to its connection's `fetchable-repositories`
#[utoipa::path(post, path = "/runs/{run_id}/actions/allow-fetch", request_body = FetchToAllow, responses((status = 204)))]
async fn allow_fetch(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(wanted): JsonBody<FetchToAllow>,
) -> Result<StatusCode> {
    fetches::allow(&app, &run, &wanted.repository).await?;
    Ok(StatusCode::NO_CONTENT)
}
