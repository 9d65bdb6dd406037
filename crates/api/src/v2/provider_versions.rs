//! The versions of a provider, and their platforms.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_registry::links::Upload;
use furrow_registry::providers::Provider;
use furrow_registry::providers::releases::{self, Platform, Release};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_provider_versions, create_provider_version))
        .routes(routes!(read_provider_version, withdraw_provider_version))
        .routes(routes!(list_platforms, create_platform))
        .routes(routes!(read_platform, delete_platform))
}

fn link(app: &App, provider: &Permitted<Provider>, upload: Upload) -> Option<String> {
    provider.allows(Action::ManageProviders).then(|| upload.link(app, provider))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RegistryProviderVersion {
    version: String,
    key_id: String,
    protocols: Vec<String>,
    shasums_uploaded: bool,
    shasums_sig_uploaded: bool,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

fn version(app: &App, provider: &Permitted<Provider>, it: &Release) -> Resource<RegistryProviderVersion> {
    let attributes = RegistryProviderVersion {
        version: it.version.clone(),
        key_id: it.key_id.clone(),
        protocols: it.protocols.clone(),
        shasums_uploaded: it.has_sums,
        shasums_sig_uploaded: it.has_signature,
        created_at: it.created_at,
        updated_at: it.created_at,
    };
    Resource::new("registry-provider-versions", it.id, attributes)
        .related("registry-provider", "registry-providers", Some(provider.id))
        .related_many("platforms", "registry-provider-platforms", it.platforms.iter().map(|platform| platform.id))
        .link("shasums-upload", link(app, provider, Upload::Sums(it.id)))
        .link("shasums-sig-upload", link(app, provider, Upload::Signature(it.id)))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ProviderVersionInput {
    version: String,
    /// Of one of the organization's signing keys.
    key_id: String,
    /// Such as `5.0`.
    protocols: Option<Vec<String>>,
}

impl RequestAttributes for ProviderVersionInput {}

/// List a provider's versions, newest first
#[utoipa::path(get, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions", params(Paging), responses((status = 200, body = Many<RegistryProviderVersion>)))]
async fn list_provider_versions(
    app: State<App>,
    Visible(it): Visible<Provider>,
    Query(paging): Query<Paging>,
) -> Many<RegistryProviderVersion> {
    Many::of(paging.page().cut(it.releases.iter().collect()), |release| version(&app, &it, release))
}

/// Begin a version. Its links take the list of checksums and that list's signature
#[utoipa::path(post, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions", request_body = Input<ProviderVersionInput>, responses((status = 201, body = One<RegistryProviderVersion>)))]
async fn create_provider_version(
    app: State<App>,
    Visible(it): Visible<Provider>,
    input: Input<ProviderVersionInput>,
) -> Result<Response> {
    let input = input.data.attributes;
    let it = releases::create(&app, &it, &input.version, &input.key_id, input.protocols.unwrap_or_default()).await?;
    Ok(created(version(&app, &it, it.release(&input.version)?)))
}

/// Show a provider's version
#[utoipa::path(get, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions/{provider_version}", responses((status = 200, body = One<RegistryProviderVersion>)))]
async fn read_provider_version(
    app: State<App>,
    Visible(it): Visible<Provider>,
    path: Params,
) -> Result<One<RegistryProviderVersion>> {
    Ok(version(&app, &it, it.release(path.text("provider_version"))?).into())
}

/// Withdraw a provider's version. Its number cannot be used again
#[utoipa::path(delete, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions/{provider_version}", responses((status = 204)))]
async fn withdraw_provider_version(
    app: State<App>,
    Visible(it): Visible<Provider>,
    path: Params,
) -> Result<StatusCode> {
    releases::withdraw(&app, &it, path.text("provider_version")).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RegistryProviderPlatform {
    os: String,
    arch: String,
    filename: String,
    /// The zip's SHA-256.
    shasum: String,
    #[serde(skip_deserializing)]
    provider_binary_uploaded: bool,
}

impl RequestAttributes for RegistryProviderPlatform {}

fn platform(
    app: &App,
    provider: &Permitted<Provider>,
    release: &Release,
    it: &Platform,
) -> Resource<RegistryProviderPlatform> {
    let Platform { os, arch, filename, checksum: shasum, .. } = it.clone();
    let attributes =
        RegistryProviderPlatform { os, arch, filename, shasum, provider_binary_uploaded: it.is_uploaded() };
    Resource::new("registry-provider-platforms", it.id, attributes)
        .related("registry-provider-version", "registry-provider-versions", Some(release.id))
        .link("provider-binary-upload", link(app, provider, Upload::Zip(it.id)))
}

/// List a version's platforms
#[utoipa::path(get, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions/{provider_version}/platforms", params(Paging), responses((status = 200, body = Many<RegistryProviderPlatform>)))]
async fn list_platforms(
    app: State<App>,
    Visible(it): Visible<Provider>,
    path: Params,
    Query(paging): Query<Paging>,
) -> Result<Many<RegistryProviderPlatform>> {
    let release = it.release(path.text("provider_version"))?;
    Ok(Many::of(paging.page().cut(release.platforms.iter().collect()), |one| platform(&app, &it, release, one)))
}

/// Add a platform. Its link takes the zip, once the version's checksums are signed
#[utoipa::path(post, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions/{provider_version}/platforms", request_body = Input<RegistryProviderPlatform>, responses((status = 201, body = One<RegistryProviderPlatform>)))]
async fn create_platform(
    app: State<App>,
    Visible(it): Visible<Provider>,
    path: Params,
    input: Input<RegistryProviderPlatform>,
) -> Result<Response> {
    let (RegistryProviderPlatform { os, arch, filename, shasum, .. }, typed) =
        (input.data.attributes, path.text("provider_version"));
    let it = releases::add_platform(&app, &it, typed, [&os, &arch, &filename, &shasum]).await?;
    let release = it.release(typed)?;
    Ok(created(platform(&app, &it, release, release.platform(&os, &arch)?)))
}

/// Show a platform
#[utoipa::path(get, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions/{provider_version}/platforms/{os}/{arch}", responses((status = 200, body = One<RegistryProviderPlatform>)))]
async fn read_platform(
    app: State<App>,
    Visible(it): Visible<Provider>,
    path: Params,
) -> Result<One<RegistryProviderPlatform>> {
    let release = it.release(path.text("provider_version"))?;
    Ok(platform(&app, &it, release, release.platform(path.text("os"), path.text("arch"))?).into())
}

/// Remove a platform
#[utoipa::path(delete, path = "/organizations/{organization}/registry-providers/private/{namespace}/{provider_name}/versions/{provider_version}/platforms/{os}/{arch}", responses((status = 204)))]
async fn delete_platform(app: State<App>, Visible(it): Visible<Provider>, path: Params) -> Result<StatusCode> {
    releases::remove_platform(&app, &it, path.text("provider_version"), (path.text("os"), path.text("arch"))).await?;
    Ok(StatusCode::NO_CONTENT)
}
