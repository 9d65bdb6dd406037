//! The versions of a module, and workspaces that are made from one.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_model::modules::Interface;
use furrow_platform::Error;
use furrow_registry::files;
use furrow_registry::links::Upload;
use furrow_registry::modules::Module;
use furrow_registry::modules::provision::{self, ProvisionRequest};
use furrow_registry::modules::versions::{self, ModuleVersion};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::workspaces::WorkspaceAttributes;
use crate::error::Result;
use crate::extract::{self, Params, Query, Visible};
use crate::jsonapi::{Input, One, RequestAttributes, Resource, created, parse_enum};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_module_version))
        .routes(routes!(read_module_version))
        .routes(routes!(withdraw_module_version))
        .routes(routes!(upload_to_registry))
        .routes(routes!(provision_workspace))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RegistryModuleVersion {
    version: String,
    /// `pending` or `ok`.
    status: &'static str,
    /// `git` or `tfe-api`.
    source: &'static str,
    tag: Option<String>,
    commit_sha: Option<String>,
    readme: String,
    inputs: Vec<ModuleVariable>,
    outputs: Vec<ModuleOutput>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
struct ModuleVariable {
    name: String,
    description: String,
    /// This and the default are as they are written.
    r#type: String,
    default: Option<String>,
    required: bool,
    sensitive: bool,
}

#[derive(Serialize, ToSchema)]
struct ModuleOutput {
    name: String,
    description: String,
    sensitive: bool,
}

pub(super) fn status(version: &ModuleVersion) -> &'static str {
    if version.is_published() { "ok" } else { "pending" }
}

fn resource(module: &Permitted<Module>, it: &ModuleVersion, interface: Interface) -> Resource<RegistryModuleVersion> {
    let inputs = interface.inputs.into_iter().map(|(name, it)| ModuleVariable {
        name,
        description: it.description,
        r#type: it.kind,
        required: it.default.is_none(),
        default: it.default.filter(|_| !it.sensitive),
        sensitive: it.sensitive,
    });
    let outputs = interface.outputs.into_iter().map(|(name, it)| ModuleOutput {
        name,
        description: it.description,
        sensitive: it.sensitive,
    });
    let attributes = RegistryModuleVersion {
        version: it.version.clone(),
        status: status(it),
        source: if it.tag.is_some() { "git" } else { "tfe-api" },
        tag: it.tag.clone(),
        commit_sha: it.commit_id.clone(),
        readme: interface.readme,
        inputs: inputs.collect(),
        outputs: outputs.collect(),
        created_at: it.created_at,
        updated_at: it.created_at,
    };
    Resource::new("registry-module-versions", it.id, attributes).related(
        "registry-module",
        "registry-modules",
        Some(module.id),
    )
}

#[derive(Deserialize, ToSchema)]
struct ModuleVersionInput {
    version: String,
}

impl RequestAttributes for ModuleVersionInput {
    const UNSUPPORTED: &[&str] = &["attributes/commit-sha"];
}

/// Begin a version. Its link `upload` takes a .tar.gz
#[utoipa::path(post, path = "/registry-modules/{organization}/{module_name}/{module_provider}/versions",
    request_body = Input<ModuleVersionInput>, responses((status = 201, body = One<RegistryModuleVersion>)))]
async fn create_module_version(
    app: State<App>,
    Visible(it): Visible<Module>,
    input: Input<ModuleVersionInput>,
) -> Result<Response> {
    let typed = input.data.attributes.version;
    let module = versions::create(&app, &it, &typed).await?;
    let version = module.version(&typed)?;
    Ok(created(
        resource(&module, version, Interface::default())
            .link("upload", Some(Upload::Module(version.id).link(&app, &module))),
    ))
}

/// Send a file to the link of a module's or a provider's version, with no token, within an hour
#[utoipa::path(put, path = "/registry-uploads/{secret}", security(()), request_body(content_type = "application/octet-stream"), responses((status = 200)))]
async fn upload_to_registry(app: State<App>, params: Params, body: Body) -> Result<()> {
    Ok(files::upload(&app, params.text("secret"), extract::stream(body)).await?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct VersionQuery {
    /// The latest by default.
    module_version: Option<String>,
}

fn requested_version<'a>(module: &'a Module, typed: Option<&str>) -> Result<&'a ModuleVersion> {
    Ok(typed.map_or(module.latest().ok_or(Error::NotFound("module version")), |typed| module.version(typed))?)
}

/// Show a version with its README, inputs and outputs
#[utoipa::path(
    get,
    path = "/organizations/{organization}/registry-modules/private/{namespace}/{module_name}/{module_provider}/version",
    params(VersionQuery),
    responses((status = 200, body = One<RegistryModuleVersion>))
)]
async fn read_module_version(
    app: State<App>,
    Visible(it): Visible<Module>,
    Query(query): Query<VersionQuery>,
) -> Result<One<RegistryModuleVersion>> {
    let version = requested_version(&it, query.module_version.as_deref())?;
    let interface = if version.is_published() {
        versions::interface(&app, &it, &version.version).await?
    } else {
        Interface::default()
    };
    Ok(resource(&it, version, interface).into())
}

/// Withdraw a version. Its number cannot be used again
#[utoipa::path(delete, path = "/organizations/{organization}/registry-modules/private/{namespace}/{module_name}/{module_provider}/{module_version}", responses((status = 204)))]
async fn withdraw_module_version(app: State<App>, Visible(it): Visible<Module>, params: Params) -> Result<StatusCode> {
    versions::withdraw(&app, &it, params.text("module_version")).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
struct ProvisionInput {
    /// The workspace's.
    name: String,
    /// The latest by default.
    version: Option<String>,
    engine: Option<String>,
    /// By the input's name. A collection is given as JSON, or as a string of HCL.
    values: Option<BTreeMap<String, serde_json::Value>>,
}

impl RequestAttributes for ProvisionInput {}

/// Create a workspace in the related project that runs a version of the module
#[utoipa::path(post, path = "/registry-modules/{module_id}/workspaces", request_body = Input<ProvisionInput>, responses((status = 201, body = One<WorkspaceAttributes>)))]
async fn provision_workspace(
    app: State<App>,
    Visible(it): Visible<Module>,
    input: Input<ProvisionInput>,
) -> Result<Response> {
    let (project, input) = (input.needed("project")?, input.data.attributes);
    let order = ProvisionRequest {
        version: requested_version(&it, input.version.as_deref())?.version.clone(),
        name: input.name,
        project,
        engine: parse_enum("engine", input.engine)?.unwrap_or_default(),
        values: input
            .values
            .into_iter()
            .flatten()
            .filter(|it| !it.1.is_null())
            .map(|(name, it)| (name, it.as_str().map_or(it.to_string(), str::to_owned)))
            .collect(),
    };
    Ok(created(super::workspaces::resource(provision::provision(&app, &it, order).await?)))
}
