//! Prepares what the engine needs: the code, the backend, providers, credentials and variables.
//!
//! Nothing here runs a command of the job. That is left to `context`, which calls these modules.

pub(crate) mod backend;
pub(crate) mod checkout;
pub(crate) mod checkout_cache;
pub(crate) mod commands;
pub(crate) mod engines;
pub(crate) mod generated_root;
pub(crate) mod hidden_files;
pub(crate) mod identity;
pub(crate) mod inputs;
pub(crate) mod known_init;
pub(crate) mod limits;
pub(crate) mod module;
pub(crate) mod modules;
pub(crate) mod providers;
pub(crate) mod sandboxes;
pub(crate) mod task;
pub(crate) mod terragrunt;
