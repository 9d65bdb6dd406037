//! The secrets with which executors join a pool.

use std::time::Duration;

use furrow_model::ids::{PoolId, TokenId};
use uuid::Uuid;

use super::{LOCAL, Pool};
use crate::access::{Action, Actor, Permitted};
use crate::accounts::{Token, new_secret, sha256};
use crate::signing::Purpose;
use crate::{App, Error, Result, Tx, names};

/// Proof that the caller may take a pool's jobs.
pub struct Member {
    pub(crate) pool: Uuid,
    token: Option<TokenId>,
}

impl Member {
    /// A claim stays open for a while, and its token may have been revoked since it began.
    pub(crate) async fn confirm(&self, tx: &mut Tx) -> Result<()> {
        let Some(token) = self.token else { return Ok(()) };
        let found = sqlx::query!("SELECT id FROM pool_tokens WHERE id = $1", token.uuid()).fetch_optional(tx).await?;
        found.map(drop).ok_or(Error::Unauthenticated)
    }
}

/// For the executor that a server starts beside itself.
pub fn for_local_executor(app: &App) -> String {
    app.signer.sign(Purpose::LocalPool, (), Duration::from_secs(10 * 365 * 24 * 3600))
}

pub async fn authenticate(app: &App, secret: &str) -> Result<Member> {
    if app.signer.verify::<()>(Purpose::LocalPool, secret).is_ok() {
        return Ok(Member { pool: LOCAL, token: None });
    }
    let token = sqlx::query!(
        "WITH used AS (
             UPDATE pool_tokens SET last_used_at = now()
             WHERE sha256 = $1 AND coalesce(last_used_at < now() - interval '1 minute', true)
         )
         SELECT id, pool_id FROM pool_tokens WHERE sha256 = $1",
        sha256(secret)
    );
    let token = token.fetch_optional(&app.db).await?.ok_or(Error::Unauthenticated)?;
    Ok(Member { pool: token.pool_id.uuid(), token: Some(token.id) })
}

/// Returns the token with its secret, which cannot be read again.
pub async fn create(app: &App, pool: &Permitted<Pool>, description: &str) -> Result<(Token, String)> {
    pool.require(Action::ManagePools)?;
    let secret = new_secret();
    let token = sqlx::query_as!(
        Token,
        "INSERT INTO pool_tokens (id, pool_id, sha256, description) VALUES ($1, $2, $3, $4)
         RETURNING id, description, created_at, last_used_at, NULL::timestamptz AS expires_at",
        TokenId::generate().uuid(),
        pool.id.uuid(),
        sha256(&secret),
        names::prose("description", description)?,
    );
    Ok((token.fetch_one(&app.db).await?, secret))
}

/// Newest first.
pub async fn list(app: &App, pool: &Permitted<Pool>) -> Result<Vec<Token>> {
    pool.require(Action::ManagePools)?;
    let tokens = sqlx::query_as!(
        Token,
        "SELECT id, description, created_at, last_used_at, NULL::timestamptz AS expires_at
         FROM pool_tokens WHERE pool_id = $1 ORDER BY id DESC",
        pool.id.uuid()
    );
    Ok(tokens.fetch_all(&app.db).await?)
}

pub async fn find(app: &App, actor: &Actor, id: TokenId) -> Result<Token> {
    let pool: Option<PoolId> =
        sqlx::query_scalar!("SELECT pool_id FROM pool_tokens WHERE id = $1", id.uuid()).fetch_optional(&app.db).await?;
    let pool = super::find(app, actor, pool.ok_or(Error::NotFound("token"))?).await?;
    list(app, &pool).await?.into_iter().find(|token| token.id == id).ok_or(Error::NotFound("token"))
}

/// Its executors finish the jobs that they have, and get no more.
pub async fn revoke(app: &App, actor: &Actor, id: TokenId) -> Result<()> {
    let token = find(app, actor, id).await?;
    sqlx::query!("DELETE FROM pool_tokens WHERE id = $1", token.id.uuid()).execute(&app.db).await?;
    Ok(())
}
