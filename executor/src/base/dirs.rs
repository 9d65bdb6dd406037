//! The directories that a job works in. Their common parent is the job root.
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

use super::private_dir::{PrivateDir, create_owner_only, remove_tree};
use furrow_git::walk::with_path;

pub(crate) const CHECKOUT: &str = "checkout";
pub(crate) const HOME: &str = "home";
pub(crate) const TMP: &str = "tmp";
pub(crate) const PLAN: &str = "plan";
/// This folder holds the variable files and the CLI configuration.
pub(crate) const INPUTS: &str = "inputs";
pub(crate) const PROVIDERS: &str = "providers";

/// A job can write to these folders but not to the job root, so that it cannot swap one of them for a link.
pub(crate) const WRITABLE: [&str; 4] = [CHECKOUT, HOME, TMP, PLAN];
pub(crate) const READ_ONLY: [&str; 2] = [INPUTS, PROVIDERS];

const OWNER: &str = "owner";
const REMAPPED: &str = "stage";

pub(crate) struct JobDirs {
    /// The job root as the executor sees it.
    host: PathBuf,
    /// The job root as the job sees it.
    inside: PathBuf,
    /// Set if the job root is at the workspace's shared path. It holds the lock on that path, and the path that the
    /// root moves to when the job is over.
    shared: Option<(File, PathBuf)>,
    is_kept: Cell<bool>,
}

fn path_of(root: &Path, id: impl std::fmt::Display) -> PathBuf {
    root.join(format!("furrow-{id}"))
}

impl JobDirs {
    fn new(host: PathBuf, inside: PathBuf, shared: Option<(File, PathBuf)>) -> Self {
        Self { host, inside, shared, is_kept: Cell::new(false) }
    }

    /// Creates the job root inside the private directory. The sandbox mounts it at the workspace's path.
    pub fn remapped(root: &Path, job: &Job, private_dir: &PrivateDir) -> io::Result<Self> {
        Self::new(private_dir.file(REMAPPED), path_of(root, job.workspace), None).create_subdirs()
    }

    /// Creates the job root at the workspace's path itself, and waits while another job has that path. A plan-only run
    /// is never applied, so it gets a path of its own and does not wait.
    pub async fn in_place(root: &Path, job: &Job) -> io::Result<Self> {
        let own_path = path_of(root, job.id);
        let path = if job.plan_only { own_path.clone() } else { path_of(root, job.workspace) };
        loop {
            create_owner_only(&path)?;
            let Some(lock) = try_lock(&path)? else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            match owner(&path) {
                // The owner's executor died. Move its files aside, because they may hold the only copy of a state.
                Some(dead) if dead != job.id => fs::rename(&path, path_of(root, dead)).map_err(with_path(&path))?,
                _ => {
                    fs::write(path.join(OWNER), job.id.to_string()).map_err(with_path(&path))?;
                    return Self::new(path.clone(), path, Some((lock, own_path))).create_subdirs();
                }
            }
        }
    }

    /// Finds the directories that a dead executor left behind for the job.
    pub fn after_crash(root: &Path, job: &Job, private_dir: &PrivateDir) -> Self {
        let (shared, own_path) = (path_of(root, job.workspace), path_of(root, job.id));
        if let Ok(Some(_lock)) = try_lock(&shared)
            && owner(&shared) == Some(job.id)
        {
            _ = fs::rename(&shared, &own_path);
        }
        let host = if own_path.exists() { own_path } else { private_dir.file(REMAPPED) };
        Self::new(host, shared, None)
    }

    /// Creates empty directories for testing a sandbox.
    pub fn scratch(host: PathBuf, root: &Path) -> io::Result<Self> {
        Self::new(host, path_of(root, "probe"), None).create_subdirs()
    }

    fn create_subdirs(self) -> io::Result<Self> {
        WRITABLE.iter().chain(&READ_ONLY).try_for_each(|name| create_owner_only(&self.host(name)))?;
        Ok(self)
    }

    /// Returns the path at which the executor finds a file.
    pub fn host(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.host.join(relative)
    }

    /// Returns the path at which the job finds a file.
    pub fn inside(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.inside.join(relative)
    }

    /// Resolves the links in a path, and fails if it leads out of the checkout. A repository or a job may have pointed
    /// a link at the executor's own files.
    ///
    /// The result can be trusted only while no process of the job is running.
    pub fn confined(&self, relative: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = self.host(relative).canonicalize()?;
        if !path.starts_with(self.host(CHECKOUT).canonicalize()?) {
            return Err(io::Error::new(io::ErrorKind::CrossesDevices, "it is a link that leads out of the repository"));
        }
        Ok(path)
    }

    /// Resolves a path as [`Self::confined`] does, but only to a regular file. Opening a named pipe would block for
    /// ever.
    pub fn confined_file(&self, relative: impl AsRef<Path>) -> Option<PathBuf> {
        self.confined(relative).ok().filter(|path| path.is_file())
    }

    /// Opens a regular file directly in one of the job's folders. It refuses a link or a named pipe in its place.
    pub fn open(&self, folder: &str, name: &str) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(self.host(folder).join(name), flags, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    /// Frees the workspace's path at once by renaming the job root, and leaves the slow removal for later.
    pub fn release_shared_path(&mut self) {
        if let Some((_lock, own_path)) = &self.shared
            && fs::rename(&self.host, own_path).is_ok()
        {
            self.host = own_path.clone();
            self.shared = None;
        }
    }

    /// Keeps [`Self::remove`] from removing the directories, because they hold the only copy of something.
    pub fn keep(&self) {
        self.is_kept.set(true);
    }

    pub fn is_kept(&self) -> bool {
        self.is_kept.get()
    }

    /// Removes the directories unless they are kept. Returns whether it removed them.
    pub fn remove(mut self) -> bool {
        self.release_shared_path();
        if !self.is_kept.get() {
            remove_tree(&self.host);
        }
        !self.is_kept.get()
    }
}

fn owner(job_root: &Path) -> Option<JobId> {
    fs::read_to_string(job_root.join(OWNER)).ok()?.parse().ok()
}

/// Tries to lock the folder at `path`. Fails if another user owns it, which can happen because its name is predictable.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        opened => File::from(opened.map_err(io::Error::from).map_err(with_path(path))?),
    };
    let metadata = folder.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(with_path(path)(io::Error::other(
            "it belongs to another user; remove it, or choose a --checkout-root",
        )));
    }
    let is_locked = folder.try_lock().is_ok() && path.symlink_metadata().is_ok_and(|now| now.ino() == metadata.ino());
    Ok(is_locked.then_some(folder))
}
