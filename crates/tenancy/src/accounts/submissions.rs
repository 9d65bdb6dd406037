//! Remembers the forms that browsers have sent, so that a repeated form acts once and gets the first answer again.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use furrow_platform::Result;
use furrow_platform::audit::Baseline;
use furrow_platform::crypto::sha256;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::sessions;
use crate::Tenancy;
use crate::access::Actor;

/// How long a form can be submitted after it was rendered. Submissions are remembered for longer, so none can act
/// twice.
pub const FORM_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a repeated form gets the first answer again. This is short because the answer may show a new token.
pub const ANSWER_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// If a submission has no answer after this time, its server has probably died.
const LONGEST_WAIT: Duration = Duration::from_secs(180);
/// The associated data of sealed values that belong to no session.
const NO_SESSION: Uuid = Uuid::from_u128(1);

/// Encrypts a value that a page carries in a hidden field. With an actor, only their present session can open it.
pub fn seal(app: &Tenancy, actor: Option<&Actor>, value: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(app.keys.seal_json(session_of(actor).unwrap_or(NO_SESSION), value))
}

pub fn unseal<T: DeserializeOwned>(app: &Tenancy, actor: Option<&Actor>, text: &str) -> Option<T> {
    let sealed = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    app.keys.unseal_json(session_of(actor).unwrap_or(NO_SESSION), &sealed).ok()
}

fn session_of(actor: Option<&Actor>) -> Option<Uuid> {
    actor.and_then(sessions::current).map(|session| session.uuid())
}

/// Returns a short hash of `text` that is the same on every server.
pub fn digest(text: &str) -> Uuid {
    Uuid::from_slice(&sha256(text)[..16]).expect("a UUID has 16 bytes")
}

pub enum Attempt<A> {
    /// The form has not acted yet, and this request is to handle it.
    First(Submission),
    /// The form was handled before, with this answer.
    Answered(A),
    /// The form was handled before, but long ago or in another session.
    AnswerGone,
    /// An earlier request began to handle the form, and has not finished.
    Unfinished,
}

/// A form that this request is handling. Repeats of it wait for [`Self::finish`] or [`Self::forget`].
pub struct Submission {
    id: Uuid,
    baseline: Arc<Baseline>,
}

/// Starts handling a form, unless it was submitted before. `content` must be equal for two requests only if they send
/// the same rendering of a form with the same values.
///
/// While another request handles the form, on any server, this waits for its answer.
pub async fn begin<A: DeserializeOwned>(app: &Tenancy, actor: Option<&Actor>, content: &str) -> Result<Attempt<A>> {
    let user = actor.map(|actor| actor.id.to_string()).unwrap_or_default();
    let (id, session) = (digest(&format!("{user} {content}")), session_of(actor));
    loop {
        let inserted = sqlx::query!(
            r#"INSERT INTO form_submissions (id, session_id) VALUES ($1, $2) ON CONFLICT DO NOTHING
               RETURNING created_at, pg_current_snapshot()::text AS "snapshot!""#,
            id,
            session
        );
        if let Some(row) = inserted.fetch_optional(&app.db).await? {
            return Ok(Attempt::First(Submission { id, baseline: Baseline::new(row.snapshot, row.created_at) }));
        }
        let earlier = sqlx::query!(
            r#"SELECT answered_at IS NOT NULL AS "is_answered!", created_at < now() - make_interval(secs => $3) AS "is_overdue!",
                      CASE WHEN session_id IS NOT DISTINCT FROM $2 AND answered_at > now() - make_interval(secs => $4)
                           THEN sealed_answer END AS answer
               FROM form_submissions WHERE id = $1"#,
            id,
            session,
            LONGEST_WAIT.as_secs_f64(),
            ANSWER_LIFETIME.as_secs_f64(),
        );
        let Some(earlier) = earlier.fetch_optional(&app.db).await? else { continue };
        match earlier.answer {
            Some(sealed) => return Ok(Attempt::Answered(app.keys.unseal_json(id, &sealed)?)),
            None if earlier.is_answered => return Ok(Attempt::AnswerGone),
            None if earlier.is_overdue || app.closing.is_cancelled() => return Ok(Attempt::Unfinished),
            None => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

impl Submission {
    /// Runs the form's handler. A change that it makes is refused if another request has changed the same object since
    /// [`begin`].
    pub async fn handle<T>(&self, handler: impl Future<Output = T>) -> T {
        self.baseline.guard(handler).await
    }

    /// Returns whether the handler has changed anything, that is, whether it has written an audit entry.
    pub fn has_acted(&self) -> bool {
        self.baseline.has_entries()
    }

    pub async fn finish(self, app: &Tenancy, answer: &impl Serialize) -> Result<()> {
        let sealed = app.keys.seal_json(self.id, answer);
        sqlx::query!(
            "UPDATE form_submissions SET answered_at = now(), sealed_answer = $2 WHERE id = $1",
            self.id,
            sealed
        )
        .execute(&app.db)
        .await?;
        Ok(())
    }

    /// Lets the same form be handled again. This is for a submission that changed nothing.
    pub async fn forget(self, app: &Tenancy) -> Result<()> {
        sqlx::query!("DELETE FROM form_submissions WHERE id = $1", self.id).execute(&app.db).await?;
        Ok(())
    }
}

pub(super) async fn discard_old(app: &Tenancy) -> Result<()> {
    sqlx::query!(
        "DELETE FROM form_submissions WHERE created_at < now() - make_interval(secs => $1) - interval '1 day'",
        FORM_LIFETIME.as_secs_f64()
    )
    .execute(&app.db)
    .await?;
    sqlx::query!(
        "UPDATE form_submissions SET sealed_answer = NULL
         WHERE sealed_answer IS NOT NULL AND answered_at < now() - make_interval(secs => $1)",
        ANSWER_LIFETIME.as_secs_f64()
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
