//! The default folders for Furrow's data and tools.

use std::path::PathBuf;

/// The cache of installed programs, shared between data directories.
pub fn default_tools_dir() -> PathBuf {
    choose("/var/cache/furrow", dirs::cache_dir()).join("tools")
}

/// The folder for everything that must be backed up.
pub fn default_data_dir() -> PathBuf {
    choose("/var/lib/furrow", dirs::data_dir())
}

/// Root's home is usually closed to the account that Postgres runs as, so root gets the system's folders.
fn choose(system: &str, user: Option<PathBuf>) -> PathBuf {
    match user {
        Some(base) if !rustix::process::geteuid().is_root() => base.join("furrow"),
        _ => system.into(),
    }
}
