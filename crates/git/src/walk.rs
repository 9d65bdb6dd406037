//! Goes through all files of a checkout. A job does this several times, so it sets the pace in a large repository.
//!
//! Unlike `walkdir`, this looks each file up in its open folder and not by its whole path, and uses several threads.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

/// Each walk has threads of its own, so that one job's huge tree cannot hold up another job.
const MAX_THREADS: usize = 4;
/// For fewer folders than this, starting a thread takes longer than it saves.
const FOLDERS_PER_THREAD: usize = 32;

/// Calls `visit` with the path, relative to `root`, and the metadata of everything below `root`. Links are not followed.
///
/// Where `visit` gives `None`, the entry is left out of the result, and a folder is not entered. In the result, a folder
/// comes before its contents.
pub fn walk<T: Send>(
    root: &Path,
    visit: impl Fn(&Path, Metadata) -> io::Result<Option<T>> + Sync,
) -> io::Result<Vec<(PathBuf, T)>> {
    let read = |folders: &[PathBuf]| {
        let (mut found, mut below) = (Vec::new(), Vec::new());
        for folder in folders {
            let whole = root.join(folder);
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", whole.display()));
            for entry in fs::read_dir(&whole).map_err(named)? {
                let entry = entry.map_err(named)?;
                let (path, file) = (folder.join(entry.file_name()), entry.metadata().map_err(named)?);
                let is_folder = file.is_dir();
                if let Some(value) = visit(&path, file)? {
                    below.extend(is_folder.then(|| path.clone()));
                    found.push((path, value));
                }
            }
        }
        io::Result::Ok((found, below))
    };
    let (mut all, mut level) = (Vec::new(), vec![PathBuf::new()]);
    while !level.is_empty() {
        let mut shares = level.chunks(level.len().div_ceil(MAX_THREADS).max(FOLDERS_PER_THREAD));
        let parts = std::thread::scope(|scope| {
            let (own, read) = (shares.next().unwrap_or_default(), &read);
            let start = |share| std::thread::Builder::new().spawn_scoped(scope, move || read(share));
            let threads = shares.map(start).collect::<io::Result<Vec<_>>>()?;
            let others = threads.into_iter().map(|thread| thread.join().expect("a visit does not panic"));
            std::iter::once(read(own)).chain(others).collect::<io::Result<Vec<_>>>()
        })?;
        level.clear();
        for (found, below) in parts {
            all.extend(found);
            level.extend(below);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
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
