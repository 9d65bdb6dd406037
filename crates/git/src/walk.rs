//! Goes through all files of a checkout. A job does this several times, so it sets the pace in a large repository.
//!
//! Unlike `walkdir`, this leaves the folders' access times as they are, since those tell what a job has listed. It also
//! looks each file up in its open folder and not by its whole path, and uses several threads.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// Each walk has threads of its own, so that one job's huge tree cannot hold up another job.
const MAX_THREADS: usize = 4;
/// For fewer folders than this, starting a thread takes longer than it saves.
const FOLDERS_PER_THREAD: usize = 32;

/// Adds `path` to an I/O error, because the standard library's errors do not name the file.
pub fn with_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn file_type(file: &Stat) -> FileType {
    FileType::from_raw_mode(file.st_mode)
}

/// Returns the metadata of each entry of `root/folder`, with its path from `root`. Links are not followed, and an entry
/// that is removed meanwhile is left out.
pub fn list(root: &Path, folder: &Path) -> io::Result<Vec<(PathBuf, Stat)>> {
    let whole = root.join(folder);
    let open =
        |more| rustix::fs::open(&whole, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC | more, Mode::empty());
    let read = || {
        // Only a folder's owner may keep its access time, and some mounts give all files to another user.
        let mut entries = Dir::new(open(OFlags::NOATIME).or_else(|_| open(OFlags::empty()))?)?;
        let mut found = Vec::new();
        while let Some(entry) = entries.read().transpose()? {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            match rustix::fs::statat(entries.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => {}
                file => found.push((folder.join(OsStr::from_bytes(name.to_bytes())), file?)),
            }
        }
        Ok(found)
    };
    read().map_err(with_path(&whole))
}

/// Divides the folders among threads, and returns the result of each share in order.
pub(crate) fn in_shares<F: Sync, T: Send>(folders: &[F], work: impl Fn(&[F]) -> T + Sync) -> Vec<T> {
    let mut shares = folders.chunks(folders.len().div_ceil(MAX_THREADS).max(FOLDERS_PER_THREAD));
    std::thread::scope(|scope| {
        let (own, work) = (shares.next().unwrap_or_default(), &work);
        let start = |share| std::thread::Builder::new().spawn_scoped(scope, move || work(share)).map_err(|_| share);
        let threads = Vec::from_iter(shares.map(start));
        let others = threads.into_iter().map(|it| it.map_or_else(work, |it| it.join().expect("it does not panic")));
        std::iter::once(work(own)).chain(others).collect()
    })
}

/// Calls `visit` with the path, relative to `root`, and the metadata of everything below `root`. Links are not followed.
///
/// Where `visit` gives `None`, the entry is left out of the result, and a folder is not entered. In the result, a folder
/// comes before its contents.
pub fn walk<T: Send>(
    root: &Path,
    visit: impl Fn(&Path, &Stat) -> io::Result<Option<T>> + Sync,
) -> io::Result<Vec<(PathBuf, T)>> {
    let read = |folders: &[PathBuf]| {
        let (mut found, mut below) = (Vec::new(), Vec::new());
        for folder in folders {
            for (path, file) in list(root, folder)? {
                if let Some(value) = visit(&path, &file)? {
                    below.extend(file_type(&file).is_dir().then(|| path.clone()));
                    found.push((path, value));
                }
            }
        }
        io::Result::Ok((found, below))
    };
    let (mut all, mut level) = (Vec::new(), vec![PathBuf::new()]);
    while !level.is_empty() {
        for part in in_shares(&std::mem::take(&mut level), read) {
            let (found, below) = part?;
            all.extend(found);
            level.extend(below);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_wide_tree_is_listed_whole_without_following_links_or_entering_refused_folders() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, mut expected) = (scratch.path(), vec![PathBuf::from("link")]);
        for folder in (0..5 * FOLDERS_PER_THREAD).map(|at| PathBuf::from(at.to_string())) {
            fs::create_dir_all(root.join(&folder).join("refused/deeper")).unwrap();
            fs::write(root.join(&folder).join("file"), "").unwrap();
            expected.extend([folder.join("file"), folder]);
        }
        std::os::unix::fs::symlink("0", root.join("link")).unwrap();

        let found = walk(root, |path, _| Ok((!path.ends_with("refused")).then_some(()))).unwrap();
        let mut found = Vec::from_iter(found.into_iter().map(|it| it.0));
        assert!(found.is_sorted_by_key(|path| path.components().count()));
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}
