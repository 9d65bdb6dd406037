//! Connects and sends on a job's behalf, from the supervisor's own copies of the arguments.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use libc::c_int;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::caller::Caller;
use super::destinations::{Destination, family_of};
use super::kernel::{self, Reply};
use super::sockets::is_safe_to_continue;

/// This is more than any datagram holds. On a stream, the job sees a short write and sends the rest.
const MAX_DATA_BYTES: usize = 8 << 20;
const MAX_CONTROL_BYTES: u64 = 64 << 10;
const MAX_PARTS: u64 = libc::UIO_MAXIOV as u64;
const CONTROL_HEADER: usize = size_of::<libc::cmsghdr>();
/// The kernel turns this error into `EINTR` or a restart of the call, as the signal's handler asks.
const ERESTARTSYS: i32 = 512;
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// The level, type and data of a control message.
type Control<'a> = (c_int, c_int, &'a [u8]);

fn read_address(caller: &Caller<'_>, pointer: u64, length: c_int) -> Result<Vec<u8>> {
    let length = usize::try_from(length).ok().filter(|&length| length <= size_of::<libc::sockaddr_storage>());
    caller.read(pointer, length.ok_or(Errno::INVAL)?)
}

fn split_control(mut bytes: &[u8]) -> Result<Vec<Control<'_>>> {
    let mut messages = Vec::new();
    while let Some(header) = bytes.first_chunk::<CONTROL_HEADER>() {
        let length = usize::from_ne_bytes(header.as_chunks().0[0]);
        let [level, kind] = [2, 3].map(|position| c_int::from_ne_bytes(header.as_chunks().0[position]));
        messages.push((level, kind, bytes.get(CONTROL_HEADER..length).ok_or(Errno::INVAL)?));
        bytes = bytes.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(messages)
}

fn append_control(bytes: &mut Vec<u8>, (level, kind, data): Control<'_>) {
    bytes.extend((CONTROL_HEADER + data.len()).to_ne_bytes());
    bytes.extend([level, kind].into_iter().flat_map(c_int::to_ne_bytes).chain(data.iter().copied()));
    bytes.resize(bytes.len().next_multiple_of(8), 0);
}

/// Connects, and gives up if a signal is pending for the caller. The kernel holds signals back while the job waits for
/// the supervisor, so a slow `connect` could not be interrupted otherwise.
fn connect_until_signal(caller: &Caller<'_>, socket: Arc<OwnedFd>, to: Destination) -> Result<()> {
    let (sender, outcome) = mpsc::channel();
    let connect = move || _ = sender.send(kernel::connect(socket.as_fd(), &{ to }.address));
    thread::Builder::new().spawn(connect).map_err(|_| Errno::AGAIN)?;
    let mut had_signal = false;
    loop {
        match outcome.recv_timeout(SIGNAL_PERIOD) {
            Err(RecvTimeoutError::Timeout) => caller.listener.confirm(caller.id)?,
            ended => return ended.unwrap_or(Err(Errno::IO)),
        }
        // Act only on a signal that is seen twice in a row. One seen once may have been bound for another thread.
        let has_signal = caller.has_signal();
        if std::mem::replace(&mut had_signal, has_signal) && has_signal {
            return Err(Errno::from_raw_os_error(ERESTARTSYS));
        }
    }
}

impl Supervisor {
    pub(super) fn connect(&self, caller: &Caller<'_>) -> Result<Reply> {
        let socket = self.sockets.get(caller, caller.int(0))?.ok_or(Errno::ISCONN)?;
        let mut address = read_address(caller, caller.arguments[1], caller.int(2))?;
        if family_of(&address) == Some(libc::AF_UNSPEC) {
            // Connecting to AF_UNSPEC disconnects the socket, so there is no destination to check.
            address.fill(0);
            return kernel::connect(socket.as_fd(), &address).map(|()| Reply::Return(0));
        }
        let to = self.destinations.check(caller, kernel::family(socket.as_fd())?, address)?;
        if rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK) {
            kernel::connect(socket.as_fd(), &to.address)?;
        } else {
            connect_until_signal(caller, socket, to)?;
        }
        Ok(Reply::Return(0))
    }

    /// Answers `sendto`, `sendmsg` and `sendmmsg`.
    pub(super) fn send(&self, caller: &Caller<'_>) -> Result<Reply> {
        let [_, pointer, length, _, address, _] = caller.arguments;
        if self.sockets.are_kept() && is_safe_to_continue(caller, caller.int(0)) {
            return Ok(Reply::Continue);
        }
        let socket = self.sockets.get(caller, caller.int(0))?.ok_or_else(|| self.refuse_unchecked_send())?;
        let sent = match caller.call {
            libc::SYS_sendto => {
                let to = self.destination(caller, &socket, address, caller.int(5))?;
                let data = caller.read(pointer, MAX_DATA_BYTES.min(length as usize))?;
                kernel::send(socket.as_fd(), &to.address, &data, &[], caller.int(3))
            }
            libc::SYS_sendmsg => self.send_message(caller, &socket, pointer, caller.int(2)).map(|(sent, _)| sent),
            _ => self.send_messages(caller, &socket),
        };
        sent.map(Reply::Return)
    }

    fn refuse_unchecked_send(&self) -> Errno {
        self.destinations.report(
            "Furrow refused a sendmsg call that it cannot check, because this container forbids pidfd_getfd. \
             Allow that call in the container's seccomp profile, or start the executor with --job-network host."
                .into(),
        );
        Errno::PERM
    }

    fn destination(&self, caller: &Caller<'_>, socket: &OwnedFd, pointer: u64, length: c_int) -> Result<Destination> {
        if pointer == 0 || length == 0 {
            return Ok(Destination::default());
        }
        self.destinations.check(caller, kernel::family(socket.as_fd())?, read_address(caller, pointer, length)?)
    }

    /// Answers `sendmmsg`, and returns how many messages were sent. As in the kernel, it fails only if none was.
    fn send_messages(&self, caller: &Caller<'_>, socket: &OwnedFd) -> Result<i64> {
        let mut count = 0;
        while count < MAX_PARTS.min((caller.int(2) as u32).into()) {
            let header = caller.arguments[1].wrapping_add(count * size_of::<libc::mmsghdr>() as u64);
            let length_field = header.wrapping_add(size_of::<libc::msghdr>() as u64);
            let (sent, is_whole) = match self.send_message(caller, socket, header, caller.int(3)) {
                Err(_) if count > 0 => break,
                sent => sent?,
            };
            caller.write(length_field, &(sent as u32).to_ne_bytes())?;
            count += 1;
            if !is_whole {
                break;
            }
        }
        Ok(count as i64)
    }

    /// `header` points to a `msghdr`. Returns how many bytes were sent, and whether that was all of them.
    fn send_message(&self, caller: &Caller<'_>, socket: &OwnedFd, header: u64, flags: c_int) -> Result<(i64, bool)> {
        let [address, address_length, parts, part_count, control, control_length] = caller.read_words(header, 6)?[..]
        else {
            return Err(Errno::FAULT);
        };
        if part_count > MAX_PARTS || control_length > MAX_CONTROL_BYTES {
            return Err(Errno::MSGSIZE);
        }
        let to = self.destination(caller, socket, address, address_length as c_int)?;
        let (mut data, mut total) = (Vec::new(), 0u64);
        for &[start, length] in caller.read_words(parts, 2 * part_count as usize)?.as_chunks().0 {
            data.extend(caller.read(start, (MAX_DATA_BYTES - data.len()).min(length as usize))?);
            total = total.saturating_add(length);
        }
        let (control, _passed) = self.translate_control(caller, &caller.read(control, control_length as usize)?)?;
        let sent = kernel::send(socket.as_fd(), &to.address, &data, &control, flags)?;
        Ok((sent, sent as u64 == total))
    }

    /// Rewrites control messages for this process. Returns them with the descriptors that they pass.
    fn translate_control(&self, caller: &Caller<'_>, control: &[u8]) -> Result<(Vec<u8>, Vec<OwnedFd>)> {
        let (mut translated, mut passed) = (Vec::new(), Vec::new());
        for (level, kind, data) in split_control(control)? {
            match (level, kind) {
                // Descriptors cannot be copied here, and the unchanged numbers would name the supervisor's own.
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) if self.sockets.are_kept() => {
                    return Err(self.refuse_unchecked_send());
                }
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                    let mut numbers = Vec::new();
                    for &number in data.as_chunks().0 {
                        let copy = caller.copy_descriptor(c_int::from_ne_bytes(number))?;
                        numbers.extend(copy.as_raw_fd().to_ne_bytes());
                        passed.push(copy);
                    }
                    append_control(&mut translated, (level, kind, &numbers));
                }
                // Drop these, because the kernel would refuse the job's process id. It adds the sender's own
                // credentials if the receiver asks for them.
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {}
                // These route the packet through another address.
                (libc::IPPROTO_IP, libc::IP_RETOPTS)
                | (libc::IPPROTO_IPV6, libc::IPV6_RTHDR | libc::IPV6_2292RTHDR) => {
                    return Err(Errno::PERM);
                }
                _ => append_control(&mut translated, (level, kind, data)),
            }
        }
        Ok((translated, passed))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded_proptest_config())]

        #[test]
        fn control_messages_are_read_back_or_refused(messages: Vec<(c_int, c_int, Vec<u8>)>, length: usize) {
            let messages = Vec::from_iter(messages.iter().map(|(level, kind, data)| (*level, *kind, &data[..])));
            let mut bytes = Vec::new();
            messages.iter().for_each(|&message| append_control(&mut bytes, message));
            prop_assert_eq!(split_control(&bytes), Ok(messages));
            for wrong in [length % CONTROL_HEADER, length.max(CONTROL_HEADER + 1)] {
                let last = [&bytes[..], &wrong.to_ne_bytes(), &[0; 8]].concat();
                prop_assert_eq!(split_control(&last), Err(Errno::INVAL));
            }
        }
    }
}
