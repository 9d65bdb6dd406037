//! How much of an executor's machine one job may use.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Below this, not even an engine without providers could run.
pub const LOWEST: u32 = 100;

/// In a pool's limits, 0 leaves that limit to each executor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct JobLimits {
    pub memory_mb: u32,
    /// What the job's commands may write. The checkout does not count.
    pub disk_mb: u32,
    pub processes: u32,
}

impl JobLimits {
    /// Takes each limit that is 0 from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        let pick = |own, default| if own == 0 { default } else { own };
        Self {
            memory_mb: pick(self.memory_mb, defaults.memory_mb),
            disk_mb: pick(self.disk_mb, defaults.disk_mb),
            processes: pick(self.processes, defaults.processes),
        }
    }

    pub fn memory_bytes(self) -> u64 {
        u64::from(self.memory_mb) * 1_000_000
    }

    pub fn disk_bytes(self) -> u64 {
        u64::from(self.disk_mb) * 1_000_000
    }
}

/// Formats a size, such as `500 MB` or `1.5 GB`.
pub fn size(megabytes: u32) -> String {
    if megabytes < 1000 { format!("{megabytes} MB") } else { format!("{} GB", f64::from(megabytes / 100) / 10.0) }
}

impl fmt::Display for JobLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of memory, {} of disk, {} processes", size(self.memory_mb), size(self.disk_mb), self.processes)
    }
}

/// An executor's own limits, which hold where its pool sets none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExecutorLimits {
    pub limits: JobLimits,
    /// Whether each job has a cgroup, which also holds it between two of the executor's measurements.
    pub has_cgroups: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_replaces_only_the_limits_that_it_sets() {
        let own = JobLimits { memory_mb: 12_345, disk_mb: 20_000, processes: 4096 };
        let limits = JobLimits { disk_mb: 500, ..JobLimits::default() }.or(own);
        assert_eq!(limits.to_string(), "12.3 GB of memory, 500 MB of disk, 4096 processes");
    }
}
