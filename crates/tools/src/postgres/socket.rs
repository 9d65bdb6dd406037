//! The folder that holds Postgres's socket.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::PORT;
use super::cluster::Cluster;
use crate::error::{Error, IoContext};
use crate::files;

/// The longest socket path that macOS allows. Linux allows four bytes more.
const MAX_PATH: usize = 103;

pub(super) fn choose_dir(dir: &Path, tag: &str) -> PathBuf {
    let inside = dir.join("socket");
    // Postgres and libpq both parse this path as a list, so it must contain no commas or quotes.
    let usable = |path: &str| path.len() <= MAX_PATH && !path.contains([',', '"']);
    if inside.join(format!(".s.PGSQL.{PORT}")).to_str().is_some_and(usable) {
        inside
    } else {
        // Use /tmp, because TMPDIR may also be too long and XDG_RUNTIME_DIR vanishes at logout.
        Path::new("/tmp").join(tag)
    }
}

/// Recreates the folder, private and without an earlier server's lock file. No Postgres may be using it.
pub(super) fn prepare(cluster: &Cluster) -> Result<(), Error> {
    let dir = &cluster.socket_dir;
    if let Ok(found) = dir.symlink_metadata() {
        let owners = [Some(rustix::process::geteuid().as_raw()), cluster.account.as_ref().map(|account| account.uid)];
        if !dir.starts_with(&cluster.dir) && !owners.contains(&Some(found.uid())) {
            return Err(Error::SocketDirTaken(dir.clone()));
        }
        files::remove(dir)?;
    }
    match DirBuilder::new().mode(0o700).create(dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Error::SocketDirTaken(dir.clone())),
        result => result.io_context("create", dir).and_then(|()| cluster.make_private(dir)),
    }
}

/// Removes the folder if Postgres has emptied it.
pub(super) fn clean_up(cluster: &Cluster) {
    let _ = fs::remove_dir(&cluster.socket_dir);
}
