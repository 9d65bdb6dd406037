//! The rules of a run: its statuses, its options, and when it may apply.

pub mod apply_gate;
pub mod cost;
pub mod identity;
pub mod lifecycle;
pub(crate) mod options;
pub mod origin;
pub(crate) mod problem;
pub mod stages;
pub mod state_operation;
pub mod tasks;
pub mod test_results;
