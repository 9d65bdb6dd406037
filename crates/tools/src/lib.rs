//! Installs the programs that Furrow runs, and supervises the embedded Postgres.

pub mod cache;
mod dirs;
mod download;
mod error;
mod files;
pub mod opa;
mod package_set;
pub mod postgres;
pub mod providers;
pub mod registries;
pub mod releases;
#[cfg(feature = "testing")]
pub mod testing;
mod toolbox;
mod worker;

pub use dirs::{default_data_dir, default_tools_dir};
pub use download::{MAX_ARCHIVE_BYTES, PLATFORM, verify_checksum};
pub use error::Error;
pub use package_set::PackageSet;
pub use toolbox::Toolbox;
