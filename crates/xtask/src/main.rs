//! Maintenance commands, run as `cargo xtask COMMAND`.

mod bench;
mod bill_of_materials;
mod dependencies;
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
    /// Build the release binary, and write its archive, checksum and bill of materials to dist/ of the target folder
    Dist {
        /// Pack this build of furrow-cli instead
        #[arg(long, value_name = "FILE", requires = "target")]
        client: Option<std::path::PathBuf>,
        /// What that was built for, such as aarch64-apple-darwin
        #[arg(long, requires = "client")]
        target: Option<String>,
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
        Task::Dist { client, target } => dist::run(root, client.zip(target)),
        Task::LockTools { names } => lock_tools::run(root, &names),
        Task::PrepareQueries => prepare_queries::run(root).await,
    }
}
