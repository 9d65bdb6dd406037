//! Backs up the database and the blob store to one file, and restores them from it.
//!
//! Writing and restoring use blocking file I/O, so call them from a command and not from a running server.

mod reading;
mod restoring;
pub mod resuming;
mod writing;

use std::collections::BTreeMap;

use furrow_platform::Time;
pub use reading::check;
pub use restoring::restore;
use serde::{Deserialize, Serialize};
pub use writing::write;

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MASTER_KEY: &str = "master.key";
const TABLES: &str = "tables/";
const BLOBS: &str = "blobs/";
/// The number of concurrent requests to the blob store. Most blobs are small.
const CONCURRENT_REQUESTS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// The version of Furrow that wrote the backup.
    pub version: String,
    pub created_at: Time,
    pub has_master_key: bool,
    pub blobs: usize,
    /// The database's latest migration.
    migration: i64,
    /// Each table's columns, in the order that the table's file has them.
    tables: BTreeMap<String, Vec<String>>,
    sequences: BTreeMap<String, i64>,
    /// How many blobs were found while reading the backup. This is less than `blobs` if the store had lost some.
    #[serde(skip)]
    pub blobs_found: usize,
    /// The tables that a restore has skipped, because they are not Furrow's.
    #[serde(skip)]
    pub foreign_tables: Vec<String>,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Formats a table and its columns for a `COPY` statement.
fn with_columns(table: &str, columns: &[String]) -> String {
    format!("{} ({})", quoted(table), Vec::from_iter(columns.iter().map(|name| quoted(name))).join(", "))
}
