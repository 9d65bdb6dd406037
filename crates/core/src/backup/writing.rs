//! Invariant: all rows are of one snapshot, and no blob is deleted until the copy has been made.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use url::Url;

use super::{AT_ONCE, FORMAT, MANIFEST, MASTER_KEY, Manifest, TABLES, with_columns};
use crate::storage::{self, DISCARD_LOCK, MasterKeySource};
use crate::{Error, Result, Tx};

fn unwritten(error: io::Error) -> Error {
    Error::internal("Cannot write the backup", error)
}

fn append(tar: &mut tar::Builder<impl Write>, path: &str, size: u64, content: impl Read) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    tokio::task::block_in_place(|| tar.append_data(&mut header, path, content)).map_err(unwritten)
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
    let (version, created_at) = (env!("CARGO_PKG_VERSION").into(), chrono::Utc::now());
    Ok(Manifest { format: FORMAT, version, created_at, has_master_key, blobs, migration, tables, sequences })
}

/// Also returns the objects that the store should have had, and did not.
pub async fn write(
    database: &str,
    store: &Url,
    key: Option<&MasterKeySource>,
    out: impl Write,
) -> Result<(Manifest, Vec<String>)> {
    let mut connection = crate::app::connect(database).await?;
    if !storage::is_installed(&mut connection).await? {
        return Err(Error::Internal("The database is not Furrow's. Give the server's --database-url.".into()));
    }
    // It ends with the connection. Taken before the snapshot, so that nothing goes in between.
    sqlx::query!("SELECT FROM pg_advisory_lock_shared($1)", DISCARD_LOCK).execute(&mut connection).await?;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                 SET LOCAL statement_timeout = 0; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres";
    sqlx::raw_sql(begin).execute(&mut connection).await?;
    let store = storage::of(&mut connection, store).await?;
    let key = match key {
        Some(source) => Some(source.export(&mut connection).await?),
        None => None,
    };
    let blobs = sqlx::query_scalar!("SELECT id FROM blobs WHERE discard_after IS NULL ORDER BY id")
        .fetch_all(&mut connection)
        .await?;
    let manifest = describe(&mut connection, key.is_some(), blobs.len()).await?;

    let mut packer = zstd::Encoder::new(out, 1).map_err(unwritten)?;
    packer.include_checksum(true).map_err(unwritten)?;
    let mut tar = tar::Builder::new(packer);
    let text = serde_json::to_string_pretty(&manifest).map_err(|error| unwritten(error.into()))?;
    for (path, text) in [(MANIFEST, text)].into_iter().chain(key.map(|key| (MASTER_KEY, key))) {
        append(&mut tar, path, text.len() as u64, text.as_bytes())?;
    }
    for (table, columns) in &manifest.tables {
        // An entry begins with its size.
        let (mut spool, mut size) = (io::BufWriter::new(tempfile::tempfile().map_err(unwritten)?), 0);
        let mut rows = connection.copy_out_raw(&format!("COPY {} TO STDOUT", with_columns(table, columns))).await?;
        while let Some(row) = rows.try_next().await? {
            size += row.len() as u64;
            spool.write_all(&row).map_err(unwritten)?;
        }
        spool.rewind().map_err(unwritten)?;
        append(&mut tar, &format!("{TABLES}{table}"), size, spool.get_ref())?;
    }
    // A snapshot that stayed open would keep Postgres from cleaning up.
    sqlx::raw_sql("COMMIT").execute(&mut connection).await?;

    let fetch = async |id| {
        let path = storage::blob_path(id);
        (store.get(&path).await, path)
    };
    let (mut objects, mut missing) = (stream::iter(blobs).map(fetch).buffered(AT_ONCE).boxed_local(), Vec::new());
    while let Some((object, path)) = objects.next().await {
        match object {
            Ok(object) => {
                let size = object.meta.size;
                append(&mut tar, path.as_ref(), size, SyncIoBridge::new(StreamReader::new(object.into_stream())))?;
            }
            Err(object_store::Error::NotFound { .. }) => missing.push(path.to_string()),
            Err(error) => return Err(Error::internal("Cannot read from the blob store", error)),
        }
    }
    tar.into_inner().and_then(zstd::Encoder::finish).and_then(|mut out| out.flush()).map_err(unwritten)?;
    Ok((manifest, missing))
}
