//! Holds a job to its limits on memory, disk and processes.
//!
//! The executor measures the job, so that it can interrupt the engine and let it save its state. What the kernel
//! enforces lies higher, and catches only a job that grows too fast for that.

mod explanation;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Weak;
use std::time::{Duration, Instant, SystemTime};

use furrow_model::protocol::limits::JobLimits;
use furrow_model::protocol::{Isolation, Job, Outcome};
use rustix::fs::Stat;
use rustix::process::Pid;

use super::task::{Services, Task};
use crate::base::dirs;
use crate::base::disk::{self, Space};
use crate::log::JobLog;
use crate::sandbox::cgroups::Cgroup;
use crate::sandbox::processes::Descendants;
use crate::sandbox::rlimits::Rlimits;

const FREE_SPACE_INTERVAL: Duration = Duration::from_millis(100);
const PROCESSES_INTERVAL: Duration = Duration::from_millis(500);
const FILES_INTERVAL: Duration = Duration::from_secs(2);
/// This many threads count as one process.
const THREADS_PER_PROCESS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Memory,
    Processes,
    Disk,
    /// The disk is down to its reserve, and this job has helped to fill it.
    Reserve,
}

pub(crate) struct LimitWatch {
    limits: JobLimits,
    /// Whether a sandbox's first process is bubblewrap, which then starts the shim.
    is_wrapped: Cell<bool>,
    /// When the job's first command started. Files that are older belong to the checkout.
    began: OnceCell<SystemTime>,
    sandboxes: RefCell<Vec<Weak<Pid>>>,
    cgroup: OnceCell<Cgroup>,
    passed: Cell<Option<Limit>>,
    has_seen_full_disk: Cell<bool>,
}

impl LimitWatch {
    pub fn new(services: &Services, job: &Job) -> Self {
        Self {
            limits: job.limits.or(services.config.options.job_limits()),
            is_wrapped: Cell::new(false),
            began: OnceCell::new(),
            sandboxes: RefCell::default(),
            cgroup: OnceCell::new(),
            passed: Cell::new(None),
            has_seen_full_disk: Cell::new(false),
        }
    }

    /// Adds a sandbox that is about to get its program. Returns the limits that its shim must set.
    pub fn admit(&self, task: Task<'_>, sandbox: Weak<Pid>) -> io::Result<Rlimits> {
        let threads = 2 * THREADS_PER_PROCESS * u64::from(self.limits.processes);
        if let Some(groups) = task.services.cgroups.as_ref().filter(|_| self.cgroup.get().is_none()) {
            _ = self.cgroup.set(groups.create(task.job.id, 2 * self.limits.memory_bytes(), threads)?);
        }
        self.cgroup.get().zip(sandbox.upgrade()).map(|(group, pid)| group.admit(*pid)).transpose()?;
        self.began.get_or_init(SystemTime::now);
        self.sandboxes.borrow_mut().push(sandbox);
        self.is_wrapped.set(task.services.sandbox.level() == Isolation::Bubblewrap);
        // One file may grow a little into the reserve, so that the job is seen to have reached it.
        let room =
            Space::of(&task.dirs.host("")).map(|it| it.free.saturating_sub(it.reserve * 3 / 4).max(it.reserve / 2));
        Ok(Rlimits {
            file_bytes: room.unwrap_or(u64::MAX).min(2 * self.limits.disk_bytes()),
            threads: self.is_wrapped.get().then_some(threads),
        })
    }

    /// Leaves out the shims. One that is killed cannot tell how its engine has ended, so the state would be in doubt.
    fn processes(&self) -> Descendants {
        let first = Vec::from_iter(self.sandboxes.borrow().iter().filter_map(|pid| pid.upgrade().map(|it| *it)));
        let all = Descendants::of(&first);
        if self.is_wrapped.get() { all.without_children_of(&first) } else { all }
    }

    /// Returns the free space where the job works, or where the executor keeps its output if that is less.
    fn space(&self, task: Task<'_>) -> Option<Space> {
        let all = [task.dirs.host(""), task.private_dir.file("")].map(|folder| Space::of(&folder));
        self.has_seen_full_disk.update(|seen| seen || all.iter().flatten().any(|space| space.is_full()));
        all.into_iter().flatten().min_by_key(|space| i128::from(space.free) - i128::from(space.reserve))
    }

    fn written_files(&self, task: Task<'_>) -> impl Iterator<Item = (PathBuf, Stat)> {
        let began = self.began.get().copied();
        writable(task).filter_map(move |path| Some(disk::written_since(&path, began?))).flatten()
    }

    fn written(&self, task: Task<'_>, processes: &Descendants) -> u64 {
        let mut linked = HashSet::new();
        let files = self.written_files(task).map(|(_, file)| file);
        let once_each = files.filter(|file| file.st_nlink == 1 || linked.insert((file.st_dev, file.st_ino)));
        once_each.map(|file| disk::allocated(&file)).sum::<u64>() + processes.deleted_bytes()
    }

    /// Names the process or the file that has most likely caused the job to pass the limit.
    fn log_largest(&self, task: Task<'_>, limit: Limit) {
        let (kind, largest) = match limit {
            Limit::Memory => ("process", self.processes().largest()),
            Limit::Processes => return,
            Limit::Disk | Limit::Reserve => {
                let file = self.written_files(task).max_by_key(|(_, file)| disk::allocated(file));
                let name = |path: PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                ("file", file.map(|(path, file)| (name(path), disk::allocated(&file))))
            }
        };
        if let Some((name, bytes)) = largest.filter(|(_, bytes)| *bytes >= 1_000_000) {
            let name = name.replace(char::is_control, " ");
            task.log.warn(&format!("The job's largest {kind} is {name}, with {} MB.", bytes / 1_000_000));
        }
    }

    /// Returns how much the job uses of what the limit is on, and how much it may use.
    fn usage(&self, task: Task<'_>, limit: Limit, processes: &Descendants) -> (u64, u64) {
        match limit {
            Limit::Memory => (processes.memory(self.limits.memory_bytes()), self.limits.memory_bytes()),
            Limit::Processes => {
                let count = (processes.pids().len() as u64).max(processes.threads() / THREADS_PER_PROCESS);
                (count, self.limits.processes.into())
            }
            Limit::Disk => (self.written(task, processes), self.limits.disk_bytes()),
            // A job that has written little goes on, since it is another that has filled the disk.
            Limit::Reserve => match self.space(task).filter(|space| space.is_short()) {
                Some(space) => (self.written(task, processes), space.reserve / 4),
                None => (0, u64::MAX),
            },
        }
    }

    fn first_passed(&self, task: Task<'_>, limits: &[Limit]) -> Option<Limit> {
        match self.cgroup.get() {
            Some(group) if group.has_run_out_of_memory() => return Some(Limit::Memory),
            Some(group) if group.has_refused_a_process() => return Some(Limit::Processes),
            _ => {}
        }
        let processes = self.processes();
        limits.iter().copied().find(|&limit| matches!(self.usage(task, limit, &processes), (used, most) if used > most))
    }

    async fn until_passed(&self, task: Task<'_>) -> Limit {
        let start = Instant::now();
        let mut checks = [
            (&[Limit::Reserve][..], FREE_SPACE_INTERVAL),
            (&[Limit::Memory, Limit::Processes], PROCESSES_INTERVAL),
            (&[Limit::Disk], FILES_INTERVAL),
        ]
        .map(|(limits, interval)| (limits, interval, start + interval));
        loop {
            tokio::time::sleep(FREE_SPACE_INTERVAL).await;
            let is_short = self.space(task).is_some_and(Space::is_short);
            for (limits, interval, due) in &mut checks {
                let now = Instant::now();
                if now < *due || *limits == [Limit::Reserve] && !is_short {
                    continue;
                }
                if let Some(limit) = self.first_passed(task, limits) {
                    return limit;
                }
                // Pause in proportion to the time taken, so that measuring a large checkout does not slow the job.
                *due = now + (*interval).max(20 * now.elapsed());
            }
        }
    }

    /// Stops the job once it passes a limit. It never returns.
    ///
    /// The engine is interrupted, which ends its provisioners, and what those leave running is killed. The engine's own
    /// helpers stay, since it may need them to save the state. If the job still grows by a quarter of the limit, they
    /// are killed too, and at half of the limit so is the engine.
    pub async fn enforce(&self, task: Task<'_>) -> std::convert::Infallible {
        let limit = self.until_passed(task).await;
        self.passed.set(Some(limit));
        task.cancel.interrupt.cancel();
        self.log_largest(task, limit);
        let (mut first_usage, mut spare_helpers) = (None, true);
        loop {
            self.processes().kill_all_but_engine(spare_helpers);
            self.free_disk(task, limit);
            tokio::time::sleep(FREE_SPACE_INTERVAL).await;
            let (used, most) = self.usage(task, limit, &self.processes());
            let growth =
                if most < u64::MAX { used.saturating_sub(*first_usage.get_or_insert(used.max(most))) } else { 0 };
            if growth > most / 2 && !spare_helpers {
                task.cancel.kill.cancel();
            }
            spare_helpers = growth <= most / 4;
        }
    }

    /// Empties the large files that the job has written, so that its engine and the server have room for the state.
    fn free_disk(&self, task: Task<'_>, limit: Limit) {
        if let Some((&began, space)) = self.began.get().zip(self.space(task))
            && matches!(limit, Limit::Disk | Limit::Reserve)
        {
            let size = space.reserve.min(self.limits.disk_bytes()) / 4;
            dirs::WRITABLE.iter().for_each(|name| disk::empty_large_files(&task.dirs.host(name), began, size));
            // A command's output is the last resort, since without it the apply's result is unknown.
            if self.space(task).is_some_and(|space| space.free < space.reserve / 2) {
                task.private_dir.empty_large_outputs(size);
            }
        }
    }

    /// Whether output may be missing, because the disk was full at some time during the job.
    pub fn has_seen_full_disk(&self) -> bool {
        self.has_seen_full_disk.get()
    }

    /// Whether the job's files must go before it reports, because the report needs their space.
    pub fn must_free_space(&self, task: Task<'_>) -> bool {
        self.passed.get().is_some() || self.space(task).is_some_and(Space::is_short)
    }

    /// Names the limit or the full disk in the outcome of a job that has failed because of it.
    pub fn explain(&self, task: Task<'_>, outcome: Outcome) -> Outcome {
        if matches!(outcome, Outcome::Failed { .. } | Outcome::Incomplete { .. }) && self.passed.get().is_none() {
            // The kernel may have ended a command before the next measurement.
            self.passed.set(self.first_passed(task, &[Limit::Reserve, Limit::Disk]));
        }
        let explained = match self.passed.get() {
            Some(limit) => explanation::for_limit(&outcome, limit, self.limits),
            None => explanation::for_full_disk(&outcome, self.has_seen_full_disk()),
        };
        explained.unwrap_or(outcome)
    }

    /// Adds the cause to the log. Call it after the job's files are removed, since the log may need their space.
    pub fn log_cause(&self, log: &JobLog, outcome: &Outcome) {
        if self.has_seen_full_disk() {
            log.warn("\nThe executor's disk was full during this job, so its log and its counts may have gaps.");
        }
        // A failed job's log ends with its problem anyway.
        if let (Some(limit), Outcome::Planned { .. } | Outcome::Applied { .. }) = (self.passed.get(), outcome) {
            let cause = explanation::problem_of_limit(limit, self.limits).summary;
            log.warn(&format!("{cause}, so its commands were interrupted. The engine has finished all the same."));
        }
    }
}

/// Lists the folders that the job can write to, and the files that its commands' output goes to.
fn writable(task: Task<'_>) -> impl Iterator<Item = PathBuf> {
    dirs::WRITABLE.map(|name| task.dirs.host(name)).into_iter().chain(task.private_dir.outputs())
}
