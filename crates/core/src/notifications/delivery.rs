//! The outbox of notifications.
//!
//! Invariant: each notification's notices go out in order and at least once. A receiver can tell a repeat by its id.

use std::time::Duration;

use aws_lc_rs::hmac;
use furrow_model::ids::{NoticeId, NotificationId};
use furrow_model::notices::{Destination, Notice, Trigger};
use furrow_outbound::Client;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Notification, events, get, mail};
use crate::access::Permitted;
use crate::background::Chore;
use crate::wakeups::wake;
use crate::{App, Error, Result, Time, Tx};

const TIME_LIMIT: Duration = Duration::from_secs(15);
/// So that one organization's dead receivers hold up no other's notices.
const AT_ONCE_PER_ORGANIZATION: i64 = 8;
const MAX_DELAY: Duration = Duration::from_secs(300);
/// Older news is not worth holding up the newer.
const RETRIED_FOR: Duration = Duration::from_secs(3600);
const KEPT: i64 = 50;
const LONGEST_ANSWER: usize = 200;

pub struct Delivery {
    pub id: NoticeId,
    pub notice: Json<Notice>,
    /// When it is tried next. `None` once it is delivered or given up.
    pub due_at: Option<Time>,
    pub attempts: i32,
    /// The rest is of the last attempt.
    pub sent_at: Option<Time>,
    pub is_delivered: bool,
    /// Of HTTP or SMTP.
    pub code: Option<i32>,
    /// Why it failed.
    pub answer: String,
}

pub(super) struct Attempt {
    pub is_delivered: bool,
    /// Whether it is worth another try.
    pub may_pass: bool,
    pub code: Option<i32>,
    pub answer: String,
}

impl Attempt {
    pub(super) fn refused(why: impl ToString) -> Self {
        Self { is_delivered: false, may_pass: false, code: None, answer: why.to_string() }
    }

    fn unanswered(why: impl ToString) -> Self {
        Self { may_pass: true, ..Self::refused(why) }
    }
}

async fn post(app: &App, to: &Notification, id: NoticeId, notice: &Notice) -> Result<Attempt, Attempt> {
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
        // The outermost error names the address, and the innermost the cause.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Attempt::unanswered(format!("No connection: {}.", causes.last().map(ToString::to_string).unwrap_or_default()))
    })?;
    let status = response.status();
    let answer = if status.is_success() {
        String::new()
    } else if status.is_redirection() {
        "It redirects, which is not followed. Give the final address.".into()
    } else if furrow_vcs::peer::is_public(&response) {
        String::from_utf8_lossy(&response.chunk().await.ok().flatten().unwrap_or_default()).into_owned()
    } else {
        "Its body is not shown, since it came from a private address or through a proxy. See the receiver's own log."
            .into()
    };
    let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    Ok(Attempt { is_delivered: status.is_success(), may_pass, code: Some(status.as_u16().into()), answer })
}

async fn attempt(app: &App, to: &Notification, id: NoticeId, notice: &Notice) -> Result<Attempt> {
    let mut recipients = to.email_addresses.clone();
    if !to.users.is_empty() {
        match mail::addresses_of(&mut *app.db.acquire().await?, to.workspace_id, &to.users).await {
            Err(Error::NotFound(_)) => {}
            found => recipients.extend(found?.into_iter().filter(|address| !to.email_addresses.contains(address))),
        }
    }
    let sent = async {
        match (to.destination, &app.settings.mail) {
            (Destination::Email, Some(mail)) => mail.send(notice, &recipients).await,
            (Destination::Email, None) => Attempt::refused(mail::NOT_SET_UP),
            _ => post(app, to, id, notice).await.unwrap_or_else(|failed| failed),
        }
    };
    let late = |_| Attempt::unanswered(format!("No answer within {} seconds.", TIME_LIMIT.as_secs()));
    let attempt = tokio::time::timeout(TIME_LIMIT, sent).await.unwrap_or_else(late);
    Ok(Attempt {
        answer: attempt.answer.replace(char::is_control, " ").trim().chars().take(LONGEST_ANSWER).collect(),
        ..attempt
    })
}

/// With a `delay`, it is tried again if it is still young.
async fn note(tx: &mut Tx, to: NotificationId, id: NoticeId, attempt: &Attempt, delay: Option<Duration>) -> Result<()> {
    sqlx::query!(
        "WITH old AS (
             DELETE FROM notices WHERE id IN (SELECT id FROM notices WHERE notification_id = $1 AND due_at IS NULL ORDER BY position DESC OFFSET $8)
         ) UPDATE notices SET sent_at = now(), leased_until = '-infinity', is_delivered = $3, code = $4, answer = $5,
               due_at = CASE WHEN created_at > now() - make_interval(secs => $7) THEN now() + make_interval(secs => $6) END WHERE id = $2",
        to.uuid(),
        id.uuid(),
        attempt.is_delivered,
        attempt.code,
        attempt.answer,
        delay.map(|delay| delay.as_secs_f64()),
        RETRIED_FOR.as_secs_f64(),
        KEPT,
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// What waits gets another try at once after a change of the settings, and none once they are off.
pub(super) async fn hurry(tx: &mut Tx, of: &Notification) -> Result<()> {
    sqlx::query!(
        "UPDATE notices SET due_at = CASE WHEN $2 THEN now() END WHERE notification_id = $1 AND due_at IS NOT NULL",
        of.id.uuid(),
        of.enabled
    )
    .execute(&mut *tx)
    .await?;
    wake(tx, Claimed::TOPIC).await
}

pub(crate) struct Claimed {
    id: NoticeId,
    notification_id: NotificationId,
    notice: Json<Notice>,
    attempts: i32,
}

impl Chore for Claimed {
    const TOPIC: Uuid = Uuid::from_u128(5);
    const AT_ONCE: usize = 32;

    async fn claim(app: &App) -> Result<Option<Self>> {
        let claimed = sqlx::query_as!(
            Self,
            "UPDATE notices SET attempts = attempts + 1, leased_until = now() + make_interval(secs => $1) WHERE id = (
                 SELECT id FROM notices n WHERE due_at <= now() AND leased_until < now()
                 AND NOT EXISTS (SELECT FROM notices WHERE notification_id = n.notification_id AND due_at IS NOT NULL AND position < n.position)
                 AND organization_id NOT IN (
                     SELECT organization_id FROM notices WHERE due_at IS NOT NULL AND leased_until >= now() GROUP BY 1 HAVING count(*) >= $2)
                 ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
             ) RETURNING id, notification_id, notice, attempts",
            2.0 * TIME_LIMIT.as_secs_f64(),
            AT_ONCE_PER_ORGANIZATION,
        );
        Ok(claimed.fetch_optional(&app.db).await?)
    }

    async fn perform(self, app: &App) -> Result<()> {
        let to = get(app, &mut *app.db.acquire().await?, self.notification_id).await?;
        let attempt = attempt(app, &to, self.id, &self.notice).await?;
        let delay = attempt.may_pass.then(|| Duration::from_secs(1 << self.attempts.min(12)).min(MAX_DELAY));
        let mut tx = app.db.begin().await?;
        note(&mut tx, to.id, self.id, &attempt, delay).await?;
        wake(&mut tx, Self::TOPIC).await?;
        Ok(tx.commit().await?)
    }
}

/// Newest first.
pub async fn history(app: &App, of: &Permitted<Notification>) -> Result<Vec<Delivery>> {
    let all = sqlx::query_as!(
        Delivery,
        "SELECT id, notice, due_at, attempts, sent_at, is_delivered, code, answer FROM notices WHERE notification_id = $1 ORDER BY position DESC LIMIT $2",
        of.id.uuid(),
        KEPT,
    );
    Ok(all.fetch_all(&app.db).await?)
}

/// Sends a test at once, even if the notification is off, and adds it to the history.
pub async fn verify(app: &App, to: &Permitted<Notification>) -> Result<()> {
    let title = format!("Verification of {}", to.name);
    let notice =
        events::blank(app, &mut *app.db.acquire().await?, to.workspace_id, Trigger::Verification, &title).await?;
    let url = app.url(&format!("/app/{}/workspaces/{}", notice.organization, notice.workspace));
    let (id, notice) = (
        NoticeId::generate(),
        Notice { lines: vec![format!("{} has sent this as a test.", to.actor().username)], url, ..notice },
    );
    let attempt = attempt(app, to, id, &notice).await?;
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO notices (id, notification_id, organization_id, notice, attempts)
         SELECT $1, n.id, w.organization_id, $3, 1 FROM notifications n JOIN workspaces w ON w.id = n.workspace_id WHERE n.id = $2",
        id.uuid(),
        to.id.uuid(),
        Json(&notice) as _,
    )
    .execute(&mut *tx)
    .await?;
    note(&mut tx, to.id, id, &attempt, None).await?;
    to.did("notification.verify")
        .on(to.id, &to.name)
        .with(serde_json::json!({"delivered": attempt.is_delivered}))
        .commit(tx)
        .await?;
    match attempt.code.map(|code| format!("The answer was {code}. ")).unwrap_or_default() {
        _ if attempt.is_delivered => Ok(()),
        code => Err(Error::invalid("", format!("The test was not delivered. {code}{}", attempt.answer).trim())),
    }
}
