//! Finds a job's processes in `/proc`.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use rustix::process::{self, Pid};

/// Lists every process with its parent.
fn all() -> impl Iterator<Item = (Pid, Pid)> {
    let parse = |text: &str| Pid::from_raw(text.parse().ok()?);
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = parse(entry.file_name().to_str()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name may contain any byte, so parse from its end. The state follows it, then the parent.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        Some((pid, parse(str::from_utf8(after_name).ok()?.split(' ').nth(2)?)?))
    })
}

pub(super) fn children(parent: Pid) -> impl Iterator<Item = Pid> {
    all().filter(move |(_, its_parent)| *its_parent == parent).map(|(pid, _)| pid)
}

/// Returns the inode of the socket that a link in `/proc/PID/fd` points to.
pub(super) fn socket_inode(link: &Path) -> Option<u64> {
    fs::read_link(link).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// Returns the inodes of the sockets that this process's descendants have open. The shim adopts orphans, so no process
/// of the job is missed.
pub(super) fn sockets_of_job() -> HashSet<u64> {
    let (all, mut sockets) = (Vec::from_iter(all()), HashSet::new());
    let mut parents = vec![process::getpid()];
    let mut seen = HashSet::from([process::getpid()]);
    while let Some(parent) = parents.pop() {
        for (pid, _) in all.iter().filter(|(pid, its_parent)| *its_parent == parent && seen.insert(*pid)) {
            let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            sockets.extend(links.filter_map(|link| socket_inode(&link.path())));
            parents.push(*pid);
        }
    }
    sockets
}
