//! Installs package sets into the tools folder.

use std::fs::{self, File};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use rattler::install::{IndicatifReporter, Installer};
use rattler::package_cache::PackageCache;
use rattler_conda_types::ChannelConfig;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use url::Url;

use crate::download::{self, describe};
use crate::error::{Error, IoContext};
use crate::files;
use crate::package_set::{PackageSet, current_platform};
use crate::worker::Worker;

/// The file that marks an installation as complete, and is written last. It holds the prefix's path, which is also
/// patched into the programs, so that a moved prefix is detected.
const MARKER: &str = ".furrow-installed";

/// A folder of installed programs, which any number of processes may share.
#[derive(Clone)]
pub struct Toolbox {
    dir: PathBuf,
    conda_mirror: Option<Url>,
}

impl Toolbox {
    /// `conda_mirror` is the address under which channels are found by name.
    pub fn new(dir: PathBuf, conda_mirror: Option<Url>) -> Self {
        Self { dir, conda_mirror }
    }

    /// Returns the prefix of `set` if it is already installed.
    pub fn installed(&self, set: &PackageSet) -> Option<PathBuf> {
        let prefix = self.dir.canonicalize().ok()?.join(set.folder_name(current_platform()).ok()?);
        is_installed(&prefix).then_some(prefix)
    }

    /// Installs `set` unless it is there already, and returns its absolute prefix. Programs are in the prefix's `bin`.
    pub async fn install(&self, set: &PackageSet) -> Result<PathBuf, Error> {
        let folder = set.folder_name(current_platform())?;
        files::create_dirs(&self.dir, 0o755)?;
        let prefix = self.dir.canonicalize().io_context("open", &self.dir)?.join(folder);
        if is_installed(&prefix) {
            return Ok(prefix);
        }
        let lock = lock(&prefix, &set.name).await?;
        if is_installed(&prefix) {
            return Ok(prefix);
        }
        // Install on a separate runtime. Rattler leaves downloads running after a failure, and they must end before
        // another process gets the lock.
        let (set, channel, target) = (set.clone(), self.channel_url(&set.channel)?, prefix.clone());
        let work = move |cancelled| async move {
            tokio::select! {
                result = install_from_scratch(&set, &channel, &target) => result,
                _ = cancelled => Ok(()),
            }
        };
        Worker::spawn("install", lock, work)?.join().await?;
        Ok(prefix)
    }

    fn channel_url(&self, channel: &str) -> Result<Url, Error> {
        let default = || ChannelConfig::default_with_root_dir(self.dir.clone()).channel_alias;
        let mut url = self.conda_mirror.clone().unwrap_or_else(default);
        if !matches!(url.scheme(), "https" | "http" | "file") {
            return Err(Error::InvalidMirror(url.scheme().to_owned()));
        }
        url.path_segments_mut().expect("these schemes have paths").pop_if_empty().push(channel);
        Ok(url)
    }
}

fn is_installed(prefix: &Path) -> bool {
    fs::read(prefix.join(MARKER)).is_ok_and(|path| path == prefix.as_os_str().as_bytes())
}

async fn lock(prefix: &Path, name: &str) -> Result<File, Error> {
    let path = prefix.with_extension("lock");
    let file = files::open_lock(&path)?;
    if files::try_lock(&file, &path)? {
        return Ok(file);
    }
    tracing::info!("Waiting for another process to install {name}");
    files::wait_for_lock(&path, File::try_lock).await
}

fn split_credentials(url: &Url) -> (Url, HeaderMap) {
    let mut headers = HeaderMap::new();
    let mut bare = url.clone();
    if !url.username().is_empty() || url.password().is_some() {
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        let encoded = BASE64_STANDARD.encode(pair);
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is ASCII");
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
        let _ = (bare.set_username(""), bare.set_password(None));
    }
    (bare, headers)
}

/// Installs `set` from scratch, after removing whatever an earlier attempt left behind.
async fn install_from_scratch(set: &PackageSet, channel: &Url, prefix: &Path) -> Result<(), Error> {
    let downloads = prefix.with_extension("download");
    for leftover in [&prefix.join(MARKER), prefix, &downloads] {
        files::remove(leftover)?;
    }
    files::create_dirs(&downloads, 0o700)?;

    // Rattler prints addresses in errors and stores them in the prefix, so credentials travel in a header instead.
    let (channel, credentials) = split_credentials(channel);
    let failed = |error: &dyn std::error::Error| Error::Install {
        name: set.name.clone(),
        channel: channel.to_string(),
        cause: describe(error),
        advice: set.advice,
    };
    let client = download::client().default_headers(credentials).build().map_err(|error| failed(&error))?;
    let mut installer = Installer::new()
        .with_download_client(client)
        .with_max_concurrent_requests(8)
        .with_package_cache(PackageCache::new(&downloads))
        .with_execute_link_scripts(false);

    tracing::info!("Installing {} into {}", set.name, prefix.display());
    if std::io::stderr().is_terminal() {
        installer.set_reporter(IndicatifReporter::builder().clear_when_done(true).finish());
    }
    let records: Vec<_> = set.packages(current_platform())?.iter().map(|package| package.record(&channel)).collect();
    installer.install(prefix, records).await.map_err(|error| failed(&error))?;

    files::remove(&downloads)?;
    files::make_world_readable(prefix)?;
    files::flush(prefix)?;
    files::write_atomically(&prefix.join(MARKER), prefix.as_os_str().as_bytes(), 0o644)
}

#[cfg(test)]
mod tests;
