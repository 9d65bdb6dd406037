//! The private registry of modules and providers, and the mirror of public providers.
//!
//! Invariant: a version never changes, and the number of one that was withdrawn is not used again.

pub mod files;
pub mod installing;
pub mod keys;
pub mod mirror;
pub mod modules;
pub mod providers;
mod provision;
pub mod releases;
pub mod uses;
pub mod versions;

use furrow_model::modules::GENERIC_HOST;
pub use provision::{Order, provision};
use semver::Version;

use crate::{App, Error, Result};

/// The host in this installation's registry addresses. The engines refuse a module's without a dot.
pub fn host(app: &App) -> &str {
    if app.public_host().contains('.') { app.public_host() } else { GENERIC_HOST }
}

fn version(typed: &str) -> Result<Version> {
    furrow_model::modules::version(typed)
        .ok_or_else(|| Error::invalid("version", "Give a version such as 1.2.0 or 1.2.0-rc1."))
}

/// For `sort_by_cached_key`.
fn newest_first(version: &str) -> std::cmp::Reverse<Option<Version>> {
    std::cmp::Reverse(version.parse().ok())
}

fn is_release(version: &str) -> bool {
    !version.contains('-')
}

fn taken(version: &str, is_withdrawn: bool) -> Error {
    let state = if is_withdrawn {
        "was withdrawn, and its number cannot be used again"
    } else {
        "is published, and never changes"
    };
    Error::invalid("version", format!("The version {version} {state}. Publish a new version."))
}
