//! Where code comes from: connections to git hosts, their repositories, and SSH keys.
//!
//! Invariant: credentials stay on the server.

pub mod connections;
pub mod host_keys;
pub mod repositories;
pub mod repository_tasks;
pub mod routes;
pub mod ssh_keys;
pub mod sync_state;

use furrow_platform::Error;

/// Reports any failure at the host as an invalid `field`. Use it with `map_err` where a person waits for the answer,
/// because for them it means that their input cannot be used.
pub fn as_invalid_field<E: Into<Error>>(field: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::invalid(field, error.into().to_string())
}
