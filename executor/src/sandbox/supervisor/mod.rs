//! Makes a job obey the outbound guard, with seccomp's user notifications.
//!
//! A filter stops each system call that names a destination, and hands it to threads of the shim. They copy the
//! arguments, check the copy, and make the call themselves on the job's socket, so nothing that the job changes after
//! the check has any effect. Under Landlock, they also check the changes to files that Landlock has no rule for.
//!
//! The supervisor runs in the shim, which outlives the executor, so an engine can still save its state after the
//! executor has died. If the shim dies, the kernel fails every supervised call.

mod caller;
mod destinations;
mod files;
mod filter;
mod kernel;
mod sockets;
mod traffic;

use std::collections::HashMap;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;

use rustix::io::Errno;

use self::caller::Caller;
use self::destinations::Destinations;
use self::kernel::{Listener, Reply};
use self::sockets::Sockets;
use super::landlock::Rules;
use super::network::Policy;

/// Identifies a send by its thread and its arguments.
type SendKey = (u32, [u64; 6]);

struct Supervisor {
    sockets: Sockets,
    destinations: Destinations,
    /// The job's own folders. This is empty without Landlock.
    writable: Vec<PathBuf>,
    /// The sends in progress, and the results of the sends whose caller was interrupted by a signal.
    sends: Mutex<HashMap<SendKey, Arc<Mutex<Option<i64>>>>>,
}

/// Runs `start` on a supervised thread. Every process that the thread starts is supervised too.
///
/// The supervisor's threads inherit the rights of the calling thread. Under Landlock, restrict that thread first, so
/// that they can do nothing for the job that Landlock forbids the job.
pub(super) fn supervise<T: Send>(
    policy: Policy,
    landlock: Option<&Rules>,
    start: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let supervisor = Arc::new(Supervisor {
        sockets: Sockets::new(),
        destinations: Destinations::new(policy, landlock.map(Rules::socket_folders)),
        writable: landlock.map(Rules::writable_folders).unwrap_or_default(),
        sends: Mutex::default(),
    });
    let filter = filter::build(supervisor.sockets.are_kept(), landlock.is_some());
    if supervisor.sockets.are_kept() {
        let supervisor = supervisor.clone();
        thread::Builder::new().spawn(move || supervisor.sockets.keep_releasing())?;
    }
    let (hand_over, installed) = mpsc::channel();
    thread::Builder::new().spawn(move || installed.recv().map(|listener| supervisor.serve(Arc::new(listener))))?;
    let filtered = || {
        // Nest the job's Landlock domain in the supervisor's. The supervisor can then inspect the job, but the job
        // cannot inspect the supervisor.
        landlock.map(Rules::enforce).transpose()?;
        let listener = Listener::install(&filter);
        _ = hand_over.send(listener.map_err(|error| io::Error::other(format!("seccomp refuses the filter: {error}")))?);
        start()
    };
    thread::scope(|scope| scope.spawn(filtered).join().expect("starting a program does not panic"))
}

/// Connects to a socket that this process owns. In a job, that succeeds only if the supervisor works.
pub(super) fn try_connecting() -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(format!("furrow-probe-{}", uuid::Uuid::new_v4()))?;
    let connected = UnixListener::bind_addr(&address).and_then(|_listener| UnixStream::connect_addr(&address));
    connected.map(drop).map_err(|error| io::Error::other(format!("a job cannot connect to its own socket: {error}")))
}

impl Supervisor {
    /// Answers each call on a thread of its own, so that a call that blocks does not delay the others.
    fn serve(self: Arc<Self>, listener: Arc<Listener>) {
        while let Some(call) = listener.receive() {
            let (supervisor, shared) = (self.clone(), listener.clone());
            if thread::Builder::new().spawn(move || supervisor.answer(&Caller::new(&shared, call))).is_err() {
                _ = listener.reply(call.id, Err(Errno::NOMEM));
            }
        }
    }

    fn answer(&self, caller: &Caller<'_>) {
        let reply = match caller.call {
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => return self.send_once(caller),
            libc::SYS_connect => self.connect(caller),
            libc::SYS_socket => self.sockets.create(caller),
            _ => files::change(caller, &self.writable),
        };
        _ = caller.listener.reply(caller.id, reply);
    }

    /// Makes a send at most once. Before Linux 5.19, a signal makes the job repeat a call that the supervisor may have
    /// made already. The repeat gets the first call's result, or the data would be sent twice.
    fn send_once(&self, caller: &Caller<'_>) {
        let sends = || self.sends.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (caller.thread, caller.arguments);
        let entry = sends().entry(key).or_default().clone();
        let mut undelivered = entry.lock().unwrap_or_else(PoisonError::into_inner);
        let reply = undelivered.take().map_or_else(|| self.send(caller), |sent| Ok(Reply::Return(sent)));
        if let (Err(_), Ok(Reply::Return(sent))) = (caller.listener.reply(caller.id, reply), reply) {
            *undelivered = Some(sent);
        }
        let mut sends = sends();
        // The map holds one reference and this thread another. A third belongs to a repeat that is waiting.
        if undelivered.is_none() && Arc::strong_count(&entry) == 2 {
            sends.remove(&key);
        }
    }
}
