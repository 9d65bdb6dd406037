//! Keeps a workspace's large checkout between its jobs, so that the next job can reuse it.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use furrow_git::CheckoutSnapshot;
use furrow_model::protocol::{Code, Isolation, Job};
use furrow_model::run::lifecycle::StepKind;

use super::task::Services;
use crate::base::cache;
use crate::base::private_dir::remove_tree;

/// The file systems whose change times can be trusted: ext4, XFS, Btrfs, ZFS and overlayfs. On others, such as tmpfs, a
/// write through a memory map can leave the change time as it was.
const RELIABLE_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x794c_7630];

pub(crate) struct CachedCheckout {
    pub path: PathBuf,
    /// This lock keeps other jobs from using the checkout, and keeps it from being pruned.
    lock: File,
    pub checkout: Cell<Option<CheckoutSnapshot>>,
}

impl CachedCheckout {
    /// Locks the workspace's cached checkout. Returns `None` if another job has it, or if it cannot be reused safely.
    pub fn take(services: &Services, job: &Job) -> Option<Self> {
        // Only bubblewrap keeps a job from changing file modes in another workspace's cached checkout.
        let is_isolated = services.sandbox.level() == Isolation::Bubblewrap;
        if services.config.once || !is_isolated || !matches!(job.spec.code, Code::Repository(_)) {
            return None;
        }
        let kind = rustix::fs::statfs(&services.config.work_dir).ok()?.f_type;
        RELIABLE_FILE_SYSTEMS.contains(&(kind as u32)).then_some(())?;
        // A pull request's plan is plan-only or saved. Nobody has reviewed its code, so no apply may use its tree.
        let is_unreviewed = job.kind == StepKind::Plan && (job.plan_only || job.save_plan);
        let name = format!("{}-{}", job.workspace, if is_unreviewed { "plans" } else { "runs" });
        let path = services.config.work_dir.join(cache::TREES).join(name);
        // Wait for the job before, which may have reported its end and still be cleaning the tree.
        _ = File::open(&path).and_then(|folder| folder.lock_shared().and_then(|()| folder.unlock()));
        let lock = File::create(path.with_extension("lock")).ok()?;
        lock.try_lock().ok().map(|()| Self { path, lock, checkout: Cell::new(None) })
    }

    /// Stores the job's checkout for the next job. No process of the job may be running.
    ///
    /// The tree is moved at once. What the job has touched is removed on the returned thread, so that the job's result
    /// need not wait for that.
    pub fn store(self) -> Option<JoinHandle<()>> {
        let checkout = self.checkout.take()?;
        let not_kept = |error: io::Error| tracing::info!("The checkout is not kept for the next job: {error}");
        remove_tree(&self.path);
        let start = || {
            fs::create_dir(&self.path)?;
            let folder = File::open(&self.path)?;
            folder.lock()?;
            let checkout = checkout.move_to(&self.path)?;
            thread::Builder::new().spawn(move || {
                if checkout.clean().map_err(not_kept).is_err() {
                    remove_tree(&self.path);
                }
                drop(self);
                _ = folder.unlock();
            })
        };
        start().map_err(not_kept).ok()
    }
}

impl Drop for CachedCheckout {
    /// Unlocks explicitly. Closing the file is not enough, because a process that another job is starting may hold a
    /// copy of the descriptor.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}
