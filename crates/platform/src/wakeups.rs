//! Lets a request on any server wait for a commit on any other, through LISTEN and NOTIFY.
//!
//! A wake-up only tells the watcher to read the database again, so a lost or duplicated one is harmless.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use furrow_model::ids::{OrganizationId, RepositoryId, RunId, StepId, WorkspaceId};
use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{Result, Tx};

const CHANNEL: &str = "furrow";
/// Wakes the loop that starts schedules, drift checks and auto-destroys, because a due time has changed.
pub const CLOCK_TOPIC: Uuid = Uuid::from_u128(3);

#[derive(Default)]
struct Watchers {
    sender: watch::Sender<()>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub struct Wakeups {
    topics: Arc<Mutex<HashMap<Uuid, Watchers>>>,
    closing: CancellationToken,
}

tokio::task_local! {
    static POSTPONED: RefCell<Vec<Uuid>>;
}

/// Wakes the watchers of `topic`, the id of whatever has changed, when the transaction commits.
pub async fn wake(tx: &mut Tx, topic: Uuid) -> Result<()> {
    wake_all(tx, &[topic]).await
}

pub async fn wake_all(tx: &mut Tx, topics: &[Uuid]) -> Result<()> {
    if POSTPONED.try_with(|postponed| postponed.borrow_mut().extend(topics)).is_err() {
        sqlx::query!("SELECT FROM unnest($2::uuid[]) topic, pg_notify($1, topic::text)", CHANNEL, topics)
            .execute(tx)
            .await?;
    }
    Ok(())
}

/// Runs `work`, and postpones its wake-ups until it has ended. A commit that notifies holds a global Postgres lock
/// while it waits for the disk, so frequent commits of that kind could not share a flush.
pub async fn with_deferred_wakeups<T>(db: &PgPool, work: impl Future<Output = T>) -> T {
    let (result, mut topics) =
        POSTPONED.scope(RefCell::default(), async { (work.await, POSTPONED.with(RefCell::take)) }).await;
    topics.sort();
    topics.dedup();
    if !topics.is_empty() {
        _ = async { wake_all(&mut *db.acquire().await?, &topics).await }.await;
    }
    result
}

async fn connect(db: &PgPool) -> sqlx::Result<PgListener> {
    let mut listener = PgListener::connect_with(db).await?;
    listener.listen(CHANNEL).await?;
    Ok(listener)
}

impl Wakeups {
    pub async fn listen(db: &PgPool, closing: CancellationToken) -> Result<Self> {
        let wakeups = Self { topics: Arc::default(), closing: closing.clone() };
        tokio::spawn(closing.run_until_cancelled_owned(wakeups.clone().relay(db.clone(), connect(db).await?)));
        Ok(wakeups)
    }

    async fn relay(self, db: PgPool, mut listener: PgListener) {
        loop {
            while let Ok(Some(notice)) = listener.try_recv().await {
                if let Some(sender) =
                    notice.payload().parse().ok().and_then(|id| Some(self.topics().get(&id)?.sender.clone()))
                {
                    sender.send_replace(());
                }
            }
            listener = loop {
                match connect(&db).await {
                    Ok(listener) => break listener,
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            };
            // Wake every watcher, because notifications may have been missed while the listener was disconnected.
            self.topics().values().for_each(|topic| topic.sender.send_replace(()));
        }
    }

    fn topics(&self) -> MutexGuard<'_, HashMap<Uuid, Watchers>> {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts this server's watchers of `topic`.
    pub fn watcher_count(&self, topic: Topic) -> usize {
        self.topics().get(&topic.0).map_or(0, |watchers| watchers.sender.receiver_count())
    }

    /// Starts watching `topic`. Call this before reading the awaited data, or a change in between is missed.
    pub fn watch(&self, topic: Uuid, timeout: Duration) -> Watch<'_> {
        let receiver = self.topics().entry(topic).or_default().sender.subscribe();
        Watch { wakeups: self, topic, receiver, deadline: Instant::now() + timeout }
    }
}

pub struct Watch<'a> {
    wakeups: &'a Wakeups,
    topic: Uuid,
    receiver: watch::Receiver<()>,
    deadline: Instant,
}

impl Watch<'_> {
    /// Takes the topic's mutex, which lets this server's watchers proceed one at a time, in the order in which they
    /// asked.
    pub async fn take_turn(&self) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = self.wakeups.topics()[&self.topic].turn.clone();
        turn.lock_owned().await
    }

    /// Waits for a wake-up. Returns `false` if the timeout has passed or the server is shutting down.
    pub async fn woken(&mut self) -> bool {
        tokio::select! {
            biased;
            () = self.wakeups.closing.cancelled() => false,
            () = tokio::time::sleep_until(self.deadline) => false,
            changed = self.receiver.changed() => changed.is_ok(),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut topics = self.wakeups.topics();
        // Drop the receiver under the lock, so that when two watchers leave at once, the second sees that it is the
        // last.
        self.receiver = watch::channel(()).1;
        if topics.get(&self.topic).is_some_and(|topic| topic.sender.receiver_count() == 0) {
            topics.remove(&self.topic);
        }
    }
}

/// An object whose changes a live page can watch.
#[derive(Clone, Copy)]
pub struct Topic(Uuid);

impl Topic {
    /// Covers the run's status, comments and the engine's events.
    pub fn run(id: RunId) -> Self {
        Self(id.uuid())
    }

    /// Covers the step's status, its log and its events.
    pub fn step(id: StepId) -> Self {
        Self(id.uuid())
    }

    /// Covers the workspace's lock and the statuses of its runs.
    pub fn workspace(id: WorkspaceId) -> Self {
        Self(id.uuid())
    }

    /// Covers the repository's deliveries, its pull requests and their runs.
    pub fn repository(id: RepositoryId) -> Self {
        Self(id.uuid())
    }

    /// Covers the locks and the runs of all the organization's workspaces.
    pub fn organization(id: OrganizationId) -> Self {
        Self(id.uuid())
    }

    pub fn id(self) -> Uuid {
        self.0
    }
}
