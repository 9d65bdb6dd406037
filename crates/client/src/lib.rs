//! A typed client for Furrow's HTTP interfaces.

mod connection;
mod executor;

pub use connection::{Connection, Error};
pub use executor::{JobClient, PoolClient};
