//! Maintenance commands, run as `cargo xtask COMMAND`.

mod bench;
mod dist;
mod lock_tools;
mod notices;
mod prepare_queries;
mod workspace;

use std::path::Path;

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
