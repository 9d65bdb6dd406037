//! Safe wrappers for the system calls that the supervisor needs and rustix does not offer.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

use libc::{c_int, c_void};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};

fn checked(returned: i64) -> Result<i64> {
    if returned < 0 {
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(returned)
    }
}

/// How a notified system call ends.
#[derive(Clone, Copy)]
pub(super) enum Reply {
    Return(i64),
    /// The kernel runs the call. The job may have changed its memory and descriptors since they were checked.
    Continue,
    /// The call has ended already, as part of [`Listener::return_descriptor`].
    Sent,
}

/// Receives the calls that a seccomp filter hands over. Once it is closed, they all fail with `ENOSYS`.
pub(super) struct Listener(OwnedFd);

impl Listener {
    /// Installs the filter on the calling thread and on everything that it starts.
    pub fn install(filter: &[libc::sock_filter]) -> Result<Self> {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        let install = |more: libc::c_ulong| {
            // Without SPEC_ALLOW, kernels before 5.16 slow down every filtered process.
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW | more;
            // SAFETY: the kernel only reads the program, which outlives the call.
            checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
        };
        // With this flag, which came in Linux 5.19, a signal cannot restart a call that is being made for the job.
        let listener = match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::INVAL) => install(0),
            installed => installed,
        }?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(listener as c_int) }))
    }

    /// # Safety
    /// `T` must be the type that `request` takes.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i64> {
        // SAFETY: the caller has matched the argument to the request.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) }.into())
    }

    /// Waits for the next call. Returns `None` when the job has no process left.
    pub fn receive(&self) -> Option<libc::seccomp_notif> {
        loop {
            let mut poll = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the pointer is to one `pollfd`.
            retry_on_intr(|| checked(unsafe { libc::poll(&mut poll, 1, -1) }.into())).ok()?;
            if poll.revents & libc::POLLHUP != 0 {
                return None;
            }
            // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
            let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
            // SAFETY: this request takes a `seccomp_notif`.
            match unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } {
                Ok(_) => return Some(call),
                // A signal has interrupted this thread or the caller, so wait for the next call.
                Err(Errno::INTR | Errno::NOENT) => {}
                Err(_) => return None,
            }
        }
    }

    /// Fails if the caller has stopped waiting, because its process id may then belong to another process.
    pub fn confirm(&self, mut id: u64) -> Result<()> {
        // SAFETY: this request takes a `u64`.
        retry_on_intr(|| unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }).map(drop)
    }

    pub fn reply(&self, id: u64, reply: Result<Reply>) -> Result<()> {
        let (val, error, flags) = match reply {
            Ok(Reply::Return(value)) => (value, 0, 0),
            Ok(Reply::Continue) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::Sent) => return Ok(()),
            Err(errno) => (0, -errno.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp { id, val, error, flags };
        // SAFETY: this request takes a `seccomp_notif_resp`.
        retry_on_intr(|| unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }).map(drop)
    }

    /// Gives the caller a copy of `file`, and ends its call with the copy's number.
    pub fn return_descriptor(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool) -> Result<i64> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request takes a `seccomp_notif_addfd`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }
}

fn span(start: *const u8, length: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut().cast(), iov_len: length }
}

/// Opens a thread's memory as a file. That is slower than `process_vm_readv` and `process_vm_writev`, but containerd's
/// default seccomp profile forbids those before its version 1.7.
fn memory_file(thread: u32, access: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(format!("/proc/{thread}/mem"), access | OFlags::CLOEXEC, Mode::empty())
}

/// Returns fewer bytes than `length` if the rest is not mapped.
pub(super) fn read_memory(thread: u32, address: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let (local, remote) = (span(bytes.as_mut_ptr(), length), span(address as *const u8, length));
    // SAFETY: the kernel writes at most `length` bytes into `bytes`. The other address is not in this process.
    let read = match checked(unsafe { libc::process_vm_readv(thread as i32, &local, 1, &remote, 1, 0) } as i64) {
        Err(Errno::PERM) => rustix::io::pread(memory_file(thread, OFlags::RDONLY)?, &mut bytes[..], address)
            .map_err(|_| Errno::FAULT)?,
        read => read? as usize,
    };
    bytes.truncate(read);
    Ok(bytes)
}

pub(super) fn write_memory(thread: u32, address: u64, bytes: &[u8]) -> Result<()> {
    let (local, remote) = (span(bytes.as_ptr(), bytes.len()), span(address as *const u8, bytes.len()));
    // SAFETY: the kernel only reads `bytes`. The other address is not in this process.
    match checked(unsafe { libc::process_vm_writev(thread as i32, &local, 1, &remote, 1, 0) } as i64) {
        Err(Errno::PERM) => rustix::io::pwrite(memory_file(thread, OFlags::WRONLY)?, bytes, address).map(drop),
        written => written.map(drop),
    }
}

pub(super) fn socket(family: c_int, kind: c_int, protocol: c_int) -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let socket = checked(unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol) }.into())?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(socket as c_int) })
}

pub(super) fn family(socket: BorrowedFd<'_>) -> Result<c_int> {
    let (mut family, mut length) = (0 as c_int, size_of::<c_int>() as libc::socklen_t);
    let target = std::ptr::from_mut(&mut family).cast::<c_void>();
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `family`.
    checked(
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_DOMAIN, target, &mut length) }.into(),
    )?;
    Ok(family)
}

pub(super) fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel only copies the bytes of `address`.
    checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }.into())
        .map(drop)
}

/// `address` and `control` may be empty.
pub(super) fn send(socket: BorrowedFd<'_>, address: &[u8], data: &[u8], control: &[u8], flags: c_int) -> Result<i64> {
    let pointer = |bytes: &[u8]| if bytes.is_empty() { std::ptr::null_mut() } else { bytes.as_ptr().cast_mut().cast() };
    let mut data = span(data.as_ptr(), data.len());
    // SAFETY: the structure holds only integers and pointers, for which zero is valid.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_name, message.msg_namelen) = (pointer(address), address.len() as _);
    (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
    (message.msg_control, message.msg_controllen) = (pointer(control), control.len() as _);
    // With MSG_ZEROCOPY, the kernel would go on reading the buffer after it has been freed.
    let flags = flags & !libc::MSG_ZEROCOPY | libc::MSG_NOSIGNAL;
    // SAFETY: the kernel only copies from the three buffers, which outlive the call.
    checked(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, flags) } as i64)
}
