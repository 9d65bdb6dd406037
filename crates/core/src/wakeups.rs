//! Lets a request on any server wait for a commit on any other, through LISTEN and NOTIFY.
//!
//! A wake-up only says "look again", so losing or doubling one is harmless.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::PgListener;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::organizations::Organization;
use crate::runs::Run;
use crate::workspaces::Workspace;
use crate::{App, Result, Tx};

const CHANNEL: &str = "furrow";

#[derive(Default)]
struct Watchers {
    bell: watch::Sender<()>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub(crate) struct Wakeups {
    topics: Arc<Mutex<HashMap<Uuid, Watchers>>>,
    closing: CancellationToken,
}

tokio::task_local! {
    static POSTPONED: RefCell<Vec<Uuid>>;
}

/// Wakes the watchers of `topic`, the id of whatever has changed, when the transaction commits.
pub(crate) async fn wake(tx: &mut Tx, topic: Uuid) -> Result<()> {
    wake_all(tx, &[topic]).await
}

pub(crate) async fn wake_all(tx: &mut Tx, topics: &[Uuid]) -> Result<()> {
    if POSTPONED.try_with(|postponed| postponed.borrow_mut().extend(topics)).is_err() {
        sqlx::query!("SELECT FROM unnest($2::uuid[]) topic, pg_notify($1, topic::text)", CHANNEL, topics)
            .execute(tx)
            .await?;
    }
    Ok(())
}

/// Sends the wake-ups of `work` when it has ended. Commits that notify hold one lock of Postgres while they wait for
/// the disk, so frequent ones would each wait for a flush of their own.
pub(crate) async fn waking_afterwards<T>(app: &App, work: impl Future<Output = T>) -> T {
    let (result, topics) =
        POSTPONED.scope(RefCell::default(), async { (work.await, POSTPONED.with(RefCell::take)) }).await;
    if !topics.is_empty() {
        _ = async { wake_all(&mut *app.db.acquire().await?, &topics).await }.await;
    }
    result
}

async fn connect(db: &PgPool) -> sqlx::Result<PgListener> {
    let mut listener = PgListener::connect_with(db).await?;
    listener.listen(CHANNEL).await?;
    Ok(listener)
}

impl Wakeups {
    pub(crate) async fn listen(db: &PgPool, closing: CancellationToken) -> Result<Self> {
        let wakeups = Self { topics: Arc::default(), closing: closing.clone() };
        tokio::spawn(closing.run_until_cancelled_owned(wakeups.clone().relay(db.clone(), connect(db).await?)));
        Ok(wakeups)
    }

    async fn relay(self, db: PgPool, mut listener: PgListener) {
        loop {
            while let Ok(Some(notice)) = listener.try_recv().await {
                if let Some(bell) =
                    notice.payload().parse().ok().and_then(|id| Some(self.topics().get(&id)?.bell.clone()))
                {
                    bell.send_replace(());
                }
            }
            listener = loop {
                match connect(&db).await {
                    Ok(listener) => break listener,
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            };
            // Anything may have happened while nobody listened.
            self.topics().values().for_each(|topic| topic.bell.send_replace(()));
        }
    }

    fn topics(&self) -> MutexGuard<'_, HashMap<Uuid, Watchers>> {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call this before reading what is waited for, or a change in between is missed.
    pub(crate) fn watch(&self, topic: Uuid, patience: Duration) -> Watch<'_> {
        let receiver = self.topics().entry(topic).or_default().bell.subscribe();
        Watch { wakeups: self, topic, receiver, deadline: Instant::now() + patience }
    }
}

pub(crate) struct Watch<'a> {
    wakeups: &'a Wakeups,
    topic: Uuid,
    receiver: watch::Receiver<()>,
    deadline: Instant,
}

impl Watch<'_> {
    /// One of the topic's watchers on this server has the turn at a time, in the order in which they asked.
    pub(crate) async fn take_turn(&self) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = self.wakeups.topics()[&self.topic].turn.clone();
        turn.lock_owned().await
    }

    /// False when patience has run out or the server is closing.
    pub(crate) async fn woken(&mut self) -> bool {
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
        // Given up under the lock, so that the last of two leaving watchers sees that it is the last.
        self.receiver = watch::channel(()).1;
        if topics.get(&self.topic).is_some_and(|topic| topic.bell.receiver_count() == 0) {
            topics.remove(&self.topic);
        }
    }
}

/// Something whose changes a page follows.
#[derive(Clone, Copy)]
pub struct Topic(Uuid);

impl Topic {
    /// Its status, logs and comments.
    pub fn run(run: &Run) -> Self {
        Self(run.id.uuid())
    }

    /// Its lock and the statuses of its runs.
    pub fn workspace(workspace: &Workspace) -> Self {
        Self(workspace.id.uuid())
    }

    /// Its deliveries, its pull requests and their runs.
    pub fn repository(id: furrow_model::ids::RepositoryId) -> Self {
        Self(id.uuid())
    }

    /// The locks and the runs of all of its workspaces.
    pub fn organization(organization: &Organization) -> Self {
        Self(organization.id.uuid())
    }
}

impl App {
    /// Notes changes from this call on. The future ends at the first one, or after `patience`, and gives whether the
    /// server goes on.
    pub fn next_change<'a>(&'a self, topics: &[Topic], patience: Duration) -> impl Future<Output = bool> + use<'a> {
        // Nobody wakes the last, which is there so that there is one.
        let topics = topics.iter().map(|topic| topic.0).chain([Uuid::now_v7()]);
        let mut watches: Vec<_> = topics.map(|topic| self.wakeups.watch(topic, patience)).collect();
        async move {
            futures::future::select_all(watches.iter_mut().map(|watch| Box::pin(watch.woken()))).await;
            !self.closing.is_cancelled()
        }
    }
}
