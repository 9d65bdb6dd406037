//! Claims jobs, builds their context and drives the engine.
//!
//! Invariant: an executor speaks only HTTP to the server. It never sees the database, the blob store or the master key.

mod apply;
mod backend;
mod bundle;
mod checkout;
pub mod checkup;
mod context;
mod convergence;
mod engines;
mod folder;
mod generated_root;
mod halt;
mod identity;
mod inputs;
mod job;
mod lease;
mod leftovers;
mod mask;
mod module;
mod observation;
mod options;
mod plan;
mod plan_secrets;
mod providers;
mod redact;
mod sandbox;
mod scripts;
mod shelf;
mod stage;
mod terragrunt;
mod transcript;
mod upkeep;
mod worker;

pub use engines::on_path;
pub use options::{Config, JobNetwork, Options, host_name};
pub use sandbox::shim;
pub use worker::{Executor, Shutdown, StartError};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}
