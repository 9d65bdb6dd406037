//! Tests against a [`TestApp`](crate::support::TestApp). They need no engine, and they control the clock.

mod access;
mod api;
mod approvals;
mod audit;
mod auto_apply;
mod bulk_actions;
mod claims;
mod dependencies;
mod discovery;
mod escalation;
mod forms;
pub mod matrix;
mod navigation;
mod notifications;
mod outbound;
mod pages;
mod policies;
mod pushes;
mod retention;
mod runs;
mod scale;
mod schedules;
mod sign_in;
mod state;
mod variables;
mod workflow_trials;
