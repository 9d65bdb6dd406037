//! What a webhook or a poll told of a repository, and what came of it.

use std::collections::{BTreeMap, HashMap};

use furrow_model::hosts::Family;
use furrow_model::ids::{DeliveryId, RepositoryId, RunId, WorkspaceId};
use furrow_vcs::hosts::events;
pub use furrow_vcs::hosts::events::Subject;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use super::outbox::{self, Task};
use super::repositories::{self, Remote, Repository};
use super::{polling, pulls, pushes};
use crate::access::{Action, Actor, Permitted};
use crate::{App, Error, Page, Paged, Result, Time, workspaces};

pub const MAX_BODY_BYTES: usize = 25 << 20;
pub const KEPT_DAYS: i32 = 14;

furrow_model::text_enum! {
    pub enum Source {
        Webhook = "webhook",
        Poll = "poll",
        Replay = "replay",
        /// A member let a fork's commit be planned.
        Approval = "approval",
    }
}

/// The commit of each ref that has changed, before and after.
pub type Moved = BTreeMap<String, (Option<String>, Option<String>)>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub moved: Moved,
    /// About the delivery as a whole.
    pub notes: Vec<String>,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub workspace: WorkspaceId,
    /// For the reader. It is not stored, since it can change.
    #[serde(skip)]
    pub name: String,
    /// The one that it started.
    pub run: Option<RunId>,
    pub reason: String,
}

impl Outcome {
    pub(super) fn started(workspace: WorkspaceId, run: RunId, reason: String) -> Self {
        Self { workspace, name: String::new(), run: Some(run), reason }
    }

    pub(super) fn skipped(workspace: WorkspaceId, reason: impl Into<String>) -> Self {
        Self { workspace, name: String::new(), run: None, reason: reason.into() }
    }
}

pub struct Delivery {
    pub id: DeliveryId,
    pub source: Source,
    /// The host's name for it.
    pub event: String,
    pub subject: Subject,
    /// `None` until it has been dealt with. It names only the workspaces that the reader may see.
    pub findings: Option<Findings>,
    pub problem: Option<String>,
    pub received_at: Time,
}

/// Proof that a repository takes webhooks, before a body is read for it.
pub struct Inbox {
    repository: RepositoryId,
    family: Family,
    secret: String,
}

pub async fn inbox(app: &App, repository: RepositoryId) -> Result<Inbox> {
    let row = sqlx::query!(
        r#"SELECT c.provider, r.sealed_hook_secret AS "secret!" FROM repositories r JOIN connections c ON c.id = r.connection_id
           WHERE r.id = $1 AND r.sealed_hook_secret IS NOT NULL"#,
        repository.uuid()
    );
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("webhook"))?;
    Ok(Inbox {
        repository,
        family: row.provider.family(),
        secret: app.keys.unseal_json(repository.uuid(), &row.secret)?,
    })
}

impl Inbox {
    /// Only stores it, so that the host has its answer at once. Returns whether it is new.
    pub async fn receive(self, app: &App, headers: &HeaderMap, body: &[u8]) -> Result<bool> {
        if !events::is_authentic(self.family, headers, body, &self.secret) {
            return Err(Error::Forbidden("The delivery's signature or token is missing or wrong.".into()));
        }
        let event = events::read(self.family, headers, body)
            .map_err(|error| Error::invalid("", format!("The body is not JSON: {error}.")))?;
        // Furrow's own comments and statuses would bury all else.
        if event.subject == Subject::Nothing && event.name != "ping" && event.name != "diagnostics:ping" {
            return Ok(false);
        }
        let (id, mut tx) = (DeliveryId::generate(), app.db.begin().await?);
        let stored = sqlx::query!(
            "INSERT INTO deliveries (id, repository_id, source, event, host_id, subject, sealed_body)
             VALUES ($1, $2, 'webhook', $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            id.uuid(),
            self.repository.uuid(),
            event.name,
            event.id,
            Json(event.subject) as _,
            app.keys.seal(id.uuid(), body),
        );
        let is_new = stored.execute(&mut *tx).await?.rows_affected() > 0;
        if is_new {
            outbox::queue(&mut tx, self.repository, Task::Delivery { id }).await?;
        }
        tx.commit().await?;
        Ok(is_new)
    }
}

/// Queues one that comes from a person.
pub(super) async fn add(
    tx: &mut crate::Tx,
    repository: RepositoryId,
    source: Source,
    subject: Subject,
    replayed: Moved,
) -> Result<DeliveryId> {
    let id = DeliveryId::generate();
    sqlx::query!(
        "INSERT INTO deliveries (id, repository_id, source, event, subject, replayed) VALUES ($1, $2, $3, '', $4, $5)",
        id.uuid(),
        repository.uuid(),
        source.as_str(),
        Json(subject) as _,
        Json(replayed) as _,
    )
    .execute(&mut *tx)
    .await?;
    outbox::queue(tx, repository, Task::Delivery { id }).await.map(|()| id)
}

/// With `replayed`, what has been judged before is judged again.
async fn examine(app: &App, remote: &Remote, subject: Subject, replayed: Option<Moved>) -> Result<Findings> {
    match subject {
        Subject::Refs => pushes::sync(app, remote, replayed).await,
        Subject::Pull(number) => pulls::sync(app, remote, number, replayed.is_some()).await,
        Subject::Pulls => polling::poll_pulls(app, remote).await.map(|()| Findings::default()),
        Subject::Nothing => Ok(Findings::default()),
    }
}

pub(super) async fn process(app: &App, remote: &Remote, id: DeliveryId) -> Result<()> {
    let row = sqlx::query!("SELECT subject, replayed FROM deliveries WHERE id = $1 AND findings IS NULL", id.uuid());
    let Some(row) = row.fetch_optional(&app.db).await? else { return Ok(()) };
    let found = examine(app, remote, row.subject.0, row.replayed.map(|moved| moved.0)).await;
    let (findings, problem) = (found.as_ref().ok().map(Json), found.as_ref().err().map(Error::to_string));
    sqlx::query!("UPDATE deliveries SET findings = $2, problem = $3 WHERE id = $1", id.uuid(), findings as _, problem)
        .execute(&app.db)
        .await?;
    found.map(drop)
}

/// Looks without having been told to, and leaves a record only if there was news.
pub(super) async fn look(app: &App, remote: &Remote, subject: Subject) -> Result<()> {
    let findings = examine(app, remote, subject, None).await?;
    if findings.notes.is_empty() && findings.outcomes.is_empty() {
        return Ok(());
    }
    sqlx::query!(
        "INSERT INTO deliveries (id, repository_id, source, event, subject, findings) VALUES ($1, $2, 'poll', '', $3, $4)",
        DeliveryId::generate().uuid(),
        remote.repository.id.uuid(),
        Json(subject) as _,
        Json(findings) as _,
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// Newest first.
pub async fn list(app: &App, repository: &Permitted<Repository>, page: Page) -> Result<Paged<Delivery>> {
    let (id, mut db) = (repository.id.uuid(), app.db.acquire().await?);
    let total = sqlx::query_scalar!(r#"SELECT count(*) AS "total!" FROM deliveries WHERE repository_id = $1"#, id)
        .fetch_one(&mut *db)
        .await?;
    let rows = sqlx::query!(
        "SELECT id, source, event, subject, findings, problem, received_at FROM deliveries WHERE repository_id = $1
         ORDER BY received_at DESC LIMIT $2 OFFSET $3",
        id,
        page.size,
        page.offset(),
    );
    let rows = rows.fetch_all(&mut *db).await?;
    let outcomes = rows.iter().flat_map(|row| &row.findings).flat_map(|findings| &findings.outcomes);
    let named = Vec::from_iter(std::collections::BTreeSet::from_iter(outcomes.map(|it| it.workspace)));
    let seen = workspaces::sift(&mut db, repository.actor(), &named).await?;
    let names: HashMap<_, _> = seen.iter().map(|it| (it.id, &it.name)).collect();
    let items = rows.into_iter().map(|row| {
        let mut findings = row.findings.map(|findings| findings.0);
        for outcomes in findings.iter_mut().map(|it| &mut it.outcomes) {
            outcomes.retain_mut(|it| names.get(&it.workspace).map(|name| it.name.clone_from(name)).is_some());
            outcomes.sort_by_key(|it| it.run.is_none());
        }
        Delivery {
            id: row.id,
            source: row.source,
            event: row.event,
            subject: row.subject.0,
            findings,
            problem: row.problem,
            received_at: row.received_at,
        }
    });
    Ok(Paged { items: items.collect(), page, total })
}

/// Judges the delivery again under today's settings. What it starts is of the newest commit, never of an older one.
pub async fn replay(app: &App, actor: &Actor, id: DeliveryId) -> Result<Permitted<Repository>> {
    let row = sqlx::query!("SELECT repository_id, subject, findings FROM deliveries WHERE id = $1", id.uuid());
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("delivery"))?;
    let repository = repositories::find(app, actor, row.repository_id).await.map_err(Error::as_missing("delivery"))?;
    if !repository.may_replay() {
        repository.require(Action::ManageVcs)?;
    }
    let mut tx = app.db.begin().await?;
    let replay =
        add(&mut tx, repository.id, Source::Replay, row.subject.0, row.findings.unwrap_or_default().0.moved).await?;
    repository
        .did("delivery.replay")
        .on(id, &repository.name)
        .with(serde_json::json!({"as": replay}))
        .commit(tx)
        .await?;
    Ok(repository)
}

pub(crate) async fn discard_old(app: &App) -> Result<()> {
    sqlx::query!("DELETE FROM deliveries WHERE received_at < now() - make_interval(days => $1)", KEPT_DAYS)
        .execute(&app.db)
        .await?;
    Ok(())
}

/// The body as the host sent it.
pub async fn payload(app: &App, actor: &Actor, id: DeliveryId) -> Result<Vec<u8>> {
    let row = sqlx::query!("SELECT repository_id, sealed_body FROM deliveries WHERE id = $1", id.uuid());
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("delivery"))?;
    repositories::find(app, actor, row.repository_id)
        .await
        .map_err(Error::as_missing("delivery"))?
        .require(Action::ManageVcs)?;
    let sealed = row.sealed_body.ok_or_else(|| Error::Conflict("Only a webhook's delivery has a payload.".into()))?;
    app.keys.unseal(id.uuid(), &sealed)
}
