//! Downloads providers into the store, from their registry or from the server's mirror of it.

use std::path::Path;

use furrow_model::code::providers::ProviderAddress;
use furrow_tools::providers::Package;
use furrow_tools::{Error, PLATFORM};
use semver::Version;

use super::needs::Need;
use crate::prepare::task::Task;

pub(super) fn mirrored_hosts(task: Task<'_>) -> &[String] {
    if task.services.config.options.providers_from_server { &task.job.mirrored_registries } else { &[] }
}

fn is_mirrored(task: Task<'_>, address: &ProviderAddress) -> bool {
    mirrored_hosts(task).iter().any(|host| host == address.parts()[0])
}

fn from_server(error: furrow_client::Error) -> Error {
    Error::Download { url: "it from the server's mirror".into(), cause: error.to_string().trim_end_matches('.').into() }
}

async fn published(task: Task<'_>, address: &ProviderAddress) -> Result<Vec<Version>, Error> {
    if !is_mirrored(task, address) {
        return Ok(task.services.registries.published(address.parts()).await?.into_keys().collect());
    }
    let index = task.client.mirror_document(&address.to_string(), "index").await.map_err(from_server)?;
    Ok(index["versions"].as_object().into_iter().flatten().filter_map(|(version, _)| version.parse().ok()).collect())
}

/// Downloads the provider to `zip`, and returns the checksum that the file must have.
async fn download(task: Task<'_>, address: &ProviderAddress, version: &Version, zip: &Path) -> Result<String, Error> {
    if !is_mirrored(task, address) {
        let release = task.services.registries.release(address.parts(), version, PLATFORM).await?;
        return task.services.registries.download(&release, zip).await.map(|()| release.checksum);
    }
    // The server has checked the release's signature already.
    let listing = task.client.mirror_document(&address.to_string(), &version.to_string()).await.map_err(from_server)?;
    let archive = &listing["archives"][PLATFORM];
    let found = archive["url"].as_str().zip(archive["hashes"][0].as_str().and_then(|hash| hash.strip_prefix("zh:")));
    let (url, checksum) = found.ok_or_else(|| Error::NotPublished(format!("its version {version} for {PLATFORM}")))?;
    task.client.download_mirrored(url, zip).await.map_err(from_server)?;
    Ok(checksum.to_owned())
}

pub(super) async fn fetch(task: Task<'_>, address: &ProviderAddress, need: &Need) -> Result<(Version, Package), Error> {
    let (store, source) = (&task.services.providers, address.parts());
    let version = match need {
        Need::Locked(locked) => locked.version.clone(),
        Need::Matching(constraint) => {
            let newest =
                |versions: Vec<Version>| versions.into_iter().filter(|version| constraint.allows(version)).max();
            match published(task, address).await {
                Ok(versions) => {
                    newest(versions).ok_or_else(|| Error::NotPublished(format!("a version {constraint}")))?
                }
                Err(error) => newest(store.installed(source)).ok_or(error)?,
            }
        }
    };
    let package =
        store.install(source, &version, async |zip: &Path| download(task, address, &version, zip).await).await?;
    Ok((version, package))
}
