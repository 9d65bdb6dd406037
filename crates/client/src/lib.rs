//! A typed client for Furrow's HTTP interfaces.

mod api;
mod connection;
mod executor;

pub use api::{ApiClient, Resource};
pub use connection::{Connection, Error};
pub use executor::{JobClient, PoolClient};

/// The message with which an executor or a launcher exits when the server refuses its pool's token.
pub const POOL_TOKEN_REFUSED: &str = "The server refused the pool's token, which is wrong or was revoked. Create one on its Executors page, or \
     give a shared executor the servers' FURROW_SHARED_EXECUTOR_TOKEN.";
