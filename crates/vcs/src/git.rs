//! Running `git` without the settings and credentials of whoever started Furrow.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

/// `filter.lfs.required` turns a missing git-lfs into an error, where git would leave pointer files.
const CONFIG: &str = "\
[safe]\n directory = *\n\
[gc]\n autoDetach = false\n\
[http]\n lowSpeedLimit = 1\n lowSpeedTime = 120\n\
[advice]\n detachedHead = false\n\
[filter \"lfs\"]\n process = git-lfs filter-process\n required = true\n";

/// How the machine reaches the network.
const INHERITED: &[&str] = &[
    "PATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
];

#[derive(Clone)]
pub(crate) struct Git {
    home: PathBuf,
    /// A repository on a host must not name one on this disk as its submodule.
    pub(crate) allow_local: bool,
}

impl Git {
    pub(crate) fn new(home: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&home)?;
        let draft = home.join(format!("gitconfig.{}", std::process::id()));
        std::fs::write(&draft, CONFIG)?;
        std::fs::rename(draft, home.join(".gitconfig"))?;
        Ok(Self { home, allow_local: false })
    }

    pub(crate) fn command(&self, folder: &Path) -> Command {
        let inherited = |(key, _): &(OsString, OsString)| INHERITED.iter().any(|name| key.eq_ignore_ascii_case(name));
        let mut git = Command::new("git");
        git.current_dir(folder)
            .env_clear()
            .envs(std::env::vars_os().filter(inherited))
            .env("HOME", &self.home)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ALLOW_PROTOCOL", if self.allow_local { "https:http:git:file" } else { "https:http:git" })
            .kill_on_drop(true);
        git
    }
}

/// Runs the command to its end. The inner error is what git had to say.
pub(crate) async fn run(git: &mut Command) -> io::Result<Result<String, String>> {
    let output = git.stdin(Stdio::null()).output().await;
    let output = output.map_err(|error| io::Error::new(error.kind(), format!("cannot run git: {error}")))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    Ok(if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) })
}

/// Makes `folder` a repository whose branch `main` holds its files.
pub fn commit_folder(folder: &Path, message: &str) -> Result<(), crate::Error> {
    let repository = git2::Repository::init_opts(folder, git2::RepositoryInitOptions::new().initial_head("main"))?;
    let mut index = repository.index()?;
    index.add_all(["*"], git2::IndexAddOption::FORCE, None)?;
    index.write()?;
    let tree = repository.find_tree(index.write_tree()?)?;
    let author = git2::Signature::now("Furrow", "furrow@localhost")?;
    repository.commit(Some("HEAD"), &author, &author, message, &tree, &[])?;
    Ok(())
}
