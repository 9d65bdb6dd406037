//! Sends notices to their receivers.
//!
//! Invariant: each notification's notices are sent in order and at least once. A receiver can recognize a repeated
//! notice by its id.

use std::time::Duration;

use aws_lc_rs::hmac;
use furrow_model::automation::notices::{Destination, Notice, Trigger};
use furrow_model::ids::{NoticeId, NotificationId};
use furrow_outbound::Client;
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result, Time, Tx};
use furrow_tenancy::access::Permitted;
use sqlx::types::Json;

use super::{Notification, events, get, mail};
use crate::Automation;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MAX_DELAY: Duration = Duration::from_secs(300);
/// A notice is retried only up to this age, because it holds up the newer ones.
const MAX_RETRY_AGE: Duration = Duration::from_secs(3600);
/// How many finished deliveries each notification keeps in its history.
const KEPT_DELIVERIES: i64 = 50;
const MAX_ANSWER_CHARS: usize = 200;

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

pub(super) struct Attempt {
    pub is_delivered: bool,
    /// Whether a later attempt could succeed.
    pub is_retryable: bool,
    pub code: Option<i32>,
    pub answer: String,
}

impl Attempt {
    pub(super) fn refused(why: impl ToString) -> Self {
        Self { is_delivered: false, is_retryable: false, code: None, answer: why.to_string() }
    }

    fn unanswered(why: impl ToString) -> Self {
        Self { is_retryable: true, ..Self::refused(why) }
    }
}

async fn post(app: &Automation, to: &Notification, id: NoticeId, notice: &Notice) -> Result<Attempt, Attempt> {
    let body = match to.destination {
        Destination::Slack => notice.slack(),
        Destination::Teams => notice.teams(),
        _ => notice.generic(to.id, &app.url(&format!("/api/v2/notification-configurations/{}", to.id))),
    };
    let (body, url) = (body.to_string(), to.url().parse().map_err(Attempt::refused)?);
    let client = Client::without_redirects(app.settings.guard.clone(), reqwest::Client::builder().user_agent("Furrow"));
    let request = client.map_err(Attempt::unanswered)?.request(reqwest::Method::POST, url).map_err(Attempt::refused)?;
    let mut request = request.header("content-type", "application/json").header("x-furrow-delivery", id.to_string());
    if to.has_token() {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, to.hook.token.as_bytes()), body.as_bytes());
        request = request.header("x-tfe-notification-signature", hex::encode(signature));
    }
    let mut response = request.body(body).send().await.map_err(|error| {
        // Report the innermost error, which has the cause. The outermost one names the address, which is a secret.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Attempt::unanswered(format!("No connection: {}.", causes.last().map(ToString::to_string).unwrap_or_default()))
    })?;
    let status = response.status();
    let answer = if status.is_success() {
        String::new()
    } else if status.is_redirection() {
        "It redirects, which is not followed. Give the final address.".into()
    } else if furrow_git::peer::is_public(&response) {
        String::from_utf8_lossy(&response.chunk().await.ok().flatten().unwrap_or_default()).into_owned()
    } else {
        "Its body is not shown, since it came from a private address or through a proxy. See the receiver's own log."
            .into()
    };
    let is_retryable = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    Ok(Attempt { is_delivered: status.is_success(), is_retryable, code: Some(status.as_u16().into()), answer })
}

async fn attempt(app: &Automation, to: &Notification, id: NoticeId, notice: &Notice) -> Result<Attempt> {
    let mut recipients = to.email_addresses.clone();
    if !to.users.is_empty() {
        match mail::addresses_of(&mut *app.db.acquire().await?, to.workspace_id, &to.users).await {
            Err(Error::NotFound(_)) => {}
            found => recipients.extend(found?.into_iter().filter(|address| !to.email_addresses.contains(address))),
        }
    }
    let sent = async {
        match (to.destination, &app.mail) {
            (Destination::Email, Some(mail)) => mail::send(mail, notice, &recipients).await,
            (Destination::Email, None) => Attempt::refused(mail::NOT_SET_UP),
            _ => post(app, to, id, notice).await.unwrap_or_else(|failed| failed),
        }
    };
    let late = |_| Attempt::unanswered(format!("No answer within {} seconds.", TIME_LIMIT.as_secs()));
    let attempt = tokio::time::timeout(TIME_LIMIT, sent).await.unwrap_or_else(late);
    Ok(Attempt {
        answer: attempt.answer.replace(char::is_control, " ").trim().chars().take(MAX_ANSWER_CHARS).collect(),
        ..attempt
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
    events::queue_delivery(tx, of.workspace_id, of.id).await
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
    let notice =
        events::new_notice(app, &mut *app.db.acquire().await?, to.workspace_id, Trigger::Verification, &title).await?;
    let url = app.url(&format!("/app/{}/workspaces/{}", notice.organization, notice.workspace));
    let (id, notice) = (
        NoticeId::generate(),
        Notice { lines: vec![format!("{} has sent this as a test.", to.actor().username)], url, ..notice },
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
    match attempt.code.map(|code| format!("The answer was {code}. ")).unwrap_or_default() {
        _ if attempt.is_delivered => Ok(()),
        code => Err(Error::invalid("", format!("The test was not delivered. {code}{}", attempt.answer).trim())),
    }
}
