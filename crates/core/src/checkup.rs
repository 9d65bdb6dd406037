//! What `furrow doctor` finds out about a database, its master key and its blob store.
//!
//! Invariant: nothing is migrated or generated. The queries are unchecked, since the schema may be any version's or none.

use std::time::Duration;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use sqlx::{Connection, PgConnection};
use url::Url;
use uuid::Uuid;

use crate::app::{MIGRATIONS, parse_database};
use crate::storage::{self, MasterKeySource};
use crate::{Error, Result};

/// A firewall that drops packets, or a store's own retries, would take minutes.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why a database cannot be looked at, sorted by what mends it.
pub enum Obstacle {
    Address,
    Unreachable,
    Tls,
    Credentials,
    Absent,
    Other,
}

#[derive(Default)]
pub struct Facts {
    /// Such as 180006 for Postgres 18.6.
    pub version: i32,
    pub is_read_only: bool,
    pub may_create_tables: bool,
    /// Migrations that it has had and this binary lacks.
    pub unknown_migrations: usize,
    /// Those that it has had with another text.
    pub altered_migrations: usize,
    pub pending_migrations: usize,
    /// Its id, and whether a blob store has been marked with it. `None` until a server has started on it.
    pub installation: Option<(Uuid, bool)>,
}

pub struct Database {
    connection: PgConnection,
    pub facts: Facts,
}

impl Database {
    pub async fn examine(url: &str) -> Result<Self, (Obstacle, String)> {
        let examine = async {
            let mut connection = PgConnection::connect_with(&parse_database(url)?).await?;
            Ok(Self { facts: facts(&mut connection).await?, connection })
        };
        let examined = tokio::time::timeout(PATIENCE, examine).await;
        examined.map_err(|_| (Obstacle::Unreachable, silence()))?.map_err(sort)
    }

    pub async fn try_key(&mut self, key: &MasterKeySource) -> Result<()> {
        key.export(&mut self.connection).await.map(drop)
    }
}

fn silence() -> String {
    format!("No answer came within {} seconds", PATIENCE.as_secs())
}

fn sort(error: sqlx::Error) -> (Obstacle, String) {
    match error {
        sqlx::Error::Configuration(cause) => (Obstacle::Address, cause.to_string()),
        sqlx::Error::Tls(cause) => (Obstacle::Tls, cause.to_string()),
        sqlx::Error::Io(cause) if cause.to_string().contains("certificate") => (Obstacle::Tls, cause.to_string()),
        sqlx::Error::Io(cause) => (Obstacle::Unreachable, cause.to_string()),
        sqlx::Error::Protocol(cause) => (Obstacle::Unreachable, cause),
        sqlx::Error::Database(refusal) => match refusal.code().as_deref() {
            Some("28000" | "28P01") => (Obstacle::Credentials, refusal.message().into()),
            Some("3D000") => (Obstacle::Absent, refusal.message().into()),
            _ => (Obstacle::Other, refusal.message().into()),
        },
        error => (Obstacle::Other, error.to_string()),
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

/// Whether it can be read, and has the form of a key.
pub fn read_key(key: &MasterKeySource) -> Result<()> {
    key.read(false).map(drop)
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| Error::Unavailable(silence()))?
}

/// The id of the installation that it belongs to. This creates the folder of a `file:` store.
pub async fn store_owner(url: &Url) -> Result<Option<String>> {
    let (_, marker) = in_time(storage::reach(url)).await?;
    Ok(marker.map(|id| String::from_utf8_lossy(&id).into_owned()))
}

/// Writes an object of its own, reads it and deletes it.
pub async fn try_store(url: &Url) -> Result<()> {
    in_time(async {
        let ((store, _), path) = (storage::reach(url).await?, Path::from(format!("doctor-{}", Uuid::new_v4())));
        store.put(&path, "test".into()).await.map_err(|error| Error::internal("Writing failed", error))?;
        let read = async { store.get(&path).await?.bytes().await }.await;
        store.delete(&path).await.map_err(|error| Error::internal("Deleting failed", error))?;
        read.map(drop).map_err(|error| Error::internal("Reading failed", error))
    })
    .await
}
