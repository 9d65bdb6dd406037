//! Gives each job a cgroup, if systemd has delegated one of version 2 to this process.

use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::ids::JobId;
use rustix::process::Pid;

use super::processes::Descendants;

/// The group of Furrow's own processes. They must leave the delegated group, because the kernel lets only a group
/// without processes hand its controllers on.
const OWN: &str = "furrow";
/// The weight of Furrow's own processes when the CPUs are busy. Each job has the default of 100.
const OWN_CPU_WEIGHT: &str = "400";

pub(crate) struct Cgroups {
    delegated: PathBuf,
}

impl Cgroups {
    /// Returns `None` if no cgroup is delegated.
    pub fn set_up() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new("/sys/fs/cgroup").join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?);
        // A server starts its executor again inside the group that the first one has made.
        let delegated = if own.ends_with(OWN) { own.parent()? } else { &own };
        let is_marked = |name| rustix::fs::getxattr(delegated, name, &mut [0; 1]).is_ok();
        if !is_marked("user.delegate") && !is_marked("trusted.delegate") {
            return None;
        }
        let groups = Self { delegated: delegated.to_owned() };
        let taken = groups.take_over();
        taken.inspect_err(|error| tracing::warn!("Jobs get no cgroups in {}: {error}", delegated.display())).ok()?;
        Some(groups)
    }

    fn take_over(&self) -> io::Result<()> {
        let own = self.delegated.join(OWN);
        fs::create_dir_all(&own)?;
        // Repeat, because a process may start another before it has been moved, as Postgres does.
        for _ in 0..5 {
            for pid in fs::read_to_string(self.delegated.join("cgroup.procs"))?.lines() {
                _ = fs::write(own.join("cgroup.procs"), pid);
            }
        }
        fs::write(self.delegated.join("cgroup.subtree_control"), "+cpu +memory +pids")?;
        fs::write(own.join("cpu.weight"), OWN_CPU_WEIGHT)?;
        // Remove the groups of a crashed executor. The kernel refuses for one that has processes.
        for entry in self.delegated.read_dir()?.flatten().filter(|entry| entry.file_name() != OWN) {
            _ = fs::remove_dir(entry.path());
        }
        Ok(())
    }

    pub fn create(&self, job: JobId, memory_bytes: u64, threads: u64) -> io::Result<Cgroup> {
        let group = Cgroup(self.delegated.join(job.to_string()));
        fs::create_dir_all(&group.0)?;
        fs::write(group.0.join("memory.max"), memory_bytes.to_string())?;
        // The kernel refuses a number above the highest process id.
        fs::write(group.0.join("pids.max"), threads.min(1 << 22).to_string())?;
        Ok(group)
    }
}

/// One job's cgroup, which is removed when this value is dropped.
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// Moves in a sandbox that has no program yet. Its first process goes first, so that a child which it starts
    /// meanwhile is either inside or listed.
    pub fn admit(&self, sandbox: Pid) -> io::Result<()> {
        let admit = |pid: Pid| fs::write(self.0.join("cgroup.procs"), pid.to_string());
        admit(sandbox)?;
        Descendants::of(&[sandbox]).pids().try_for_each(admit)
    }

    fn has_event(&self, file: &str, name: &str) -> bool {
        let events = fs::read_to_string(self.0.join(file)).unwrap_or_default();
        events.lines().filter_map(|line| line.split_once(' ')).any(|(event, count)| event == name && count != "0")
    }

    pub fn has_run_out_of_memory(&self) -> bool {
        self.has_event("memory.events", "oom")
    }

    pub fn has_refused_a_process(&self) -> bool {
        self.has_event("pids.events", "max")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}
