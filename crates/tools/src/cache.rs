//! A cache of folders. An entry appears atomically, is never rewritten, and is evicted only when space is short and
//! nobody uses it.
//!
//! An entry is a folder `NAME` with a file `NAME.lock`. Users of the entry hold a shared lock on that file, and update
//! its modification time.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::error::{Error, IoContext};
use crate::files;

/// A cache entry, which cannot be evicted while this value lives.
#[derive(Debug)]
pub struct Entry {
    pub path: PathBuf,
    _lock: File,
}

/// Appends `suffix` to the path. `with_extension` would cut off part of a name that contains dots.
fn with_suffix(entry: &Path, suffix: &str) -> PathBuf {
    let mut path = entry.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Returns the entry `name`. If it is missing, one caller among all processes fills it, and the others wait.
pub async fn get_or_fill(
    folder: &Path,
    name: &str,
    fill: impl AsyncFnOnce(&Path) -> Result<(), Error>,
) -> Result<Entry, Error> {
    files::create_dirs(folder, 0o700)?;
    let path = folder.join(name);
    let lock = files::wait_for_lock(&with_suffix(&path, ".lock"), File::try_lock_shared).await?;
    lock.set_modified(SystemTime::now()).io_context("touch", &path)?;
    if !path.exists() {
        let _fill_lock = files::wait_for_lock(&with_suffix(&path, ".fill"), File::try_lock).await?;
        if !path.exists() {
            let draft = with_suffix(&path, ".new");
            files::remove(&draft)?;
            files::create_dirs(&draft, 0o755)?;
            let filled = fill(&draft)
                .await
                .and_then(|()| files::make_world_readable(&draft))
                .and_then(|()| files::flush(&draft));
            filled.and_then(|()| files::rename_durably(&draft, &path)).inspect_err(|_| _ = files::remove(&draft))?;
        }
    }
    Ok(Entry { path, _lock: lock })
}

/// Lists the names of the complete entries in `folder`.
pub(crate) fn names(folder: &Path) -> impl Iterator<Item = String> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|file| {
        let name = file.file_name().to_str()?.strip_suffix(".lock")?.to_owned();
        folder.join(&name).is_dir().then_some(name)
    })
}

/// Evicts the least recently used entries of `folders`, until the rest fit into `cap` bytes or are in use.
pub fn prune(folders: &[PathBuf], cap: u64) {
    let mut entries = Vec::new();
    for path in folders.iter().flat_map(|folder| names(folder).map(|name| folder.join(name))) {
        let files = WalkDir::new(&path).into_iter().flatten().filter_map(|file| file.metadata().ok());
        let used = with_suffix(&path, ".lock").metadata().and_then(|lock| lock.modified()).ok();
        entries.push((used, files.map(|file| file.blocks() * 512).sum::<u64>(), path));
    }
    entries.sort();
    let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
    for (_, size, path) in entries {
        if total <= cap {
            return;
        }
        match evict(&path) {
            Ok(is_gone) => total -= if is_gone { size } else { 0 },
            Err(error) => tracing::warn!("The cache stays over its size: {error}"),
        }
    }
}

fn evict(path: &Path) -> Result<bool, Error> {
    let lock = files::open_lock(&with_suffix(path, ".lock"))?;
    if !files::try_lock(&lock, path)? || !path.exists() {
        return Ok(!path.exists());
    }
    // Rename before deleting, so that a crash cannot leave half an entry.
    let draft = with_suffix(path, ".new");
    files::remove(&draft)?;
    fs::rename(path, &draft).io_context("remove", path)?;
    files::remove(&draft).map(|()| true)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn the_oldest_entries_are_evicted_unless_they_are_in_use() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().to_owned();
        let mut held = Vec::new();
        for (age, name) in [(40, "in-use-1.0"), (30, "old-1.0"), (20, "recent-1.0"), (10, "new-1.0")] {
            let fill = async |draft: &Path| fs::write(draft.join("file"), [1; 100_000]).io_context("write", draft);
            let entry = get_or_fill(&folder, name, fill).await.unwrap();
            entry._lock.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
            held.push(entry);
        }
        // Unlock instead of closing, because a process that another test is starting may hold a copy of the descriptor.
        held[1..].iter().for_each(|entry| entry._lock.unlock().unwrap());
        let failed = get_or_fill(&folder, "broken", async |_: &Path| Err(Error::NotPublished("it".into()))).await;
        assert!(failed.is_err() && !folder.join("broken.new").exists());

        prune(std::slice::from_ref(&folder), 350_000);
        let mut left: Vec<_> = names(&folder).collect();
        left.sort();
        assert_eq!(left, ["in-use-1.0", "new-1.0", "recent-1.0"]);
    }
}
