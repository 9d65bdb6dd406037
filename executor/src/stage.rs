//! The folders that a job works in.
//!
//! Invariant: plan and apply see them at the same absolute path, on any executor.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use furrow_model::ids::JobId;
use furrow_model::protocol::Job;
use rustix::fs::{Mode, OFlags};

use crate::folder::{JobFolder, private_folder, remove_tree};
use crate::halt::at;

pub(crate) const CHECKOUT: &str = "checkout";
pub(crate) const HOME: &str = "home";
pub(crate) const TMP: &str = "tmp";
pub(crate) const PLAN: &str = "plan";
/// Variables and the CLI configuration.
pub(crate) const INPUTS: &str = "inputs";
pub(crate) const PROVIDERS: &str = "providers";

/// A job gets these folders and not the stage itself, so that it cannot swap one of them for a link.
pub(crate) const WRITABLE: [&str; 4] = [CHECKOUT, HOME, TMP, PLAN];
pub(crate) const READ_ONLY: [&str; 2] = [INPUTS, PROVIDERS];

const OWNER: &str = "owner";
const REMAPPED: &str = "stage";

pub(crate) struct Stage {
    host: PathBuf,
    inside: PathBuf,
    /// For a stage at a workspace's shared path: its lock, and where it goes when the job is over.
    shared: Option<(File, PathBuf)>,
    is_kept: Cell<bool>,
}

fn path_of(root: &Path, id: impl std::fmt::Display) -> PathBuf {
    root.join(format!("furrow-{id}"))
}

impl Stage {
    fn new(host: PathBuf, inside: PathBuf, shared: Option<(File, PathBuf)>) -> Self {
        Self { host, inside, shared, is_kept: Cell::new(false) }
    }

    /// A stage in the job's folder, which the sandbox shows at the workspace's path.
    pub fn remapped(root: &Path, job: &Job, folder: &JobFolder) -> io::Result<Self> {
        Self::new(folder.file(REMAPPED), path_of(root, job.workspace), None).furnished()
    }

    /// A stage at the workspace's path itself, where jobs take turns. A plan-only run needs no turn.
    pub async fn in_place(root: &Path, job: &Job) -> io::Result<Self> {
        let retired = path_of(root, job.id);
        let path = if job.plan_only { retired.clone() } else { path_of(root, job.workspace) };
        loop {
            private_folder(&path)?;
            let Some(lock) = try_lock(&path)? else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            match owner(&path) {
                // Its executor died, and it may hold the only copy of a state.
                Some(dead) if dead != job.id => fs::rename(&path, path_of(root, dead)).map_err(at(&path))?,
                _ => {
                    fs::write(path.join(OWNER), job.id.to_string()).map_err(at(&path))?;
                    return Self::new(path.clone(), path, Some((lock, retired))).furnished();
                }
            }
        }
    }

    /// What a dead executor left of a job's stage.
    pub fn left_behind(root: &Path, job: &Job, folder: &JobFolder) -> Self {
        let (shared, retired) = (path_of(root, job.workspace), path_of(root, job.id));
        if let Ok(Some(_lock)) = try_lock(&shared)
            && owner(&shared) == Some(job.id)
        {
            _ = fs::rename(&shared, &retired);
        }
        let host = if retired.exists() { retired } else { folder.file(REMAPPED) };
        Self::new(host, shared, None)
    }

    /// An empty stage, for trying out a sandbox.
    pub fn scratch(host: PathBuf, root: &Path) -> io::Result<Self> {
        Self::new(host, path_of(root, "probe"), None).furnished()
    }

    fn furnished(self) -> io::Result<Self> {
        WRITABLE.iter().chain(&READ_ONLY).try_for_each(|name| private_folder(&self.host(name)))?;
        Ok(self)
    }

    /// Where the executor finds a file.
    pub fn host(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.host.join(relative)
    }

    /// Where the job finds it.
    pub fn inside(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.inside.join(relative)
    }

    /// Follows links, which a repository or a job may have aimed at the executor's own files.
    ///
    /// Sound only while no process of the job runs.
    pub fn confined(&self, relative: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = self.host(relative).canonicalize()?;
        if !path.starts_with(self.host(CHECKOUT).canonicalize()?) {
            return Err(io::Error::new(io::ErrorKind::CrossesDevices, "it is a link that leads out of the repository"));
        }
        Ok(path)
    }

    /// The same for a file to read. Opening a named pipe would block for ever.
    pub fn confined_file(&self, relative: impl AsRef<Path>) -> Option<PathBuf> {
        self.confined(relative).ok().filter(|path| path.is_file())
    }

    /// A plain file right in one of the job's folders, and not a link or a named pipe that the job has put there.
    pub fn open(&self, folder: &str, name: &str) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(self.host(folder).join(name), flags, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    /// Frees the workspace's path at once, and leaves the slow removal for later.
    pub fn retire(&mut self) {
        if let Some((_lock, retired)) = &self.shared
            && fs::rename(&self.host, retired).is_ok()
        {
            self.host = retired.clone();
            self.shared = None;
        }
    }

    /// Saves the stage from `clear`, because it holds the only copy of something.
    pub fn keep(&self) {
        self.is_kept.set(true);
    }

    pub fn is_kept(&self) -> bool {
        self.is_kept.get()
    }

    /// Removes the stage, unless it is kept. Returns whether it did.
    pub fn clear(mut self) -> bool {
        self.retire();
        if !self.is_kept.get() {
            remove_tree(&self.host);
        }
        !self.is_kept.get()
    }
}

fn owner(stage: &Path) -> Option<JobId> {
    fs::read_to_string(stage.join(OWNER)).ok()?.parse().ok()
}

/// Locks the folder that is at `path` now. Its name is known in advance, so another user may have made it.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        opened => File::from(opened.map_err(io::Error::from).map_err(at(path))?),
    };
    let facts = folder.metadata()?;
    if facts.uid() != rustix::process::geteuid().as_raw() {
        return Err(at(path)(io::Error::other("it belongs to another user; remove it, or choose a --checkout-root")));
    }
    let is_ours = folder.try_lock().is_ok() && path.symlink_metadata().is_ok_and(|now| now.ino() == facts.ino());
    Ok(is_ours.then_some(folder))
}
