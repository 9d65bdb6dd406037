//! What the tests share: servers, clients, real programs and stand-ins for other services.

mod app;
mod auto_apply;
mod automation;
mod browser;
mod client;
mod cluster;
mod git;
mod hosts;
mod installation;
mod issuer;
mod laptop;
mod outputs;
mod outside;
mod people;
mod played;
mod process;
mod programs;
mod pulls;
mod row_locks;
mod scanner;
mod scene;
mod server;
mod services;
mod site;
mod small_disk;
mod sshd;
mod store;
mod upstream;
mod vcs;
mod workspace;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

pub use app::{DAY, HOUR, MINUTE, TestApp};
pub use auto_apply::AutoApplyScene;
pub use automation::deny_input;
pub use browser::Browser;
pub use client::{Client, Reply};
pub use cluster::{Cluster, deployment_tool};
use furrow_tools::testing::Engines;
use furrow_tools::{Toolbox, default_tools_dir};
pub use git::{GitHost, Repo};
pub use hosts::{Dialect, HOST_TOKEN, StandIn, with_tls};
pub use installation::{Installation, ORG, Pool, TOKEN};
pub use issuer::Issuer;
pub use laptop::Laptop;
pub use outputs::*;
pub use outside::Outside;
pub use people::{PASSWORD, Person, link, links};
pub use played::{Played, planned_update};
pub use process::{Process, kill_postgres, processes};
pub use programs::{FURROW, Ran, go, psql};
pub use pulls::Following;
pub use row_locks::{await_blocked, release, while_locked};
pub use scanner::Scanner;
pub use scene::HOSTILE;
pub use serde_json::{Value, json};
pub use server::{Launch, Server};
pub use services::{Gitea, MailServer, Vault, free_address};
pub use site::{Mailbox, Site, host_routes};
pub use small_disk::SmallDisk;
pub use sshd::{Sshd, new_key};
pub use store::Store;
use tempfile::TempDir;
pub use upstream::{Upstream, random_provider};
pub use workspace::{Run, Workspace};

pub const ENGINES: [&str; 2] = ["tofu", "terraform"];

/// One resource and one output, which follow the variable `text`.
pub const ECHO: &str = r#"
variable "text" { default = "one" }
resource "terraform_data" "echo" { input = var.text }
output "text" { value = terraform_data.echo.output }
"#;

pub fn tools_dir() -> std::path::PathBuf {
    std::env::var_os("FURROW_TOOLS_DIR").map_or_else(default_tools_dir, Into::into)
}

pub fn toolbox() -> Toolbox {
    let mirror = std::env::var("FURROW_CONDA_MIRROR").ok().map(|url| url.parse().unwrap());
    Toolbox::new(tools_dir(), mirror)
}

pub async fn engines() -> Engines {
    furrow_tools::testing::engines(&toolbox()).await.unwrap()
}

pub fn scratch() -> TempDir {
    let folder = tempfile::Builder::new().prefix("furrow-test-").tempdir_in("/var/tmp").unwrap();
    // Under root, Postgres runs as another user and must get through.
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

/// Polls until `probe` returns a value. The time limit only keeps a broken test from hanging.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + Duration::from_secs(120), Duration::from_millis(40));
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(pause).await;
        // Back off, because constant polling would take the cores from the work that is awaited.
        pause = (pause * 3 / 2).min(Duration::from_millis(400));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}

/// Returns a state that has one output and no resources.
pub fn state(lineage: &str, serial: u32, text: &str) -> String {
    let outputs = json!({"text": {"value": text, "type": "string"}});
    json!({"version": 4, "terraform_version": "1.5.0", "serial": serial, "lineage": lineage, "outputs": outputs, "resources": []})
        .to_string()
}

#[track_caller]
pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
