//! File operations whose result depends neither on the umask nor on an earlier crash.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use walkdir::WalkDir;

use crate::error::{Error, IoContext};

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<(), Error> {
    fs::set_permissions(path, Permissions::from_mode(mode)).io_context("set the permissions of", path)
}

/// Creates `dir` and its missing ancestors with `mode`. Folders that exist keep theirs.
pub(crate) fn create_dirs(dir: &Path, mode: u32) -> Result<(), Error> {
    if dir.as_os_str().is_empty() || dir.is_dir() {
        return Ok(());
    }
    if let Some(parent) = dir.parent() {
        create_dirs(parent, mode)?;
    }
    match fs::create_dir(dir) {
        Ok(()) => set_mode(dir, mode),
        Err(_) if dir.is_dir() => Ok(()),
        Err(error) => Err(error).io_context("create", dir),
    }
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    let result = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.io_context("remove", path),
    }
}

/// Returns the file's text, or `None` if there is no such file.
pub(crate) fn read_optional(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).io_context("read", path),
    }
}

/// Writes a file so that, even after a power cut, it is either whole or absent. The caller holds a lock on `path`.
pub(crate) fn write_atomically(path: &Path, contents: &[u8], mode: u32) -> Result<(), Error> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(mode).open(&draft).io_context("write", path)?;
    set_mode(&draft, mode)?;
    file.write_all(contents).and_then(|()| file.sync_all()).io_context("write", path)?;
    rename_durably(&draft, path)
}

pub(crate) fn rename_durably(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).io_context("create", to)?;
    let parent = to.parent().unwrap_or(to);
    File::open(parent).and_then(|dir| dir.sync_all()).io_context("flush", parent)
}

pub(crate) fn open_lock(path: &Path) -> Result<File, Error> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path).io_context("open", path)
}

pub(crate) fn try_lock(file: &File, path: &Path) -> Result<bool, Error> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).io_context("lock", path),
    }
}

/// Waits for a shared or exclusive lock, depending on `take`. It polls, because a thread that blocks on a lock cannot
/// be cancelled.
pub(crate) async fn wait_for_lock(path: &Path, take: fn(&File) -> Result<(), TryLockError>) -> Result<File, Error> {
    let file = open_lock(path)?;
    loop {
        match take(&file) {
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
            locked => return locked.map(|()| file).io_context("lock", path),
        }
    }
}

/// Makes a tree readable by everyone and writable only by its owner. Postgres and jobs may run as other users, who must
/// be able to run the programs but not change them.
pub(crate) fn make_world_readable(root: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(root) {
        let entry = entry.io_context("read", root)?;
        if !entry.path_is_symlink() {
            let executable = entry.metadata().io_context("read", entry.path())?.mode() & 0o100 != 0;
            set_mode(entry.path(), if executable { 0o755 } else { 0o644 })?;
        }
    }
    Ok(())
}

/// Syncs a tree to disk, so that a power cut cannot leave empty files in a folder that is marked as complete.
pub(crate) fn flush(root: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(root) {
        let entry = entry.io_context("read", root)?;
        if !entry.path_is_symlink() {
            File::open(entry.path()).and_then(|file| file.sync_all()).io_context("flush", entry.path())?;
        }
    }
    Ok(())
}
