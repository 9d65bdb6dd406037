use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{Client, Process, Repo, Value, Workspace, engines, json, scratch};

pub const TOKEN: &str = "test-admin-token-0123456789";
pub const ORG: &str = "acme";

/// A way to start `furrow`. Every flag has a variable, so variables are all it takes.
#[derive(Clone)]
pub struct Launch {
    folder: PathBuf,
    env: Vec<(String, OsString)>,
}

impl Launch {
    pub async fn new(folder: &Path) -> Self {
        let engines = engines().await;
        fs::create_dir_all(folder.join("gates")).unwrap();
        Self { folder: folder.to_owned(), env: Vec::new() }
            .env("PATH", format!("{}:{}", engines.bin.display(), std::env::var("PATH").unwrap()))
            .env("FURROW_DATA_DIR", folder.join("data"))
            .env("FURROW_LISTEN", "127.0.0.1:0")
            .env("FURROW_ADMIN_TOKEN", TOKEN)
            .env("FURROW_PROVIDER_MIRROR", engines.mirror)
            .env("FURROW_PASS_PATH", folder.join("gates"))
            .env("FURROW_CANCEL_GRACE", "20s")
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    pub fn spawn(&self, subcommand: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_furrow"));
        Process::start(command.arg(subcommand).envs(self.env.clone()), &self.folder)
    }

    /// Returns the process and its address.
    pub async fn serve(&self) -> (Process, String) {
        let mut process = self.spawn("serve");
        let url = process.prints("Furrow is running at ").await;
        (process, url)
    }

    /// What it says when it refuses to start.
    pub async fn refusal(&self, subcommand: &str) -> String {
        let mut process = self.spawn(subcommand);
        assert!(!process.ended().await.success(), "{}", process.output());
        process.output()
    }
}

/// A server of its own, with the organization [`ORG`].
pub struct Server {
    pub process: Process,
    pub launch: Launch,
    client: Client,
    folder: TempDir,
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Server {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(env: &[(&str, &str)]) -> Self {
        let folder = scratch();
        let launch = env.iter().fold(Launch::new(folder.path()).await, |launch, (name, value)| launch.env(name, value));
        let (process, url) = launch.serve().await;
        let client = Client::new(&url, TOKEN);
        client.create("/organizations", json!({"name": ORG})).await;
        Self { process, launch: launch.env("FURROW_LISTEN", url.trim_start_matches("http://")), client, folder }
    }

    /// Starts it again at the same address, after it has ended.
    pub async fn resume(&mut self) {
        self.process = self.launch.serve().await.0;
    }

    pub async fn restart(&mut self, signal: Signal) {
        self.process.stop(signal).await;
        self.resume().await;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn repo(&self, name: &str, files: &[(&str, &str)]) -> Repo {
        let path = self.path("git").join(name);
        Repo::create(&path, path.display().to_string(), files)
    }

    /// A workspace on a repository of its own, whose one file is `code`.
    pub async fn project(&self, name: &str, code: &str, settings: Value) -> Workspace {
        self.workspace(name, &self.repo(name, &[("main.tf", code)]), settings).await
    }

    /// A shell command that prints "at gate NAME", and ends once the test has opened that gate.
    pub fn gate(&self, name: &str) -> String {
        format!("echo at gate {name}; until [ -e {} ]; do sleep 0.05; done", self.path("gates").join(name).display())
    }

    pub fn open(&self, gate: &str) {
        fs::write(self.path("gates").join(gate), "").unwrap();
    }

    /// Code that makes `first`, waits at the gate while making `second`, then makes `third`.
    pub fn gated_code(&self, gate: &str) -> String {
        format!(
            r#"
            resource "terraform_data" "first" {{}}
            resource "terraform_data" "second" {{
              input = terraform_data.first.id
              provisioner "local-exec" {{ command = "{}" }}
            }}
            resource "terraform_data" "third" {{ input = terraform_data.second.id }}
            "#,
            self.gate(gate)
        )
    }
}
