//! A run from its creation to the state that it writes: its lifecycle, jobs, logs and locks.

// The types in sqlx.toml are named with their crate.
extern crate self as furrow_runs;

pub mod configurations;
mod context;
pub mod dependencies;
pub mod executors;
pub mod identity;
pub mod jobs;
pub mod locks;
pub mod logs;
pub mod progress;
pub mod retention;
pub mod runs;
pub mod state;
#[cfg(test)]
mod tests;
pub mod uploads;
pub mod workflow_reports;

pub use context::{Retention, RunHooks, RunSettings, Runs, StatusChange};
