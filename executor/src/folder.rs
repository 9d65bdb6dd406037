//! The executor's own record of a job, out of the job's reach.
//!
//! It is enough for another executor process to finish reporting the job if this one dies.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use furrow_model::protocol::Job;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::halt::at;

const JOB: &str = "job.json";
pub(crate) const OUTCOME: &str = "outcome.json";
pub(crate) const AFTERMATH: &str = "aftermath.json";
pub(crate) const ERRORED_STATE: &str = "errored.tfstate";

pub(crate) struct JobFolder {
    path: PathBuf,
    /// Held while an executor process looks after the job.
    _lock: File,
}

impl JobFolder {
    pub fn create(jobs: &Path, job: &Job) -> io::Result<Self> {
        let path = jobs.join(job.id.to_string());
        // It gets its name only once it is locked, or it could be taken for a leftover.
        let draft = path.with_extension("new");
        private_folder(&draft)?;
        let lock = File::open(&draft)?;
        lock.lock()?;
        fs::write(draft.join(JOB), serde_json::to_vec(job)?).map_err(at(&draft))?;
        fs::rename(&draft, &path).map_err(at(&path))?;
        Ok(Self { path, _lock: lock })
    }

    /// Takes over a folder that no living process looks after.
    pub fn adopt(path: PathBuf) -> Option<Self> {
        let lock = File::open(&path).ok()?;
        let is_young_draft =
            path.extension().is_some() && lock.metadata().ok()?.modified().ok()?.elapsed().ok()?.as_secs() < 60;
        (!is_young_draft && lock.try_lock().is_ok() && path.exists()).then_some(Self { path, _lock: lock })
    }

    pub fn job(&self) -> Option<Job> {
        self.load(JOB)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn save(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        fs::write(self.file(name), serde_json::to_vec(value)?).map_err(at(&self.path))
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file(name)).ok()?).ok()
    }

    /// Each of the job's processes holds a lock on its command's output.
    pub fn has_processes(&self) -> bool {
        let files = self.path.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        let mut outputs = files.filter(|file| file.extension() == Some("out".as_ref()));
        outputs.any(|file| File::open(file).is_ok_and(|output| output.try_lock().is_err()))
    }

    pub fn remove(self) {
        remove_tree(&self.path);
    }
}

pub(crate) fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

/// Removes a tree in which a job may have left folders closed even to their owner, as Go's module cache does.
pub(crate) fn remove_tree(path: &Path) {
    fn open_up(folder: &Path) -> io::Result<()> {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        let mut below =
            fs::read_dir(folder)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        below.try_for_each(|entry| open_up(&entry.path()))
    }

    let removed = fs::remove_dir_all(path).or_else(|_| open_up(path).and_then(|()| fs::remove_dir_all(path)));
    if let Some(error) = removed.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!("Cannot remove {}: {error}", path.display());
    }
}
