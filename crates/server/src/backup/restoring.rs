//! Restores a backup into an empty database and blob store.
//!
//! Invariant: the database changes in one transaction, so a restore that fails can be run again.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use furrow_platform::audit::AuditEntry;
use furrow_platform::database::MIGRATIONS;
use furrow_platform::storage::{self, MasterKeySource};
use furrow_platform::{Error, Result, Tx, installation};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use sqlx::{AssertSqlSafe, Connection};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use url::Url;

use super::reading::{self, damaged};
use super::{BLOBS, CONCURRENT_REQUESTS, MASTER_KEY, Manifest, TABLES, with_columns};

fn read_chunk(entry: &mut impl Read) -> Result<Option<Bytes>> {
    let mut bytes = Vec::new();
    entry.take(1 << 20).read_to_end(&mut bytes).map_err(damaged)?;
    Ok((!bytes.is_empty()).then(|| bytes.into()))
}

fn store_error(error: impl std::fmt::Display) -> Error {
    Error::internal("Cannot write to the blob store", error)
}

/// Drops the foreign keys and disables the triggers. A table's owner can drop a foreign key, whereas only a superuser
/// can disable one. Returns the statements that restore both, which also validate the loaded rows.
async fn drop_constraints(tx: &mut Tx) -> Result<Vec<String>> {
    let steps = sqlx::query!(
        r#"SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) AS "off!",
                  format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid)) AS "on!"
           FROM pg_constraint WHERE contype = 'f' AND connamespace = to_regnamespace(current_schema())
           UNION ALL
           SELECT format('ALTER TABLE %I DISABLE TRIGGER USER', tablename), format('ALTER TABLE %I ENABLE TRIGGER USER', tablename)
           FROM pg_tables WHERE schemaname = current_schema()"#
    );
    let (off, on): (Vec<_>, _) = steps.fetch_all(&mut *tx).await?.into_iter().map(|it| (it.off, it.on)).unzip();
    sqlx::raw_sql(AssertSqlSafe(off.join(";"))).execute(tx).await?;
    Ok(on)
}

async fn load_table(tx: &mut Tx, manifest: &mut Manifest, table: &str, rows: &mut impl Read) -> Result<()> {
    let columns = manifest.tables.get(table).ok_or_else(|| damaged(format!("its manifest lacks {table:?}")))?;
    let known = sqlx::query_scalar!(r#"SELECT to_regclass(quote_ident($1)) IS NOT NULL AS "known!""#, table);
    if !known.fetch_one(&mut *tx).await? {
        manifest.foreign_tables.push(table.to_owned());
        return Ok(());
    }
    // A migration may have inserted rows that the backup has too.
    sqlx::raw_sql(AssertSqlSafe(format!("DELETE FROM {}", super::quoted(table)))).execute(&mut *tx).await?;
    let mut copy = tx.copy_in_raw(&format!("COPY {} FROM STDIN", with_columns(table, columns))).await?;
    while let Some(bytes) = read_chunk(rows)? {
        copy.send(bytes).await?;
    }
    copy.finish().await?;
    Ok(())
}

/// Restores the backup. If it holds the master key, the key is saved where `key` would generate one.
pub async fn restore(database: &str, store: &Url, key: &MasterKeySource, input: impl Read) -> Result<Manifest> {
    let mut archive = reading::open(input)?;
    let mut entries = archive.entries().map_err(damaged)?;
    let mut manifest = reading::manifest(&mut entries)?;
    let own_key = manifest.has_master_key.then(|| reading::text(&mut entries, MASTER_KEY)).transpose()?;
    let mut connection = furrow_platform::database::connect(database).await?;
    if storage::is_installed(&mut connection).await? {
        let why = "The database holds an installation already, which a restore would overwrite. \
                   Give an empty one with --database-url, or a new --data-dir.";
        return Err(Error::Conflict(why.into()));
    }
    let store = storage::connect_unmarked(store).await?;
    let adopted = key.key_for_restore(own_key)?;

    let mut tx = connection.begin().await?;
    sqlx::raw_sql("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
        .execute(&mut *tx)
        .await?;
    let migration_error = |error| Error::internal("Cannot migrate the database", error);
    MIGRATIONS.run_to(manifest.migration, &mut *tx).await.map_err(migration_error)?;
    let (restore_constraints, mut uploads) = (drop_constraints(&mut tx).await?, JoinSet::new());
    for entry in entries {
        let mut entry = entry.map_err(damaged)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if let Some(table) = path.strip_prefix(TABLES) {
            load_table(&mut tx, &mut manifest, table, &mut entry).await?;
            // The master key is checked here, so that a wrong one fails before the slow upload of the blobs.
            if table == "data_keys" {
                adopted.as_ref().unwrap_or(key).export(&mut tx).await?;
            }
            continue;
        }
        let place = Path::parse(&path).ok().filter(|_| path.starts_with(BLOBS));
        let mut writer = BufWriter::new(Arc::clone(&store), place.ok_or_else(|| damaged(format!("it has {path:?}")))?);
        while let Some(bytes) = read_chunk(&mut entry)? {
            writer.put(bytes).await.map_err(store_error)?;
        }
        manifest.blobs_found += 1;
        uploads.spawn(async move { writer.shutdown().await });
        if uploads.len() >= CONCURRENT_REQUESTS {
            uploads.join_next().await.transpose()?.transpose().map_err(store_error)?;
        }
    }
    uploads.join_all().await.into_iter().try_for_each(|stored| stored.map_err(store_error))?;
    reading::finish(archive)?;

    sqlx::raw_sql(AssertSqlSafe(restore_constraints.join(";"))).execute(&mut *tx).await?;
    for (name, value) in &manifest.sequences {
        sqlx::query!("SELECT FROM setval(to_regclass(quote_ident($1)), $2)", name, value).execute(&mut *tx).await?;
    }
    MIGRATIONS.run(&mut *tx).await.map_err(migration_error)?;
    let id = installation::record_restore(&mut tx).await?;
    let details = serde_json::json!({"backup-created-at": manifest.created_at});
    AuditEntry::by_server("installation.restore").on(id, "").with(details).record(&mut tx).await?;
    adopted.iter().try_for_each(|text| key.save(text))?;
    storage::mark(&*store, id).await.map_err(store_error)?;
    tx.commit().await?;
    Ok(manifest)
}
