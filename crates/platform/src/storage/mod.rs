//! Encryption at rest: the keys, and the blobs that they protect.
//!
//! Invariant: a server whose master key or blob store does not belong to its database does not start.

mod blobs;
mod chunks;
pub mod keys;
mod master_key;

use std::sync::Arc;

pub use blobs::{Blob, Blobs, DISCARD_LOCK, path as blob_path};
pub use blobs::{Body, Download};
pub use keys::Keys;
pub use master_key::MasterKeySource;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use sqlx::PgPool;
use url::Url;
use uuid::Uuid;

use crate::{Error, Result, Tx};

const MARKER: &str = "installation";

type Store = Arc<dyn ObjectStore>;

fn unusable(url: &Url, error: impl std::fmt::Display) -> Error {
    Error::internal(&format!("Cannot use the blob store {url}"), error)
}

/// Connects to the blob store. Also returns its marker, which is the id of the installation that it belongs to.
pub async fn connect_with_marker(url: &Url) -> Result<(Store, Option<bytes::Bytes>)> {
    let store = connect(url).map_err(|error| unusable(url, error))?;
    match store.get(&Path::from(MARKER)).await {
        Ok(found) => Ok((store, Some(found.bytes().await.map_err(|error| unusable(url, error))?))),
        Err(object_store::Error::NotFound { .. }) => Ok((store, None)),
        Err(error) => Err(unusable(url, error)),
    }
}

pub async fn mark(store: &dyn ObjectStore, installation: Uuid) -> object_store::Result<()> {
    store.put(&Path::from(MARKER), installation.to_string().into()).await.map(drop)
}

/// Whether a server has ever used the database.
pub async fn is_installed(tx: &mut Tx) -> Result<bool> {
    Ok(sqlx::query_scalar!(r#"SELECT to_regclass('installation') IS NOT NULL AS "found!""#).fetch_one(tx).await?)
}

/// Connects to the blob store, and checks that it belongs to this database.
pub async fn connect_checked(tx: &mut Tx, url: &Url) -> Result<Store> {
    let installation = sqlx::query!("SELECT id, store_marked FROM installation").fetch_one(tx).await?;
    match connect_with_marker(url).await? {
        (_, Some(marker)) if marker != installation.id.to_string() => Err(Error::Internal(format!(
            "The blob store {url} belongs to another database. \
             Check --database-url and --storage-url, or restore both from the same backup."
        ))),
        (_, None) if installation.store_marked => Err(Error::Internal(format!(
            "The blob store {url} does not hold this database's states and logs. \
             Point --storage-url at the store that does, or restore it."
        ))),
        (store, _) => Ok(store),
    }
}

/// Connects to the blob store, and checks that no installation has marked it. Two databases that shared a store would
/// delete each other's blobs.
pub async fn connect_unmarked(url: &Url) -> Result<Store> {
    match connect_with_marker(url).await? {
        (store, None) => Ok(store),
        _ => Err(Error::Conflict(format!(
            "The blob store {url} is in use. Give an empty one with --storage-url, or a new --data-dir."
        ))),
    }
}

pub async fn open(db: &PgPool, url: &Url, master_key: MasterKeySource) -> Result<(Arc<Keys>, Blobs)> {
    let mut tx = db.begin().await?;
    // Servers that start together on an empty database take turns here.
    sqlx::query!("INSERT INTO installation (id) VALUES ($1) ON CONFLICT DO NOTHING", Uuid::new_v4())
        .execute(&mut *tx)
        .await?;
    let installation = sqlx::query!("SELECT id, store_marked FROM installation FOR UPDATE").fetch_one(&mut *tx).await?;
    let store = connect_checked(&mut tx, url).await?;
    let keys = Arc::new(Keys::load(&mut tx, master_key).await?);
    tx.commit().await?;

    if !installation.store_marked {
        mark(&*store, installation.id).await.map_err(|error| unusable(url, error))?;
        sqlx::query!("UPDATE installation SET store_marked = true").execute(db).await?;
    }
    Ok((keys.clone(), Blobs::new(db.clone(), store, keys)))
}

fn connect(url: &Url) -> Result<Arc<dyn ObjectStore>, Box<dyn std::error::Error>> {
    if url.scheme() == "file" {
        let folder = url.to_file_path().map_err(|()| "expected file:///an/absolute/path")?;
        std::fs::create_dir_all(&folder)?;
        return Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)));
    }
    let provider_setting = |key: &str| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|prefix| key.starts_with(prefix));
    let options = std::env::vars_os()
        .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(key, _)| provider_setting(key))
        .map(|(key, value)| (key.to_ascii_lowercase(), value));
    let (store, prefix) = object_store::parse_url_opts(url, options)?;
    Ok(Arc::new(PrefixStore::new(store, prefix)))
}
