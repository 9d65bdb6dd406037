//! The built binary, driven from outside with real Postgres, engines, git and Firefox, all on loopback.

mod api;
mod browser;
mod cli_state;
mod cloud;
mod commands;
mod conformance;
mod failures;
mod faults;
mod fidelity;
mod isolation;
mod lints;
mod logs;
mod pools;
mod providers;
mod runs;
mod soak;
mod startup;
mod state;
mod support;
mod terragrunt;
mod uploads;
mod variable_sets;
mod variables;
mod versions;
