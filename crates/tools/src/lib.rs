//! Installs the programs that Furrow runs, and supervises the embedded Postgres.

mod dirs;
mod error;
mod files;
mod package_set;
pub mod postgres;
#[cfg(feature = "testing")]
pub mod testing;
mod toolbox;
mod worker;

pub use dirs::{default_data_dir, default_tools_dir};
pub use error::Error;
pub use package_set::PackageSet;
pub use toolbox::Toolbox;
