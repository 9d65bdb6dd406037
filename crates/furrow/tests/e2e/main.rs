//! The built binary, driven from outside with real Postgres, engines, git and Firefox, all on loopback.

mod api;
mod browser;
mod failures;
mod fidelity;
mod lints;
mod logs;
mod runs;
mod startup;
mod state;
mod support;
mod variables;
