//! Where a workspace's large checkout waits between its jobs.

use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;

use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::{Code, Isolation, Job};
use furrow_vcs::Pristine;

use crate::{Executor, upkeep};

/// ext4, XFS, Btrfs, ZFS and overlayfs. On tmpfs, for one, a write through a memory map can leave the change time as it was.
const TIMED_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x794c_7630];

pub(crate) struct Shelf {
    pub path: PathBuf,
    /// Keeps other jobs and the pruning of the cache away.
    lock: File,
    pub checkout: Cell<Option<Pristine>>,
}

impl Shelf {
    /// `None` while another job has it.
    pub fn take(executor: &Executor, job: &Job) -> Option<Self> {
        // With less isolation, a job can change the modes of another's shelf.
        let is_isolated = executor.sandbox.level() == Isolation::Bubblewrap;
        if executor.config.once || !is_isolated || !matches!(job.spec.code, Code::Repository(_)) {
            return None;
        }
        let kind = rustix::fs::statfs(&executor.config.work_dir).ok()?.f_type;
        TIMED_FILE_SYSTEMS.contains(&(kind as u32)).then_some(())?;
        // A pull request's plan is plan-only or saved. Nobody has reviewed its code, so no apply may use its tree.
        let is_unreviewed = job.kind == StepKind::Plan && (job.plan_only || job.save_plan);
        let name = format!("{}-{}", job.workspace, if is_unreviewed { "plans" } else { "runs" });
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
