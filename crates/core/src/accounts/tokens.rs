//! Random secrets that stand for a user. Only their hashes are stored.

use std::time::Duration;

use aws_lc_rs::{constant_time, digest};
use furrow_model::ids::{TokenId, UserId};

use super::users;
use crate::access::Actor;
use crate::storage::random;
use crate::{App, Error, Result, Time, names};

pub const SESSION_LIFETIME: Duration = Duration::from_secs(14 * 24 * 3600);
const LINK_LIFETIME: Duration = Duration::from_secs(24 * 3600);

furrow_model::text_enum! {
    pub enum Kind {
        Api = "api",
        Session = "session",
        Link = "link",
        /// Of `tofu login`, to be exchanged for an API token.
        Code = "code",
    }
}

pub struct Token {
    pub id: TokenId,
    pub description: String,
    pub created_at: Time,
    pub last_used_at: Option<Time>,
    pub expires_at: Option<Time>,
}

/// The prefix lets secret scanners recognize a leaked token.
pub(crate) fn new_secret() -> String {
    format!("furrow_{}", hex::encode(random::<32>()))
}

pub(crate) fn sha256(secret: &str) -> Vec<u8> {
    digest::digest(&digest::SHA256, secret.as_bytes()).as_ref().to_vec()
}

pub(super) async fn insert(
    app: &App,
    user: UserId,
    kind: Kind,
    description: &str,
    end: Option<Time>,
) -> Result<(Token, String)> {
    let secret = new_secret();
    let token = sqlx::query_as!(
        Token,
        "INSERT INTO tokens (id, user_id, kind, sha256, description, expires_at) VALUES ($1, $2, $3, $4, $5, $6)
         RETURNING id, description, created_at, last_used_at, expires_at",
        TokenId::generate().uuid(),
        user.uuid(),
        kind.as_str(),
        sha256(&secret),
        description,
        end,
    );
    Ok((token.fetch_one(&app.db).await?, secret))
}

/// Starts a session or makes a sign-in link.
pub(super) async fn grant(app: &App, user: UserId, kind: Kind) -> Result<String> {
    let lifetime = if kind == Kind::Link { LINK_LIFETIME } else { SESSION_LIFETIME };
    Ok(insert(app, user, kind, "", Some(chrono::Utc::now() + lifetime)).await?.1)
}

async fn holder(app: &App, kind: Kind, secret: &str) -> Result<Actor> {
    // Noting each use would make every read a write.
    let user = sqlx::query_as!(
        Actor,
        "WITH token AS (
             SELECT id, user_id FROM tokens WHERE sha256 = $1 AND kind = $2 AND coalesce(expires_at > now(), true)
         ), used AS (
             UPDATE tokens SET last_used_at = now()
             WHERE id IN (SELECT id FROM token) AND coalesce(last_used_at < now() - interval '1 minute', true)
         )
         SELECT u.id, u.username, u.site_admin FROM users u JOIN token ON token.user_id = u.id",
        sha256(secret),
        kind.as_str(),
    );
    user.fetch_optional(&app.db).await?.ok_or(Error::Unauthenticated)
}

pub async fn authenticate(app: &App, api_token: &str) -> Result<Actor> {
    let same = |admin: &str| constant_time::verify_slices_are_equal(&sha256(admin), &sha256(api_token)).is_ok();
    if app.settings.admin_token.as_deref().is_some_and(same) {
        return users::admin(app).await;
    }
    holder(app, Kind::Api, api_token).await
}

pub async fn resume_session(app: &App, secret: &str) -> Result<Actor> {
    holder(app, Kind::Session, secret).await
}

/// Uses up a sign-in link, and returns the secret of a new session.
pub async fn redeem_link(app: &App, secret: &str) -> Result<String> {
    let user = sqlx::query_scalar!(
        "DELETE FROM tokens WHERE sha256 = $1 AND kind = 'link' AND expires_at > now() RETURNING user_id",
        sha256(secret)
    );
    grant(app, user.fetch_optional(&app.db).await?.ok_or(Error::Unauthenticated)?, Kind::Session).await
}

pub async fn sign_out(app: &App, secret: &str) -> Result<()> {
    sqlx::query!("DELETE FROM tokens WHERE sha256 = $1 AND kind = 'session'", sha256(secret)).execute(&app.db).await?;
    Ok(())
}

/// Returns the token with its secret, which cannot be read again.
pub async fn create_token(app: &App, actor: &Actor, description: &str, end: Option<Time>) -> Result<(Token, String)> {
    if end.is_some_and(|end| end <= chrono::Utc::now()) {
        return Err(Error::invalid("expired-at", "The expiry is in the past."));
    }
    insert(app, actor.id, Kind::Api, names::prose("description", description)?, end).await
}

/// The actor's own API tokens, newest first.
pub async fn list_tokens(app: &App, actor: &Actor) -> Result<Vec<Token>> {
    let tokens = sqlx::query_as!(
        Token,
        "SELECT id, description, created_at, last_used_at, expires_at FROM tokens
         WHERE user_id = $1 AND kind = 'api' ORDER BY id DESC",
        actor.id.uuid()
    );
    Ok(tokens.fetch_all(&app.db).await?)
}

pub async fn find_token(app: &App, actor: &Actor, id: TokenId) -> Result<Token> {
    list_tokens(app, actor).await?.into_iter().find(|token| token.id == id).ok_or(Error::NotFound("token"))
}

pub async fn delete_token(app: &App, actor: &Actor, id: TokenId) -> Result<()> {
    let token = find_token(app, actor, id).await?;
    sqlx::query!("DELETE FROM tokens WHERE id = $1", token.id.uuid()).execute(&app.db).await?;
    Ok(())
}

/// Expired API tokens stay listed, so that their owner can see why a script stopped working.
pub(crate) async fn discard_expired(app: &App) -> Result<()> {
    sqlx::query!("DELETE FROM tokens WHERE kind <> 'api' AND expires_at < now()").execute(&app.db).await?;
    Ok(())
}
