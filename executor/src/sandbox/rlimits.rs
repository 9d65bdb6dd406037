//! The limits and priorities that the kernel offers without cgroups. A job's processes inherit them from the shim.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

/// With this niceness, a busy job leaves most of a CPU to the server and the executor when they need it.
const NICENESS: i32 = 5;
/// Makes the kernel kill a job's process before any other when the machine runs out of memory.
const OOM_SCORE_ADJUSTMENT: &str = "500";

#[derive(Serialize, Deserialize)]
pub(crate) struct Rlimits {
    pub file_bytes: u64,
    /// The kernel counts all threads of a user, so this suits only a sandbox that has a user namespace of its own.
    pub threads: Option<u64>,
}

impl Rlimits {
    /// Applies the limits to this process, and the priority to this thread and those that it starts. A failure is
    /// ignored, since the executor also measures the job.
    pub(super) fn apply(&self) {
        let limits = [(Resource::Fsize, self.file_bytes), (Resource::Core, 0)];
        for (resource, limit) in limits.into_iter().chain(self.threads.map(|threads| (Resource::Nproc, threads))) {
            let limit = Some(getrlimit(resource).current.map_or(limit, |current| current.min(limit)));
            _ = setrlimit(resource, Rlimit { current: limit, maximum: limit });
        }
        _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT);
        _ = rustix::process::nice(NICENESS);
    }
}
