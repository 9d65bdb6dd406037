//! A store of providers that were downloaded and verified.
//!
//! It holds only what a registry serves to anyone, so sharing it between organizations leaks nothing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use base64::prelude::*;
use semver::Version;
use walkdir::WalkDir;

use crate::cache::{self, Entry};
use crate::download::{self, PLATFORM};
use crate::error::{Error, IoContext};
use crate::files;
use crate::registries::Source;

const PACKAGE: &str = "package";
const HASHES: &str = "hashes";

pub struct Package {
    entry: Entry,
    /// The hash of the zip (`zh:`). This and the hash of the unpacked files (`h1:`) are in the format of lock files.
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
}

fn name_prefix(source: Source<'_>) -> String {
    format!("{}+{PLATFORM}+", source.join("+"))
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn installed(&self, source: Source<'_>) -> Vec<Version> {
        let prefix = name_prefix(source);
        cache::names(&self.folder).filter_map(|name| name.strip_prefix(&prefix)?.parse().ok()).collect()
    }

    /// Returns the package. If it is not stored yet, `fetch` must write its zip and return the expected checksum.
    pub async fn install(
        &self,
        source: Source<'_>,
        version: &Version,
        fetch: impl AsyncFnOnce(&Path) -> Result<String, Error>,
    ) -> Result<Package, Error> {
        let fill = async |draft: &Path| {
            let (name, zip) = (format!("{} {version}", source.join("/")), draft.join("zip"));
            tracing::info!("Downloading {name}");
            unpack(&name, &zip, &fetch(&zip).await?, draft)
        };
        let entry = cache::get_or_fill(&self.folder, &format!("{}{version}", name_prefix(source)), fill).await?;
        let hashes = fs::read_to_string(entry.path.join(HASHES)).io_context("read", &entry.path)?;
        let (zip_hash, content_hash) = hashes.split_once(' ').unwrap_or_default();
        Ok(Package { zip_hash: zip_hash.to_owned(), content_hash: content_hash.to_owned(), entry })
    }
}

fn unpack(name: &str, zip: &Path, checksum: &str, draft: &Path) -> Result<(), Error> {
    download::verify_checksum(name, &sha256(zip).io_context("read", zip)?, checksum)?;
    let package = draft.join(PACKAGE);
    files::create_dirs(&package, 0o755)?;
    download::unpack(File::open(zip).io_context("read", zip)?, name, &package)?;
    files::remove(zip)?;
    // Make the provider executable, because a zip made on Windows has no file modes.
    for file in package.read_dir().io_context("read", &package)?.flatten() {
        if file.file_name().as_encoded_bytes().starts_with(b"terraform-provider-") {
            files::set_mode(&file.path(), 0o755)?;
        }
    }
    let hashes = format!("zh:{checksum} {}", content_hash(&package).io_context("read", &package)?);
    fs::write(draft.join(HASHES), hashes).io_context("write in", draft)
}

/// Returns the file's SHA-256 in hex.
fn sha256(path: &Path) -> std::io::Result<String> {
    let (mut file, mut sha256) = (File::open(path)?, digest::Context::new(&digest::SHA256));
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = file.read(&mut buffer)? {
        sha256.update(&buffer[..length]);
    }
    Ok(hex::encode(sha256.finish()))
}

/// Go's directory hash: the SHA-256 of what `sha256sum` prints for the files, sorted by name.
pub fn content_hash(package: &Path) -> std::io::Result<String> {
    let mut lines = BTreeMap::new();
    for entry in WalkDir::new(package).follow_links(true) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(package).unwrap_or(entry.path()).to_string_lossy().into_owned();
            lines.insert(name.clone(), format!("{}  {name}\n", sha256(entry.path())?));
        }
    }
    let listing: String = lines.into_values().collect();
    Ok(format!("h1:{}", BASE64_STANDARD.encode(digest::digest(&digest::SHA256, listing.as_bytes()))))
}
