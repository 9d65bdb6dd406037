//! What the server and the executors agree on. Nothing here opens a file, a socket or a database.

mod text_enum;

pub mod access;
pub mod archive;
pub mod atlantis;
pub mod comment_commands;
pub mod configuration;
pub mod contents;
pub mod diff;
pub mod discovery;
pub mod events;
pub mod findings;
pub mod graph;
pub mod hcl;
pub mod hosts;
pub mod identity;
pub mod ids;
pub mod intents;
pub mod inventory;
pub mod lifecycle;
pub mod modules;
pub mod notices;
pub mod observed;
pub mod outline;
pub mod plan;
pub mod plan_json;
pub mod pods;
pub mod policies;
mod problem;
pub mod progress;
pub mod protocol;
pub mod providers;
pub mod pushes;
pub mod references;
pub mod review;
pub mod secrets;
mod settings;
pub mod state;
pub mod timetable;
pub mod triggers;
pub mod variable_files;
pub mod variables;
pub mod versions;
pub mod workflow;

pub use problem::{Problem, ProblemCode};
pub use settings::{Engine, RunOperation, RunOptions, Source, StateBackend, WorkingDirectory, is_cli_workspace};
pub use text_enum::UnknownWord;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
