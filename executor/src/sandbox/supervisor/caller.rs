//! Gives access to the arguments, memory and files of a job's thread that is waiting in a supervised system call.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{c_int, c_long};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::kernel::{self, Listener};

pub(super) struct Caller<'a> {
    pub listener: &'a Listener,
    pub id: u64,
    pub thread: u32,
    pub call: c_long,
    pub arguments: [u64; 6],
}

/// The text of `/proc/THREAD/status`.
struct Status(String);

impl Status {
    fn number(&self, name: &str, radix: u32) -> Option<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        u64::from_str_radix(value.trim(), radix).ok()
    }
}

/// A file that the job has named. It is held open so that the job cannot swap it after it has been checked.
pub(super) struct PinnedFile(OwnedFd);

impl PinnedFile {
    /// Returns a path that leads to this same file for as long as it is pinned.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Returns the file's real path, with links resolved.
    pub fn location(&self) -> Result<PathBuf> {
        fs::read_link(self.handle()).map_err(|_| Errno::NAMETOOLONG)
    }
}

impl<'a> Caller<'a> {
    pub fn new(listener: &'a Listener, call: libc::seccomp_notif) -> Self {
        Self { listener, id: call.id, thread: call.pid, call: call.data.nr.into(), arguments: call.data.args }
    }

    /// Returns an argument of type `int`. The kernel ignores the upper half of such an argument.
    pub fn int(&self, position: usize) -> c_int {
        self.arguments[position] as c_int
    }

    fn read_up_to(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        if length == 0 {
            return Ok(Vec::new());
        }
        let bytes = kernel::read_memory(self.thread, address, length)?;
        self.listener.confirm(self.id).map(|()| bytes)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        Some(self.read_up_to(address, length)?).filter(|bytes| bytes.len() == length).ok_or(Errno::FAULT)
    }

    /// Reads a structure whose fields each take 64 bits.
    pub fn read_words(&self, address: u64, count: usize) -> Result<Vec<u64>> {
        Ok(self.read(address, 8 * count)?.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
    }

    pub fn read_path(&self, address: u64) -> Result<Vec<u8>> {
        let mut path = self.read_up_to(address, libc::PATH_MAX as usize)?;
        path.truncate(path.iter().position(|&byte| byte == 0).ok_or(Errno::NAMETOOLONG)?);
        Ok(path)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.listener.confirm(self.id)?;
        kernel::write_memory(self.thread, address, bytes)
    }

    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    pub fn descriptor_link(&self, descriptor: c_int) -> PathBuf {
        self.in_proc(&format!("fd/{descriptor}"))
    }

    fn status(&self) -> Status {
        Status(String::from_utf8_lossy(&fs::read(self.in_proc("status")).unwrap_or_default()).into_owned())
    }

    pub fn is_only_thread(&self) -> bool {
        self.status().number("Threads", 10) == Some(1)
    }

    /// Whether a signal is pending for this thread. A signal for the whole process counts only for its first thread.
    pub fn has_signal(&self) -> bool {
        let status = self.status();
        let signals = |name| status.number(name, 16).unwrap_or(0);
        let shared = if status.number("Tgid", 10) == Some(self.thread.into()) { signals("ShdPnd") } else { 0 };
        (signals("SigPnd") | shared) & !signals("SigBlk") != 0
    }

    pub fn copy_descriptor(&self, descriptor: c_int) -> Result<OwnedFd> {
        let process = self.status().number("Tgid", 10).and_then(|pid| Pid::from_raw(pid as i32)).ok_or(Errno::SRCH)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        self.listener.confirm(self.id)?;
        pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }

    /// Resolves `path` as the caller would, starting at its descriptor `folder`. An empty path means that descriptor.
    pub fn pin(&self, folder: c_int, path: &[u8], follows_link: bool) -> Result<PinnedFile> {
        let own = [(&b"/proc/self/"[..], ""), (b"/proc/thread-self/", ""), (b"/dev/fd/", "fd/"), (b"/", "root/")];
        let (start, rest) = match own.iter().find_map(|(prefix, start)| Some((start, path.strip_prefix(*prefix)?))) {
            Some((start, rest)) => (self.in_proc(start), rest),
            None if folder == libc::AT_FDCWD => (self.in_proc("cwd"), path),
            None => (self.descriptor_link(folder), path),
        };
        let mut whole = start.into_os_string();
        if !rest.is_empty() {
            whole.extend([OsStr::new("/"), OsStr::from_bytes(rest)]);
        }
        let last_step = if follows_link || rest.is_empty() { OFlags::empty() } else { OFlags::NOFOLLOW };
        let file = rustix::fs::open(Path::new(&whole), OFlags::PATH | OFlags::CLOEXEC | last_step, Mode::empty())?;
        self.listener.confirm(self.id).map(|()| PinnedFile(file))
    }
}
