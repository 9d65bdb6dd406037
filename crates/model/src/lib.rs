//! The types and rules that the server and the executors share. Nothing here opens a file, a socket or a database.

// `text_enum!` names this crate by one path, both here and in the crates that call it.
extern crate self as furrow_model;

pub mod access;
pub mod automation;
pub mod code;
pub mod dependencies;
pub mod diff;
pub mod explorer;
pub mod ids;
pub mod import;
pub mod markdown;
pub mod messages;
pub mod modules;
pub mod organization;
pub mod plan;
pub mod protocol;
pub mod run;
pub mod scim;
pub mod signature;
pub mod state;
pub mod tasks;
mod text_enum;
pub mod variables;
pub mod vcs;
pub mod workflow;
pub mod workspace;

pub use code::engine::Engine;
pub use code::working_directory::WorkingDirectory;
pub use run::options::{RunOperation, RunOptions};
pub use run::problem::{Problem, ProblemCode};
#[doc(hidden)]
pub use strum;
pub use text_enum::UnknownWord;
pub use workspace::{Source, StateBackend, is_cli_workspace};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
