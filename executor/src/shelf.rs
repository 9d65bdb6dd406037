//! Where a workspace's large checkout waits between its jobs.

use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;

use furrow_model::protocol::{Code, Job};
use furrow_vcs::Pristine;

use crate::{Executor, upkeep};

pub(crate) struct Shelf {
    pub path: PathBuf,
    /// Keeps other jobs and the pruning of the cache away.
    lock: File,
    pub checkout: Cell<Option<Pristine>>,
}

impl Shelf {
    /// `None` while another job has it.
    pub fn take(executor: &Executor, job: &Job) -> Option<Self> {
        if executor.config.once || !matches!(job.spec.code, Code::Repository(_)) {
            return None;
        }
        // No tree in which a pull request's code has run is ever applied from.
        let name = format!("{}-{}", job.workspace, if job.plan_only { "plans" } else { "runs" });
        let path = executor.config.work_dir.join(upkeep::TREES).join(name);
        let lock = File::create(path.with_extension("lock")).ok()?;
        lock.try_lock().ok().map(|()| Self { path, lock, checkout: Cell::new(None) })
    }

    /// No process of the job may be running.
    pub fn fill(self) {
        if let Some(Err(error)) = self.checkout.take().map(|checkout| checkout.shelve(&self.path)) {
            tracing::info!("The checkout is not kept for the next job: {error}");
        }
    }
}

impl Drop for Shelf {
    /// Closing would not do, since a process that another job is starting may hold a copy.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}
