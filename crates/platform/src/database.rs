//! Connecting to Postgres, and migrating it.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgPool};
use url::Url;

use crate::{Error, Result};

/// How many prepared statements a connection keeps. With the default of 100, Postgres would parse and plan the same
/// ones again and again.
const STATEMENT_CACHE_SIZE: usize = 1000;
const MAX_CONNECTIONS: u32 = 16;
/// A connection that has been idle for less than this is used without a ping.
const IDLE_BEFORE_PING: Duration = Duration::from_millis(100);

/// Begins a transaction that uses generic query plans. It is for queries whose best plans do not depend on their
/// parameters, and which would otherwise spend most of their time on planning.
pub const BEGIN_WITH_GENERIC_PLANS: &str = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan";

pub static MIGRATIONS: sqlx::migrate::Migrator = sqlx::migrate!("../../migrations");

/// Collects one value of each row, as an array for `unnest`.
///
/// Write the first array of a statement as `(SELECT $1::uuid[])`. That hides its length from Postgres, which would
/// otherwise plan the statement again each time.
pub fn column<'a, Row: 'a, T>(rows: impl IntoIterator<Item = &'a Row>, value: impl FnMut(&'a Row) -> T) -> Vec<T> {
    rows.into_iter().map(value).collect()
}

/// Parses a database URL. The scheme is checked here, because the driver accepts any scheme.
pub fn parse_database(url: &str) -> sqlx::Result<PgConnectOptions> {
    match Url::parse(url).as_ref().map(Url::scheme) {
        Ok("postgres" | "postgresql") | Err(_) => url.parse(),
        Ok(_) => Err(sqlx::Error::Configuration("it does not begin with postgres://".into())),
    }
}

fn options(database: &str) -> Result<PgConnectOptions> {
    parse_database(database).map_err(|error| Error::internal("The database URL is not valid", error))
}

pub async fn connect(database: &str) -> Result<sqlx::PgConnection> {
    let connection = sqlx::PgConnection::connect_with(&options(database)?).await;
    connection.map_err(|error| Error::internal("Cannot connect to the database", error))
}

/// Migrates the database, and returns a pool of connections to it.
pub async fn open(database: &str) -> Result<PgPool> {
    // The first connection is made directly, because a pool retries in silence and would hide why it fails.
    let mut first = connect(database).await?;
    MIGRATIONS.run(&mut first).await.map_err(|error| match error {
        sqlx::migrate::MigrateError::VersionMissing(_) => {
            Error::Internal("A newer Furrow has upgraded this database. Run that version or a later one.".into())
        }
        error => Error::internal("Cannot migrate the database", error),
    })?;
    drop(first);
    let pool = PgPoolOptions::new().max_connections(MAX_CONNECTIONS).acquire_timeout(Duration::from_secs(10));
    let pool = pool.test_before_acquire(false).before_acquire(|connection, since| {
        Box::pin(async move {
            if since.idle_for < IDLE_BEFORE_PING { Ok(true) } else { connection.ping().await.map(|()| true) }
        })
    });
    Ok(pool.connect_lazy_with(options(database)?.statement_cache_capacity(STATEMENT_CACHE_SIZE)))
}
