//! A small file system that a test can fill.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Process, processes, toolbox, until};

/// A tmpfs in a mount namespace of its own, which lasts while this value lives.
pub struct SmallDisk {
    folder: PathBuf,
    /// A process inside the namespace.
    pid: i32,
    _holder: Process,
}

impl SmallDisk {
    /// Only the processes that are started with [`super::Launch::on`] see the disk at `folder`.
    pub async fn mount(folder: &Path, megabytes: u64) -> Self {
        fs::create_dir_all(folder).unwrap();
        let mut bwrap =
            Command::new(toolbox().install(&furrow_tools::PackageSet::bubblewrap()).await.unwrap().join("bin/bwrap"));
        bwrap.args(["--die-with-parent", "--dev-bind", "/", "/", "--size", &(megabytes * 1_000_000).to_string()]);
        bwrap.arg("--tmpfs").arg(folder).args(["sh", "-c", "echo mounted; exec cat"]);
        let mut holder = Process::start(&mut bwrap, folder.parent().unwrap());
        holder.prints("mounted").await;
        let is_child =
            |parent: Option<rustix::process::Pid>| parent.is_some_and(|it| it.as_raw_pid() as u32 == holder.pid());
        let child = until("the holder", async || processes().into_iter().find(|it| is_child(it.parent))).await;
        Self { folder: folder.to_owned(), pid: child.pid.as_raw_pid(), _holder: holder }
    }

    /// Returns the words that run a command in the disk's namespace.
    pub(super) fn enter(&self) -> Vec<OsString> {
        let pid = self.pid.to_string();
        // Bubblewrap makes a user namespace unless root runs it.
        let user = ["--user", "--preserve-credentials"].into_iter().filter(|_| !rustix::process::geteuid().is_root());
        ["nsenter", "--mount", "--target", &pid].into_iter().chain(user).map(OsString::from).collect()
    }

    /// Returns the path at which the test itself finds a file of the disk.
    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(&format!("/proc/{}/root", self.pid)).join(self.folder.strip_prefix("/").unwrap()).join(name)
    }

    pub fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(self.path("")).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    /// Takes all free space but `bytes`, as another program on the machine might.
    pub fn fill_but(&self, bytes: u64) {
        let filler = fs::File::options().create(true).append(true).open(self.path("filler")).unwrap();
        let size = || filler.metadata().unwrap().len() + self.free_bytes().saturating_sub(bytes);
        while self.free_bytes() > bytes
            && rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, size()).is_err()
        {}
    }

    pub fn free(&self) {
        fs::remove_file(self.path("filler")).unwrap();
    }
}
