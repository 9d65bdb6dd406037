//! Sends notices to their receivers.
//!
//! Invariant: each notification's notices are sent in order and at least once. A receiver can recognize a repeated
//! notice by its id.

use std::time::Duration;

use furrow_model::automation::notices::{Destination, Notice};
use furrow_model::ids::{NoticeId, NotificationId};
use furrow_model::tasks::Task;
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result, Time, Tx};
use furrow_tenancy::access::Permitted;
use sqlx::types::Json;

use super::{Notification, events, get, mail};
use crate::Automation;
use crate::webhooks::{self, Attempt};

const MAX_DELAY: Duration = Duration::from_secs(300);
/// A notice is retried only up to this age, because it holds up the newer ones.
const MAX_RETRY_AGE: Duration = Duration::from_secs(3600);
/// How many finished deliveries each notification keeps in its history.
const KEPT_DELIVERIES: i64 = 50;

pub struct Delivery {
    pub id: NoticeId,
    pub notice: Json<Notice>,
    /// When the notice is tried next. `None` once it is delivered or given up.
    pub due_at: Option<Time>,
    pub attempts: i32,
    /// When the last attempt was made. The fields below describe that attempt.
    pub sent_at: Option<Time>,
    pub is_delivered: bool,
    /// The HTTP or SMTP status code.
    pub code: Option<i32>,
    /// Why the attempt failed.
    pub answer: String,
}

async fn post(app: &Automation, to: &Notification, id: NoticeId, notice: &Notice) -> Attempt {
    let body = match to.destination {
        Destination::Slack => notice.slack(),
        Destination::Teams => notice.teams(),
        _ => notice.generic(to.id, &app.url(&format!("/api/v2/notification-configurations/{}", to.id))),
    };
    let (body, mut headers) = (body.to_string(), vec![("x-furrow-delivery", id.to_string())]);
    headers
        .extend(to.has_token().then(|| ("x-tfe-notification-signature", webhooks::signature(&to.hook.token, &body))));
    webhooks::post(app, to.url(), &headers, body).await
}

async fn attempt(app: &Automation, to: &Notification, id: NoticeId, notice: &Notice) -> Result<Attempt> {
    let mut recipients = to.email_addresses.clone();
    if !to.users.is_empty() {
        match mail::addresses_of(&mut *app.db.acquire().await?, to.organization_id, notice.workspace_id, &to.users)
            .await
        {
            Err(Error::NotFound(_)) => {}
            found => recipients.extend(found?.into_iter().filter(|address| !to.email_addresses.contains(address))),
        }
    }
    Ok(match (to.destination, &app.mail) {
        (Destination::Email, Some(mail)) => mail::send(mail, notice.subject(), notice.text(), &recipients).await,
        (Destination::Email, None) => Attempt::refused(mail::NOT_SET_UP),
        _ => post(app, to, id, notice).await,
    })
}

/// Records an attempt and trims the history. With a `delay`, the notice is tried again unless it is older than
/// [`MAX_RETRY_AGE`].
async fn record_attempt(
    tx: &mut Tx,
    to: NotificationId,
    id: NoticeId,
    attempt: &Attempt,
    delay: Option<Duration>,
) -> Result<()> {
    sqlx::query!(
        "WITH old AS (
             DELETE FROM notices WHERE id IN (SELECT id FROM notices WHERE notification_id = $1 AND due_at IS NULL ORDER BY position DESC OFFSET $8)
         ) UPDATE notices SET sent_at = now(), is_delivered = $3, code = $4, answer = $5,
               due_at = CASE WHEN created_at > now() - make_interval(secs => $7) THEN now() + make_interval(secs => $6) END WHERE id = $2",
        to.uuid(),
        id.uuid(),
        attempt.is_delivered,
        attempt.code,
        attempt.answer,
        delay.map(|delay| delay.as_secs_f64()),
        MAX_RETRY_AGE.as_secs_f64(),
        KEPT_DELIVERIES,
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Makes the waiting notices due at once after the settings have changed, or gives them up if the notification is
/// disabled.
pub(super) async fn retry_now(tx: &mut Tx, of: &Notification) -> Result<()> {
    sqlx::query!(
        "UPDATE notices SET due_at = CASE WHEN $2 THEN now() END WHERE notification_id = $1 AND due_at IS NOT NULL",
        of.id.uuid(),
        of.enabled
    )
    .execute(&mut *tx)
    .await?;
    tasks::enqueue(tx, of.organization_id, Task::Notify(of.id)).await
}

/// Sends the notification's oldest waiting notice if it is due. The task repeats until no notice waits.
pub async fn send_next(app: &Automation, notification: NotificationId) -> Result<Next> {
    let oldest = sqlx::query!(
        r#"SELECT id, notice, attempts, extract(epoch FROM due_at - now())::float8 AS "seconds_until_due!" FROM notices
           WHERE notification_id = $1 AND due_at IS NOT NULL ORDER BY position LIMIT 1"#,
        notification.uuid()
    );
    let Some(oldest) = oldest.fetch_optional(&app.db).await? else { return Ok(Next::Done) };
    if oldest.seconds_until_due > 0.0 {
        return Ok(Next::RepeatAfter(Duration::from_secs_f64(oldest.seconds_until_due)));
    }
    sqlx::query!("UPDATE notices SET attempts = attempts + 1 WHERE id = $1", oldest.id.uuid()).execute(&app.db).await?;
    let to = get(app, &mut *app.db.acquire().await?, notification).await?;
    let attempt = attempt(app, &to, oldest.id, &oldest.notice).await?;
    let delay = attempt.is_retryable.then(|| tasks::backoff(oldest.attempts + 2, MAX_DELAY));
    record_attempt(&mut *app.db.acquire().await?, to.id, oldest.id, &attempt, delay).await?;
    Ok(Next::RepeatAfter(Duration::ZERO))
}

/// Returns the notification's recent deliveries, newest first.
pub async fn history(app: &Automation, of: &Permitted<Notification>) -> Result<Vec<Delivery>> {
    let all = sqlx::query_as!(
        Delivery,
        "SELECT id, notice, due_at, attempts, sent_at, is_delivered, code, answer FROM notices WHERE notification_id = $1 ORDER BY position DESC LIMIT $2",
        of.id.uuid(),
        KEPT_DELIVERIES,
    );
    Ok(all.fetch_all(&app.db).await?)
}

/// Sends a test notice at once, even if the notification is disabled, and adds it to the history.
pub async fn verify(app: &Automation, to: &Permitted<Notification>) -> Result<()> {
    let title = format!("Verification of {}", to.name);
    let notice = events::test_notice(app, &mut *app.db.acquire().await?, to, &title).await?;
    let (id, notice) = (
        NoticeId::generate(),
        Notice { lines: vec![format!("{} has sent this as a test.", to.actor().username)], ..notice },
    );
    let attempt = attempt(app, to, id, &notice).await?;
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO notices (id, notification_id, notice, attempts) SELECT $1, id, $3, 1 FROM notifications WHERE id = $2",
        id.uuid(),
        to.id.uuid(),
        Json(&notice) as _,
    )
    .execute(&mut *tx)
    .await?;
    record_attempt(&mut tx, to.id, id, &attempt, None).await?;
    to.audit("notification.verify")
        .on(to.id, &to.name)
        .with(serde_json::json!({"delivered": attempt.is_delivered}))
        .commit(tx)
        .await?;
    if attempt.is_delivered {
        Ok(())
    } else {
        Err(Error::invalid("", format!("The test was not delivered. {}", attempt.cause())))
    }
}
