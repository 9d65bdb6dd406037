//! The directory in which the executor keeps its own files about a job. The job cannot reach it.
//!
//! It holds enough for another executor process to finish reporting the job if this one dies.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use furrow_model::protocol::Job;
use serde::Serialize;
use serde::de::DeserializeOwned;

use furrow_git::walk::with_path;

const JOB: &str = "job.json";
pub(crate) const OUTCOME: &str = "outcome.json";
pub(crate) const APPLY_REPORT: &str = "aftermath.json";
pub(crate) const OBSERVATION: &str = "observation.json";
pub(crate) const ERRORED_STATE: &str = "errored.tfstate";

pub(crate) struct PrivateDir {
    path: PathBuf,
    /// An executor process holds this lock for as long as it is responsible for the job.
    _lock: File,
}

impl PrivateDir {
    pub fn create(jobs: &Path, job: &Job) -> io::Result<Self> {
        let path = jobs.join(job.id.to_string());
        // Lock the directory under a draft name first, or crash recovery could take it for an abandoned one.
        let draft = path.with_extension("new");
        create_owner_only(&draft)?;
        let lock = File::open(&draft)?;
        lock.lock()?;
        fs::write(draft.join(JOB), serde_json::to_vec(job)?).map_err(with_path(&draft))?;
        fs::rename(&draft, &path).map_err(with_path(&path))?;
        Ok(Self { path, _lock: lock })
    }

    /// Takes over an abandoned directory. Returns `None` if a live process has it locked or may still be creating it.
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
        fs::write(self.file(name), serde_json::to_vec(value)?).map_err(with_path(&self.path))
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file(name)).ok()?).ok()
    }

    /// Lists the files that hold the output of the job's commands.
    pub fn outputs(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let files = self.path.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        files.filter(|file| file.extension() == Some("out".as_ref()))
    }

    /// Whether any process of the job is alive. Each one holds a lock on its command's output file.
    pub fn has_processes(&self) -> bool {
        self.outputs().any(|file| File::open(file).is_ok_and(|output| output.try_lock().is_err()))
    }

    pub fn empty_large_outputs(&self, size: u64) {
        self.outputs()
            .filter(|file| file.metadata().is_ok_and(|it| it.len() >= size))
            .for_each(|it| _ = File::create(it));
    }

    pub fn remove(self) {
        remove_tree(&self.path);
    }
}

pub(crate) fn create_owner_only(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(with_path(path))
}

/// Removes a tree, even if a job has made folders in it unwritable for their owner, as Go's module cache does.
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
