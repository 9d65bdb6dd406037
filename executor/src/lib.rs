//! Claims jobs, builds their context and drives the engine.
//!
//! Invariant: an executor speaks only HTTP to the server. It never sees the database, the blob store or the master key.
//!
//! Each folder uses only those after it: `worker`, `phases`, `context`, `prepare`, `sandbox`, `log`, `base`.

mod base;
mod context;
mod log;
mod phases;
mod prepare;
mod sandbox;
mod worker;

pub use base::options::{Config, JobNetwork, Options, host_name};
pub use base::programs::on_path;
pub use prepare::terragrunt::wrapper as terragrunt_wrapper;
pub use sandbox::shim;
pub use worker::{Executor, Shutdown, StartError, diagnostics};
