//! A store of providers that were fetched from their registries and verified.
//!
//! Only what a registry gives to anyone is stored, so sharing the store between organizations leaks nothing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use base64::prelude::*;
use semver::Version;
use serde::Deserialize;
use url::Url;
use walkdir::WalkDir;

use crate::cache::{self, Entry};
use crate::download::{Downloader, PLATFORM, below};
use crate::error::{Error, IoContext};
use crate::files;
use crate::signature::Keyring;

/// The one registry that lists providers without a key, which OpenTofu accepts.
const KEYLESS_REGISTRY: &str = "registry.opentofu.org";
const PACKAGE: &str = "package";
const HASHES: &str = "hashes";

/// A provider's host, namespace and type. None has a slash or a plus sign.
pub type Source<'a> = [&'a str; 3];

pub struct Package {
    entry: Entry,
    /// As lock files write them: of the zip (`zh:`), and of what it unpacks to (`h1:`).
    pub zip_hash: String,
    pub content_hash: String,
}

impl Package {
    pub fn path(&self) -> PathBuf {
        self.entry.path.join(PACKAGE)
    }
}

pub struct Store {
    folder: PathBuf,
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
}

#[derive(Deserialize)]
struct Release {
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

fn name_prefix(source: Source<'_>) -> String {
    format!("{}+{PLATFORM}+", source.join("+"))
}

impl Store {
    pub fn new(folder: PathBuf, mirrors: BTreeMap<String, Url>, guard: furrow_outbound::Guard) -> Self {
        Self { folder, mirrors, downloader: Downloader::new(guard) }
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

    pub async fn published(&self, source: Source<'_>) -> Result<Vec<Version>, Error> {
        let list: Versions = self.downloader.json(&below(&self.locate(source).await?, &["versions"])).await?;
        Ok(list.versions.iter().filter_map(|listed| listed.version.parse().ok()).collect())
    }

    pub fn installed(&self, source: Source<'_>) -> Vec<Version> {
        let prefix = name_prefix(source);
        cache::names(&self.folder).filter_map(|name| name.strip_prefix(&prefix)?.parse().ok()).collect()
    }

    pub async fn install(&self, source: Source<'_>, version: &Version) -> Result<Package, Error> {
        let name = format!("{}{version}", name_prefix(source));
        let entry =
            cache::get_or_fill(&self.folder, &name, async |draft: &Path| self.fill(source, version, draft).await)
                .await?;
        let hashes = fs::read_to_string(entry.path.join(HASHES)).to("read", &entry.path)?;
        let (zip_hash, content_hash) = hashes.split_once(' ').unwrap_or_default();
        Ok(Package { zip_hash: zip_hash.to_owned(), content_hash: content_hash.to_owned(), entry })
    }

    async fn fill(&self, source: Source<'_>, version: &Version, draft: &Path) -> Result<(), Error> {
        let (os, arch) = PLATFORM.split_once('_').unwrap_or_default();
        let about = below(&self.locate(source).await?, &[&version.to_string(), "download", os, arch]);
        let release: Release = self.downloader.json(&about).await?;
        tracing::info!("Downloading {} {version}", source.join("/"));

        let sums = self.downloader.bytes(&resolve(&about, &release.shasums_url)?).await?;
        let listed = release.signing_keys.and_then(|keys| keys.gpg_public_keys).unwrap_or_default();
        if !listed.is_empty() || source[0] != KEYLESS_REGISTRY {
            let mut keys = Keyring::default();
            // One that cannot be read vouches for nothing.
            listed.iter().for_each(|key| _ = keys.add(&key.ascii_armor));
            let signature = self.downloader.bytes(&resolve(&about, &release.shasums_signature_url)?).await?;
            keys.verify(&release.filename, &sums, &signature)?;
        }

        let package = draft.join(PACKAGE);
        files::create_dirs(&package, 0o755)?;
        let archive = resolve(&about, &release.download_url)?;
        let checksum = self.downloader.unzip(&archive, &release.filename, &sums, &package).await?;
        // A zip made on Windows has no modes.
        for file in package.read_dir().to("read", &package)?.flatten() {
            if file.file_name().as_encoded_bytes().starts_with(b"terraform-provider-") {
                files::set_mode(&file.path(), 0o755)?;
            }
        }
        let hashes = format!("zh:{checksum} {}", content_hash(&package).to("read", &package)?);
        fs::write(draft.join(HASHES), hashes).to("write in", draft)
    }
}

/// Go's directory hash: the SHA-256 of what `sha256sum` prints for the files, sorted by name.
fn content_hash(package: &Path) -> std::io::Result<String> {
    let mut lines = BTreeMap::new();
    for entry in WalkDir::new(package) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let (mut file, mut sha256) = (File::open(entry.path())?, digest::Context::new(&digest::SHA256));
            let mut buffer = vec![0; 256 << 10];
            while let length @ 1.. = file.read(&mut buffer)? {
                sha256.update(&buffer[..length]);
            }
            let name = entry.path().strip_prefix(package).unwrap_or(entry.path()).to_string_lossy().into_owned();
            lines.insert(name.clone(), format!("{}  {name}\n", hex::encode(sha256.finish())));
        }
    }
    let listing: String = lines.into_values().collect();
    Ok(format!("h1:{}", BASE64_STANDARD.encode(digest::digest(&digest::SHA256, listing.as_bytes()))))
}
