//! The module registry, provider registry and network mirror protocols, which engines use to install.

use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use furrow_model::protocol::{MIRROR, MODULES, PROVIDERS};
use furrow_platform::Error;
use furrow_registry::installing::Installer;
use furrow_registry::{files, links, mirror};
use furrow_server::App;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::extract::{self, Params};

pub fn router() -> Router<App> {
    let module = format!("{MODULES}{{namespace}}/{{module_name}}/{{module_provider}}");
    let provider = format!("{PROVIDERS}{{namespace}}/{{provider_name}}");
    Router::new()
        .route(&format!("{module}/versions"), get(module_versions))
        .route(&format!("{module}/{{module_version}}/download"), get(module_download))
        .route(&format!("{provider}/versions"), get(provider_versions))
        .route(&format!("{provider}/{{provider_version}}/download/{{os}}/{{arch}}"), get(provider_download))
        .route(&format!("{MIRROR}{{host}}/{{namespace}}/{{provider_name}}/{{document}}"), get(mirror_document))
        .route(&format!("{}/{{secret}}/{{file}}", links::PATH), get(file))
}

struct AuthenticatedInstaller(Installer);

impl FromRequestParts<App> for AuthenticatedInstaller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(Installer::authenticate(app, &extract::bearer(parts)?, &extract::visit(parts)).await?))
    }
}

fn module(path: &Params) -> [&str; 3] {
    ["namespace", "module_name", "module_provider"].map(|name| path.text(name))
}

fn provider(path: &Params) -> [&str; 2] {
    ["namespace", "provider_name"].map(|name| path.text(name))
}

async fn module_versions(
    app: State<App>,
    AuthenticatedInstaller(installer): AuthenticatedInstaller,
    path: Params,
) -> Result<Json<Value>> {
    let module = installer.module(&app, module(&path)).await?;
    let versions = Vec::from_iter(module.published().map(|it| json!({"version": it.version})));
    Ok(Json(json!({"modules": [{"source": module.address(), "versions": versions}]})))
}

async fn module_download(
    app: State<App>,
    AuthenticatedInstaller(installer): AuthenticatedInstaller,
    path: Params,
) -> Result<Response> {
    let (link, version) = installer.module_link(&app, module(&path), path.text("module_version")).await?;
    // Executors cache the archive under this tag too, because deleting a module frees its version numbers.
    Ok((StatusCode::NO_CONTENT, [("x-terraform-get", link), ("etag", format!("\"{version}\""))]).into_response())
}

async fn provider_versions(
    app: State<App>,
    AuthenticatedInstaller(installer): AuthenticatedInstaller,
    path: Params,
) -> Result<Json<Value>> {
    let provider = installer.provider(&app, provider(&path)).await?;
    let versions = provider.releases.iter().filter_map(|release| {
        let platforms = Vec::from_iter(release.installable().map(|it| json!({"os": it.os, "arch": it.arch})));
        (!platforms.is_empty())
            .then(|| json!({"version": release.version, "protocols": release.protocols, "platforms": platforms}))
    });
    Ok(Json(json!({"versions": Vec::from_iter(versions)})))
}

async fn provider_download(
    app: State<App>,
    AuthenticatedInstaller(installer): AuthenticatedInstaller,
    path: Params,
) -> Result<Json<Value>> {
    let wanted = ["provider_version", "os", "arch"].map(|name| path.text(name));
    let (release, platform, links) = installer.package(&app, provider(&path), wanted).await?;
    Ok(Json(json!({
        "protocols": release.protocols, "os": platform.os, "arch": platform.arch, "filename": platform.filename,
        "shasum": platform.checksum, "download_url": links.zip, "shasums_url": links.sums, "shasums_signature_url": links.signature,
        "signing_keys": {"gpg_public_keys": [{"key_id": release.key_id, "ascii_armor": links.armored_key}]},
    })))
}

async fn mirror_document(
    app: State<App>,
    AuthenticatedInstaller(installer): AuthenticatedInstaller,
    path: Params,
) -> Result<Json<Value>> {
    let source = format!("{}/{}", path.text("host"), provider(&path).join("/"));
    Ok(Json(match path.text("document").strip_suffix(".json").ok_or(Error::NotFound("document"))? {
        "index" => {
            let versions = mirror::versions(app.provider_mirror(), &installer, &source).await?.into_iter();
            json!({"versions": Value::from_iter(versions.map(|version| (version, json!({}))))})
        }
        version => {
            let archive =
                |(platform, (url, checksum))| (platform, json!({"url": url, "hashes": [format!("zh:{checksum}")]}));
            json!({"archives": Value::from_iter(mirror::archives(app.provider_mirror(), &installer, &source, version).await?.into_iter().map(archive))})
        }
    }))
}

async fn file(app: State<App>, path: Params) -> Result<Response> {
    Ok(extract::send(files::download(app.provider_mirror(), path.text("secret")).await?, "application/octet-stream"))
}
