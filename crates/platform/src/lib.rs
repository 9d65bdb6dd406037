//! What every domain needs: the database, encryption, blobs, wake-ups, the task queue and the audit log's writer.

// The types in sqlx.toml are named with their crate.
extern crate self as furrow_platform;

pub mod audit;
pub mod batches;
mod context;
pub mod crypto;
pub mod database;
pub mod edit;
mod error;
pub mod installation;
pub mod key_rotation;
pub mod long_ids;
pub mod metrics;
pub mod names;
mod paging;
pub mod scope;
pub mod signing;
pub mod storage;
pub mod tasks;
#[cfg(feature = "testing")]
pub mod testing;
pub mod visit;
pub mod wakeups;

pub use context::{Platform, PlatformSettings};
pub use error::{Error, Result};
pub use paging::{Page, Paged};

pub type Time = chrono::DateTime<chrono::Utc>;
/// A connection, usually inside a transaction.
pub type Tx = sqlx::PgConnection;
