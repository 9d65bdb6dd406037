//! Dependencies between workspaces: the run triggers that people declare, and those that runs are seen to have.

pub mod effects;
pub mod links;
mod ordering;
pub mod previews;
mod readers;
mod removals;
mod triggers;

pub use ordering::{run_ended, start_dependents, update_readers};
pub use triggers::{Dependency, create, delete, find, list};
