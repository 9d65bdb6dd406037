//! The blob store for large values. Each blob is encrypted under its own key, streamed, and never changed once written.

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
use super::keys::{Key, Keys};
use crate::crypto::random;
use crate::{Error, Result};

/// For this long, failures of the store are reported as temporary. After that, the store is reported as broken.
const FAILURE_GRACE: Duration = Duration::from_secs(10);

/// An advisory lock, which a backup holds to keep blobs from being deleted.
pub const DISCARD_LOCK: i64 = i64::from_be_bytes(*b"furrow\0\x01");

pub type Body = BoxStream<'static, io::Result<Bytes>>;

pub struct Download {
    pub size: i64,
    pub body: Body,
}

/// A newly written blob. It is discarded after a day unless a row refers to it by then.
pub struct Blob {
    pub id: BlobId,
    pub size: i64,
    pub sha256: Vec<u8>,
}

pub struct Blobs {
    db: PgPool,
    store: Arc<dyn ObjectStore>,
    keys: Arc<Keys>,
    /// The times of the first and the latest failure in the current streak of failures.
    failure_streak: Mutex<Option<(Instant, Instant)>>,
}

pub fn path(id: BlobId) -> Path {
    // The end of the id is random, which spreads the files over the folders.
    let name = id.uuid().simple().to_string();
    Path::from(format!("blobs/{}/{name}", &name[30..]))
}

impl Blobs {
    pub(super) fn new(db: PgPool, store: Arc<dyn ObjectStore>, keys: Arc<Keys>) -> Self {
        Self { db, store, keys, failure_streak: Mutex::default() }
    }

    fn record_failure(&self, verb: &str, cause: impl std::fmt::Display) -> Error {
        let now = Instant::now();
        let mut failure_streak = self.failure_streak.lock().unwrap_or_else(PoisonError::into_inner);
        let first =
            failure_streak.filter(|(_, latest)| now - *latest < 6 * FAILURE_GRACE).map_or(now, |(first, _)| first);
        *failure_streak = Some((first, now));
        let message = format!(
            "The server cannot {verb} its blob store: {cause}. An administrator must check its free space and access."
        );
        if now - first < FAILURE_GRACE { Error::Unavailable(message) } else { Error::Storage(message) }
    }

    /// Encrypts and stores `body`, which may have at most `limit` bytes. Error messages refer to it as `noun`.
    pub async fn write(&self, mut body: Body, noun: &str, limit: u64) -> Result<Blob> {
        // A generated id ends in zeros, and the path needs an end that is random.
        let (id, key) = (BlobId::from(uuid::Uuid::now_v7()), random());
        // Insert the row first, so that the clean-up knows of every object in the store.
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
                writer.put(sealer.feed(Some(&piece))).await.map_err(|error| self.record_failure("write to", error))?;
            }
            writer.put(sealer.feed(None)).await.map_err(|error| self.record_failure("write to", error))
        };
        if let Err(error) = copied.await {
            _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.map_err(|error| self.record_failure("write to", error))?;
        Ok(Blob { id, size: size as i64, sha256: sha256.finish().as_ref().to_vec() })
    }

    pub async fn read(&self, id: BlobId) -> Result<Body> {
        let sealed = sqlx::query_scalar!("SELECT sealed_key FROM blobs WHERE id = $1", id.uuid());
        let key = self.keys.unseal(id.uuid(), &sealed.fetch_one(&self.db).await?)?;
        let key = Key::try_from(key).map_err(|_| Error::Internal(format!("The key of {id} is damaged.")))?;
        let object = self.store.get(&path(id)).await.map_err(|error| match error {
            // Waiting would not bring it back, so this is not reported as temporary.
            object_store::Error::NotFound { .. } => Error::Storage(format!(
                "The file {} is missing from the server's blob store. An administrator must restore it from a backup.",
                path(id)
            )),
            error => self.record_failure("read from", error),
        })?;
        let mut opener = Opener::new(&key);
        let pieces = object.into_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
        let plain = pieces.map(move |piece| {
            opener.feed(piece?.as_deref()).map_err(|damage| io::Error::other(format!("{}: {damage}", path(id))))
        });
        Ok(plain.try_filter(|piece| std::future::ready(!piece.is_empty())).boxed())
    }

    pub async fn read_whole(&self, id: BlobId) -> Result<Vec<u8>> {
        let pieces: io::Result<Vec<_>> = self.read(id).await?.try_collect().await;
        Ok(pieces.map_err(|error| self.record_failure("read from", error))?.concat())
    }

    /// Returns a synchronous reader for parsers that block. Use it inside `spawn_blocking`.
    pub async fn blocking_reader(&self, id: BlobId) -> Result<impl io::Read + Send + use<>> {
        Ok(SyncIoBridge::new(StreamReader::new(self.read(id).await?)))
    }

    /// Removes the blobs that nothing refers to any more.
    pub async fn discard_unused(&self) -> Result<()> {
        loop {
            let unused = sqlx::query_scalar!(
                "SELECT id FROM blobs WHERE discard_after < now() AND (SELECT pg_try_advisory_xact_lock($1)) LIMIT 500",
                DISCARD_LOCK
            );
            // No later backup includes the blobs found here, so the lock need not be held while they are deleted.
            let unused = unused.fetch_all(&self.db).await?;
            if unused.is_empty() {
                return Ok(());
            }
            for id in unused {
                match self.store.delete(&path(id)).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(self.record_failure("delete from", error)),
                }
                sqlx::query!("DELETE FROM blobs WHERE id = $1", id.uuid()).execute(&self.db).await?;
            }
        }
    }
}
