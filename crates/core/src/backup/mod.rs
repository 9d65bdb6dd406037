//! A copy of the database and the blob store in one file, and loading it again.
//!
//! Writing and restoring block on their file, so they are for a command and not for a server.

mod reading;
mod restoring;
pub mod resuming;
mod writing;

use std::collections::BTreeMap;

use furrow_model::{Problem, ProblemCode};
pub use reading::check;
pub use restoring::restore;
use serde::{Deserialize, Serialize};
pub use writing::write;

use crate::Time;

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MASTER_KEY: &str = "master.key";
const TABLES: &str = "tables/";
const BLOBS: &str = "blobs/";
/// Requests to the blob store at once. Most blobs are small.
const AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// Furrow's.
    pub version: String,
    pub created_at: Time,
    pub has_master_key: bool,
    pub blobs: usize,
    /// The last that the database had.
    migration: i64,
    /// The columns of each, in the order of its file.
    tables: BTreeMap<String, Vec<String>>,
    sequences: BTreeMap<String, i64>,
    /// How many blobs reading it has found. They are fewer if the store had lost some.
    #[serde(skip)]
    pub blobs_found: usize,
    /// The tables that a restore has passed over, since they are not Furrow's.
    #[serde(skip)]
    pub foreign_tables: Vec<String>,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// As `COPY` takes it.
fn with_columns(table: &str, columns: &[String]) -> String {
    format!("{} ({})", quoted(table), Vec::from_iter(columns.iter().map(|name| quoted(name))).join(", "))
}

/// It may have applied after the backup was made.
pub(crate) fn outdated_run() -> Problem {
    let detail = "The run came out of a backup, and may have applied since that was made. Nothing was applied now. \
                  Check that the workspace's state is up to date, then start a new run.";
    Problem::new(ProblemCode::StalePlan, "The run is older than the restored backup", detail)
}
