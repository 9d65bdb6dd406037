//! The durable queue of the work that servers do in the background.
//!
//! Invariant: a task is queued in the transaction that calls for it, and runs at least once, on any server. Tasks of
//! one kind for one object run one at a time, and equal tasks that wait together run once.

#[cfg(test)]
mod tests;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use furrow_model::ids::OrganizationId;
use furrow_model::tasks::{PER_HOST, PER_HOST_AND_ORGANIZATION, Task, TaskKind};
use futures::FutureExt;
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::wakeups::wake;
use crate::{Error, Platform, Result, Tx};

/// How often an idle worker looks for leases that have run out, which nothing announces.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How often a task may fail before the other tasks of its object go ahead of it.
const ATTEMPTS_IN_ORDER: i32 = 3;
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// What becomes of a task that has run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Done,
    RepeatAfter(Duration),
}

/// The topic that wakes the workers of one kind.
fn topic(kind: TaskKind) -> Uuid {
    Uuid::from_u128(0x100 + kind as u128)
}

/// The wait after `attempts` failures. It starts at one second and doubles each time, up to `max`.
pub fn backoff(attempts: i32, max: Duration) -> Duration {
    Duration::from_secs(1 << (attempts - 1).clamp(0, 12)).min(max)
}

pub async fn enqueue(tx: &mut Tx, organization: OrganizationId, task: Task) -> Result<()> {
    enqueue_after(tx, organization, "", task, Duration::ZERO).await
}

/// `host` is the outside host that the task will wait for. It is empty if there is none.
pub async fn enqueue_after(
    tx: &mut Tx,
    organization: OrganizationId,
    host: &str,
    task: Task,
    delay: Duration,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO tasks (organization_id, kind, object_id, detail, is_low_priority, due_at, host)
         VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6), $7)",
        organization.uuid(),
        task.kind().as_str(),
        task.object_id(),
        task.detail(),
        task.is_low_priority(),
        delay.as_secs_f64(),
        host,
    )
    .execute(&mut *tx)
    .await?;
    wake(tx, topic(task.kind())).await
}

/// Makes the object's waiting tasks of this kind due now.
pub async fn retry_now(tx: &mut Tx, kind: TaskKind, object_id: Uuid) -> Result<()> {
    sqlx::query!(
        "UPDATE tasks SET due_at = now() WHERE kind = $1 AND object_id = $2 AND due_at > now()",
        kind.as_str(),
        object_id
    )
    .execute(&mut *tx)
    .await?;
    wake(tx, topic(kind)).await
}

/// A task that this server has claimed. If the server dies, any server claims it again once the lease has run out.
pub struct LeasedTask {
    pub task: Task,
    /// How often the task has been claimed, including this time.
    pub attempts: i32,
    id: i64,
    lease: Uuid,
}

/// Takes the task of this kind that has been due longest, and deletes those that are equal to it.
pub async fn claim(app: &Platform, kind: TaskKind) -> Result<Option<LeasedTask>> {
    let lease = Uuid::now_v7();
    let claimed = sqlx::query!(
        "WITH running AS (
            SELECT organization_id, host FROM tasks WHERE kind = $1 AND lease IS NOT NULL AND leased_until >= now()
         ), claimed AS (
            UPDATE tasks SET lease = $2, leased_until = now() + make_interval(secs => $3),
                             attempts = least(attempts + 1, 1000000)
            WHERE id = (
                SELECT id FROM tasks t
                WHERE kind = $1 AND due_at <= now() AND coalesce(leased_until < now(), true)
                  AND NOT EXISTS (SELECT FROM tasks WHERE kind = $1 AND object_id = t.object_id
                                                      AND lease IS NOT NULL AND id <> t.id)
                  AND organization_id NOT IN (SELECT organization_id FROM running GROUP BY 1 HAVING count(*) >= $4)
                  AND host NOT IN (SELECT host FROM running WHERE host <> '' GROUP BY 1 HAVING count(*) >= $5)
                  AND (organization_id, host) NOT IN (SELECT * FROM running WHERE host <> '' GROUP BY 1, 2 HAVING count(*) >= $6)
                ORDER BY is_low_priority AND lease IS NULL, due_at, id LIMIT 1 FOR UPDATE SKIP LOCKED)
            RETURNING id, object_id, detail, attempts
         ), merged AS (
            DELETE FROM tasks WHERE id IN (
                SELECT t.id FROM tasks t JOIN claimed c USING (object_id, detail)
                WHERE t.kind = $1 AND t.id <> c.id FOR UPDATE OF t SKIP LOCKED)
         )
         SELECT id, object_id, detail, attempts FROM claimed",
        kind.as_str(),
        lease,
        app.settings.lease.as_secs_f64(),
        kind.concurrency().per_organization,
        PER_HOST,
        PER_HOST_AND_ORGANIZATION,
    );
    let row = match claimed.fetch_optional(&app.db).await {
        // Another server has just claimed a task for the same object. It wakes this one when it is done.
        Err(sqlx::Error::Database(refusal)) if refusal.is_unique_violation() => None,
        row => row?,
    };
    let Some(row) = row else { return Ok(None) };
    match Task::from_stored(kind, row.object_id, row.detail) {
        Ok(task) => Ok(Some(LeasedTask { task, attempts: row.attempts, id: row.id, lease })),
        Err(error) => {
            settle(app, kind, row.id, lease, Next::RepeatAfter(MAX_BACKOFF)).await?;
            Err(Error::internal("A stored task cannot be read", error))
        }
    }
}

/// Deletes or reschedules a task, unless another server has taken its lease over.
async fn settle(app: &Platform, kind: TaskKind, id: i64, lease: Uuid, next: Next) -> Result<()> {
    let statement = match next {
        Next::Done => sqlx::query!("DELETE FROM tasks WHERE id = $1 AND lease = $2", id, lease),
        Next::RepeatAfter(delay) => sqlx::query!(
            "UPDATE tasks SET lease = NULL, leased_until = NULL, due_at = now() + make_interval(secs => $3)
                 WHERE id = $1 AND lease = $2",
            id,
            lease,
            delay.as_secs_f64(),
        ),
    };
    let mut tx = app.db.begin().await?;
    statement.execute(&mut *tx).await?;
    wake(&mut tx, topic(kind)).await?;
    Ok(tx.commit().await?)
}

impl LeasedTask {
    /// Does `work` while renewing the lease, and then deletes or reschedules the task.
    ///
    /// After an error the task keeps its lease, and so is tried again when that has run out, still ahead of its
    /// object's other tasks. One that keeps failing is rescheduled instead, so that it does not block them for good.
    pub async fn run(&self, app: &Platform, work: impl Future<Output = Result<Next>>) -> Result<()> {
        let result = tokio::select! {
            result = AssertUnwindSafe(work).catch_unwind() => result,
            () = self.renew_until_lost(app) => return Ok(()),
        };
        let settle = |next| settle(app, self.task.kind(), self.id, self.lease, next);
        match result.unwrap_or_else(|_| Err(Error::Unavailable("The task has panicked.".into()))) {
            Ok(next) => settle(next).await,
            Err(error) if self.attempts < ATTEMPTS_IN_ORDER => Err(error),
            Err(error) => settle(Next::RepeatAfter(backoff(self.attempts, MAX_BACKOFF))).await.and(Err(error)),
        }
    }

    /// Returns when another server has taken the task over.
    async fn renew_until_lost(&self, app: &Platform) {
        loop {
            tokio::time::sleep(app.settings.lease / 4).await;
            let renewal = sqlx::query!(
                "UPDATE tasks SET leased_until = now() + make_interval(secs => $3) WHERE id = $1 AND lease = $2",
                self.id,
                self.lease,
                app.settings.lease.as_secs_f64(),
            );
            if renewal.execute(&app.db).await.is_ok_and(|done| done.rows_affected() == 0) {
                return;
            }
        }
    }
}

async fn time_until_next_check(app: &Platform, kind: TaskKind) -> Duration {
    let seconds = sqlx::query_scalar!(
        "SELECT extract(epoch FROM min(due_at) - now())::float8 FROM tasks WHERE kind = $1 AND due_at > now()",
        kind.as_str()
    );
    let next_due = seconds.fetch_one(&app.db).await.ok().flatten().map(Duration::from_secs_f64);
    next_due.map_or(IDLE_CHECK_INTERVAL, |wait| wait.min(IDLE_CHECK_INTERVAL))
}

/// Claims tasks of one kind for as long as the server runs, and spawns `run` for each.
pub async fn work<F>(app: &Platform, kind: TaskKind, run: impl Fn(LeasedTask) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(kind.concurrency().per_server));
    loop {
        let mut watch = app.wakeups.watch(topic(kind), 2 * IDLE_CHECK_INTERVAL);
        // This is read before claiming. Otherwise a task that falls due in between would be in neither answer.
        let next_check = tokio::time::Instant::now() + time_until_next_check(app, kind).await;
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let task = match claim(app, kind).await {
                Ok(Some(task)) => task,
                // An outage of the database is logged by the check of the jobs' leases.
                Ok(None) | Err(Error::Unavailable(_)) => break,
                Err(error) => {
                    tracing::warn!(%kind, "No task could be claimed. {error}");
                    break;
                }
            };
            let (object, running) = (task.task.object_id(), run(task));
            tokio::spawn(async move {
                if let Err(error) = running.await {
                    tracing::warn!(%kind, %object, "A task has failed, and will be tried again. {error}");
                }
                drop(slot);
            });
        }
        _ = tokio::time::timeout_at(next_check, watch.woken()).await;
    }
}
