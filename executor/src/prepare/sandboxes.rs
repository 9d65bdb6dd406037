//! Sets up the sandboxes of a job's commands while the job is busy with something else, so that no command waits for one.
//!
//! Each command has a sandbox of its own, whose processes all end with it. The executor relies on that when it reads and
//! changes the checkout between two commands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use furrow_model::ids::WorkspaceId;

use super::task::Task;
use crate::sandbox::shim::Launch;
use crate::sandbox::{EmptySandbox, Process};

const MAX_REMEMBERED_WORKSPACES: usize = 2000;

/// The engine and the providers that each workspace's last command could see. Its next job likely needs the same.
#[derive(Default)]
pub(crate) struct LastVisible(Mutex<HashMap<WorkspaceId, Vec<PathBuf>>>);

impl LastVisible {
    fn all(&self) -> MutexGuard<'_, HashMap<WorkspaceId, Vec<PathBuf>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Ready {
    sandbox: EmptySandbox,
    visible: Vec<(PathBuf, Option<u64>)>,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// The sandboxes that one job has set up ahead.
#[derive(Default)]
pub(crate) struct Sandboxes(RefCell<Vec<Ready>>);

/// Pairs each path with its inode, because the cache may have replaced a folder since a sandbox was given it.
fn identify(visible: &[PathBuf]) -> Vec<(PathBuf, Option<u64>)> {
    visible.iter().map(|path| (path.clone(), path.metadata().ok().map(|file| file.ino()))).collect()
}

fn set_up(Task { services, private_dir, dirs, .. }: Task<'_>, visible: &[PathBuf]) -> io::Result<Ready> {
    let name = uuid::Uuid::new_v4();
    let [stdout, stderr] = ["stdout", "stderr"].map(|stream| private_dir.file(&format!("{name}.{stream}")));
    let messages = File::options().create_new(true).append(true).open(&stderr)?;
    // The job's processes inherit this lock, so crash recovery can test it to see whether any of them is alive.
    messages.lock()?;
    let identities = identify(visible);
    let sandbox = services.sandbox.open(dirs, visible, File::create_new(&stdout)?, messages)?;
    Ok(Ready { sandbox, visible: identities, stdout, stderr })
}

impl Sandboxes {
    /// Sets up a sandbox like that of the workspace's last command. If it does not fit the next one, it is dropped then.
    pub fn set_up_ahead(&self, task: Task<'_>) {
        let visible = task.services.last_visible.all().get(&task.job.workspace).cloned();
        if let Some(visible) = visible.filter(|_| task.services.sandbox.is_slow_to_start()) {
            self.0.borrow_mut().extend(set_up(task, &visible));
        }
    }

    /// Starts a program that can read `visible`. Its errors go to the file `messages`, and so does its standard output
    /// unless it has a file of its own.
    pub async fn start(
        &self,
        task: Task<'_>,
        visible: Vec<PathBuf>,
        launch: Launch,
        (messages, stdout): (&Path, Option<&Path>),
    ) -> io::Result<Process> {
        let identities = identify(&visible);
        self.0.borrow_mut().retain_mut(|ready| ready.visible == identities && ready.sandbox.is_alive());
        let ready = self.0.borrow_mut().pop();
        let ready = ready.map_or_else(|| set_up(task, &visible), Ok)?;
        fs::rename(ready.stderr, messages)?;
        stdout.map(|file| fs::rename(ready.stdout, file)).transpose()?;
        {
            let mut remembered = task.services.last_visible.all();
            if remembered.len() >= MAX_REMEMBERED_WORKSPACES {
                remembered.clear();
            }
            remembered.insert(task.job.workspace, visible);
        }
        let rlimits = Some(task.limits.admit(task, ready.sandbox.pid())?);
        ready.sandbox.start(Launch { joins_output: stdout.is_none(), rlimits, ..launch }).await
    }
}
