//! Creates the cluster and its password on first start.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;

use tokio::io::AsyncWriteExt;

use super::cluster::Cluster;
use super::spawn::spawn;
use super::{NAME, crash_recovery};
use crate::error::{Error, IoContext};
use crate::files;

const DRAFT_PREFIX: &str = "cluster.new-";

pub(super) const PASSWORD_FILE: &str = "password";

/// Ensures that there is a cluster that Postgres `version` can serve, and returns its password.
pub(super) async fn prepare(cluster: &Cluster, version: &str) -> Result<String, Error> {
    let existing = files::read_optional(&cluster.data.join("PG_VERSION"))?;
    let expected = version.split('.').next().unwrap_or(version);
    if let Some(found) = existing.as_deref().map(str::trim).filter(|found| *found != expected) {
        let (found, expected) = (found.to_owned(), expected.to_owned());
        return Err(Error::PostgresVersion { cluster: cluster.data.clone(), found, expected });
    }

    let lock = crash_recovery::clean_up(cluster).await?;
    remove_drafts(&cluster.dir)?;
    let password_file = cluster.dir.join(PASSWORD_FILE);
    // A damaged cluster is never replaced: Postgres will say what is wrong with it.
    if fs::read_dir(&cluster.data).is_ok_and(|mut entries| entries.next().is_some()) {
        cluster.make_private(&cluster.data)?;
    } else {
        files::remove(&password_file)?;
        create(cluster, &lock).await?;
    }

    if let Some(password) = files::read_optional(&password_file)?.filter(|text| !text.trim().is_empty()) {
        files::set_mode(&password_file, 0o600)?;
        return Ok(password.trim().to_owned());
    }
    let password = random_hex();
    let sql = format!("ALTER ROLE {NAME} PASSWORD '{password}'");
    run_sql(cluster, &lock, &cluster.data, "set its password", &sql).await?;
    files::write_atomically(&password_file, password.as_bytes(), 0o600)?;
    Ok(password)
}

/// Creates the cluster under a temporary name and then renames it, so that it is either complete or absent.
async fn create(cluster: &Cluster, lock: &File) -> Result<(), Error> {
    tracing::info!("Creating the database in {}", cluster.data.display());
    let draft = cluster.dir.join(format!("{DRAFT_PREFIX}{}", &random_hex()[..8]));
    files::create_dirs(&draft, 0o700)?;
    cluster.make_private(&draft)?;
    let options = [
        &format!("--username={NAME}"),
        "--auth-local=scram-sha-256",
        "--auth-host=reject",
        "--encoding=UTF8",
        // Use Postgres's built-in locale. It exists everywhere, and no upgrade of the C library can reorder an index.
        "--locale=C",
        "--locale-provider=builtin",
        "--builtin-locale=C.UTF-8",
        "--no-instructions",
    ];
    let args = options.map(OsString::from).into_iter().chain([cluster.accessible_path(&draft).into()]);
    run(cluster, lock, "initdb", args, "create its cluster", "").await?;
    run_sql(cluster, lock, &draft, "create its database", &format!("CREATE DATABASE {NAME}")).await?;
    files::rename_durably(&draft, &cluster.data)
}

fn remove_drafts(dir: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(dir).io_context("read", dir)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
            files::remove(&entry.path())?;
        }
    }
    Ok(())
}

/// Runs a statement in single-user mode, which needs no password and opens no socket.
async fn run_sql(cluster: &Cluster, lock: &File, data: &Path, action: &'static str, sql: &str) -> Result<(), Error> {
    let args = [
        "--single".into(),
        format!("--cluster_name={}", cluster.tag).into(),
        "--exit_on_error=on".into(),
        // Never log the statement, because it may contain the password.
        "--log_min_error_statement=panic".into(),
        "--log_statement=none".into(),
        "--log_checkpoints=off".into(),
        "-D".into(),
        cluster.accessible_path(data).into(),
        "postgres".into(),
    ];
    run(cluster, lock, "postgres", args, action, &format!("{sql}\n")).await
}

async fn run(
    cluster: &Cluster,
    lock: &File,
    program: &str,
    args: impl IntoIterator<Item = OsString>,
    action: &'static str,
    input: &str,
) -> Result<(), Error> {
    let (mut child, log) = spawn(cluster, lock, program, args)?;
    if let Some(mut stdin) = child.stdin.take() {
        // The write fails only if the program has exited, and then its exit status is the more useful error.
        let _ = stdin.write_all(input.as_bytes()).await;
    }
    let status = child.wait().await.io_context("wait for", Path::new(program))?;
    if status.success() { Ok(()) } else { Err(log.failure(action, status)) }
}

fn random_hex() -> String {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system provides random numbers");
    hex::encode(bytes)
}
