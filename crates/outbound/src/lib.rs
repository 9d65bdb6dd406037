//! The one guard on connections to addresses that users supply.
//!
//! Invariant: the address that is judged is the address that is connected to, at every hop of a redirect.

mod client;
mod connect;
mod guard;
mod relay;

pub use client::Client;
pub use guard::{Guard, Range, Refused};
pub use relay::Relay;
