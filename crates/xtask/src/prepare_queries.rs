//! Rewrites `.sqlx`, which lets the query macros compile without a database.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use furrow_tools::postgres::Postgres;
use furrow_tools::{PackageSet, Toolbox, default_tools_dir};
use tokio::process::Command;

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
    for migration in crate::list(&root.join("migrations"), "sql")? {
        let mut command = Command::new(psql);
        command.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--output=/dev/null", "--dbname", url]);
        // As sqlx does when it migrates.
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
    // Cargo expands the macros again only if a source file looks changed.
    let source = root.join("crates/core/src/lib.rs");
    File::open(&source)
        .and_then(|file| file.set_modified(SystemTime::now()))
        .with_context(|| format!("cannot touch {}", source.display()))?;
    let mut cargo = Command::from(crate::cargo(root)?);
    cargo.args(["check", "--package", "furrow-core", "--all-targets", "--all-features"]);
    cargo.env("SQLX_OFFLINE", "false").env("DATABASE_URL", url).env("SQLX_OFFLINE_DIR", out);
    ensure!(cargo.status().await.context("cannot run cargo")?.success(), "furrow-core does not compile");
    Ok(())
}

fn replace(dir: &Path, fresh: &Path) -> Result<()> {
    let queries = crate::list(fresh, "json")?;
    ensure!(!queries.is_empty(), "compiling furrow-core described no queries, so .sqlx is unchanged");
    fs::create_dir_all(dir)?;
    for old in crate::list(dir, "json")? {
        fs::remove_file(old)?;
    }
    for query in &queries {
        fs::copy(query, dir.join(query.file_name().unwrap_or_default()))?;
    }
    println!("Wrote {} queries to {}", queries.len(), dir.display());
    Ok(())
}
