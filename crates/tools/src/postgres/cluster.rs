//! A cluster's folders, and how Postgres gets access to them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::account::Account;
use super::{socket, spawn};
use crate::error::{Error, IoContext};
use crate::files;

pub(super) struct Cluster {
    pub prefix: PathBuf,
    pub dir: PathBuf,
    /// The data directory, `PGDATA`.
    pub data: PathBuf,
    pub socket_dir: PathBuf,
    /// An identifier that is unique on this machine. It appears in the command line of each of the cluster's processes.
    pub tag: String,
    pub account: Option<Account>,
    /// An open descriptor of `dir`. Postgres inherits it when its account may not enter a folder above `dir`.
    pub inherited_dir: Option<File>,
    /// Whether the account may not enter a folder above the programs. An inherited descriptor does not help there,
    /// because the programs resolve their own real path.
    pub needs_read_capability: bool,
}

pub(super) fn tag(dir: &Path) -> Result<String, Error> {
    let identity = dir.metadata().io_context("read", dir)?;
    Ok(format!("furrow-{:x}-{:x}", identity.dev(), identity.ino()))
}

impl Cluster {
    pub fn open(prefix: &Path, dir: &Path) -> Result<Self, Error> {
        files::create_dirs(dir, 0o711)?;
        let dir = dir.canonicalize().io_context("open", dir)?;
        let data = dir.join("cluster");
        let account = Account::choose(&data)?;
        files::set_mode(&dir, if account.is_some() { 0o711 } else { 0o700 })?;

        let (mut inherited_dir, mut needs_read_capability) = (None, false);
        if let Some(account) = &account {
            let closed = |folder: &Path, flag| Error::ClosedFolder {
                user: account.name.clone(),
                folder: folder.to_owned(),
                flag,
            };
            if let Some(folder) = account.closed_ancestor(&dir) {
                if !Path::new("/proc/self/fd").is_dir() {
                    return Err(closed(folder, "--data-dir"));
                }
                inherited_dir = Some(File::open(&dir).io_context("open", &dir)?);
            }
            if let Some(folder) = account.closed_ancestor(prefix) {
                if !spawn::can_grant_read_capability() {
                    return Err(closed(folder, "--tools-dir"));
                }
                tracing::warn!(
                    "{} may not enter {}, so Postgres keeps the right to read any file (CAP_DAC_READ_SEARCH). \
                     Point --tools-dir elsewhere to avoid that",
                    account.name,
                    folder.display(),
                );
                needs_read_capability = true;
            }
        }

        let tag = tag(&dir)?;
        let socket_dir = socket::choose_dir(&dir, &tag);
        Ok(Self {
            prefix: prefix.to_owned(),
            dir,
            data,
            socket_dir,
            tag,
            account,
            inherited_dir,
            needs_read_capability,
        })
    }

    /// Returns the path by which Postgres can reach `path`, through the inherited descriptor if there is one.
    pub fn accessible_path(&self, path: &Path) -> PathBuf {
        match (&self.inherited_dir, path.strip_prefix(&self.dir)) {
            (Some(dir), Ok(rest)) => Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(rest),
            _ => path.to_owned(),
        }
    }

    /// Makes a folder private to the account that Postgres runs as.
    pub fn make_private(&self, folder: &Path) -> Result<(), Error> {
        files::set_mode(folder, 0o700)?;
        self.account.as_ref().map_or(Ok(()), |account| account.take_ownership(folder))
    }

    pub fn pid_file(&self) -> PathBuf {
        self.data.join("postmaster.pid")
    }
}
