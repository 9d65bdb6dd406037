//! The registry's providers.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_registry::providers::{self, Provider};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::modules::{Search, owner, require_private};
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_providers, create_provider)).routes(routes!(read_provider, delete_provider))
}

impl InPath for Provider {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(providers::find_by_name(app, &owner(app, actor, params).await?, params.text("provider_name")).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RegistryProvider {
    name: String,
    namespace: String,
    registry_name: &'static str,
    /// What `required_providers` gives as its source.
    source: String,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
    permissions: ProviderPermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ProviderPermissions {
    can_delete: bool,
}

fn resource(app: &App, it: Permitted<Provider>) -> Resource<RegistryProvider> {
    let attributes = RegistryProvider {
        name: it.name.clone(),
        namespace: it.organization.clone(),
        registry_name: "private",
        source: format!("{}/{}", furrow_registry::host(app), it.address()),
        created_at: it.created_at,
        updated_at: it.releases.iter().map(|release| release.created_at).max().unwrap_or(it.created_at),
        permissions: ProviderPermissions { can_delete: it.allows(Action::ManageProviders) },
    };
    Resource::new("registry-providers", it.id, attributes)
        .related("organization", "organizations", Some(&it.organization))
        .related_many(
            "registry-provider-versions",
            "registry-provider-versions",
            it.releases.iter().map(|release| release.id),
        )
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ProviderInput {
    name: String,
    registry_name: Option<String>,
    namespace: Option<String>,
}

impl RequestAttributes for ProviderInput {}

/// List an organization's providers
#[utoipa::path(get, path = "/organizations/{organization}/registry-providers", params(Paging, Search), responses((status = 200, body = Many<RegistryProvider>)))]
async fn list_providers(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> Result<Many<RegistryProvider>> {
    let mut all = providers::list(&app, &it).await?;
    all.retain(|provider| search.admits(&it.name, &provider.name, &provider.name));
    Ok(Many::of(paging.page().cut(all), |provider| resource(&app, provider)))
}

/// Create a provider
#[utoipa::path(post, path = "/organizations/{organization}/registry-providers", request_body = Input<ProviderInput>, responses((status = 201, body = One<RegistryProvider>)))]
async fn create_provider(
    app: State<App>,
    Visible(it): Visible<Organization>,
    input: Input<ProviderInput>,
) -> Result<Response> {
    let ProviderInput { name, registry_name, namespace } = input.data.attributes;
    require_private(&it, registry_name.as_deref(), namespace.as_deref())?;
    Ok(created(resource(&app, providers::create(&app, &it, &name).await?)))
}

/// Show a provider
#[utoipa::path(get, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}", responses((status = 200, body = One<RegistryProvider>)))]
async fn read_provider(app: State<App>, Visible(it): Visible<Provider>) -> One<RegistryProvider> {
    resource(&app, it).into()
}

/// Delete a provider with all of its versions
#[utoipa::path(delete, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}", responses((status = 204)))]
async fn delete_provider(app: State<App>, Visible(it): Visible<Provider>) -> Result<StatusCode> {
    providers::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}
