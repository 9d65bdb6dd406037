//! A typed client for Furrow's HTTP interfaces.

mod api;
mod connection;
mod executor;

pub use api::{ApiClient, Resource};
pub use connection::{Connection, Error};
pub use executor::{JobClient, PoolClient};
