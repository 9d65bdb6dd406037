//! The built binary, driven from outside with real Postgres, engines, git and Firefox, all on loopback.

mod api;
mod browser;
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
mod variables;
mod versions;
