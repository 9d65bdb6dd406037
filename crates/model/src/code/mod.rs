//! Reads the code in a repository or an upload, without running an engine.

pub mod archive;
pub mod atlantis;
pub mod configuration;
pub mod discovery;
pub(crate) mod engine;
pub mod environments;
pub mod hcl;
pub mod observed;
pub mod providers;
pub mod references;
pub mod terragrunt;
pub mod versions;
pub(crate) mod working_directory;
