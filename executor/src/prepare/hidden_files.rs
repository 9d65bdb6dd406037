//! Lets code that looks at its own folder see the files as they were committed.
//!
//! The engine needs two things there that a clone does not have: the override file that names Furrow's backend, and the
//! launchers' hashes in the lock file. It reads both before it evaluates any code, so they are taken away in between.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use furrow_model::code::configuration::is_configuration;
use furrow_model::code::providers::{LOCK_FILE, remove_hashes};
use rustix::fs::AtFlags;

use super::commands::Env;
use super::providers::LOCK_FILE_VARIABLE;
use super::task::Task;
use super::{backend, module};
use crate::base::dirs::{self, JobDirs};

/// The file by which a plan tells its apply that the code may look at its folder.
const MARKER: &str = "looks-at-files";
/// The words with which code lists or reads its folder, or starts a program that can.
const SIGNS: [&str; 5] = ["fileset", LOCK_FILE, "archive_file", "\"external\"", "local-exec"];
const PLAIN_LOCK_FILE: &str = ".terraform/lock-without-launchers";

/// Searches the code for a way to see the root module's files, and records the answer for [`HiddenFiles::prepare`]. Most
/// code has none, and then runs with the files in place.
pub(crate) fn check_code(dirs: &JobDirs, root: &Path) -> io::Result<()> {
    let folders = module::fetched(dirs, root).into_iter().map(|folder| root.join(folder));
    let has_sign =
        |path: PathBuf| module::read_text(dirs, &path).is_some_and(|text| SIGNS.iter().any(|it| text.contains(it)));
    let files_of = |folder: PathBuf| {
        module::names(dirs, &folder)
            .into_iter()
            .filter(|name| is_configuration(name))
            .map(move |name| folder.join(name))
    };
    let marker = dirs.host(dirs::PLAN).join(MARKER);
    if marker.symlink_metadata().is_err() && folders.flat_map(files_of).any(has_sign) {
        File::create_new(marker)?;
    }
    Ok(())
}

/// A lease makes another process's `open` of the file wait until this process has released it.
struct Lease(File);

#[expect(unsafe_code, reason = "rustix has no call for leases")]
impl Lease {
    fn control(&self, command: libc::c_int, argument: libc::c_int) -> libc::c_int {
        // SAFETY: The descriptor is open, and these commands take an integer and touch no memory.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }

    /// Returns `None` on a file system that has no leases.
    fn take(file: File) -> Option<Self> {
        const F_SETSIG: libc::c_int = 10;
        let lease = Self(file);
        // The kernel signals a lease's holder. The default signal would end the executor, and SIGURG is ignored.
        let is_taken =
            lease.control(F_SETSIG, libc::SIGURG) == 0 && lease.control(libc::F_SETLEASE, libc::F_WRLCK) == 0;
        is_taken.then_some(lease)
    }

    async fn wait_for_opener(&self) {
        while self.control(libc::F_GETLEASE, 0) == libc::F_WRLCK {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }
}

/// The files that are hidden while one command runs. Create it and restore it while no process of the job runs.
pub(crate) struct HiddenFiles<'a> {
    dirs: &'a JobDirs,
    root: PathBuf,
    /// The root module's folder. It is held open, because the running job could put a link in its place.
    folder: File,
    override_file: Option<(String, String)>,
    lock_file: Option<String>,
    lease: Option<Lease>,
}

impl<'a> HiddenFiles<'a> {
    /// Returns `None` if there is no need to hide anything. Adds to `env` what the launchers need.
    pub fn prepare(task: Task<'a>, root: &Path, launcher_hashes: &[String], env: &mut Env) -> io::Result<Option<Self>> {
        let Task { job, dirs, .. } = task;
        // Terragrunt runs the engine among files that it has generated, so no code can expect those of the commit.
        if job.spec.terragrunt || dirs.open(dirs::PLAN, MARKER).is_none() {
            return Ok(None);
        }
        let override_file = backend::override_file(job, dirs, root)
            .and_then(|name| module::read_text(dirs, &root.join(&name)).map(|text| (name, text)));
        let lock_file = module::read_text(dirs, &root.join(LOCK_FILE)).filter(|_| !launcher_hashes.is_empty());
        if let Some(plain) = lock_file.as_ref().and_then(|text| remove_hashes(text, launcher_hashes)) {
            replace(dirs, &root.join(PLAIN_LOCK_FILE), &plain)?;
            env.insert(LOCK_FILE_VARIABLE.into(), PLAIN_LOCK_FILE.into());
        }
        let folder = File::open(dirs.confined(root)?)?;
        Ok(Some(Self { dirs, root: root.to_owned(), folder, override_file, lock_file, lease: None }))
    }

    /// For an apply, which takes its backend from the saved plan.
    pub fn remove_override_file(&self) {
        if let Some((name, _)) = &self.override_file {
            _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }

    /// For a plan. The engine reads the code's backend, and then opens the backend that `init` has stored to compare the
    /// two. A lease holds it up there.
    pub fn watch_stored_backend(&mut self) {
        let stored = self.dirs.confined_file(self.root.join(backend::STORED_BACKEND));
        self.lease = stored.filter(|_| self.override_file.is_some()).and_then(|it| Lease::take(File::open(it).ok()?));
    }

    /// Runs beside the engine, and never returns.
    pub async fn remove_override_file_once_read(&mut self) -> std::convert::Infallible {
        if let Some(lease) = self.lease.take() {
            lease.wait_for_opener().await;
            self.remove_override_file();
        }
        std::future::pending().await
    }

    /// Puts the files back for the commands that follow.
    pub fn restore(self) -> io::Result<()> {
        let lock_file = self.lock_file.map(|text| (LOCK_FILE.to_owned(), text));
        let mut files = self.override_file.into_iter().chain(lock_file);
        files.try_for_each(|(name, text)| replace(self.dirs, &self.root.join(name), &text))
    }
}

/// Writes a file of the checkout without following a link in its place.
pub(crate) fn replace(dirs: &JobDirs, path: &Path, text: &str) -> io::Result<()> {
    let file = dirs.confined(path.parent().unwrap_or(path))?.join(path.file_name().unwrap_or_default());
    _ = fs::remove_file(&file);
    File::create_new(file)?.write_all(text.as_bytes())
}
