//! What the operations of every crate need from a running server.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use sqlx::PgPool;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use url::Url;
use uuid::Uuid;

use crate::metrics::Metrics;
use crate::signing::Signer;
use crate::storage::{self, Blobs, Keys, MasterKeySource};
use crate::wakeups::{Topic, Wakeups};
use crate::{Result, database};

/// How many viewers of a log or a live page are served at once. The other database connections stay free for runs.
const MAX_VIEWERS: usize = 6;
const MAX_VIEWER_PERMIT_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct PlatformSettings {
    /// The URL at which people and programs reach this installation.
    pub public_url: Url,
    /// How long a worker keeps a job or a task without sending a heartbeat.
    pub lease: Duration,
    /// How long a signed token stays valid after the keys have been rotated.
    pub token_overlap: Duration,
    pub guard: furrow_outbound::Guard,
}

/// The database, the keys and the blob store. It is cheap to clone.
#[derive(Clone)]
pub struct Platform(Arc<Shared>);

pub struct Shared {
    pub settings: PlatformSettings,
    pub metrics: Metrics,
    pub db: PgPool,
    pub keys: Arc<Keys>,
    pub blobs: Blobs,
    pub signer: Signer,
    pub wakeups: Wakeups,
    /// Canceled when the server begins to shut down.
    pub closing: CancellationToken,
    viewers: Semaphore,
}

impl Deref for Platform {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Platform {
    /// Migrates the database, and checks that the master key and the blob store belong to it.
    pub async fn open(
        database: &str,
        store: &Url,
        master_key: MasterKeySource,
        settings: PlatformSettings,
    ) -> Result<Self> {
        let db = database::open(database).await?;
        let (keys, blobs) = storage::open(&db, store, master_key).await?;
        let closing = CancellationToken::new();
        let wakeups = Wakeups::listen(&db, closing.clone()).await?;
        let signer = Signer { keys: keys.clone(), overlap: settings.token_overlap };
        let (metrics, viewers) = (Metrics::default(), Semaphore::new(MAX_VIEWERS));
        Ok(Self(Arc::new(Shared { settings, metrics, db, keys, blobs, signer, wakeups, closing, viewers })))
    }

    /// Returns the absolute URL for `path`, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.settings.public_url.as_str().trim_end_matches('/'))
    }

    /// The host, and any port, by which a `cloud` block names this installation.
    pub fn public_host(&self) -> &str {
        &self.settings.public_url[url::Position::BeforeHost..url::Position::AfterPort]
    }

    /// Runs one viewer's `work` under a concurrency limit, so that many viewers slow down each other but not runs.
    pub async fn for_viewer<T>(&self, work: impl Future<Output = T>) -> T {
        let (permit, mut work) = (self.viewers.acquire().await, std::pin::pin!(work));
        if let Ok(done) = tokio::time::timeout(MAX_VIEWER_PERMIT_TIME, &mut work).await {
            return done;
        }
        // Release the permit, so that a viewer who waits for a stalled blob store does not block the others.
        drop(permit);
        work.await
    }

    pub async fn check_ready(&self) -> Result<()> {
        sqlx::query!("SELECT id FROM installation").fetch_one(&self.db).await?;
        Ok(())
    }

    /// Ends long polls and background work, so that the HTTP server can finish its requests.
    pub fn begin_closing(&self) {
        self.closing.cancel();
    }

    /// Starts watching `topics` at once. The future resolves at the first change or after `timeout`, and returns
    /// `false` if the server is shutting down.
    pub fn next_change<'a>(&'a self, topics: &[Topic], timeout: Duration) -> impl Future<Output = bool> + use<'a> {
        // `select_all` panics on an empty list, so add a topic that is never woken.
        let topics = topics.iter().map(|topic| topic.id()).chain([Uuid::now_v7()]);
        let mut watches: Vec<_> = topics.map(|topic| self.wakeups.watch(topic, timeout)).collect();
        async move {
            futures::future::select_all(watches.iter_mut().map(|watch| Box::pin(watch.woken()))).await;
            !self.closing.is_cancelled()
        }
    }
}
