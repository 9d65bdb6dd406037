//! Writes a backup.
//!
//! Invariant: all rows come from one snapshot, and no blob is deleted until the backup is complete.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use furrow_platform::database::MIGRATIONS;
use furrow_platform::storage::{self, DISCARD_LOCK, MasterKeySource};
use furrow_platform::{Error, Result, Tx};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::SpooledTempFile;
use url::Url;

use super::{CONCURRENT_REQUESTS, FORMAT, MANIFEST, MASTER_KEY, Manifest, TABLES, with_columns};

fn write_error(error: io::Error) -> Error {
    Error::internal("Cannot write the backup", error)
}

fn append(tar: &mut tar::Builder<impl Write>, path: &str, size: u64, content: impl Read) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    tar.append_data(&mut header, path, content).map_err(write_error)
}

async fn describe(tx: &mut Tx, has_master_key: bool, blobs: usize) -> Result<Manifest> {
    let tables = sqlx::query!(
        r#"SELECT c.relname::text AS "name!", array_agg(a.attname::text ORDER BY a.attnum) AS "columns!"
           FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
           WHERE c.relnamespace = to_regnamespace(current_schema()) AND c.relkind = 'r' AND c.relname <> '_sqlx_migrations'
             AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' GROUP BY c.relname"#
    );
    let tables = BTreeMap::from_iter(tables.fetch_all(&mut *tx).await?.into_iter().map(|it| (it.name, it.columns)));
    let sequences = sqlx::query!(
        r#"SELECT sequencename::text AS "name!", last_value AS "value!" FROM pg_sequences
           WHERE schemaname = current_schema() AND last_value IS NOT NULL"#
    );
    let sequences = sequences.fetch_all(&mut *tx).await?.into_iter().map(|it| (it.name, it.value)).collect();
    let migration = sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(tx).await?;
    if !MIGRATIONS.version_exists(migration) {
        return Err(Error::Internal("A newer Furrow has upgraded this database. Back it up with that version.".into()));
    }
    let (version, created_at) = (env!("CARGO_PKG_VERSION").into(), chrono::Utc::now());
    Ok(Manifest {
        format: FORMAT,
        version,
        created_at,
        has_master_key,
        blobs,
        migration,
        tables,
        sequences,
        blobs_found: 0,
        foreign_tables: Vec::new(),
    })
}

/// Downloads a blob into a temporary file, since a store would abort a download that waits for a slow output. The
/// content is `None` if the blob is missing.
async fn fetch(store: Arc<dyn ObjectStore>, path: Path) -> Result<(Path, Option<(u64, SpooledTempFile)>)> {
    let read_error = |error| Error::internal("Cannot read from the blob store", error);
    let (mut pieces, mut spool) = match store.get(&path).await {
        Err(object_store::Error::NotFound { .. }) => return Ok((path, None)),
        object => (object.map_err(read_error)?.into_stream(), SpooledTempFile::new(1 << 20)),
    };
    while let Some(piece) = pieces.try_next().await.map_err(read_error)? {
        spool.write_all(&piece).map_err(write_error)?;
    }
    let size = spool.stream_position().and_then(|size| spool.rewind().map(|()| size)).map_err(write_error)?;
    Ok((path, Some((size, spool))))
}

/// Writes a backup to `out`. Returns its manifest, and the paths of the blobs that were missing from the store.
pub async fn write(
    database: &str,
    store: &Url,
    key: Option<&MasterKeySource>,
    out: impl Write,
) -> Result<(Manifest, Vec<String>)> {
    let mut connection = furrow_platform::database::connect(database).await?;
    if !storage::is_installed(&mut connection).await? {
        return Err(Error::Internal("The database is not Furrow's. Give the server's --database-url.".into()));
    }
    // This lock keeps blobs from being deleted until the connection closes. It is taken before the snapshot, so that no
    // blob is deleted in between.
    sqlx::query!("SELECT FROM pg_advisory_lock_shared($1)", DISCARD_LOCK).execute(&mut connection).await?;
    let tables = sqlx::query_scalar!(
        r#"SELECT string_agg(quote_ident(tablename), ', ') AS "all!" FROM pg_tables WHERE schemaname = current_schema()"#
    );
    // The tables are locked before the snapshot begins. Otherwise one that a migration rewrites meanwhile would look
    // empty.
    let begin = format!(
        "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;
         SET DateStyle = ISO; SET IntervalStyle = postgres;
         BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {} IN ACCESS SHARE MODE",
        tables.fetch_one(&mut connection).await?
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(begin)).execute(&mut connection).await?;
    let store = storage::connect_checked(&mut connection, store).await?;
    let key = match key {
        Some(source) => Some(source.export(&mut connection).await?),
        None => None,
    };
    let blobs = sqlx::query_scalar!("SELECT id FROM blobs WHERE discard_after IS NULL ORDER BY id")
        .fetch_all(&mut connection)
        .await?;
    let manifest = describe(&mut connection, key.is_some(), blobs.len()).await?;

    let mut packer = zstd::Encoder::new(out, 1).map_err(write_error)?;
    packer.include_checksum(true).map_err(write_error)?;
    let mut tar = tar::Builder::new(packer);
    let text = serde_json::to_string_pretty(&manifest).map_err(|error| write_error(error.into()))?;
    for (path, text) in [(MANIFEST, text)].into_iter().chain(key.map(|key| (MASTER_KEY, key))) {
        append(&mut tar, path, text.len() as u64, text.as_bytes())?;
    }
    for (table, columns) in &manifest.tables {
        // The rows go to a temporary file first, because a tar entry begins with its size.
        let (mut spool, mut size) = (io::BufWriter::new(tempfile::tempfile().map_err(write_error)?), 0);
        let mut rows = connection.copy_out_raw(&format!("COPY {} TO STDOUT", with_columns(table, columns))).await?;
        while let Some(row) = rows.try_next().await? {
            size += row.len() as u64;
            spool.write_all(&row).map_err(write_error)?;
        }
        spool.rewind().map_err(write_error)?;
        append(&mut tar, &format!("{TABLES}{table}"), size, spool.get_ref())?;
    }
    // The snapshot ends before the blobs are copied, because an open one keeps Postgres from vacuuming.
    sqlx::raw_sql("COMMIT").execute(&mut connection).await?;

    let fetches = blobs.into_iter().map(|id| tokio::spawn(fetch(store.clone(), storage::blob_path(id))));
    let (mut objects, mut missing) = (stream::iter(fetches).buffered(CONCURRENT_REQUESTS), Vec::new());
    while let Some(fetched) = objects.next().await {
        match fetched?? {
            (path, Some((size, content))) => append(&mut tar, path.as_ref(), size, content)?,
            (path, None) => missing.push(path.to_string()),
        }
    }
    tar.into_inner().and_then(zstd::Encoder::finish).and_then(|mut out| out.flush()).map_err(write_error)?;
    Ok((manifest, missing))
}
