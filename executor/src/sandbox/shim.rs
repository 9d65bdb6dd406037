//! The process between an executor and an engine. It forwards at most one interrupt, and leaves no process running.
//!
//! It outlives an executor that is killed, so that even then the engine is stopped gracefully and saves its state.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use furrow_model::protocol::Order;
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::landlock::Rules;
use super::network::Policy;
use super::processes::children;
use super::rlimits::Rlimits;
use super::supervisor;

/// The hidden subcommand that must call [`main`].
pub const SUBCOMMAND: &str = "job-shim";
/// As the argument after [`SUBCOMMAND`], this makes the shim act as a job that tests the sandbox.
pub(super) const PROBE: &str = "probe";
/// The exit code when the program never started.
pub(crate) const NOT_STARTED: u8 = 125;

/// The first line of the shim's input. Every further line is an [`Order`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// A child of the program that gets the interrupt instead, because Terragrunt would delay it for 15 seconds.
    pub engine: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// The time between the interrupt and the kill.
    pub grace: Duration,
    /// The time between the interrupt and the kill if the executor has died.
    pub orphan_grace: Duration,
    /// Whether the program's standard output goes where its errors go, and not to the shim's standard output.
    pub joins_output: bool,
    pub landlock: Option<Rules>,
    /// With `None`, the outbound guard does not apply to the job.
    pub network: Option<Policy>,
    pub rlimits: Option<Rlimits>,
}

enum Event {
    Interrupt(Duration),
    Kill,
    Exited(u8),
    AllGone,
}

/// Exits with the program's code, or 128 plus the signal that ended it.
pub fn main() -> ExitCode {
    let (events, inbox) = mpsc::channel();
    let ended = if std::env::args_os().nth(2).is_some_and(|word| word == PROBE) {
        supervisor::try_connecting().map(|()| 0)
    } else {
        start(events).map(|(program, engine)| supervise(program, engine, &inbox))
    };
    match ended {
        Ok(code) => code.into(),
        Err(error) => {
            eprintln!("Error: {error}");
            NOT_STARTED.into()
        }
    }
}

fn start(events: Sender<Event>) -> io::Result<(Pid, Option<PathBuf>)> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let Launch { program, args, engine, env, cwd, grace, orphan_grace, joins_output, landlock, network, rlimits } =
        serde_json::from_str(&line)?;
    rlimits.iter().for_each(Rlimits::apply);
    // The job runs as the same user, and could otherwise take over this process, which no seccomp filter restricts.
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    // Leave the terminal's session, because its Ctrl-C would be a second interrupt. Under bubblewrap this is done
    // already.
    _ = process::setsid();
    // Ignore these signals. When all of Furrow's processes get one, the executor acts on it, and exiting here would
    // orphan the engine.
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        signal_hook::flag::register(signal.as_raw(), std::sync::Arc::<std::sync::atomic::AtomicBool>::default())?;
    }
    process::set_child_subreaper(Some(process::getpid()))?;

    // Spawn from another thread. Landlock restricts only that thread, so this process stays out of the job's reach.
    let spawn = thread::spawn(move || {
        landlock.as_ref().map(Rules::enforce).transpose()?;
        let spawn = || {
            let stdout = if joins_output { io::stderr().into() } else { Stdio::inherit() };
            let mut command = Command::new(&program);
            let spawned =
                command.args(args).env_clear().envs(env).current_dir(cwd).stdin(Stdio::null()).stdout(stdout).spawn();
            spawned.map_err(|error| io::Error::other(format!("cannot start {}: {error}", program.display())))
        };
        match network {
            Some(policy) => supervisor::supervise(policy, landlock.as_ref(), spawn),
            None => spawn(),
        }
    });
    let program = Pid::from_child(&spawn.join().expect("spawning does not panic")?);

    let orders = events.clone();
    thread::spawn(move || {
        for line in io::stdin().lock().lines().map_while(Result::ok) {
            _ = orders.send(if line == Order::Kill.as_str() { Event::Kill } else { Event::Interrupt(grace) });
        }
        _ = orders.send(Event::Interrupt(orphan_grace));
    });
    thread::spawn(move || reap(program, &events));
    Ok((program, engine))
}

fn reap(program: Pid, events: &Sender<Event>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == program => {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                _ = events.send(Event::Exited(code.unwrap_or(255) as u8));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => break,
        }
    }
    _ = events.send(Event::AllGone);
}

fn supervise(program: Pid, engine: Option<PathBuf>, inbox: &Receiver<Event>) -> u8 {
    const SWEEP: Duration = Duration::from_millis(5);
    let (mut code, mut kill_at) = (255, None::<Instant>);
    loop {
        let timeout = kill_at.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()).max(SWEEP));
        match inbox.recv_timeout(timeout) {
            Ok(Event::Interrupt(grace)) => {
                // A second signal would make the engine quit without saving its state.
                if kill_at.is_none() {
                    let is_engine = |pid: &Pid| fs::read_link(format!("/proc/{pid}/exe")).ok() == engine;
                    let engine = engine.as_ref().and_then(|_| children(program).find(is_engine));
                    _ = process::kill_process(engine.unwrap_or(program), Signal::INT);
                }
                kill_at = kill_at.into_iter().chain([Instant::now() + grace]).min();
            }
            Ok(Event::Kill) => kill_at = Some(Instant::now()),
            Ok(Event::Exited(status)) => (code, kill_at) = (status, Some(Instant::now())),
            Ok(Event::AllGone) => return code,
            // Kill the direct children. The shim then adopts their children, and kills those in the next sweep.
            Err(_) => children(process::getpid()).for_each(|child| _ = process::kill_process(child, Signal::KILL)),
        }
    }
}
