//! Programs that run in the background.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::until;

pub struct Listed {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub command: String,
}

pub fn processes() -> Vec<Listed> {
    let describe = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
        let command = fs::read_to_string(entry.path().join("cmdline")).ok()?.replace('\0', " ").trim().to_owned();
        Some(Listed {
            pid: Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?,
            parent: Pid::from_raw(parent),
            command,
        })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

/// A program in the background, with its output in a file. It is stopped when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, folder: &Path) -> Self {
        let log = tempfile::Builder::new().suffix(".log").tempfile_in(folder).unwrap().keep().unwrap().1;
        let output = File::options().append(true).open(&log).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        Self { child, log }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits for a line of output that contains `start`, and returns the rest of that line.
    pub async fn prints(&mut self, start: &str) -> String {
        until(start, async || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let output = self.output();
            let rest = output.split_once(start).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !has_ended, "it ended without printing {start:?}:\n{output}");
            rest.map(|(line, _)| line.trim().to_owned())
        })
        .await
    }

    pub fn type_in(&mut self, text: &str) {
        std::io::Write::write_all(self.child.stdin.as_mut().unwrap(), text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Kills the whole process tree, as if its machine had died. All are frozen first, so that none reacts to another's
    /// end.
    pub fn kill_with_descendants(&self) {
        let mut doomed = vec![Pid::from_child(&self.child)];
        let mut frozen = 0;
        while frozen < doomed.len() {
            doomed[frozen..].iter().for_each(|&pid| _ = kill_process(pid, Signal::STOP));
            frozen = doomed.len();
            let children =
                processes().into_iter().filter(|it| it.parent.is_some_and(|parent| doomed.contains(&parent)));
            doomed.extend(children.map(|it| it.pid).filter(|pid| !doomed.contains(pid)).collect::<Vec<_>>());
        }
        doomed.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }

    pub async fn ended(&mut self) -> ExitStatus {
        until("a process to end", async || self.child.try_wait().unwrap()).await
    }

    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.ended().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(Signal::CONT);
            self.signal(Signal::INT);
            for _ in 0..1500 {
                if self.child.try_wait().is_ok_and(|status| status.is_none()) {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            _ = (self.child.kill(), self.child.wait());
        }
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.output());
        }
    }
}

/// Crashes the embedded Postgres that runs in `folder`.
pub fn kill_postgres(folder: &Path) {
    let file = fs::read_to_string(folder.join("cluster/postmaster.pid")).unwrap();
    kill_process(Pid::from_raw(file.lines().next().unwrap().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}
