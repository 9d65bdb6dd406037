//! The built binary, driven from outside with real Postgres, engines, git and Firefox, all on loopback.

// Tests start in the order of their names, and these are the longest.
#[path = "matrix/mod.rs"]
mod a_matrix;
mod access;
mod api;
mod approvals;
mod audit;
mod automation;
mod browser;
mod cli_state;
mod cloud;
mod commands;
mod conformance;
mod escalation;
mod failures;
mod faults;
mod fidelity;
mod identity;
mod inventory;
mod isolation;
mod lints;
mod logs;
mod looks;
mod master_key;
mod monorepos;
mod outbound;
mod pools;
mod providers;
mod registry;
mod review;
mod runs;
mod scale;
mod setting_up;
mod sign_in;
mod soak;
mod startup;
mod state;
mod state_pages;
mod support;
mod terragrunt;
mod uploads;
mod variable_sets;
mod variables;
mod vcs;
mod versions;
