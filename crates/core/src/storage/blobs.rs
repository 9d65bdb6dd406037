//! Large values: encrypted under a key of their own, streamed, and never changed once written.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::digest;
use bytes::Bytes;
use furrow_model::ids::BlobId;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use sqlx::PgPool;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::chunks::{Opener, Sealer};
use super::keys::{Key, Keys, random};
use crate::{Error, Result};

/// Writers are asked to try again for this long before they are told that the store is broken.
const PATIENCE: Duration = Duration::from_secs(10);

/// An advisory lock, which a backup holds to keep blobs from being deleted.
pub(crate) const DISCARD_LOCK: i64 = i64::from_be_bytes(*b"furrow\0\x01");

pub type Body = BoxStream<'static, io::Result<Bytes>>;

pub struct Download {
    pub size: i64,
    pub body: Body,
}

/// Discarded after a day unless a row refers to it by then.
pub(crate) struct Blob {
    pub id: BlobId,
    pub size: i64,
    pub sha256: Vec<u8>,
}

pub(crate) struct Blobs {
    db: PgPool,
    store: Arc<dyn ObjectStore>,
    keys: Arc<Keys>,
    /// The first and the latest of the current streak of failures.
    failing: Mutex<Option<(Instant, Instant)>>,
}

pub(crate) fn path(id: BlobId) -> Path {
    // The end of the id is random, which spreads the files over the folders.
    let name = id.uuid().simple().to_string();
    Path::from(format!("blobs/{}/{name}", &name[30..]))
}

impl Blobs {
    pub(super) fn new(db: PgPool, store: Arc<dyn ObjectStore>, keys: Arc<Keys>) -> Self {
        Self { db, store, keys, failing: Mutex::default() }
    }

    fn failure(&self, verb: &str, cause: impl std::fmt::Display) -> Error {
        let now = Instant::now();
        let mut failing = self.failing.lock().unwrap_or_else(PoisonError::into_inner);
        let first = failing.filter(|(_, latest)| now - *latest < 6 * PATIENCE).map_or(now, |(first, _)| first);
        *failing = Some((first, now));
        let message = format!(
            "The server cannot {verb} its blob store: {cause}. An administrator must check its free space and access."
        );
        if now - first < PATIENCE { Error::Unavailable(message) } else { Error::Storage(message) }
    }

    /// Stores `body`, which is called `noun` if it turns out to be longer than `limit` bytes.
    pub(crate) async fn write(&self, mut body: Body, noun: &str, limit: u64) -> Result<Blob> {
        let (id, key) = (BlobId::generate(), random());
        // The row comes first, so that no object exists that the clean-up does not know of.
        sqlx::query!("INSERT INTO blobs (id, sealed_key) VALUES ($1, $2)", id.uuid(), self.keys.seal(id.uuid(), &key))
            .execute(&self.db)
            .await?;
        let mut writer = BufWriter::with_capacity(self.store.clone(), path(id), 5 << 20).with_max_concurrency(2);
        let (mut sealer, mut sha256, mut size) = (Sealer::new(&key), digest::Context::new(&digest::SHA256), 0);
        let copied = async {
            let broken = |error| Error::invalid("", format!("The {noun} did not arrive whole: {error}."));
            while let Some(piece) = body.try_next().await.map_err(broken)? {
                size += piece.len() as u64;
                if size > limit {
                    return Err(Error::TooLarge(format!("The {noun} is larger than the limit of {} MB.", limit >> 20)));
                }
                sha256.update(&piece);
                writer.put(sealer.feed(Some(&piece))).await.map_err(|error| self.failure("write to", error))?;
            }
            writer.put(sealer.feed(None)).await.map_err(|error| self.failure("write to", error))
        };
        if let Err(error) = copied.await {
            _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.map_err(|error| self.failure("write to", error))?;
        Ok(Blob { id, size: size as i64, sha256: sha256.finish().as_ref().to_vec() })
    }

    pub(crate) async fn read(&self, id: BlobId) -> Result<Body> {
        let sealed = sqlx::query_scalar!("SELECT sealed_key FROM blobs WHERE id = $1", id.uuid());
        let key = self.keys.unseal(id.uuid(), &sealed.fetch_one(&self.db).await?)?;
        let key = Key::try_from(key).map_err(|_| Error::Internal(format!("The key of {id} is damaged.")))?;
        let object = self.store.get(&path(id)).await.map_err(|error| self.failure("read from", error))?;
        let mut opener = Opener::new(&key);
        let pieces = object.into_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
        let plain = pieces.map(move |piece| {
            opener.feed(piece?.as_deref()).map_err(|damage| io::Error::other(format!("{}: {damage}", path(id))))
        });
        Ok(plain.try_filter(|piece| std::future::ready(!piece.is_empty())).boxed())
    }

    pub(crate) async fn read_whole(&self, id: BlobId) -> Result<Vec<u8>> {
        let pieces: io::Result<Vec<_>> = self.read(id).await?.try_collect().await;
        Ok(pieces.map_err(|error| self.failure("read from", error))?.concat())
    }

    /// For parsers that block: use it inside `spawn_blocking`.
    pub(crate) async fn blocking_reader(&self, id: BlobId) -> Result<impl io::Read + Send + use<>> {
        Ok(SyncIoBridge::new(StreamReader::new(self.read(id).await?)))
    }

    /// Removes the blobs that nothing refers to any more.
    pub(crate) async fn discard_unused(&self) -> Result<()> {
        loop {
            let unused = sqlx::query_scalar!(
                "SELECT id FROM blobs WHERE discard_after < now() AND (SELECT pg_try_advisory_xact_lock($1)) LIMIT 500",
                DISCARD_LOCK
            );
            // Those that are found here are part of no later backup, so the lock need not be kept.
            let unused = unused.fetch_all(&self.db).await?;
            if unused.is_empty() {
                return Ok(());
            }
            for id in unused {
                match self.store.delete(&path(id)).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(self.failure("delete from", error)),
                }
                sqlx::query!("DELETE FROM blobs WHERE id = $1", id.uuid()).execute(&self.db).await?;
            }
        }
    }
}
