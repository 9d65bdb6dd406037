//! The resources in a state, their history, and differences between versions. Sensitive values are left out.

use axum::extract::{RawQuery, State};
use axum::response::Response;
use furrow_model::diff::Row;
use furrow_runs::state::browse::{self, Entry, Wanted};
use furrow_runs::state::history::{self, Difference};
use furrow_runs::state::{self, StateVersion};
use furrow_server::App;
use furrow_tenancy::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Paging, Query, Visible};
use crate::jsonapi::{Many, Resource};
use crate::response::respond;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_resources))
        .routes(routes!(list_differences))
        .routes(routes!(list_resource_history))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ResourceSearch {
    /// A part of the address.
    q: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct StateResource {
    address: String,
    name: String,
    /// `root` for the root module.
    module: String,
    provider: String,
    provider_type: String,
    is_tainted: bool,
    dependencies: Vec<String>,
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Row>,
}

fn resource(entry: Entry) -> Resource<StateResource> {
    let Entry {
        address, name, module, provider, kind: provider_type, is_tainted, dependencies, attributes: rows, ..
    } = entry;
    let module = if module.is_empty() { "root".into() } else { module };
    let attributes = StateResource {
        address: address.clone(),
        name,
        module,
        provider,
        provider_type,
        is_tainted,
        dependencies,
        rows,
    };
    Resource::new("resources", address, attributes)
}

/// List the resources and data sources of the current state
#[utoipa::path(get, path = "/workspaces/{workspace_id}/resources", params(Paging, ResourceSearch),
    responses((status = 200, body = Many<StateResource>)))]
async fn list_resources(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    Query(search): Query<ResourceSearch>,
) -> Result<Many<StateResource>> {
    let found = match state::shown(&app, &workspace).await? {
        Some(version) => {
            browse::resources(&app, &version, Wanted::Part(search.q.unwrap_or_default()), paging.page()).await?
        }
        None => paging.page().cut(Vec::new()),
    };
    Ok(Many::of(found, resource))
}

#[derive(Serialize, ToSchema)]
struct StateDifference {
    /// An output's is `output.NAME`.
    address: String,
    /// `added`, `removed` or `changed`.
    sign: &'static str,
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Row>,
}

fn difference(version: &StateVersion, Difference { address, sign, rows }: Difference) -> Resource<StateDifference> {
    Resource::new(
        "state-differences",
        format!("{}:{address}", version.id),
        StateDifference { address, sign: sign.as_str(), rows },
    )
    .related("state-version", "state-versions", Some(version.id))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Comparison {
    /// The id of another state version of the workspace.
    from: String,
}

/// List the resources and outputs that differ from those of another version
#[utoipa::path(get, path = "/state-versions/{state_version_id}/differences", params(Paging, Comparison),
    responses((status = 200, body = Many<StateDifference>)))]
async fn list_differences(
    app: State<App>,
    Visible(to): Visible<StateVersion>,
    Query(paging): Query<Paging>,
    Query(comparison): Query<Comparison>,
) -> Result<Many<StateDifference>> {
    let from = state::find(&app, to.actor(), extract::id("state version", &comparison.from)?).await?;
    Ok(Many::of(history::compare(&app, &from, &to, paging.page()).await?, |found| difference(&to, found)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OneResource {
    address: String,
}

#[derive(Serialize, ToSchema)]
struct ResourceHistory {
    #[schema(inline)]
    data: Vec<Resource<StateDifference>>,
    links: Links,
}

#[derive(Serialize, ToSchema)]
struct Links {
    /// While older versions have not been read.
    next: Option<String>,
}

/// List the changes of one resource from this version back
#[utoipa::path(get, path = "/state-versions/{state_version_id}/resource-history", params(OneResource),
    responses((status = 200, body = ResourceHistory)))]
async fn list_resource_history(
    app: State<App>,
    Visible(version): Visible<StateVersion>,
    Query(one): Query<OneResource>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let found = history::of_resource(&app, &version, &one.address).await?;
    let data = found.changes.into_iter().map(|(version, change)| difference(&version, change)).collect();
    let next = |id| app.url(&format!("/api/v2/state-versions/{id}/resource-history?{}", query.unwrap_or_default()));
    Ok(respond(&ResourceHistory { data, links: Links { next: found.older.map(next) } }))
}
