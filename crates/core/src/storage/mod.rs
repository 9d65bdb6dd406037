//! Encryption at rest: the keys, and the blobs that they protect.
//!
//! Invariant: a server whose master key or blob store does not belong to its database does not start.

mod blobs;
mod chunks;
mod keys;
mod master_key;
pub mod rotation;

use std::sync::Arc;

pub(crate) use blobs::Blob;
pub(crate) use blobs::Blobs;
pub use blobs::{Body, Download};
pub(crate) use keys::{Keys, random};
pub use master_key::MasterKeySource;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use sqlx::PgPool;
use url::Url;
use uuid::Uuid;

use crate::{Error, Result};

const MARKER: &str = "installation";

pub(crate) async fn open(db: &PgPool, url: &Url, master_key: MasterKeySource) -> Result<(Arc<Keys>, Blobs)> {
    let unusable = |error: &dyn std::fmt::Display| Error::internal(&format!("Cannot use the blob store {url}"), error);
    let store = connect(url).map_err(|error| unusable(&error))?;

    let mut tx = db.begin().await?;
    // Servers that start together on an empty database take turns here.
    sqlx::query!("INSERT INTO installation (id) VALUES ($1) ON CONFLICT DO NOTHING", Uuid::new_v4())
        .execute(&mut *tx)
        .await?;
    let installation = sqlx::query!("SELECT id, store_marked FROM installation FOR UPDATE").fetch_one(&mut *tx).await?;
    let id = installation.id.to_string();
    let marker = match store.get(&Path::from(MARKER)).await {
        Ok(found) => Some(found.bytes().await.map_err(|error| unusable(&error))?),
        Err(object_store::Error::NotFound { .. }) => None,
        Err(error) => return Err(unusable(&error)),
    };
    match &marker {
        Some(marker) if *marker != id => {
            return Err(Error::Internal(format!(
                "The blob store {url} belongs to another database. \
                 Check --database-url and --storage-url, or restore both from the same backup."
            )));
        }
        None if installation.store_marked => {
            return Err(Error::Internal(format!(
                "The blob store {url} does not hold this database's states and logs. \
                 Point --storage-url at the store that does, or restore it."
            )));
        }
        _ => {}
    }
    let keys = Arc::new(Keys::load(&mut tx, master_key).await?);
    tx.commit().await?;

    if !installation.store_marked {
        store.put(&Path::from(MARKER), id.into()).await.map_err(|error| unusable(&error))?;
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
