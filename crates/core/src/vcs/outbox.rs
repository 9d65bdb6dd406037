//! The durable queue of all that the server does with git hosts on its own.
//!
//! Invariant: a task is queued in the transaction that calls for it, and reads what is true when it runs. Doing one
//! twice is therefore harmless, and equal ones are done once. A repository's tasks run one at a time.

use std::sync::Arc;
use std::time::Duration;

use furrow_model::ids::{DeliveryId, PullRequestId, RepositoryId};
use furrow_vcs::hosts::events::Subject;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::repositories::Remote;
use super::{deliveries, discovery, hooks, module_tags, polling, pulls, statuses};
use crate::wakeups::wake;
use crate::{App, Error, Result, Tx};

const TOPIC: Uuid = Uuid::from_u128(1);
const AT_ONCE: usize = 64;
/// So that a host that hangs holds up only its own organization.
const AT_ONCE_PER_ORGANIZATION: i64 = 4;
const TIME_LIMIT: Duration = Duration::from_secs(1800);
const MAX_DELAY: Duration = Duration::from_secs(600);
/// About a day.
const MAX_ATTEMPTS: i32 = 150;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum Task {
    /// Comes round again for as long as a workspace follows the repository.
    Poll,
    Hook {
        anew: bool,
    },
    Delivery {
        id: DeliveryId,
    },
    /// Becomes a delivery if it finds anything.
    Look {
        subject: Subject,
    },
    /// Holds plans against those that were approved before their merge.
    Carry,
    Discover,
    /// Makes versions of modules from tags.
    Publish,
    Status {
        commit: String,
        pull: Option<PullRequestId>,
    },
    Comment {
        pull: PullRequestId,
    },
}

impl Task {
    /// What its failure is called on the repository. A delivery has its own place for that.
    fn topic(&self) -> Option<&'static str> {
        match self {
            Self::Poll => Some("polling"),
            Self::Hook { .. } => Some("webhook"),
            Self::Delivery { .. } => None,
            Self::Look { .. } => Some("pull-requests"),
            Self::Carry => Some("merge-approvals"),
            Self::Discover => Some("discovery"),
            Self::Publish => Some("modules"),
            Self::Status { .. } => Some("statuses"),
            Self::Comment { .. } => Some("comments"),
        }
    }

    async fn perform(&self, app: &App, remote: &Remote) -> Result<()> {
        match self {
            Self::Poll => polling::poll(app, remote).await,
            Self::Hook { anew } => hooks::reconcile(app, remote, *anew).await,
            Self::Delivery { id } => deliveries::process(app, remote, *id).await,
            Self::Look { subject } => deliveries::look(app, remote, *subject).await,
            Self::Carry => pulls::merge_approvals::carry(app, remote).await,
            Self::Discover => discovery::unattended::apply_rules(app, remote).await,
            Self::Publish => module_tags::publish(app, remote).await,
            Self::Status { commit, pull } => statuses::send(app, remote, commit, *pull).await,
            Self::Comment { pull } => pulls::comment::send(app, remote, *pull).await,
        }
    }
}

async fn queue_after(tx: &mut Tx, repository: RepositoryId, task: Task, delay: Duration) -> Result<()> {
    sqlx::query!(
        "INSERT INTO outbox (repository_id, task, due_at) VALUES ($1, $2, now() + make_interval(secs => $3))",
        repository.uuid(),
        Json(task) as _,
        delay.as_secs_f64(),
    )
    .execute(&mut *tx)
    .await?;
    wake(tx, TOPIC).await
}

pub(crate) async fn queue(tx: &mut Tx, repository: RepositoryId, task: Task) -> Result<()> {
    queue_after(tx, repository, task, Duration::ZERO).await
}

/// Has the host told how the runs of a commit stand.
pub(crate) async fn report(
    tx: &mut Tx,
    repository: RepositoryId,
    commit: &str,
    pull: Option<PullRequestId>,
) -> Result<()> {
    if let Some(pull) = pull {
        queue(tx, repository, Task::Comment { pull }).await?;
    }
    queue(tx, repository, Task::Status { commit: commit.to_owned(), pull }).await
}

/// For when a workspace has come or gone.
pub(crate) async fn attend(app: &App, tx: &mut Tx, repository: RepositoryId, at_once: bool) -> Result<()> {
    if at_once {
        queue(tx, repository, Task::Hook { anew: false }).await?;
    }
    queue_after(tx, repository, Task::Poll, if at_once { Duration::ZERO } else { app.settings.poll_interval }).await
}

/// Makes all of a repository's work due.
pub(super) async fn hurry(tx: &mut Tx, repository: RepositoryId) -> Result<()> {
    sqlx::query!(
        "WITH polled AS (UPDATE repositories SET pulls_polled_at = NULL WHERE id = $1 RETURNING id)
         UPDATE outbox SET due_at = now() WHERE repository_id = (SELECT id FROM polled) AND due_at > now()",
        repository.uuid()
    )
    .execute(&mut *tx)
    .await?;
    queue(tx, repository, Task::Hook { anew: false }).await?;
    queue(tx, repository, Task::Poll).await
}

struct Claimed {
    id: i64,
    repository: RepositoryId,
    lease: Uuid,
    task: Task,
    attempts: i32,
}

async fn claim(app: &App) -> Result<Option<Claimed>> {
    let (lease, mut tx) = (Uuid::now_v7(), app.db.begin().await?);
    let repository = sqlx::query_scalar!(
        "UPDATE repositories SET lease = $1, leased_until = now() + make_interval(secs => $2) WHERE id = (
             SELECT r.id FROM outbox t JOIN repositories r ON r.id = t.repository_id
             WHERE t.due_at <= now() AND coalesce(r.leased_until < now(), true) AND r.organization_id NOT IN (
                 SELECT organization_id FROM repositories WHERE lease IS NOT NULL AND leased_until >= now()
                 GROUP BY organization_id HAVING count(*) >= $3)
             ORDER BY t.task ->> 'kind' = 'poll', t.due_at LIMIT 1 FOR NO KEY UPDATE OF r SKIP LOCKED
         ) RETURNING id",
        lease,
        app.settings.lease.as_secs_f64(),
        AT_ONCE_PER_ORGANIZATION,
    );
    let Some(repository) = repository.fetch_optional(&mut *tx).await? else { return Ok(None) };
    let task = sqlx::query!(
        "WITH next AS (SELECT id, task, attempts FROM outbox WHERE repository_id = $1 AND due_at <= now() ORDER BY due_at, id LIMIT 1),
         equal AS (DELETE FROM outbox t USING next WHERE t.repository_id = $1 AND t.task = next.task AND t.id <> next.id)
         SELECT id, task, attempts FROM next",
        repository.uuid()
    );
    let Some(row) = task.fetch_optional(&mut *tx).await? else { return Ok(None) };
    tx.commit().await?;
    Ok(Some(Claimed { id: row.id, repository, lease, task: row.task.0, attempts: row.attempts }))
}

impl Claimed {
    /// Ends if another server has taken the repository over.
    async fn keep_lease(&self, app: &App) {
        loop {
            tokio::time::sleep(app.settings.lease / 4).await;
            let renewal = sqlx::query!(
                "UPDATE repositories SET leased_until = now() + make_interval(secs => $3) WHERE id = $1 AND lease = $2",
                self.repository.uuid(),
                self.lease,
                app.settings.lease.as_secs_f64(),
            );
            if renewal.execute(&app.db).await.is_ok_and(|done| done.rows_affected() == 0) {
                return;
            }
        }
    }

    /// When the task is due again, if ever.
    fn delay(&self, app: &App, remote: &Remote, result: &Result<()>) -> Option<Duration> {
        let paused = remote.connection.as_ref().and_then(|it| it.pause.until());
        let backoff = Duration::from_secs(1 << self.attempts.min(12)).min(MAX_DELAY);
        match result {
            _ if self.task == Task::Poll => remote.repository.is_followed().then_some(app.settings.poll_interval),
            Ok(()) | Err(Error::NotFound(_)) => None,
            Err(Error::Invalid { .. }) if matches!(self.task, Task::Hook { .. }) => None,
            // Only a person can mend it, and saving the connection makes the task due.
            Err(Error::Invalid { .. }) => (self.attempts < 24).then_some(Duration::from_secs(3600)),
            Err(Error::Throttled(_)) => {
                Some(paused.and_then(|time| (time - chrono::Utc::now()).to_std().ok()).unwrap_or(backoff))
            }
            Err(_) => (self.attempts < MAX_ATTEMPTS).then_some(backoff),
        }
    }

    async fn run(&self, app: &App) -> Result<()> {
        let remote = Remote::load(app, self.repository).await?;
        let result = tokio::select! {
            result = self.task.perform(app, &remote) => result,
            () = tokio::time::sleep(TIME_LIMIT) => Err(Error::Unavailable("The host took more than half an hour.".into())),
            () = self.keep_lease(app) => return Ok(()),
        };
        if let Some(connection) = &remote.connection {
            connection.save_pause(app).await?;
        }
        let (delay, mut tx) = (self.delay(app, &remote, &result), app.db.begin().await?);
        let freed = sqlx::query!(
            "UPDATE repositories SET lease = NULL, leased_until = NULL,
                 problems = CASE WHEN $3::text IS NULL THEN problems ELSE jsonb_strip_nulls(problems || jsonb_build_object($3, $4::text)) END
             WHERE id = $1 AND lease = $2",
            self.repository.uuid(),
            self.lease,
            self.task.topic(),
            result.as_ref().err().map(Error::to_string),
        );
        if freed.execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(());
        }
        let next = match delay {
            None => sqlx::query!("DELETE FROM outbox WHERE id = $1", self.id),
            Some(delay) => sqlx::query!(
                "UPDATE outbox SET attempts = least(attempts + 1, $3), due_at = now() + make_interval(secs => $2) WHERE id = $1",
                self.id,
                delay.as_secs_f64(),
                MAX_ATTEMPTS,
            ),
        };
        next.execute(&mut *tx).await?;
        wake(&mut tx, TOPIC).await?;
        wake(&mut tx, self.repository.uuid()).await?;
        Ok(tx.commit().await?)
    }
}

/// The poll interval or the public address may have changed since the server last ran.
async fn review(app: &App) -> Result<()> {
    sqlx::query!(
        "INSERT INTO outbox (repository_id, task, due_at)
         SELECT id, $1::jsonb, now() + make_interval(secs => $2 * (1 + random()) / 2) FROM repositories
         UNION ALL SELECT id, $3, now() FROM repositories WHERE NOT starts_with(hook_url, $4)",
        Json(Task::Poll) as _,
        app.settings.poll_interval.as_secs_f64(),
        Json(Task::Hook { anew: false }) as _,
        app.url("/webhooks/"),
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// Until the next task is due. A slow look catches leases that have run out.
async fn idle_time(app: &App) -> Result<Duration> {
    let next =
        sqlx::query_scalar!("SELECT extract(epoch FROM min(due_at) - now())::float8 FROM outbox WHERE due_at > now()");
    Ok(Duration::from_secs_f64(next.fetch_one(&app.db).await?.unwrap_or(5.0).min(5.0)))
}

pub(crate) async fn work(app: App) {
    while review(&app).await.is_err() {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    let slots = Arc::new(Semaphore::new(AT_ONCE));
    loop {
        let mut watch = app.wakeups.watch(TOPIC, Duration::from_secs(60));
        // Read first, or a task that falls due in between would be in neither answer.
        let next = tokio::time::Instant::now() + idle_time(&app).await.unwrap_or(Duration::from_secs(5));
        while let (Ok(slot), Ok(Some(claimed))) = (slots.clone().acquire_owned().await, claim(&app).await) {
            let app = app.clone();
            tokio::spawn(async move {
                if let Err(error) = claimed.run(&app).await {
                    tracing::debug!(repository = %claimed.repository, "A task will be done again once its lease has run out. {error}");
                }
                drop(slot);
            });
        }
        _ = tokio::time::timeout_at(next, watch.woken()).await;
    }
}
