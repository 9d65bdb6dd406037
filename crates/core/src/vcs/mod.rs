//! Git hosts: connections to them, what their pushes and pull requests start, and what they are told in return.
//!
//! Invariant: credentials stay on the server. Executors and jobs get a repository's contents from `endpoint`.

mod backlogs;
pub mod change_sets;
pub mod connections;
pub mod deliveries;
pub mod discovery;
pub mod endpoint;
mod estimate;
pub mod first_runs;
mod followers;
mod hooks;
pub mod host_keys;
pub mod links;
mod module_tags;
pub mod observations;
pub(crate) mod outbox;
pub(crate) mod policy_files;
mod polling;
pub mod pulls;
mod pushes;
mod reach;
pub mod repositories;
pub mod ssh_keys;
mod statuses;
pub mod survey;
pub mod unplanned;
mod verdicts;

pub(crate) use backlogs::{note_binding, note_end};

use crate::Error;

/// A commit's id as people read it.
fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}

impl From<furrow_vcs::hosts::Error> for Error {
    fn from(error: furrow_vcs::hosts::Error) -> Self {
        use furrow_vcs::hosts::Error::*;
        match error {
            Throttled(_) => Self::Throttled(error.to_string()),
            Unavailable(_) => Self::Unavailable(error.to_string()),
            Credentials(_) => Self::Forbidden(error.to_string()),
            NotFound | Refused(_) => Self::invalid("", error.to_string()),
        }
    }
}

impl From<furrow_vcs::Error> for Error {
    fn from(error: furrow_vcs::Error) -> Self {
        Self::Unavailable(format!("The server cannot read the repository: {error}"))
    }
}

/// For `map_err`, where a person waits: whatever went wrong at the host, it is their input that cannot be used.
fn blame<E: Into<Error>>(field: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::invalid(field, error.into().to_string())
}
