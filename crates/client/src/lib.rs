//! A typed client for Furrow's HTTP interfaces.

mod api;
mod connection;
mod executor;

pub use api::{ApiClient, Resource};
pub use connection::{Connection, Error};
pub use executor::{JobClient, PoolClient};

/// Why an executor or a launcher gives up on its pool.
pub const POOL_TOKEN_REFUSED: &str =
    "The server refused the pool's token, which is wrong or was revoked. Create one on its Executors page.";
