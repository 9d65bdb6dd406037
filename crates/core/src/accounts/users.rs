use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use furrow_model::ids::UserId;
use tokio::sync::Semaphore;

use super::tokens::{self, Kind};
use crate::access::Actor;
use crate::{App, Error, Result};

const ADMIN: &str = "admin";

/// Each hash takes 19 MB and a core, so a flood of sign-ins must queue.
static HASHING: Semaphore = Semaphore::const_new(2);

async fn with_argon2<T: Send + 'static>(work: impl FnOnce(Argon2) -> T + Send + 'static) -> Result<T> {
    let turn = HASHING.acquire().await;
    Ok(tokio::task::spawn_blocking(move || (work(Argon2::default()), turn)).await?.0)
}

async fn hash(password: &str) -> Result<String> {
    let password = password.to_owned();
    let hash = with_argon2(move |argon2| argon2.hash_password(password.as_bytes()).map(|hash| hash.to_string()));
    hash.await?.map_err(|error| Error::internal("Cannot hash the password", error))
}

async fn matches(password: &str, hash: String) -> Result<bool> {
    let password = password.to_owned();
    with_argon2(move |argon2| {
        PasswordHash::new(&hash).is_ok_and(|hash| argon2.verify_password(password.as_bytes(), &hash).is_ok())
    })
    .await
}

pub(crate) async fn actor(app: &App, id: UserId) -> Result<Actor> {
    let user = sqlx::query_as!(Actor, "SELECT id, username, site_admin FROM users WHERE id = $1", id.uuid());
    user.fetch_optional(&app.db).await?.ok_or(Error::Unauthenticated)
}

pub(super) async fn admin(app: &App) -> Result<Actor> {
    let user = sqlx::query_as!(Actor, "SELECT id, username, site_admin FROM users WHERE lower(username) = $1", ADMIN);
    Ok(user.fetch_one(&app.db).await?)
}

/// Makes sure that `admin` exists, with `password` if one is given.
///
/// While `admin` has no password, also returns the secret of a new one-time sign-in link.
pub async fn prepare_admin(app: &App, password: Option<&str>) -> Result<(Actor, Option<String>)> {
    let hash = match password {
        Some(password) => Some(hash(password).await?),
        None => None,
    };
    sqlx::query!(
        "INSERT INTO users (id, username, password_hash, site_admin) VALUES ($1, $2, $3, true)
         ON CONFLICT (lower(username)) DO UPDATE SET password_hash = coalesce($3, users.password_hash)",
        UserId::generate().uuid(),
        ADMIN,
        hash,
    )
    .execute(&app.db)
    .await?;
    let admin = admin(app).await?;
    let link =
        if has_password(app, &admin).await? { None } else { Some(tokens::grant(app, admin.id, Kind::Link).await?) };
    Ok((admin, link))
}

async fn password_hash(app: &App, actor: &Actor) -> Result<Option<String>> {
    Ok(sqlx::query_scalar!("SELECT password_hash FROM users WHERE id = $1", actor.id.uuid()).fetch_one(&app.db).await?)
}

pub async fn has_password(app: &App, actor: &Actor) -> Result<bool> {
    Ok(password_hash(app, actor).await?.is_some())
}

/// Returns the secret of a new session.
pub async fn sign_in(app: &App, username: &str, password: &str) -> Result<String> {
    let user = sqlx::query!("SELECT id, password_hash FROM users WHERE lower(username) = lower($1)", username.trim());
    match user.fetch_optional(&app.db).await?.and_then(|user| Some((user.id, user.password_hash?))) {
        Some((id, hash)) if matches(password, hash.clone()).await? => tokens::grant(app, id, Kind::Session).await,
        Some(_) => Err(Error::Unauthenticated),
        // Takes as long as a wrong password, so that the answer's speed names no user.
        None => hash(password).await.and(Err(Error::Unauthenticated)),
    }
}

/// Ends the user's sessions and links, and returns the secret of a new session.
pub async fn set_password(app: &App, actor: &Actor, current: &str, new: &str) -> Result<String> {
    if let Some(hash) = password_hash(app, actor).await?
        && !matches(current, hash).await?
    {
        return Err(Error::invalid("current", "The current password is wrong."));
    }
    if new.chars().count() < 12 {
        return Err(Error::invalid("password", "A password has at least 12 characters."));
    }
    sqlx::query!(
        "WITH ended AS (DELETE FROM tokens WHERE user_id = $1 AND kind <> 'api')
         UPDATE users SET password_hash = $2 WHERE id = $1",
        actor.id.uuid(),
        hash(new).await?,
    )
    .execute(&app.db)
    .await?;
    tokens::grant(app, actor.id, Kind::Session).await
}
