//! Tests of the whole server, all on loopback.
//!
//! Those in `in_process` run the server in the test's own process. All others drive the built binary from outside, with
//! real engines, git and Firefox.

mod automation;
mod browser;
mod cli_state;
mod cloud;
mod commands;
mod conformance;
mod containers;
mod control_room;
mod engine_inputs;
mod environments;
mod failures;
mod faults;
mod fidelity;
mod identity;
mod in_process;
mod inventory;
mod isolation;
mod job_network;
mod kubernetes;
mod leaks;
mod limits;
mod lints;
mod logs;
mod looks;
mod manual;
mod master_key;
mod monorepos;
mod operations;
mod outbound;
mod pools;
mod providers;
mod registry;
mod review;
mod run_options;
mod runs;
mod setting_up;
mod shortcuts;
mod single_sign_on;
mod snapshots;
mod soak;
mod startup;
mod state;
mod state_operations;
mod state_pages;
mod support;
mod terragrunt;
mod test_runs;
mod tfe_provider;
mod uploads;
mod variable_sets;
mod variables;
mod vcs;
mod versions;
