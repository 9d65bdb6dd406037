//! Starting a job's programs.
//!
//! Invariant: code in a run is untrusted, plans included. It reads the system's programs, writes its own stage, and
//! sees no other process's files or environment.

mod bubblewrap;
mod landlock;
pub mod shim;
mod view;

use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use furrow_model::protocol::{Isolation, Order};
use furrow_tools::PackageSet;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};

use self::shim::Launch;
use self::view::View;
use crate::stage::{self, Stage};
use crate::{Config, engines};

#[derive(Clone)]
enum Method {
    Bubblewrap(PathBuf),
    Landlock,
    None,
}

pub(crate) struct Sandbox {
    method: Method,
    /// This program. Found at the start, since an upgrade makes the kernel's answer useless.
    shim: PathBuf,
    visible: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
}

impl Sandbox {
    /// The best isolation that works here, or the one that the options insist on.
    pub async fn choose(config: &Config) -> io::Result<Self> {
        let options = &config.options;
        let shim = std::env::current_exe()?;
        let programs = std::env::var_os("PATH").unwrap_or_default();
        let visible = view::system_paths().chain(std::env::split_paths(&programs)).chain(options.pass_path.clone());
        let mut sandbox = Self {
            method: Method::None,
            visible: visible.chain([shim.clone()]).collect(),
            hidden: options.hide_path.iter().chain([&config.work_dir]).cloned().collect(),
            shim,
        };
        let levels = options.isolation.map_or(Isolation::ALL.to_vec(), |level| vec![level]);
        for level in levels {
            match sandbox.adopt(level, config).await {
                Ok(()) => return Ok(sandbox),
                Err(error) if options.isolation.is_none() => {
                    tracing::warn!("Isolation by {level} does not work: {error}")
                }
                Err(error) => return Err(io::Error::other(format!("Isolation by {level} does not work: {error}"))),
            }
        }
        Err(io::Error::other("No program can be started for a job. The warnings above say why."))
    }

    async fn adopt(&mut self, level: Isolation, config: &Config) -> io::Result<()> {
        self.method = match level {
            Isolation::Bubblewrap => Method::Bubblewrap(match engines::on_path("bwrap") {
                Some(bwrap) => bwrap,
                None => {
                    let prefix = config.options.toolbox().install(&PackageSet::bubblewrap()).await;
                    prefix.map_err(io::Error::other)?.join("bin/bwrap")
                }
            }),
            Isolation::Landlock => Method::Landlock,
            Isolation::None => Method::None,
        };
        let scratch = config.work_dir.join(format!("probe-{}", uuid::Uuid::new_v4()));
        let stage = Stage::scratch(scratch, &config.options.checkout_root)?;
        let said = stage.host(stage::TMP).join("output");
        let output = File::create(&said)?;
        let launch = Launch {
            program: self.shim.clone(),
            args: vec!["--version".into()],
            engine: None,
            env: Default::default(),
            cwd: "/".into(),
            grace: Duration::ZERO,
            orphan_grace: Duration::ZERO,
            landlock: None,
        };
        let code = async { self.start(&stage, &[], launch, output.try_clone()?, output).await?.wait().await }.await;
        let said = fs::read_to_string(said);
        stage.clear();
        match code? {
            0 => Ok(()),
            _ => Err(io::Error::other(said?.trim().trim_start_matches("Error: ").to_owned())),
        }
    }

    pub fn level(&self) -> Isolation {
        match self.method {
            Method::Bubblewrap(_) => Isolation::Bubblewrap,
            Method::Landlock => Isolation::Landlock,
            Method::None => Isolation::None,
        }
    }

    /// Output goes to files, since an engine dies without saving its state when the reader of a pipe does.
    pub async fn start(
        &self,
        stage: &Stage,
        also_visible: &[PathBuf],
        mut launch: Launch,
        stdout: File,
        stderr: File,
    ) -> io::Result<Process> {
        let view = View::new(self.visible.iter().chain(also_visible), &self.hidden);
        let mut command = match &self.method {
            Method::Bubblewrap(bwrap) => {
                let mut command = bubblewrap::command(bwrap, &view, stage);
                command.arg(&self.shim);
                command
            }
            Method::Landlock => {
                launch.landlock = Some(landlock::Rules::new(view, stage));
                Command::new(&self.shim)
            }
            Method::None => Command::new(&self.shim),
        };
        command.arg(shim::SUBCOMMAND).env_clear().current_dir(Path::new("/"));
        let mut child = command.stdin(std::process::Stdio::piped()).stdout(stdout).stderr(stderr).spawn()?;
        let mut process = Process { input: child.stdin.take().expect("it was piped"), child };
        process.send(&serde_json::to_string(&launch)?).await;
        Ok(process)
    }
}

/// A program with all that it starts. Dropping it interrupts the program.
pub(crate) struct Process {
    child: Child,
    input: ChildStdin,
}

impl Process {
    /// A shim that cannot hear has exited, which `wait` reports.
    async fn send(&mut self, line: &str) {
        _ = self.input.write_all(format!("{line}\n").as_bytes()).await;
    }

    pub async fn order(&mut self, order: Order) {
        self.send(order.as_str()).await;
    }

    /// The program's exit code, or 128 plus its signal, once all of its processes are gone.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let status = self.child.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }
}
