//! The guard that checks every connection to an address that a user has supplied.
//!
//! Invariant: the address that is checked is the address that is connected to, at every hop of a redirect.

mod client;
mod connect;
mod guard;
mod relay;
pub mod silence;

pub use client::Client;
pub use guard::{Guard, Range, Refused};
pub use relay::Relay;
