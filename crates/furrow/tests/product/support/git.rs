//! Git repositories on disk, and a host that serves them.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

/// A file that starts with `#!` becomes executable.
pub(super) fn write_files(root: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        }
    }
}

pub struct Repo {
    pub path: PathBuf,
    pub url: String,
}

impl Repo {
    pub fn create(path: &Path, url: String, files: &[(&str, &str)]) -> Self {
        fs::create_dir_all(path).unwrap();
        let repo = Self { path: path.to_owned(), url };
        repo.git(&["init", "--quiet", "--initial-branch=main"]);
        repo.commit(files);
        repo
    }

    pub fn git(&self, words: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").args([
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.invalid",
        ]);
        let output = git.args(words).current_dir(&self.path).output().unwrap();
        assert!(output.status.success(), "git {words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path.join(name)).unwrap();
    }

    /// Commits on a branch, which is created from `main` if need be, and leaves `main` checked out.
    pub fn commit_on(&self, branch: &str, files: &[(&str, &str)]) -> String {
        let is_new = self.git(&["branch", "--list", branch]).is_empty();
        self.git(&["checkout", "--quiet", if is_new { "-b" } else { "--force" }, branch]);
        let commit = self.commit(files);
        self.git(&["checkout", "--quiet", "main"]);
        commit
    }

    /// Commits a submodule without fetching it.
    pub fn add_submodule(&self, path: &str, url: &str, commit: &str) {
        fs::create_dir_all(self.path.join(path)).unwrap();
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        self.commit(&[(".gitmodules", &format!("[submodule \"{path}\"]\npath = {path}\nurl = {url}\n"))]);
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    /// Returns the commit's id.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        write_files(&self.path, files);
        self.git(&["add", "--all", "--force"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message=Change"]);
        self.head()
    }
}

/// Serves the repositories in a folder over `git://`.
pub struct GitHost {
    root: PathBuf,
    pub url: String,
    /// The connections that wait while the host is paused.
    held: Arc<Mutex<Option<Vec<OwnedFd>>>>,
}

fn serve(root: &Path, connection: OwnedFd) {
    let mut daemon = Command::new("git");
    daemon.args(["daemon", "--inetd", "--export-all", "--log-destination=none"]);
    daemon.arg(format!("--base-path={}", root.display()));
    daemon.stdin(connection.try_clone().unwrap()).stdout(connection);
    std::thread::spawn(move || daemon.status());
}

impl GitHost {
    pub fn start(root: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Self { root, url: format!("git://{}", listener.local_addr().unwrap()), held: Arc::default() };
        let (root, held) = (host.root.clone(), host.held.clone());
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten().map(OwnedFd::from) {
                match &mut *held.lock().unwrap() {
                    Some(held) => held.push(connection),
                    None => serve(&root, connection),
                }
            }
        });
        host
    }

    /// Keeps the next fetch waiting while `meanwhile` runs.
    pub async fn during_a_fetch<T>(&self, meanwhile: impl Future<Output = T>) -> T {
        self.pause();
        super::until("a fetch", async || self.held.lock().unwrap().as_ref()?.first().map(drop)).await;
        let result = meanwhile.await;
        self.resume();
        result
    }

    /// Makes the host accept connections and never answer, until it is resumed.
    pub fn pause(&self) {
        *self.held.lock().unwrap() = Some(Vec::new());
    }

    pub fn resume(&self) {
        for connection in self.held.lock().unwrap().take().unwrap() {
            serve(&self.root, connection);
        }
    }

    pub fn waiting_connections(&self) -> usize {
        self.held.lock().unwrap().as_ref().map_or(0, Vec::len)
    }

    pub fn repo(&self, name: &str, files: &[(&str, &str)]) -> Repo {
        Repo::create(&self.root.join(name), format!("{}/{name}", self.url), files)
    }
}
