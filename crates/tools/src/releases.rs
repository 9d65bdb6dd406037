//! Installs engines from their official release sites, or from a mirror.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use furrow_model::signature::Keyring;
use semver::Version;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Mutex;
use url::Url;

use crate::cache::{self, Entry};
use crate::download::{Downloader, PLATFORM, append_segments};
use crate::error::{Error, IoContext};
use crate::files;

const INDEX_LIFETIME: Duration = Duration::from_secs(600);

/// Where one engine is published.
pub struct Site {
    program: &'static str,
    index: Url,
    base: Url,
    /// The text before the version in a release's folder name.
    folder_prefix: &'static str,
    /// The extensions of the signature file, in the order in which they are tried.
    signatures: &'static [&'static str],
    publisher_key: &'static str,
}

fn url(text: &str) -> Url {
    text.parse().expect("built-in addresses are valid")
}

impl Site {
    pub fn opentofu(mirror: Option<Url>) -> Self {
        Self {
            program: "tofu",
            index: mirror.as_ref().map_or_else(
                || url("https://get.opentofu.org/tofu/api.json"),
                |base| append_segments(base, &["api.json"]),
            ),
            base: mirror.unwrap_or_else(|| url("https://github.com/opentofu/opentofu/releases/download")),
            folder_prefix: "v",
            signatures: &["gpgsig"],
            publisher_key: include_str!("../keys/opentofu.asc"),
        }
    }

    pub fn terraform(mirror: Option<Url>) -> Self {
        let base = mirror.unwrap_or_else(|| url("https://releases.hashicorp.com/terraform"));
        Self {
            program: "terraform",
            index: append_segments(&base, &["index.json"]),
            base,
            folder_prefix: "",
            // The first is signed with the current key. For an old release, the second may be signed with a revoked
            // key.
            signatures: &["72D7468F.sig", "sig"],
            publisher_key: include_str!("../keys/hashicorp.asc"),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Index {
    OpenTofu { versions: Vec<ListedVersion> },
    Terraform { versions: BTreeMap<String, IgnoredAny> },
}

#[derive(Deserialize)]
struct ListedVersion {
    id: String,
}

pub struct Releases {
    site: Site,
    keys: Keyring,
    folder: PathBuf,
    downloader: Downloader,
    index: Mutex<Option<(Instant, Arc<[Version]>)>>,
}

impl Releases {
    /// Trusts the publisher's built-in key, and the keys in the files `more_keys`.
    pub fn new(site: Site, folder: PathBuf, more_keys: &[PathBuf]) -> Result<Self, Error> {
        let mut keys = Keyring::default();
        keys.add(site.publisher_key).expect("built-in keys are valid");
        for path in more_keys {
            let added = keys.add(&String::from_utf8_lossy(&std::fs::read(path).io_context("read", path)?));
            added.map_err(|cause| Error::InvalidKey { path: path.clone(), cause: cause.to_string() })?;
        }
        Ok(Self { site, keys, folder, downloader: Downloader::default(), index: Mutex::default() })
    }

    pub async fn published(&self) -> Result<Arc<[Version]>, Error> {
        let mut index = self.index.lock().await;
        if let Some((_, versions)) = index.as_ref().filter(|(fetched, _)| fetched.elapsed() < INDEX_LIFETIME) {
            return Ok(versions.clone());
        }
        let names: Vec<_> = match self.downloader.json(&self.site.index).await? {
            Index::OpenTofu { versions } => versions.into_iter().map(|listed| listed.id).collect(),
            Index::Terraform { versions } => versions.into_keys().collect(),
        };
        let versions = names.iter().filter_map(|name| name.parse().ok()).collect();
        Ok(index.insert((Instant::now(), versions)).1.clone())
    }

    pub fn installed(&self) -> Vec<Version> {
        let version = |name: String| name.strip_prefix(self.site.program)?.strip_prefix('-')?.parse().ok();
        cache::names(&self.folder).filter_map(version).collect()
    }

    /// Installs a version unless it is cached. The returned entry holds the program under its usual name.
    pub async fn install(&self, version: &Version) -> Result<Entry, Error> {
        let Site { program, base, folder_prefix, signatures, .. } = &self.site;
        let file = |name: &str| append_segments(base, &[&format!("{folder_prefix}{version}"), name]);
        let (archive, list) =
            (format!("{program}_{version}_{PLATFORM}.zip"), format!("{program}_{version}_SHA256SUMS"));
        let fill = async |draft: &Path| {
            tracing::info!("Downloading {archive}");
            let sums = self.downloader.bytes(&file(&list)).await?;
            let mut signature = Vec::new();
            for ending in *signatures {
                match self.downloader.bytes(&file(&format!("{list}.{ending}"))).await {
                    Err(Error::NotPublished(_)) => continue,
                    // Try the next extension after any error, because some mirrors answer 403 for a missing file.
                    Err(_) if signatures.last() != Some(ending) => continue,
                    found => signature = found?,
                }
                break;
            }
            crate::download::verify_signature(&self.keys, &archive, &sums, &signature)?;
            self.downloader.unzip(&file(&archive), &archive, &sums, draft).await?;
            files::set_mode(&draft.join(program), 0o755)
        };
        cache::get_or_fill(&self.folder, &format!("{program}-{version}"), fill).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_keys_have_the_publishers_fingerprints() {
        for (site, fingerprint) in [
            (Site::opentofu(None), "E3E6E43D84CB852EADB0051D0C0AF313E5FD9F80"),
            (Site::terraform(None), "C874011F0AB405110D02105534365D9472D7468F"),
        ] {
            assert_eq!(Releases::new(site, PathBuf::new(), &[]).unwrap().keys.fingerprints(), [fingerprint]);
        }
    }
}
