//! Starts a job's programs in a sandbox.
//!
//! Invariant: code in a run is untrusted, plans included. It can read the system's programs and write to its own
//! directories, and it sees no other process's files or environment. Its connections obey the outbound guard.

mod bubblewrap;
pub(crate) mod cgroups;
mod landlock;
mod network;
pub(crate) mod processes;
pub(crate) mod rlimits;
pub mod shim;
mod supervisor;
mod view;

use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use furrow_model::protocol::{Isolation, Order};
use furrow_tools::PackageSet;
use rustix::process::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};

use self::network::Policy;
use self::shim::Launch;
use self::view::FileView;
use crate::base::dirs::{self, JobDirs};
use crate::base::options::{Config, JobNetwork};
use crate::base::programs;

enum Method {
    Bubblewrap(PathBuf),
    Landlock,
    None,
}

/// Why one level of isolation does not work on this machine.
pub struct IsolationFailure {
    pub level: Isolation,
    /// Whether the level itself works, and only the outbound guard cannot be enforced in it.
    pub is_about_guard: bool,
    cause: String,
}

impl std::fmt::Display for IsolationFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { level, is_about_guard, cause } = self;
        let cause = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].trim_end_matches('.');
        if *is_about_guard {
            write!(f, "The outbound guard cannot be enforced with isolation {level}: {cause}.")
        } else {
            write!(f, "Isolation by {level} does not work: {cause}.")
        }
    }
}

const MAX_CAUSE_BYTES: usize = 600;

/// Returns the advice to give when no isolation level works.
pub fn isolation_advice(refusals: &[IsolationFailure]) -> &'static str {
    if refusals.iter().any(|refusal| refusal.is_about_guard) {
        "The guard needs Linux 5.14 or later, with kernel.yama.ptrace_scope at 0 or 1. To let jobs reach all that the \
         machine reaches, its cloud role included, give --job-network host."
    } else {
        "Allow user namespaces for bubblewrap, or turn on Landlock. To run jobs without a sandbox, where any plan can \
         read all of the executor's files, give --isolation none."
    }
}

pub(crate) struct Sandbox {
    /// This is empty until a level has been found to work. No program of a job starts before that.
    method: OnceLock<Method>,
    /// This is `None` with `--job-network host`.
    network: Option<Policy>,
    /// The path of this program. It is looked up at start-up, because the lookup breaks once an upgrade replaces the
    /// file.
    shim: PathBuf,
    visible: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

impl Sandbox {
    pub fn new(config: &Config) -> io::Result<Self> {
        let options = &config.options;
        let shim = std::env::current_exe()?;
        let programs = std::env::var_os("PATH").unwrap_or_default();
        let visible = view::system_paths().chain(std::env::split_paths(&programs)).chain(options.pass_path.clone());
        let passed = options.pass_env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        Ok(Self {
            method: OnceLock::new(),
            network: (options.job_network == JobNetwork::Guarded)
                .then(|| Policy::new(options.guard(), &config.address, passed)),
            visible: visible.chain([shim.clone()]).collect(),
            hidden: options.hide_path.iter().chain([&config.work_dir]).cloned().collect(),
            shim,
        })
    }

    /// Chooses the best level that works here, or the level that the options require. Returns the levels that failed.
    pub async fn choose(&self, config: &Config) -> Vec<IsolationFailure> {
        let levels = config.options.isolation.map_or(vec![Isolation::Bubblewrap, Isolation::Landlock], |it| vec![it]);
        let mut refusals = Vec::new();
        for level in levels {
            match self.try_level(level, config).await {
                Ok(method) => {
                    _ = self.method.set(method);
                    break;
                }
                Err(refusal) => refusals.push(refusal),
            }
        }
        refusals
    }

    async fn try_level(&self, level: Isolation, config: &Config) -> Result<Method, IsolationFailure> {
        let refusal = |cause: String, is_about_guard| IsolationFailure { level, is_about_guard, cause };
        let method = match level {
            Isolation::Bubblewrap => Method::Bubblewrap(match programs::on_path("bwrap") {
                Some(bwrap) => bwrap,
                None => {
                    let prefix = config.options.toolbox().install(&PackageSet::bubblewrap()).await;
                    prefix.map_err(|error| refusal(error.to_string(), false))?.join("bin/bwrap")
                }
            }),
            Isolation::Landlock => Method::Landlock,
            Isolation::None => Method::None,
        };
        let Err(error) = self.probe(&method, self.network.clone(), config).await else { return Ok(method) };
        let is_about_guard = self.network.is_some() && self.probe(&method, None, config).await.is_ok();
        Err(refusal(error.to_string(), is_about_guard))
    }

    async fn probe(&self, method: &Method, network: Option<Policy>, config: &Config) -> io::Result<()> {
        let scratch = config.work_dir.join(format!("probe-{}", uuid::Uuid::new_v4()));
        let dirs = JobDirs::scratch(scratch, &config.options.checkout_root)?;
        let printed = dirs.host(dirs::TMP).join("output");
        let output = File::create(&printed)?;
        let launch = Launch {
            program: self.shim.clone(),
            args: vec![shim::SUBCOMMAND.into(), shim::PROBE.into()],
            engine: None,
            env: Default::default(),
            cwd: "/".into(),
            grace: Duration::ZERO,
            orphan_grace: Duration::ZERO,
            joins_output: false,
            landlock: None,
            network: None,
            rlimits: None,
        };
        let run = async {
            let sandbox = self.spawn(method, network, &dirs, &[], [output.try_clone()?, output])?;
            sandbox.start(launch).await?.wait().await
        };
        let code = run.await;
        let printed = fs::read_to_string(printed);
        dirs.remove();
        match (code?, printed?.trim().trim_start_matches("Error: ")) {
            (0, _) => Ok(()),
            (code, "") => Err(io::Error::other(format!("it exits with code {code}"))),
            (_, printed) => Err(io::Error::other(printed)),
        }
    }

    /// The path of this program, which every job can run.
    pub fn own_program(&self) -> &Path {
        &self.shim
    }

    pub fn is_ready(&self) -> bool {
        self.method.get().is_some()
    }

    pub fn level(&self) -> Isolation {
        match self.method.get() {
            Some(Method::Bubblewrap(_)) => Isolation::Bubblewrap,
            Some(Method::Landlock) => Isolation::Landlock,
            Some(Method::None) | None => Isolation::None,
        }
    }

    /// Describes the sandbox for the start-up message and the top of each log.
    pub fn describe(&self) -> String {
        format!("isolation: {}{}", self.level(), if self.network.is_none() { ", network: host" } else { "" })
    }

    /// Whether setting up a sandbox takes long enough to be worth doing ahead.
    pub fn is_slow_to_start(&self) -> bool {
        self.level() == Isolation::Bubblewrap
    }

    /// Sets up a sandbox, which then waits to be given its program. The output goes to files, because an engine that
    /// writes to a pipe would die without saving its state if the executor died.
    pub fn open(
        &self,
        dirs: &JobDirs,
        also_visible: &[PathBuf],
        stdout: File,
        stderr: File,
    ) -> io::Result<EmptySandbox> {
        let method = self.method.get().ok_or_else(|| io::Error::other("the executor has no sandbox"))?;
        self.spawn(method, self.network.clone(), dirs, also_visible, [stdout, stderr])
    }

    fn spawn(
        &self,
        method: &Method,
        network: Option<Policy>,
        dirs: &JobDirs,
        also_visible: &[PathBuf],
        [stdout, stderr]: [File; 2],
    ) -> io::Result<EmptySandbox> {
        let view = FileView::new(self.visible.iter().chain(also_visible), &self.hidden);
        let (mut command, landlock) = match method {
            Method::Bubblewrap(bwrap) => {
                let mut command = bubblewrap::command(bwrap, &view, dirs);
                command.arg(&self.shim);
                (command, None)
            }
            Method::Landlock => (Command::new(&self.shim), Some(landlock::Rules::new(view, dirs))),
            Method::None => (Command::new(&self.shim), None),
        };
        command.arg(shim::SUBCOMMAND).env_clear().current_dir(Path::new("/"));
        let mut child = command.stdin(std::process::Stdio::piped()).stdout(stdout).stderr(stderr).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).map(Arc::new);
        let process = Process { input: child.stdin.take().expect("it was piped"), child, pid };
        Ok(EmptySandbox { process, landlock, network })
    }
}

/// A sandbox that has no program yet. Dropping this value ends it.
pub(crate) struct EmptySandbox {
    process: Process,
    landlock: Option<landlock::Rules>,
    network: Option<Policy>,
}

impl EmptySandbox {
    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.child.try_wait(), Ok(None))
    }

    /// The id of the sandbox's first process. It is gone once that has ended, since another process may then get it.
    pub fn pid(&self) -> Weak<Pid> {
        self.process.pid.as_ref().map(Arc::downgrade).unwrap_or_default()
    }

    pub async fn start(self, launch: Launch) -> io::Result<Process> {
        let Self { mut process, landlock, network } = self;
        process.send(&serde_json::to_string(&Launch { landlock, network, ..launch })?).await;
        Ok(process)
    }
}

/// A running program and everything that it starts. Dropping this value interrupts the program.
pub(crate) struct Process {
    child: Child,
    input: ChildStdin,
    pid: Option<Arc<Pid>>,
}

impl Process {
    /// Ignores a failed write. It means that the shim has exited, which `wait` reports.
    async fn send(&mut self, line: &str) {
        _ = self.input.write_all(format!("{line}\n").as_bytes()).await;
    }

    pub async fn order(&mut self, order: Order) {
        self.send(order.as_str()).await;
    }

    /// Waits until all of the program's processes are gone. Returns its exit code, or 128 plus its signal.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let status = self.child.wait().await?;
        self.pid = None;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }
}
