//! Measures a disk's free space and what a job has written to it.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use furrow_git::walk::{file_type, list};
use rustix::fs::{Mode, OFlags, ResolveFlags, Stat};

const MAX_RESERVE_BYTES: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Space {
    pub free: u64,
    /// What jobs must leave free, so that states can be saved and a database on the same disk keeps working.
    pub reserve: u64,
}

impl Space {
    /// Returns `None` for a file system that does not tell its size.
    pub fn of(path: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
        let [free, size] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        Some(Self { free, reserve: (size / 10).min(MAX_RESERVE_BYTES) })
    }

    pub fn is_short(self) -> bool {
        self.free < self.reserve
    }

    /// Whether so little is left that ordinary writes may fail.
    pub fn is_full(self) -> bool {
        self.free < (self.reserve / 10).min(1 << 20)
    }
}

pub(crate) fn allocated(file: &Stat) -> u64 {
    file.st_blocks as u64 * 512
}

/// Lists what has been written below `folder` since that time. It goes by the change time, which no job can set back.
pub(crate) fn written_since(folder: &Path, time: SystemTime) -> impl Iterator<Item = (PathBuf, Stat)> + use<> {
    let mut ahead = Vec::from_iter(rustix::fs::stat(folder).map(|file| (folder.to_owned(), file)));
    let all = std::iter::from_fn(move || {
        let (path, file) = ahead.pop()?;
        if file_type(&file).is_dir() {
            ahead.extend(list(Path::new(""), &path).unwrap_or_default());
        }
        Some((path, file))
    });
    all.filter(move |(_, file)| {
        let changed = Duration::new(file.st_ctime.try_into().unwrap_or(0), file.st_ctime_nsec as u32);
        SystemTime::UNIX_EPOCH + changed >= time
    })
}

/// Empties the files below `folder` that have been written since that time and have at least `size` bytes. States stay.
///
/// The job may still be running, so a path is opened only if it has no link that could lead out of the folder.
pub(crate) fn empty_large_files(folder: &Path, time: SystemTime, size: u64) {
    let Ok(root) = File::open(folder) else { return };
    for (path, _) in
        written_since(folder, time).filter(|(_, file)| file_type(file).is_file() && allocated(file) >= size)
    {
        let Ok(name) = path.strip_prefix(folder) else { continue };
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        if !name.to_string_lossy().contains("tfstate")
            && let Ok(file) = rustix::fs::openat2(&root, name, flags, Mode::empty(), within).map(File::from)
            && file.metadata().is_ok_and(|file| file.nlink() == 1)
        {
            _ = file.set_len(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn measuring_a_folder_does_not_make_it_look_listed() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("docs");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("file"), "").unwrap();
        File::open(&folder).unwrap().set_times(fs::FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).unwrap();

        assert!(written_since(scratch.path(), SystemTime::UNIX_EPOCH).any(|(path, _)| path == folder.join("file")));
        assert_eq!(folder.metadata().unwrap().atime(), 0);
    }

    #[test]
    fn only_the_large_files_of_the_job_are_emptied() {
        let scratch = tempfile::tempdir().unwrap();
        let (job, outside) = (scratch.path().join("job"), scratch.path().join("outside"));
        fs::create_dir(&job).unwrap();
        let files = [job.join("junk"), job.join("errored.tfstate"), outside.clone()];
        files.iter().for_each(|file| fs::write(file, "x".repeat(20_000)).unwrap());
        fs::write(job.join("small"), "x").unwrap();
        std::os::unix::fs::symlink(&outside, job.join("soft")).unwrap();
        fs::hard_link(&outside, job.join("hard")).unwrap();

        empty_large_files(&job, SystemTime::now() + Duration::from_secs(60), 10_000);
        assert_eq!(files[0].metadata().unwrap().len(), 20_000);
        empty_large_files(&job, SystemTime::UNIX_EPOCH, 10_000);
        assert_eq!(files.map(|file| file.metadata().unwrap().len()), [0, 20_000, 20_000]);
        assert_eq!(fs::read(job.join("small")).unwrap(), b"x");
    }
}
