use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use url::Url;

/// Creates the data folder and locks it for this process. The kernel releases the lock however the process ends.
pub fn lock(path: &Path) -> Result<(PathBuf, File)> {
    let unusable = || format!("Cannot use {} for data. Choose another folder with --data-dir", path.display());
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).with_context(unusable)?;
    }
    // Other users may traverse the folder, because Postgres runs as another user when Furrow is root.
    DirBuilder::new().recursive(true).mode(0o711).create(path).with_context(unusable)?;
    let lock = File::create(path.join("server.lock")).with_context(unusable)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("Another Furrow server is using {}. Stop it, or choose another --data-dir.", path.display())
        }
        locked => locked.with_context(unusable)?,
    }
    Ok((path.canonicalize()?, lock))
}

/// Returns whether a process has locked the folder. Creates nothing.
pub fn is_locked(path: &Path) -> bool {
    File::open(path.join("server.lock"))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Returns the blob store's URL: `given`, or else a folder inside the data folder, which is created if needed.
pub fn storage(data_dir: &Path, given: Option<&Url>) -> Result<Url> {
    if let Some(url) = given {
        return Ok(url.clone());
    }
    let folder = std::path::absolute(data_dir.join("storage"))?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("Cannot create {}", folder.display()))?;
    Url::from_directory_path(&folder).map_err(|()| anyhow!("{} is not an absolute path", folder.display()))
}
