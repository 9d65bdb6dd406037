//! The checks that `furrow doctor` runs on a database, its master key and its blob store.
//!
//! Invariant: nothing is migrated or generated. The queries are not checked at compile time, since the database may
//! have the schema of any version, or none.

use std::time::Duration;

use furrow_platform::database::{MIGRATIONS, parse_database};
use furrow_platform::storage::{self, MasterKeySource};
use furrow_platform::{Error, Result};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use sqlx::{Connection, PgConnection};
use url::Url;
use uuid::Uuid;

/// Without a timeout, a firewall that drops packets or a store's own retries would stall a check for minutes.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Why a database cannot be examined. Each variant calls for a different fix.
pub enum ConnectionProblem {
    Address,
    Unreachable,
    Tls,
    Credentials,
    Absent,
    Other,
}

#[derive(Default)]
pub struct Facts {
    /// The Postgres version as a number, such as 180006 for 18.6.
    pub version: i32,
    pub is_read_only: bool,
    pub may_create_tables: bool,
    /// How many applied migrations this binary does not have.
    pub unknown_migrations: usize,
    /// How many applied migrations have a different checksum in this binary.
    pub altered_migrations: usize,
    pub pending_migrations: usize,
    /// The installation's id, and whether a blob store is marked with it. This is `None` until a server has started on
    /// the database.
    pub installation: Option<(Uuid, bool)>,
}

pub struct Database {
    connection: PgConnection,
    pub facts: Facts,
}

impl Database {
    pub async fn examine(url: &str) -> Result<Self, (ConnectionProblem, String)> {
        let examine = async {
            let mut connection = PgConnection::connect_with(&parse_database(url)?).await?;
            Ok(Self { facts: facts(&mut connection).await?, connection })
        };
        let examined = tokio::time::timeout(TIMEOUT, examine).await;
        examined.map_err(|_| (ConnectionProblem::Unreachable, timeout_message()))?.map_err(classify)
    }

    pub async fn check_master_key(&mut self, key: &MasterKeySource) -> Result<()> {
        key.export(&mut self.connection).await.map(drop)
    }
}

fn timeout_message() -> String {
    format!("No answer came within {} seconds", TIMEOUT.as_secs())
}

fn classify(error: sqlx::Error) -> (ConnectionProblem, String) {
    match error {
        sqlx::Error::Configuration(cause) => (ConnectionProblem::Address, cause.to_string()),
        sqlx::Error::Tls(cause) => (ConnectionProblem::Tls, cause.to_string()),
        sqlx::Error::Io(cause) if cause.to_string().contains("certificate") => {
            (ConnectionProblem::Tls, cause.to_string())
        }
        sqlx::Error::Io(cause) => (ConnectionProblem::Unreachable, cause.to_string()),
        sqlx::Error::Protocol(cause) => (ConnectionProblem::Unreachable, cause),
        sqlx::Error::Database(refusal) => match refusal.code().as_deref() {
            Some("28000" | "28P01") => (ConnectionProblem::Credentials, refusal.message().into()),
            Some("3D000") => (ConnectionProblem::Absent, refusal.message().into()),
            _ => (ConnectionProblem::Other, refusal.message().into()),
        },
        error => (ConnectionProblem::Other, error.to_string()),
    }
}

async fn facts(connection: &mut PgConnection) -> sqlx::Result<Facts> {
    let general = sqlx::query_as(
        "SELECT current_setting('server_version_num')::int, current_setting('transaction_read_only')::bool,
                coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
                to_regclass('_sqlx_migrations') IS NOT NULL, to_regclass('installation') IS NOT NULL",
    );
    let (version, is_read_only, may_create_tables, is_migrated, is_installed): (i32, bool, bool, bool, bool) =
        general.fetch_one(&mut *connection).await?;
    let (mut applied, mut installation) = (Vec::<(i64, Vec<u8>)>::new(), None);
    if is_migrated {
        applied = sqlx::query_as("SELECT version, checksum FROM _sqlx_migrations").fetch_all(&mut *connection).await?;
    }
    if is_installed {
        installation = sqlx::query_as("SELECT id, store_marked FROM installation").fetch_optional(connection).await?;
    }
    let is_altered = |(version, sum): &&(i64, Vec<u8>)| {
        MIGRATIONS.iter().any(|ours| ours.version == *version && *ours.checksum != sum[..])
    };
    Ok(Facts {
        version,
        is_read_only,
        may_create_tables,
        unknown_migrations: applied.iter().filter(|it| !MIGRATIONS.version_exists(it.0)).count(),
        altered_migrations: applied.iter().filter(is_altered).count(),
        pending_migrations: MIGRATIONS.iter().filter(|ours| applied.iter().all(|it| it.0 != ours.version)).count(),
        installation,
    })
}

/// Checks that the master key can be read and is well formed.
pub fn read_key(key: &MasterKeySource) -> Result<()> {
    key.read(false).map(drop)
}

async fn with_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, work).await.map_err(|_| Error::Unavailable(timeout_message()))?
}

/// Returns the id of the installation that the blob store belongs to. This creates the folder of a `file:` store.
pub async fn store_owner(url: &Url) -> Result<Option<String>> {
    let (_, marker) = with_timeout(storage::connect_with_marker(url)).await?;
    Ok(marker.map(|id| String::from_utf8_lossy(&id).into_owned()))
}

/// Checks the blob store by writing, reading and deleting a test object.
pub async fn check_store_access(url: &Url) -> Result<()> {
    with_timeout(async {
        let ((store, _), path) =
            (storage::connect_with_marker(url).await?, Path::from(format!("doctor-{}", Uuid::new_v4())));
        store.put(&path, "test".into()).await.map_err(|error| Error::internal("Writing failed", error))?;
        let read = async { store.get(&path).await?.bytes().await }.await;
        store.delete(&path).await.map_err(|error| Error::internal("Deleting failed", error))?;
        read.map(drop).map_err(|error| Error::internal("Reading failed", error))
    })
    .await
}
