//! Rewrites `.sqlx`, which lets the query macros compile without a database.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use furrow_tools::postgres::Postgres;
use furrow_tools::{PackageSet, Toolbox, default_tools_dir};
use serde::Deserialize;
use tokio::process::Command;

use crate::workspace;

/// The part of `cargo metadata`'s output that locates the workspace's crates.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
}

pub async fn run(root: &Path) -> Result<()> {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mirror =
        setting("FURROW_CONDA_MIRROR").map(|url| url.parse()).transpose().context("bad FURROW_CONDA_MIRROR")?;
    let toolbox = Toolbox::new(setting("FURROW_TOOLS_DIR").map_or_else(default_tools_dir, Into::into), mirror);
    let psql = toolbox.install(&PackageSet::postgres()).await?.join("bin/psql");

    let scratch = tempfile::tempdir()?;
    let fresh = scratch.path().join("queries");
    fs::create_dir(&fresh)?;
    let postgres = Postgres::start(&toolbox, &scratch.path().join("postgres")).await?;
    let url = postgres.url();
    let described = async {
        migrate(root, &psql, &url).await?;
        describe(root, &url, &fresh).await
    };
    let result = described.await;
    postgres.stop().await;
    result.context(".sqlx is unchanged")?;
    replace(&root.join(".sqlx"), &fresh)
}

async fn migrate(root: &Path, psql: &Path, url: &str) -> Result<()> {
    for migration in workspace::list(&root.join("migrations"), "sql")? {
        let mut command = Command::new(psql);
        command.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--output=/dev/null", "--dbname", url]);
        // Run each migration in one transaction unless it opts out, as sqlx does.
        if !fs::read_to_string(&migration)?.starts_with("-- no-transaction") {
            command.arg("--single-transaction");
        }
        let status = command.env_clear().arg("--file").arg(&migration).status().await.context("cannot run psql")?;
        ensure!(status.success(), "{} failed; psql's message is above", migration.display());
    }
    Ok(())
}

/// Compiles the queries against the live database, which makes the macros write one file for each into `out`.
async fn describe(root: &Path, url: &str, out: &Path) -> Result<()> {
    let mut cargo = Command::from(workspace::cargo(root)?);
    cargo.args(["check", "--all-targets", "--all-features"]);
    for (name, folder) in crates_with_queries(root)? {
        // Cargo expands the macros again only if a source file looks changed.
        let source = folder.join("src/lib.rs");
        File::open(&source)
            .and_then(|file| file.set_modified(SystemTime::now()))
            .with_context(|| format!("cannot touch {}", source.display()))?;
        cargo.args(["--package", &name]);
    }
    cargo.env("SQLX_OFFLINE", "false").env("DATABASE_URL", url).env("SQLX_OFFLINE_DIR", out);
    ensure!(cargo.status().await.context("cannot run cargo")?.success(), "the crates with queries do not compile");
    Ok(())
}

/// Returns the package name and the folder of each crate in the workspace that has a `sqlx.toml`.
fn crates_with_queries(root: &Path) -> Result<Vec<(String, PathBuf)>> {
    let metadata: Metadata =
        serde_json::from_str(&workspace::cargo_output(root, "metadata --format-version=1 --no-deps")?)?;
    let all = metadata.packages.into_iter().map(|package| (package.name, package.manifest_path.with_file_name("")));
    let crates = Vec::from_iter(all.filter(|(_, folder)| folder.join("sqlx.toml").exists()));
    ensure!(!crates.is_empty(), "no crate has a sqlx.toml");
    Ok(crates)
}

fn replace(dir: &Path, fresh: &Path) -> Result<()> {
    let queries = workspace::list(fresh, "json")?;
    ensure!(!queries.is_empty(), "compiling the crates described no queries, so .sqlx is unchanged");
    fs::create_dir_all(dir)?;
    for old in workspace::list(dir, "json")? {
        fs::remove_file(old)?;
    }
    for query in &queries {
        fs::copy(query, dir.join(query.file_name().unwrap_or_default()))?;
    }
    println!("Wrote {} queries to {}", queries.len(), dir.display());
    Ok(())
}
