//! Maintenance commands, run as `cargo xtask COMMAND`.

mod bench;
mod dist;
mod lock_tools;
mod notices;
mod prepare_queries;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Time a release build beside stated baselines
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Build the release binary, and pack it with its documents into dist/ of the target folder
    Dist,
    /// Solve the specs in crates/tools/locks again and rewrite the locks. Needs micromamba
    LockTools {
        /// Locks to rewrite, such as `postgres`; all by default
        names: Vec<String>,
    },
    /// Rewrite .sqlx after a change to a query or a migration
    PrepareQueries,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in crates/");
    match Task::parse() {
        Task::Bench { words } => bench::run(root, &words),
        Task::Dist => dist::run(root),
        Task::LockTools { names } => lock_tools::run(root, &names),
        Task::PrepareQueries => prepare_queries::run(root).await,
    }
}

/// Cargo, as if typed in `root`.
fn cargo(root: &Path) -> anyhow::Result<Command> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these. Build scripts watch some of them, so passing them on would rebuild dependencies.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    if let Some(target) = std::env::var_os("CARGO_TARGET_DIR") {
        // A relative one is meant from here, and not from the root.
        cargo.env("CARGO_TARGET_DIR", std::path::absolute(target).context("CARGO_TARGET_DIR is empty")?);
    }
    cargo.current_dir(root);
    Ok(cargo)
}

/// The files in `dir` with the given extension, in order of name.
fn list(dir: &Path, extension: &str) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
