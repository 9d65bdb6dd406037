//! Signing in with a password, and setting one.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use furrow_model::ids::{TokenId, UserId};
use tokio::sync::Semaphore;

use super::tokens::{self, Kind};
use super::users::{self, ADMIN};
use super::{sessions, throttle};
use crate::access::{Actor, Visit};
use crate::audit::Act;
use crate::{App, Error, Result, Tx};

/// Each hash takes 19 MB and a core, so a flood of sign-ins must queue.
static HASHING: Semaphore = Semaphore::const_new(2);

async fn with_argon2<T: Send + 'static>(work: impl FnOnce(Argon2) -> T + Send + 'static) -> Result<T> {
    let turn = HASHING.acquire().await;
    Ok(tokio::task::spawn_blocking(move || (work(Argon2::default()), turn)).await?.0)
}

pub(super) async fn hash(password: &str) -> Result<String> {
    let password = password.to_owned();
    let hash = with_argon2(move |argon2| argon2.hash_password(password.as_bytes()).map(|hash| hash.to_string()));
    hash.await?.map_err(|error| Error::internal("Cannot hash the password", error))
}

pub(super) async fn matches(password: &str, hash: String) -> Result<bool> {
    let password = password.to_owned();
    with_argon2(move |argon2| {
        PasswordHash::new(&hash).is_ok_and(|hash| argon2.verify_password(password.as_bytes(), &hash).is_ok())
    })
    .await
}

pub(crate) async fn hash_new(password: &str) -> Result<String> {
    if password.chars().count() < 12 {
        return Err(Error::invalid("password", "A password has at least 12 characters."));
    }
    hash(password).await
}

/// `admin` keeps its password, for the day when the identity provider is down.
pub(crate) fn require_allowed(app: &App, username: &str) -> Result<()> {
    if app.settings.sso.as_ref().is_some_and(|sso| sso.is_required) && !username.trim().eq_ignore_ascii_case(ADMIN) {
        return Err(Error::Conflict("Only admin can have a password here. Use single sign-on.".into()));
    }
    Ok(())
}

/// Returns the secret of a new session.
pub async fn sign_in(app: &App, username: &str, password: &str, visit: &Visit) -> Result<String> {
    require_allowed(app, username)?;
    let attempt = throttle::begin(app, username, visit).await?;
    let user = users::named(app, username).await?;
    let is_right = match user.as_ref().and_then(|user| user.password_hash.clone()) {
        Some(hash) => matches(password, hash).await?,
        // Takes as long as a wrong password, so that the answer's speed names no user.
        None => hash(password).await.map(|_| false)?,
    };
    let who = user.as_ref().map(|user| (user.id, user.username.as_str()));
    let Some(who) = who.filter(|_| is_right && user.as_ref().is_some_and(|user| !user.suspended)) else {
        let reason = if is_right { "The account is suspended." } else { "The name or the password is wrong." };
        Act::at_sign_in(who, visit, "session.refuse")
            .with(serde_json::json!({"reason": reason}))
            .record_alone(app)
            .await?;
        return Err(if is_right { users::suspended() } else { Error::Unauthenticated });
    };
    attempt.succeeded(app).await?;
    let mut tx = app.db.begin().await?;
    let session = sessions::start(app, &mut tx, who, visit, "password").await?;
    tx.commit().await?;
    Ok(session)
}

async fn store(tx: &mut Tx, user: UserId, hash: String, spared: Option<TokenId>) -> Result<()> {
    sqlx::query!("UPDATE users SET password_hash = $2 WHERE id = $1", user.uuid(), hash).execute(&mut *tx).await?;
    throttle::forgive(tx, user).await?;
    tokens::end_all_but(tx, user, spared).await
}

/// Ends the user's other sessions.
pub async fn change(app: &App, actor: &Actor, current: &str, new: &str, visit: &Visit) -> Result<()> {
    actor.require_person()?;
    let user = users::own(app, actor).await?;
    user.require_password_allowed(app)?;
    if let Some(hash) = user.password_hash {
        let attempt = throttle::begin(app, &user.username, visit).await?;
        if !matches(current, hash).await? {
            actor.did("session.refuse").on(actor.id, &actor.username).record_alone(app).await?;
            return Err(Error::invalid("current_password", "The current password is wrong."));
        }
        attempt.succeeded(app).await?;
    }
    let hash = hash_new(new).await?;
    let mut tx = app.db.begin().await?;
    store(&mut tx, actor.id, hash, sessions::current(actor)).await?;
    actor.did("user.set-password").on(actor.id, &actor.username).commit(tx).await
}

/// Whose password the link sets.
pub async fn check_reset(app: &App, secret: &str) -> Result<String> {
    let username = sqlx::query_scalar!(
        "SELECT u.username FROM tokens t JOIN users u ON u.id = t.user_id
         WHERE t.sha256 = $1 AND t.kind = 'reset' AND t.expires_at > now()",
        tokens::sha256(secret)
    );
    let gone =
        || Error::Forbidden("This link has been used or has expired. Ask a site administrator for a new one.".into());
    username.fetch_optional(&app.db).await?.ok_or_else(gone)
}

/// Uses up the link, and returns the secret of a new session.
pub async fn reset(app: &App, secret: &str, new: &str, visit: &Visit) -> Result<String> {
    require_allowed(app, &check_reset(app, secret).await?)?;
    let hash = hash_new(new).await?;
    let mut tx = app.db.begin().await?;
    let link = tokens::redeem(&mut tx, Kind::Reset, secret).await?;
    let who = (link.user, link.username.as_str());
    store(&mut tx, link.user, hash, None).await?;
    let session = sessions::start(app, &mut tx, who, visit, "link").await?;
    Act::at_sign_in(Some(who), visit, "user.set-password").commit(tx).await?;
    Ok(session)
}
