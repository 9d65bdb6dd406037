//! The executor that a server starts beside itself.
//!
//! It is a process of its own, so that it holds none of the server's secrets and its jobs outlive a server's crash.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use furrow_executor::{Config, Shutdown};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};

use crate::executor::LOCAL_SUBCOMMAND;

pub struct LocalExecutor {
    program: PathBuf,
    config: Config,
    child: Child,
    /// The executor's standard input. Closing it makes the executor finish its jobs and exit.
    _input: ChildStdin,
    /// The executor's isolation level, or the reason why it takes no jobs.
    pub description: String,
}

impl LocalExecutor {
    /// Starts the executor, and returns once it has tested its sandbox.
    pub async fn start(program: PathBuf, config: Config) -> Result<Self> {
        let mut command = Command::new(&program);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"FURROW_") && name != "FURROW_LOG" && name != "FURROW_LOG_FORMAT" {
                command.env_remove(name);
            }
        }
        // The executor gets its own process group, so that a terminal's Ctrl-C reaches it only once, through the
        // server.
        command.arg(LOCAL_SUBCOMMAND).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("Cannot start the local executor")?;
        let mut input = child.stdin.take().expect("it was piped");
        input.write_all(format!("{}\n", serde_json::to_string(&config)?).as_bytes()).await?;
        let answer = BufReader::new(child.stdout.take().expect("it was piped")).lines().next_line().await?;
        let description = answer.context("The local executor did not start. Its message is above.")?;
        Ok(Self { program, config, child, _input: input, description })
    }

    /// Restarts the executor whenever it dies. After a shutdown signal, returns when the executor's jobs have ended.
    pub async fn supervise(mut self, shutdown: &Shutdown) {
        while let Some(status) = shutdown.drain.run_until_cancelled(self.child.wait()).await {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !shutdown.drain.is_cancelled() {
                tracing::warn!("The local executor has ended ({}). Starting another.", status.unwrap_or_default());
                match Self::start(self.program.clone(), self.config.clone()).await {
                    Ok(fresh) => self = fresh,
                    Err(error) => tracing::error!("{error:#}"),
                }
            }
        }
        self.send(Signal::TERM);
        if shutdown.interrupt.run_until_cancelled(self.child.wait()).await.is_none() {
            self.send(Signal::INT);
            _ = self.child.wait().await;
        }
    }

    fn send(&self, signal: Signal) {
        if let Some(pid) = self.child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            _ = kill_process(pid, signal);
        }
    }
}
