//! Furrow's rules, permissions and SQL, a module per domain.
//!
//! Rows are locked in one order: workspace, run, job.

pub mod access;
pub mod accounts;
pub mod activity;
mod app;
pub mod audit;
mod background;
pub mod backup;
pub mod checkup;
pub mod configurations;
pub mod dependencies;
pub mod drift;
mod error;
pub mod findings;
mod housekeeping;
pub mod identity;
pub mod jobs;
pub mod locks;
pub mod logs;
pub mod metrics;
mod names;
pub mod notifications;
pub mod organizations;
mod paging;
pub mod policies;
pub mod pools;
pub mod projects;
pub mod registry;
pub mod retention;
pub mod runs;
pub mod schedules;
mod signing;
pub mod state;
pub mod storage;
pub mod teams;
pub mod variables;
pub mod vcs;
mod wakeups;
pub mod workflows;
pub mod workspaces;

pub use app::{App, Settings};
pub use error::{Error, Result};
pub use paging::{Page, Paged};
pub use wakeups::Topic;

pub type Time = chrono::DateTime<chrono::Utc>;
type Tx = sqlx::PgConnection;
