//! Gives the supervisor access to a job's sockets.
//!
//! The supervisor copies them with `pidfd_getfd` where that is allowed. The default seccomp profiles of Docker and
//! containerd forbid the call. There, the supervisor creates each socket for the job, and keeps a copy until the job
//! has closed its own.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use libc::c_int;
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use super::caller::Caller;
use super::kernel::{self, Reply};
use crate::sandbox::processes::{socket_inode, sockets_of_job};

/// How long a kept copy can hold a connection open after the job has closed it.
const RELEASE_PERIOD: Duration = Duration::from_millis(50);

struct KeptSocket {
    socket: Arc<OwnedFd>,
    /// The job's descriptor in `/proc`. While it points to the socket, there is no need to search the job's others.
    link: PathBuf,
}

pub(super) struct Sockets {
    /// The kept sockets by inode. This is `None` where `pidfd_getfd` is allowed.
    kept: Option<Mutex<HashMap<u64, KeptSocket>>>,
}

impl Sockets {
    pub fn new() -> Self {
        let copy = pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()));
        Self { kept: copy.is_err().then(Mutex::default) }
    }

    pub fn are_kept(&self) -> bool {
        self.kept.is_some()
    }

    fn lock(&self) -> Option<MutexGuard<'_, HashMap<u64, KeptSocket>>> {
        self.kept.as_ref().map(|kept| kept.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns `None` for a socket that cannot be copied and was not kept: one from `accept` or `socketpair`.
    pub fn get(&self, caller: &Caller<'_>, descriptor: c_int) -> Result<Option<Arc<OwnedFd>>> {
        let Some(kept) = self.lock() else { return Ok(Some(caller.copy_descriptor(descriptor)?.into())) };
        let inode = socket_inode(&caller.descriptor_link(descriptor)).ok_or(Errno::NOTSOCK)?;
        Ok(kept.get(&inode).map(|kept| kept.socket.clone()))
    }

    /// Answers `socket`. The filter has checked its arguments.
    pub fn create(&self, caller: &Caller<'_>) -> Result<Reply> {
        // Release closed sockets first, because the program may want to bind the new one to the same port.
        self.release_closed();
        let socket = kernel::socket(caller.int(0), caller.int(1), caller.int(2))?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        // The lock makes the job's next call wait until the socket is listed.
        let mut kept = self.lock().ok_or(Errno::NOSYS)?;
        let close_on_exec = caller.int(1) & libc::SOCK_CLOEXEC != 0;
        let descriptor = caller.listener.return_descriptor(caller.id, socket.as_fd(), close_on_exec)?;
        kept.insert(inode, KeptSocket { socket: socket.into(), link: caller.descriptor_link(descriptor as c_int) });
        Ok(Reply::Sent)
    }

    fn release_closed(&self) {
        let Some(mut kept) = self.lock() else { return };
        let mut open = None;
        kept.retain(|inode, kept| {
            socket_inode(&kept.link) == Some(*inode) || open.get_or_insert_with(sockets_of_job).contains(inode)
        });
    }

    pub fn keep_releasing(&self) -> ! {
        loop {
            std::thread::sleep(RELEASE_PERIOD);
            self.release_closed();
        }
    }
}

/// Whether the kernel may run a send that the supervisor cannot make itself.
///
/// That is safe for a stream socket, which ignores any address in the call, if the process has no other thread that
/// could swap the socket.
pub(super) fn is_safe_to_continue(caller: &Caller<'_>, descriptor: c_int) -> bool {
    let mut name = [0; 32];
    caller.is_only_thread()
        && rustix::fs::getxattr(caller.descriptor_link(descriptor), "system.sockprotoname", &mut name[..])
            .is_ok_and(|length| matches!(&name[..length], b"TCP\0" | b"TCPv6\0" | b"UNIX-STREAM\0"))
}
