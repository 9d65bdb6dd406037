//! Asks a module registry which version fits and where it is, and caches the versions that are archives.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use furrow_model::code::archive;
use furrow_model::modules::MAX_BYTES;
use furrow_model::modules::source::{RemoteSource, choose_version};
use furrow_model::protocol::MODULES;
use reqwest::Response;
use serde_json::Value;
use url::Url;

use super::Failure;
use crate::base::cache;
use crate::prepare::commands::Env;
use crate::prepare::inputs;
use crate::prepare::task::Task;

const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(600);
const ARCHIVE: &str = "module.tar.gz";

/// The address of each host's module registry, and when the host named it.
#[derive(Default)]
pub(crate) struct ModuleServices(Mutex<HashMap<String, (Url, Instant)>>);

impl ModuleServices {
    fn known(&self) -> MutexGuard<'_, HashMap<String, (Url, Instant)>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, (_, time)| time.elapsed() < DISCOVERY_LIFETIME);
        known
    }
}

/// One version of a module.
pub(super) struct Release {
    pub version: String,
    pub location: RemoteSource,
    cache_key: String,
    is_from_server: bool,
}

/// Makes a request to the server with the job's token if `is_from_server`, and else to any host that the guard allows.
async fn get(task: Task<'_>, url: &Url, is_from_server: bool, token: Option<&str>) -> Result<Response, Failure> {
    Ok(match is_from_server {
        true => task.client.get_from_registry(&url[url::Position::BeforePath..]).await?,
        false => task.services.registries.get_for_module(url, token).await?,
    })
}

async fn copy(mut response: Response, target: &mut impl Write, mut room: u64) -> Result<(), Failure> {
    while let Some(piece) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        room = room.checked_sub(piece.len() as u64).ok_or("the registry's answer is too large")?;
        target.write_all(&piece)?;
    }
    Ok(())
}

async fn json(response: Response) -> Result<Value, Failure> {
    let mut bytes = Vec::new();
    copy(response, &mut bytes, MAX_DOCUMENT_BYTES).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// Returns the value of the host's `TF_TOKEN_` variable.
fn token_for<'a>(env: &'a Env, host: &str) -> Option<&'a str> {
    env.iter().find(|(name, _)| inputs::token_host(name).is_some_and(|it| it == host)).map(|(_, token)| token.as_str())
}

async fn discover(task: Task<'_>, host: &str) -> Result<Url, Failure> {
    let services = &task.services.module_services;
    if let Some((url, _)) = services.known().get(host) {
        return Ok(url.clone());
    }
    // All organizations share the answer, so the request has no token.
    let response = get(task, &format!("https://{host}/.well-known/terraform.json").parse()?, false, None).await?;
    let (base, document) = (response.url().clone(), json(response).await?);
    let path = document["modules.v1"].as_str().ok_or("the host has no module registry")?;
    let url = base.join(&format!("{}/", path.trim_end_matches('/')))?;
    services.known().insert(host.to_owned(), (url.clone(), Instant::now()));
    Ok(url)
}

pub(super) async fn resolve(
    task: Task<'_>,
    env: &Env,
    host: &str,
    path: &[String; 3],
    constraint: Option<&str>,
) -> Result<Release, Failure> {
    let (is_from_server, token) = (inputs::own_hosts(task.job).contains(&host), token_for(env, host));
    let registry = match is_from_server {
        true if token.is_some() => return Err("the workspace has its own token for this server".into()),
        true => format!("http://server.invalid{MODULES}").parse()?,
        false => discover(task, host).await?,
    };
    let module = registry.join(&format!("{}/", path.join("/")))?;
    let listed = json(get(task, &module.join("versions")?, is_from_server, token).await?).await?;
    let listed = listed["modules"][0]["versions"].as_array().into_iter().flatten();
    let listed = Vec::from_iter(listed.map(|it| it["version"].as_str().unwrap_or_default().to_owned()));
    let version = choose_version(constraint, &listed).ok_or("it is not certain which version fits")?.to_string();

    let url = module.join(&format!("{version}/download"))?;
    let response = get(task, &url, is_from_server, token).await?;
    let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let tag = header("etag").filter(|_| is_from_server);
    let location = match header("x-terraform-get") {
        Some(location) => location,
        None => json(response).await?["location"].as_str().ok_or("the registry names no location")?.to_owned(),
    };
    let is_relative = ["/", "./", "../"].iter().any(|start| location.starts_with(start));
    let location = if is_relative { url.join(&location)?.into() } else { location };
    let key = format!("{} {token:?} {host} {path:?} {version} {tag:?}", task.job.organization_id);
    Ok(Release {
        location: RemoteSource::parse(&location, task.job.spec.engine).ok_or("its location is of another kind")?,
        cache_key: hex::encode(digest(&SHA256, key.as_bytes())),
        is_from_server,
        version,
    })
}

impl Release {
    /// Unpacks the archive at `url` into `target`. It is downloaded only if the cache lacks this version.
    pub async fn unpack(&self, task: Task<'_>, url: &Url, target: &Path) -> Result<(), Failure> {
        let download = async |draft: &Path| {
            let file = draft.join(ARCHIVE);
            copy(get(task, url, self.is_from_server, None).await?, &mut File::create(&file)?, MAX_BYTES).await?;
            tokio::task::spawn_blocking(move || check(&file)).await?
        };
        let fill = async |draft: &Path| {
            let failed =
                |why: Failure| furrow_tools::Error::Download { url: "the module".into(), cause: why.to_string() };
            download(draft).await.map_err(failed)
        };
        let folder = task.services.config.work_dir.join(cache::MODULES);
        let entry = furrow_tools::cache::get_or_fill(&folder, &self.cache_key, fill).await?;
        Ok(archive::open(File::open(entry.path.join(ARCHIVE))?).unpack(target)?)
    }
}

/// Accepts only files and folders, because the engines unpack links in ways of their own.
fn check(file: &Path) -> Result<(), Failure> {
    archive::check(File::open(file)?)?;
    for entry in archive::open(File::open(file)?).entries()? {
        let kind = entry?.header().entry_type();
        if kind.is_symlink() || kind.is_hard_link() {
            return Err("its archive has a link".into());
        }
    }
    Ok(())
}
