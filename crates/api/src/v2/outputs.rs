use axum::extract::State;
use furrow_runs::state::{StateVersion, outputs};
use furrow_server::App;
use furrow_tenancy::access::Action;
use furrow_tenancy::workspaces::Workspace;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Cli, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, One, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_current_outputs)).routes(routes!(list_outputs)).routes(routes!(read_output))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Output {
    name: String,
    sensitive: bool,
    #[serde(rename = "type")]
    kind: &'static str,
    /// The same, under the name that it has in a workspace's `outputs`.
    output_type: &'static str,
    /// The type as the state has it.
    #[schema(value_type = Value)]
    detailed_type: Box<RawValue>,
    /// `null` for a sensitive output in a list, unless that is a state version's and you may read the state.
    #[schema(value_type = Value)]
    value: Option<Box<RawValue>>,
}

pub fn resource(
    outputs::Output { id, name, sensitive, kind, detailed_type, value }: outputs::Output,
) -> Resource<Output> {
    Resource::new(
        "state-version-outputs",
        id,
        Output { name, sensitive, kind, output_type: kind, detailed_type, value },
    )
}

/// List the outputs of the current state, all at once unless a page is asked for
#[utoipa::path(get, path = "/workspaces/{workspace_id}/current-state-version-outputs", params(Paging),
    responses((status = 200, body = Many<Output>)))]
async fn list_current_outputs(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    cli: Cli,
) -> Result<Many<Output>> {
    let mut outputs = outputs::current(&app, &workspace).await?;
    // Hide from a CLI the sensitive outputs that the caller may not read. It fetches every sensitive value, and shows
    // nothing at all if one is refused.
    outputs.retain(|output| !output.sensitive || cli.0.is_none() || workspace.allows(Action::ReadState));
    Ok(Many::of(paging.page_or_all().cut(outputs), resource))
}

/// List the outputs of a state version, all at once unless a page is asked for
#[utoipa::path(get, path = "/state-versions/{state_version_id}/outputs", params(Paging),
    responses((status = 200, body = Many<Output>)))]
async fn list_outputs(
    State(app): State<App>,
    Visible(version): Visible<StateVersion>,
    Query(paging): Query<Paging>,
) -> Result<Many<Output>> {
    let mut page = paging.page_or_all().cut(outputs::of_version(&app, &version).await?);
    // Include sensitive values. HashiCorp's operator does not fetch them separately, and would store the text "null".
    for output in
        page.items.iter_mut().filter(|output| output.sensitive && version.allows(version.action_for_secrets()))
    {
        *output = outputs::reveal(&app, version.actor(), output.id).await?;
    }
    Ok(Many::of(page, resource))
}

/// Show an output with its value, even if it is sensitive
#[utoipa::path(get, path = "/state-version-outputs/{output_id}", responses((status = 200, body = One<Output>)))]
async fn read_output(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<One<Output>> {
    Ok(resource(outputs::reveal(&app, &actor, params.id("output")?).await?).into())
}
