//! Starting the first runs of many workspaces at once.

use axum::extract::State;
use furrow_model::run::origin::Origin;
use furrow_platform::Page;
use furrow_server::App;
use furrow_tenancy::organizations::Organization;
use furrow_vcs::first_runs;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Visible};
use crate::jsonapi::{Input, Many, RequestAttributes, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(start_first_runs))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct FirstRunsInput {
    /// If absent, all that you may see and that have `awaits-first-run`.
    workspace_ids: Option<Vec<String>>,
}

impl RequestAttributes for FirstRunsInput {
    const MAY_BE_ABSENT: bool = true;
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct FirstRun {
    workspace: String,
    /// `null` if it was refused.
    run_id: Option<String>,
    /// `null` if a run was started.
    refusal: Option<String>,
}

/// Start the first run of workspaces that ignore pushes until then. Rights are checked in each, and each run waits for confirmation
#[utoipa::path(post, path = "/organizations/{organization}/first-runs", request_body = Input<FirstRunsInput>,
    responses((status = 200, body = Many<FirstRun>)))]
async fn start_first_runs(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<FirstRunsInput>,
) -> Result<Many<FirstRun>> {
    let read = |ids: Vec<String>| ids.iter().map(|id| extract::id("workspace", id)).collect::<Result<Vec<_>>>();
    let ids = input.data.attributes.workspace_ids.map(read).transpose()?;
    let started = first_runs::start(&app, &organization, ids.as_deref(), Origin::Api).await?;
    Ok(Many::of(Page::ALL.cut(started), |it| {
        let run_id = it.run.as_ref().ok().map(ToString::to_string);
        let attributes = FirstRun { workspace: it.workspace.name.clone(), run_id, refusal: it.run.err() };
        Resource::new("first-runs", it.workspace.id, attributes)
    }))
}
