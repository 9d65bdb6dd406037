use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpgid, kill_process};
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;
use crate::{default_tools_dir, files};

const CHILD_DIR: &str = "FURROW_TEST_POSTGRES_DIR";

async fn start(dir: &Path) -> Result<Postgres, Error> {
    Postgres::start(&Toolbox::new(default_tools_dir(), None), dir).await
}

async fn execute(url: &str, sql: &'static str) -> sqlx::Result<()> {
    sqlx::raw_sql(sql).execute(&mut PgConnection::connect(url).await?).await.map(drop)
}

async fn value(url: &str, sql: &'static str) -> sqlx::Result<String> {
    sqlx::query_scalar(sql).fetch_one(&mut PgConnection::connect(url).await?).await
}

fn postmaster(dir: &Path) -> Pid {
    let pid_file = fs::read_to_string(dir.join("cluster/postmaster.pid")).unwrap();
    Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap()).unwrap()
}

async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(120), wait).await.is_ok(), "timed out until {what}");
}

#[tokio::test]
async fn postgres_is_private_and_durable_and_its_failures_are_explained() {
    let temp = tempfile::tempdir().unwrap();
    // As root, this is a folder that Postgres's account may not enter.
    files::set_mode(temp.path(), 0o700).unwrap();
    let dir = temp.path().join("my data+é/postgres");
    let postgres = start(&dir).await.unwrap();
    let url = postgres.url();
    let settings = "SELECT concat_ws('|', current_database(), system_user, current_setting('fsync'),
        current_setting('listen_addresses'), current_setting('server_encoding'), upper('é'))";
    assert_eq!(value(&url, settings).await.unwrap(), "furrow|scram-sha-256:furrow|on||UTF8|É");
    assert!(execute(&url.replace("furrow:", "furrow:x"), "SELECT 1").await.is_err());
    assert_eq!(dir.join("password").metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(postgres.socket_dir().metadata().unwrap().mode() & 0o777, 0o700);
    assert_ne!(getpgid(Some(postmaster(&dir))), getpgid(None));
    execute(&url, "CREATE TABLE notes AS SELECT 'kept' AS note").await.unwrap();
    postgres.stop().await;
    assert!(execute(&url, "SELECT 1").await.is_err());

    // Simulate a lost password, and a pid file that names an unrelated live process, as after a reboot.
    fs::remove_file(dir.join("password")).unwrap();
    fs::write(dir.join("cluster/postmaster.pid"), "1\n").unwrap();
    let postgres = start(&dir).await.unwrap();
    assert_eq!(value(&postgres.url(), "SELECT note FROM notes").await.unwrap(), "kept");
    postgres.stop().await;

    fs::write(dir.join("cluster/postgresql.auto.conf"), "no_such_setting = 1").unwrap();
    let error = start(&dir).await.unwrap_err().to_string();
    assert!(error.contains("no_such_setting") && error.contains("postgres.log"), "{error}");

    fs::write(dir.join("cluster/PG_VERSION"), "15\n").unwrap();
    let error = start(&dir).await.unwrap_err().to_string();
    assert!(error.contains("belongs to Postgres 15") && error.contains("runs Postgres 18"), "{error}");
}

#[tokio::test]
async fn a_killed_server_is_restarted_despite_a_busy_backend_and_a_long_path() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("long".repeat(30));
    let postgres = start(&dir).await.unwrap();
    let url = postgres.url();
    execute(&url, "CREATE TABLE notes AS SELECT 'kept' AS note").await.unwrap();

    // A backend that never waits does not notice its postmaster's death.
    let busy = url.clone();
    tokio::spawn(async move { execute(&busy, "DO $$ BEGIN LOOP END LOOP; END $$").await });
    let running = "SELECT query FROM pg_stat_activity WHERE query LIKE 'DO%'";
    eventually("the backend is busy", async || value(&url, running).await.is_ok()).await;
    let first = postmaster(&dir);
    kill_process(first, Signal::KILL).unwrap();

    eventually("Postgres is back", async || execute(&url, "SELECT 1").await.is_ok()).await;
    assert_ne!(postmaster(&dir), first);
    assert_eq!(value(&url, "SELECT note FROM notes").await.unwrap(), "kept");
    let socket_dir = postgres.socket_dir().to_owned();
    postgres.stop().await;
    assert!(!socket_dir.starts_with(&dir) && !socket_dir.exists());
}

/// Runs the test below again in a process of its own, as a stand-in for Furrow that can be killed.
fn spawn_parent(dir: &Path) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", "postgres::tests::postgres_starts_right_after_its_parent_was_killed"])
        .env(CHILD_DIR, dir)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn url_from(parent: &mut Child) -> String {
    let mut lines = BufReader::new(parent.stdout.as_mut().unwrap()).lines();
    loop {
        let line = lines.next_line().await.unwrap().expect("the parent starts Postgres");
        if let Some(start) = line.find("postgres://") {
            return line[start..].to_owned();
        }
    }
}

#[tokio::test]
async fn postgres_starts_right_after_its_parent_was_killed() {
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        let postgres = start(dir.as_ref()).await.unwrap();
        println!("{}", postgres.url());
        return std::future::pending().await;
    }
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("postgres");
    let drafts = || {
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| path.extension().is_some() && path.join("PG_VERSION").exists()).count()
    };

    let mut parent = spawn_parent(&dir);
    eventually("initdb runs", async || drafts() > 0).await;
    parent.kill().await.unwrap();

    let mut parent = spawn_parent(&dir);
    let url = url_from(&mut parent).await;
    assert_eq!(drafts(), 0);
    execute(&url, "CREATE TABLE notes AS SELECT 'kept' AS note").await.unwrap();
    parent.kill().await.unwrap();
    eventually("Postgres follows its parent", async || !dir.join("cluster/postmaster.pid").exists()).await;

    // Kill only the parent, so that the next start finds the old server still shutting down. Then kill both.
    let mut parent = spawn_parent(&dir);
    url_from(&mut parent).await;
    parent.kill().await.unwrap();
    let mut parent = spawn_parent(&dir);
    url_from(&mut parent).await;
    kill_process(postmaster(&dir), Signal::KILL).unwrap();
    parent.kill().await.unwrap();

    let postgres = start(&dir).await.unwrap();
    assert_eq!(value(&postgres.url(), "SELECT note FROM notes").await.unwrap(), "kept");
    postgres.stop().await;
}
