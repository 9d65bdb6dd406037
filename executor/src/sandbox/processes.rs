//! Finds a job's processes in `/proc`, and what they use.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use furrow_git::walk::file_type;
use rustix::process::{self, Pid, Signal};

use crate::base::disk;

/// How the names of the engines, Terragrunt and providers begin. The kernel keeps 15 bytes of a name.
const ENGINE_NAMES: [&[u8]; 3] = [b"tofu", b"terraform", b"terragrunt"];

struct Listed {
    pid: Pid,
    parent: Pid,
    threads: u64,
    is_engine: bool,
}

fn all() -> impl Iterator<Item = Listed> {
    let parse = |text: &str| Pid::from_raw(text.parse().ok()?);
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = parse(entry.file_name().to_str()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name may contain any byte, so parse from its end. The state follows it, then the parent.
        let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split(' ');
        let name = stat.splitn(2, |&byte| byte == b'(').last()?;
        let is_engine = ENGINE_NAMES.iter().any(|start| name.starts_with(start));
        Some(Listed { pid, parent: parse(fields.nth(2)?)?, threads: fields.nth(15)?.parse().ok()?, is_engine })
    })
}

pub(super) fn children(parent: Pid) -> impl Iterator<Item = Pid> {
    all().filter(move |it| it.parent == parent).map(|it| it.pid)
}

/// The descendants of some processes at one moment, each after its parent. A shim adopts orphans, so no process of a
/// job is missed.
pub(crate) struct Descendants(Vec<Listed>);

impl Descendants {
    pub fn of(roots: &[Pid]) -> Self {
        let mut by_parent = HashMap::<Pid, Vec<Listed>>::new();
        all().for_each(|it| by_parent.entry(it.parent).or_default().push(it));
        let (mut found, mut parents) = (Vec::new(), roots.to_vec());
        while let Some(parent) = parents.pop() {
            let children = by_parent.remove(&parent).unwrap_or_default();
            parents.extend(children.iter().map(|it| it.pid));
            found.extend(children);
        }
        Self(found)
    }

    pub fn without_children_of(mut self, parents: &[Pid]) -> Self {
        self.0.retain(|it| !parents.contains(&it.parent));
        self
    }

    pub fn pids(&self) -> impl ExactSizeIterator<Item = Pid> {
        self.0.iter().map(|it| it.pid)
    }

    pub fn threads(&self) -> u64 {
        self.0.iter().map(|it| it.threads).sum()
    }

    /// The bytes in memory or swap that the kernel cannot drop. Pages of programs and other files do not count.
    ///
    /// Processes that have forked share pages. Counting those once takes longer, so it is done only above `limit`.
    pub fn memory(&self, limit: u64) -> u64 {
        let own_share = |pid| amount(pid, "smaps_rollup", ["Pss_Anon", "Pss_Shmem", "SwapPss"]);
        match self.pids().map(resident).sum::<u64>() {
            total if total <= limit => total,
            _ => self.pids().map(|pid| own_share(pid).unwrap_or_else(|| resident(pid))).sum(),
        }
    }

    /// Returns the name of the process that has the most memory, and its bytes.
    pub fn largest(&self) -> Option<(String, u64)> {
        let (pid, bytes) = self.pids().map(|pid| (pid, resident(pid))).max_by_key(|(_, bytes)| *bytes)?;
        Some((String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/comm")).ok()?).trim().to_owned(), bytes))
    }

    fn open_files(&self) -> impl Iterator<Item = fs::DirEntry> {
        self.pids().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten())
    }

    /// The bytes in files that have been deleted but are still open.
    pub fn deleted_bytes(&self) -> u64 {
        let files = self.open_files().filter_map(|link| rustix::fs::stat(link.path()).ok());
        let deleted = files.filter(|file| file_type(file).is_file() && file.st_nlink == 0);
        HashMap::<_, _>::from_iter(deleted.map(|file| (file.st_ino, disk::allocated(&file)))).values().sum()
    }

    /// Kills all but the engine, its providers and the processes that have started them. With `spare_helpers`, it also
    /// spares what those have started and still wait for, such as a program that encrypts the state.
    pub fn kill_all_but_engine(&self, spare_helpers: bool) {
        let mut spared = HashSet::new();
        for it in self.0.iter().filter(|_| spare_helpers) {
            if it.is_engine || spared.contains(&it.parent) {
                spared.insert(it.pid);
            }
        }
        for it in self.0.iter().rev() {
            if it.is_engine || spared.contains(&it.pid) {
                spared.extend([it.pid, it.parent]);
            }
        }
        self.pids().filter(|pid| !spared.contains(pid)).for_each(|pid| _ = process::kill_process(pid, Signal::KILL));
    }
}

/// Adds up these amounts in a file of `/proc/PID`, in bytes. Returns `None` if it has none of them.
fn amount(pid: Pid, file: &str, names: [&str; 3]) -> Option<u64> {
    let bytes = |line: &str| {
        let (_, kilobytes) = line.split_once(':').filter(|it| names.contains(&it.0))?;
        Some(kilobytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    };
    let text = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    String::from_utf8_lossy(&text).lines().filter_map(bytes).reduce(|sum, more| sum + more)
}

fn resident(pid: Pid) -> u64 {
    amount(pid, "status", ["RssAnon", "RssShmem", "VmSwap"]).unwrap_or(0)
}

/// Returns the inode of the socket that a link in `/proc/PID/fd` points to.
pub(super) fn socket_inode(link: &Path) -> Option<u64> {
    fs::read_link(link).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// Returns the inodes of the sockets that this process's descendants have open.
pub(super) fn sockets_of_job() -> HashSet<u64> {
    Descendants::of(&[process::getpid()]).open_files().filter_map(|link| socket_inode(&link.path())).collect()
}
