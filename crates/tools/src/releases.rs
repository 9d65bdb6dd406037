//! Engines from their makers' release sites, or from a mirror of one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use semver::Version;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Mutex;
use url::Url;

use crate::cache::{self, Entry};
use crate::download::{Downloader, PLATFORM, below};
use crate::error::{Error, IoContext};
use crate::files;
use crate::signature::Keyring;

const INDEX_LIFETIME: Duration = Duration::from_secs(600);

/// Where one engine is published.
pub struct Site {
    program: &'static str,
    index: Url,
    base: Url,
    /// What stands before the version in a release's folder name.
    folder_prefix: &'static str,
    /// Endings of the signature's file name, to be tried in turn.
    signatures: &'static [&'static str],
    maker_key: &'static str,
}

fn url(text: &str) -> Url {
    text.parse().expect("built-in addresses are valid")
}

impl Site {
    pub fn opentofu(mirror: Option<Url>) -> Self {
        Self {
            program: "tofu",
            index: mirror
                .as_ref()
                .map_or_else(|| url("https://get.opentofu.org/tofu/api.json"), |base| below(base, &["api.json"])),
            base: mirror.unwrap_or_else(|| url("https://github.com/opentofu/opentofu/releases/download")),
            folder_prefix: "v",
            signatures: &["gpgsig"],
            maker_key: include_str!("../keys/opentofu.asc"),
        }
    }

    pub fn terraform(mirror: Option<Url>) -> Self {
        let base = mirror.unwrap_or_else(|| url("https://releases.hashicorp.com/terraform"));
        Self {
            program: "terraform",
            index: below(&base, &["index.json"]),
            base,
            folder_prefix: "",
            // The first names today's key. For an old release, the second may be by one that was revoked.
            signatures: &["72D7468F.sig", "sig"],
            maker_key: include_str!("../keys/hashicorp.asc"),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Index {
    OpenTofu { versions: Vec<Listed> },
    Terraform { versions: BTreeMap<String, IgnoredAny> },
}

#[derive(Deserialize)]
struct Listed {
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
    /// Trusts the maker's key, and those in the files `more_keys`.
    pub fn new(site: Site, folder: PathBuf, more_keys: &[PathBuf]) -> Result<Self, Error> {
        let mut keys = Keyring::default();
        keys.add(site.maker_key).expect("built-in keys are valid");
        for path in more_keys {
            let added = keys.add(&String::from_utf8_lossy(&std::fs::read(path).to("read", path)?));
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

    /// The entry holds the program, under its usual name.
    pub async fn install(&self, version: &Version) -> Result<Entry, Error> {
        let Site { program, base, folder_prefix, signatures, .. } = &self.site;
        let file = |name: &str| below(base, &[&format!("{folder_prefix}{version}"), name]);
        let (archive, list) =
            (format!("{program}_{version}_{PLATFORM}.zip"), format!("{program}_{version}_SHA256SUMS"));
        let fill = async |draft: &Path| {
            tracing::info!("Downloading {archive}");
            let sums = self.downloader.bytes(&file(&list)).await?;
            let mut signature = Vec::new();
            for ending in *signatures {
                match self.downloader.bytes(&file(&format!("{list}.{ending}"))).await {
                    Err(Error::NotPublished(_)) => continue,
                    // Some mirrors answer 403 for a file that they lack.
                    Err(_) if signatures.last() != Some(ending) => continue,
                    found => signature = found?,
                }
                break;
            }
            self.keys.verify(&archive, &sums, &signature)?;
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
    fn the_built_in_keys_are_the_makers() {
        for (site, fingerprint) in [
            (Site::opentofu(None), "E3E6E43D84CB852EADB0051D0C0AF313E5FD9F80"),
            (Site::terraform(None), "C874011F0AB405110D02105534365D9472D7468F"),
        ] {
            assert_eq!(Releases::new(site, PathBuf::new(), &[]).unwrap().keys.fingerprints(), [fingerprint]);
        }
    }
}
