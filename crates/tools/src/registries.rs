//! Asking providers' registries, without credentials, and checking their signatures.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use semver::Version;
use serde::Deserialize;
use url::Url;

use crate::download::{Downloader, MAX_ARCHIVE_BYTES, below, checksum_in};
use crate::error::{Error, IoContext};
use crate::signature::Keyring;

/// The one registry that lists providers without a key, which OpenTofu accepts.
const KEYLESS_REGISTRY: &str = "registry.opentofu.org";
const MAX_PLATFORMS: usize = 40;

/// A provider's host, namespace and type. None has a slash or a plus sign.
pub type Source<'a> = [&'a str; 3];

/// The platforms of each version, as `OS_ARCH`.
pub type Published = BTreeMap<Version, Vec<String>>;

/// One zip, with the checksum that its publisher has signed.
pub struct Release {
    pub filename: String,
    pub checksum: String,
    url: Url,
}

pub struct Registries {
    /// Where to ask in place of a host.
    mirrors: BTreeMap<String, Url>,
    downloader: Downloader,
}

#[derive(Deserialize)]
struct Services {
    #[serde(rename = "providers.v1")]
    providers: String,
}

#[derive(Deserialize)]
struct Versions {
    versions: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    version: String,
    #[serde(default)]
    platforms: Option<Vec<Platform>>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    arch: String,
}

#[derive(Deserialize)]
struct About {
    filename: String,
    download_url: String,
    shasums_url: String,
    #[serde(default)]
    shasums_signature_url: String,
    #[serde(default)]
    signing_keys: Option<SigningKeys>,
}

#[derive(Deserialize)]
struct SigningKeys {
    gpg_public_keys: Option<Vec<SigningKey>>,
}

#[derive(Deserialize)]
struct SigningKey {
    ascii_armor: String,
}

fn malformed(link: &str, cause: url::ParseError) -> Error {
    Error::Download { url: link.to_owned(), cause: cause.to_string() }
}

fn resolve(base: &Url, link: &str) -> Result<Url, Error> {
    base.join(link).map_err(|cause| malformed(link, cause))
}

impl Registries {
    pub fn new(mirrors: BTreeMap<String, Url>, guard: furrow_outbound::Guard) -> Self {
        Self { mirrors, downloader: Downloader::new(guard) }
    }

    async fn locate(&self, [host, namespace, kind]: Source<'_>) -> Result<Url, Error> {
        let site = match self.mirrors.get(host) {
            Some(mirror) => mirror.clone(),
            None => Url::parse(&format!("https://{host}")).map_err(|cause| malformed(host, cause))?,
        };
        let discovery = below(&site, &[".well-known", "terraform.json"]);
        let services: Services = self.downloader.json(&discovery).await?;
        Ok(below(&resolve(&discovery, &services.providers)?, &[namespace, kind]))
    }

    pub async fn published(&self, source: Source<'_>) -> Result<Published, Error> {
        let list: Versions = self.downloader.json(&below(&self.locate(source).await?, &["versions"])).await?;
        let read = |listed: Listed| {
            let platforms = listed.platforms.into_iter().flatten().take(MAX_PLATFORMS);
            Some((listed.version.parse().ok()?, platforms.map(|it| format!("{}_{}", it.os, it.arch)).collect()))
        };
        Ok(list.versions.into_iter().filter_map(read).collect())
    }

    pub async fn release(&self, source: Source<'_>, version: &Version, platform: &str) -> Result<Release, Error> {
        let found = self.releases(source, version, &[platform.to_owned()]).await?.pop_first();
        Ok(found.ok_or_else(|| Error::NotPublished(format!("its version {version} for {platform}")))?.1)
    }

    /// By platform, for those of `platforms` that have one.
    pub async fn releases(
        &self,
        source: Source<'_>,
        version: &Version,
        platforms: &[String],
    ) -> Result<BTreeMap<String, Release>, Error> {
        let base = &self.locate(source).await?;
        let asked = platforms.iter().map(|platform| async move {
            let (os, arch) = platform.split_once('_').unwrap_or_default();
            let url = below(base, &[&version.to_string(), "download", os, arch]);
            (platform, self.downloader.json::<About>(&url).await, url)
        });
        let (mut releases, mut lists, mut unsigned) = (BTreeMap::new(), BTreeMap::new(), None);
        for (platform, about, url) in futures::future::join_all(asked).await {
            let about = match about {
                Err(Error::NotPublished(_)) => continue,
                about => about?,
            };
            let list = resolve(&url, &about.shasums_url)?;
            if !lists.contains_key(&list) {
                lists.insert(list.clone(), self.signed_sums(source, &url, &about).await?);
            }
            let url = resolve(&url, &about.download_url)?;
            match checksum_in(&lists[&list], &about.filename) {
                Ok(checksum) => {
                    _ = releases.insert(platform.clone(), Release { filename: about.filename, checksum, url })
                }
                // One platform that its publisher has forgotten does not spoil the rest.
                Err(error) => unsigned = Some(error),
            }
        }
        unsigned.filter(|_| releases.is_empty()).map_or(Ok(releases), Err)
    }

    async fn signed_sums(&self, source: Source<'_>, url: &Url, about: &About) -> Result<Vec<u8>, Error> {
        let sums = self.downloader.bytes(&resolve(url, &about.shasums_url)?).await?;
        let listed = Vec::from_iter(about.signing_keys.iter().flat_map(|keys| &keys.gpg_public_keys).flatten());
        if !listed.is_empty() || source[0] != KEYLESS_REGISTRY {
            let mut keys = Keyring::default();
            // One that cannot be read vouches for nothing.
            listed.iter().for_each(|key| _ = keys.add(&key.ascii_armor));
            let signature = self.downloader.bytes(&resolve(url, &about.shasums_signature_url)?).await?;
            keys.verify(&about.filename, &sums, &signature)?;
        }
        Ok(sums)
    }

    /// The caller compares the checksum, here and in [`Self::download`].
    pub async fn open(&self, release: &Release) -> Result<reqwest::Response, Error> {
        self.downloader.get(&release.url).await
    }

    pub async fn download(&self, release: &Release, target: &Path) -> Result<(), Error> {
        let mut file = File::create(target).to("write", target)?;
        self.downloader.copy(&release.url, &mut file, MAX_ARCHIVE_BYTES).await.map(drop)
    }
}
