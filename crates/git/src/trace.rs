//! Finds out from access times which files and directories of a fresh checkout have been read.
//!
//! Under the usual `relatime`, the first read after a write sets the access time. So a file that git has just written
//! needs no preparation, and the whole trace costs one `lstat` for each file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use furrow_model::code::observed::Kind;
use git2::FileMode;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

use crate::{Error, walk};

type Time = (i64, i64);

pub struct Trace {
    root: PathBuf,
    /// The names and modes of the files that git tracks, by directory. They are read in advance, because the job could
    /// change the index.
    tracked: BTreeMap<Vec<u8>, Vec<(Vec<u8>, u32)>>,
    /// When the trace began, by the file system's own clock.
    began: Time,
}

fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    path.iter().rposition(|&byte| byte == b'/').map_or((&[], path), |at| (&path[..at], &path[at + 1..]))
}

fn join_path(folder: &[u8], name: &[u8]) -> String {
    String::from_utf8_lossy(&if folder.is_empty() || name.is_empty() {
        [folder, name].concat()
    } else {
        [folder, name].join(&b'/')
    })
    .into_owned()
}

fn accessed(file: &Stat) -> Time {
    (file.st_atime, file.st_atime_nsec as i64)
}

fn changed(file: &Stat) -> Time {
    (file.st_ctime, file.st_ctime_nsec as i64)
}

impl Trace {
    /// Starts a trace. Call it before any process of the job runs. Files that were read earlier count as read too.
    pub fn begin(root: &Path) -> Result<Self, Error> {
        let mut tracked = BTreeMap::from([(Vec::new(), Vec::new())]);
        for entry in git2::Index::open(&root.join(".git/index"))?.iter() {
            let (folder, name) = split_path(&entry.path);
            let mut above = folder;
            while !tracked.contains_key(above) {
                tracked.insert(above.to_vec(), Vec::new());
                above = split_path(above).0;
            }
            tracked.get_mut(folder).expect("it was just added").push((name.to_vec(), entry.mode));
        }
        // Reset the directories' access times, because git may have listed them.
        let times = |modified| Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: 0 },
            last_modification: Timespec { tv_sec: 0, tv_nsec: modified },
        };
        let top =
            rustix::fs::open(root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map_err(std::io::Error::from)?;
        for folder in tracked.keys().filter(|folder| !folder.is_empty()) {
            _ = rustix::fs::utimensat(&top, &folder[..], &times(UTIME_OMIT), AtFlags::SYMLINK_NOFOLLOW);
        }
        rustix::fs::futimens(&top, &times(UTIME_NOW)).map_err(std::io::Error::from)?;
        let began = changed(&rustix::fs::fstat(&top).map_err(std::io::Error::from)?);
        Ok(Self { root: root.to_owned(), tracked, began })
    }

    /// A file that the job has changed counts as read, because the job may have read it first.
    fn was_read(&self, file: &Stat) -> bool {
        accessed(file) > (file.st_mtime, file.st_mtime_nsec as i64) || changed(file) > self.began
    }

    fn has_read_file(&self, folder: &Path) -> bool {
        let entries = walkdir::WalkDir::new(folder)
            .follow_root_links(false)
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git");
        let mut files = entries.flatten().filter(|entry| !entry.file_type().is_dir());
        files.any(|file| rustix::fs::lstat(file.path()).is_ok_and(|file| self.was_read(&file)))
    }

    fn reads_in(&self, folder: &[u8], files: &[(Vec<u8>, u32)], reads: &mut Vec<(String, Kind)>) {
        let path = self.root.join(OsStr::from_bytes(folder));
        let opened: Option<OwnedFd> =
            rustix::fs::openat(CWD, &path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok();
        let stat = |name: &[u8]| {
            rustix::fs::statat(opened.as_ref()?, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH).ok()
        };
        if stat(b"").is_none_or(|folder| accessed(&folder) != (0, 0)) {
            reads.push((join_path(folder, b""), Kind::Directory));
        }
        for (name, mode) in files {
            let is_read = match stat(name) {
                Some(it) if *mode == u32::from(FileMode::Commit) => {
                    accessed(&it) > self.began || self.has_read_file(&path.join(OsStr::from_bytes(name)))
                }
                file => file.is_none_or(|file| self.was_read(&file)),
            };
            reads.extend(is_read.then(|| (join_path(folder, name), Kind::File)));
        }
    }

    /// Returns the files and directories that have been read. A submodule counts as one file.
    pub fn reads(&self) -> Vec<(String, Kind)> {
        let shares = walk::in_shares(&Vec::from_iter(&self.tracked), |folders| {
            let mut reads = Vec::new();
            folders.iter().for_each(|(folder, files)| self.reads_in(folder, files, &mut reads));
            reads
        });
        shares.concat()
    }

    /// Each link that git tracks directly in `folder`, with its target.
    pub fn links_in(&self, folder: &str) -> Vec<(String, String)> {
        let links = self
            .tracked
            .get(folder.as_bytes())
            .into_iter()
            .flatten()
            .filter(|(_, mode)| *mode == u32::from(FileMode::Link));
        let paths = links.map(|(name, _)| join_path(folder.as_bytes(), name));
        paths
            .filter_map(|path| Some((self.root.join(&path).read_link().ok()?.to_str()?.to_owned(), path)))
            .map(|(target, path)| (path, target))
            .collect()
    }

    pub fn is_directory(&self, path: &str) -> bool {
        self.tracked.contains_key(path.as_bytes())
    }
}
