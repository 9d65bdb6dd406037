//! Starts Postgres's programs as the right user and detached from the terminal, so that they stop when Furrow dies.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::process::Stdio;

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::{Child, Command};

use super::cluster::Cluster;
use super::log::Log;
use crate::Error;

/// Starts one of Postgres's programs. It and all its descendants inherit `lock`, which stays held while any of them
/// lives.
pub(super) fn spawn(
    cluster: &Cluster,
    lock: &File,
    program: &str,
    args: impl IntoIterator<Item = OsString>,
) -> Result<(Child, Log), Error> {
    let log = Log::open(&cluster.dir)?;
    let program = cluster.prefix.join("bin").join(program);
    let mut command = Command::new(&program);
    command.args(args).stdin(Stdio::piped()).stdout(log.stdio()?).stderr(log.stdio()?);
    // Clear the environment, which holds Furrow's secrets and perhaps PG* variables meant for another database.
    command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C"), ("TZ", "UTC")]).current_dir("/");
    // Use a separate process group. Ctrl-C must reach only Furrow, which needs its database while it shuts down.
    command.process_group(0);

    let ids = cluster.account.as_ref().map(|account| (account.uid, account.gid));
    if let Some((uid, gid)) = ids.filter(|_| !cluster.needs_read_capability) {
        command.uid(uid).gid(gid);
    }
    let inherited: Vec<_> = cluster.inherited_dir.iter().chain([lock]).map(AsRawFd::as_raw_fd).collect();
    #[cfg(target_os = "linux")]
    let (reader, parent) = (ids.filter(|_| cluster.needs_read_capability), rustix::process::getpid());

    // SAFETY: the closure only makes system calls, and neither allocates nor locks. The descriptors are borrowed from
    // files that outlive the `spawn` below.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(move || -> io::Result<()> {
            for &fd in &inherited {
                fcntl_setfd(BorrowedFd::borrow_raw(fd), FdFlags::empty())?;
            }
            #[cfg(target_os = "linux")]
            {
                if let Some((uid, gid)) = reader {
                    linux::switch_user_keeping_read(uid, gid)?;
                }
                // Set the parent-death signal last, because changing user clears it.
                linux::stop_on_parent_death(parent)?;
            }
            Ok(())
        });
    }
    let child = command.spawn().map_err(|cause| Error::Spawn { program, cause })?;
    Ok((child, log))
}

pub(super) fn can_grant_read_capability() -> bool {
    #[cfg(target_os = "linux")]
    return linux::can_keep_read();
    #[cfg(not(target_os = "linux"))]
    false
}

#[cfg(target_os = "linux")]
mod linux {
    use rustix::io::{Errno, Result};
    use rustix::process::{self, Gid, Pid, Signal, Uid};
    use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

    const READ: CapabilitySet = CapabilitySet::DAC_READ_SEARCH;

    pub fn can_keep_read() -> bool {
        thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(READ | CapabilitySet::SETPCAP))
    }

    /// Changes user and keeps, across `exec`, only the capability to read files and enter folders.
    pub fn switch_user_keeping_read(uid: u32, gid: u32) -> Result<()> {
        // Without this bit, changing user drops all capabilities and access(2) ignores them.
        thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
        thread::set_thread_groups(&[])?;
        thread::set_thread_gid(Gid::from_raw(gid))?;
        thread::set_thread_uid(Uid::from_raw(uid))?;
        thread::set_capabilities(None, CapabilitySets { effective: READ, permitted: READ, inheritable: READ })?;
        thread::configure_capability_in_ambient_set(READ, true)
    }

    /// Asks for a fast shutdown when the parent dies, and fails if that has happened already.
    pub fn stop_on_parent_death(parent: Pid) -> Result<()> {
        process::set_parent_process_death_signal(Some(Signal::INT))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH) }
    }
}
