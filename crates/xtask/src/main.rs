//! Maintenance commands, run as `cargo xtask COMMAND`.

mod bench;
mod lock_tools;
mod prepare_queries;

use std::path::{Path, PathBuf};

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
        Task::LockTools { names } => lock_tools::run(root, &names),
        Task::PrepareQueries => prepare_queries::run(root).await,
    }
}

/// The files in `dir` with the given extension, in order of name.
fn list(dir: &Path, extension: &str) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
