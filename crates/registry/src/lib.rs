//! The private registry of modules and providers, and the mirror of public providers.
//!
//! Invariant: a version never changes, and the number of one that was withdrawn is not used again.

// The types in sqlx.toml are named with their crate.
extern crate self as furrow_registry;

pub mod files;
pub mod installing;
pub mod links;
pub mod mirror;
pub mod modules;
pub mod providers;

use furrow_model::modules::GENERIC_HOST;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use semver::Version;

/// Returns the host for this installation's registry addresses. The engines refuse a module address whose host has no
/// dot, so such a host is replaced by the generic one.
pub fn host(app: &Runs) -> &str {
    if app.public_host().contains('.') { app.public_host() } else { GENERIC_HOST }
}

fn version(typed: &str) -> Result<Version> {
    furrow_model::modules::version(typed)
        .ok_or_else(|| Error::invalid("version", "Give a version such as 1.2.0 or 1.2.0-rc1."))
}

/// Returns a key for `sort_by_cached_key` that puts the newest version first.
fn newest_first(version: &str) -> std::cmp::Reverse<Option<Version>> {
    std::cmp::Reverse(version.parse().ok())
}

fn is_release(version: &str) -> bool {
    !version.contains('-')
}

fn version_taken(version: &str, is_withdrawn: bool) -> Error {
    let state = if is_withdrawn {
        "was withdrawn, and its number cannot be used again"
    } else {
        "is published, and never changes"
    };
    Error::invalid("version", format!("The version {version} {state}. Publish a new version."))
}
