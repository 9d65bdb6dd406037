//! A cluster's folders, and how Postgres gets at them.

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
    /// `PGDATA`.
    pub data: PathBuf,
    pub socket_dir: PathBuf,
    /// Unique on this machine. It appears in the command line of each of the cluster's processes.
    pub tag: String,
    pub account: Option<Account>,
    /// `dir`, opened for Postgres to inherit when a folder above it is closed to the account.
    pub shortcut: Option<File>,
    /// Whether a folder above the programs is closed to the account. They resolve their own real path, so no
    /// shortcut helps.
    pub needs_read_capability: bool,
}

pub(super) fn tag(dir: &Path) -> Result<String, Error> {
    let identity = dir.metadata().to("read", dir)?;
    Ok(format!("furrow-{:x}-{:x}", identity.dev(), identity.ino()))
}

impl Cluster {
    pub fn open(prefix: &Path, dir: &Path) -> Result<Self, Error> {
        files::create_dirs(dir, 0o711)?;
        let dir = dir.canonicalize().to("open", dir)?;
        let data = dir.join("cluster");
        let account = Account::choose(&data)?;
        files::set_mode(&dir, if account.is_some() { 0o711 } else { 0o700 })?;

        let (mut shortcut, mut needs_read_capability) = (None, false);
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
                shortcut = Some(File::open(&dir).to("open", &dir)?);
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
        Ok(Self { prefix: prefix.to_owned(), dir, data, socket_dir, tag, account, shortcut, needs_read_capability })
    }

    /// The name under which Postgres can reach `path`.
    pub fn reach(&self, path: &Path) -> PathBuf {
        match (&self.shortcut, path.strip_prefix(&self.dir)) {
            (Some(dir), Ok(rest)) => Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(rest),
            _ => path.to_owned(),
        }
    }

    /// Makes a folder Postgres's alone.
    pub fn hand_over(&self, folder: &Path) -> Result<(), Error> {
        files::set_mode(folder, 0o700)?;
        self.account.as_ref().map_or(Ok(()), |account| account.take(folder))
    }

    pub fn pid_file(&self) -> PathBuf {
        self.data.join("postmaster.pid")
    }
}
