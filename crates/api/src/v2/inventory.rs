//! Ansible inventories, and the machine types from which their hosts are read.

use axum::Json;
use axum::extract::State;
use furrow_model::state::inventory::{Network, Options, Types};
use furrow_runs::state::inventory;
use furrow_server::App;
use furrow_tenancy::organizations::{Organization, machine_types, projects};
use furrow_tenancy::workspaces::{Filter, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Query, Visible};
use crate::jsonapi::{Input, One, RequestAttributes, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_workspace_inventory))
        .routes(routes!(read_organization_inventory))
        .routes(routes!(read_inventory_settings, update_inventory_settings))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct InventoryOptions {
    /// Which address of a machine Ansible connects to: `public` or `private`.
    #[serde(default)]
    #[param(value_type = Option<String>)]
    network: Network,
    /// `true` keeps local hosts and all `ansible_*` variables, with which a state's writer can run commands on the machine that runs Ansible.
    #[serde(default, rename = "trust-state")]
    trust_state: bool,
}

/// A misspelt filter is refused, since it would otherwise widen a playbook's run to every host.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
struct InventoryFilter {
    /// Which address of a machine Ansible connects to: `public` or `private`.
    #[param(value_type = Option<String>)]
    network: Network,
    /// `true` keeps local hosts and all `ansible_*` variables, with which a state's writer can run commands on the machine that runs Ansible.
    #[serde(rename = "trust-state")]
    trust_state: bool,
    /// A name or an id.
    #[serde(alias = "filter[project][id]")]
    project: Option<String>,
    /// Those that a workspace must all have, such as `app,env=prod`.
    #[serde(alias = "tag", alias = "search[tags]")]
    tags: Option<String>,
}

/// Get a workspace's inventory, as Ansible takes it from a script
#[utoipa::path(
    get,
    path = "/workspaces/{workspace_id}/inventory",
    params(InventoryOptions),
    responses((status = 200, content_type = "application/json"))
)]
async fn read_workspace_inventory(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    Query(query): Query<InventoryOptions>,
) -> Result<Json<Value>> {
    let options = Options { network: query.network, trust_state: query.trust_state };
    Ok(Json(inventory::of_workspace(&app, &it, options).await?.document()))
}

/// Get one inventory of several workspaces
#[utoipa::path(
    get,
    path = "/organizations/{organization}/inventory",
    params(InventoryFilter),
    responses((status = 200, content_type = "application/json"))
)]
async fn read_organization_inventory(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(wanted): Query<InventoryFilter>,
) -> Result<Json<Value>> {
    let project = projects::find_named(&app, &it, &wanted.project.unwrap_or_default()).await?;
    let filter = Filter { project, ..Filter::by_tags(&wanted.tags.unwrap_or_default()) };
    let options = Options { network: wanted.network, trust_state: wanted.trust_state };
    Ok(Json(inventory::across(&app, &it, &filter, options).await?.document()))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct InventorySettings {
    /// By resource type: the paths of its `name`, its `public` and `private` addresses, and its `tags`.
    #[schema(value_type = Object)]
    machine_types: Types,
}

impl RequestAttributes for InventorySettings {}

fn settings(organization: &Organization, machine_types: Types) -> One<InventorySettings> {
    Resource::new("inventory-settings", organization.id, InventorySettings { machine_types }).into()
}

/// Show the types of machine that an organization has added
#[utoipa::path(get, path = "/organizations/{organization}/inventory-settings", responses((status = 200, body = One<InventorySettings>)))]
async fn read_inventory_settings(
    app: State<App>,
    Visible(it): Visible<Organization>,
) -> Result<One<InventorySettings>> {
    Ok(settings(&it, machine_types::types(&app, &it).await?))
}

/// Replace them
#[utoipa::path(patch, path = "/organizations/{organization}/inventory-settings", request_body = Input<InventorySettings>, responses((status = 200, body = One<InventorySettings>)))]
async fn update_inventory_settings(
    app: State<App>,
    Visible(it): Visible<Organization>,
    input: Input<InventorySettings>,
) -> Result<One<InventorySettings>> {
    Ok(settings(
        &it,
        machine_types::change_types(&app, &it, |types| *types = input.data.attributes.machine_types).await?,
    ))
}
