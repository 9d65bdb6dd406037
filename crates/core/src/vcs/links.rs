//! Which account on a host is which user's.
//!
//! Both sides must say so: the user names the account, and the account comments with the user's code. The code alone
//! is not enough, since anyone can read it in the comment.

use furrow_model::ids::{ConnectionId, UserId};
use furrow_vcs::hosts::Account;
use serde_json::json;

use super::connections::Connection;
use crate::access::{Actor, Pass, Permitted, Scope, Via};
use crate::accounts::sha256;
use crate::{App, Error, Result};

const CODE_MINUTES: i32 = 60;

pub struct Link {
    pub login: String,
    /// Whether a comment has proved it.
    pub is_proved: bool,
}

/// The actor's own.
pub async fn find(app: &App, connection: &Permitted<Connection>) -> Result<Option<Link>> {
    let link = sqlx::query_as!(
        Link,
        r#"SELECT login, account_id IS NOT NULL AS "is_proved!" FROM account_links WHERE connection_id = $1 AND user_id = $2"#,
        connection.id.uuid(),
        connection.actor().id.uuid(),
    );
    Ok(link.fetch_optional(&app.db).await?)
}

/// Replaces the actor's link. Returns the comment that proves the new one.
pub async fn begin(app: &App, connection: &Permitted<Connection>, login: &str) -> Result<String> {
    connection.actor().require_person()?;
    let login = login.trim().trim_start_matches('@');
    if !connection.has_api() {
        return Err(Error::invalid("", "Plain git has no accounts and no comments."));
    } else if login.is_empty() || login.len() > 254 {
        return Err(Error::invalid("login", "Give the name by which you sign in to the host."));
    }
    let (code, mut tx) = (hex::encode(crate::storage::random::<12>()), app.db.begin().await?);
    sqlx::query!(
        "INSERT INTO account_links (connection_id, user_id, login, sha256) VALUES ($1, $2, $3, $4)
         ON CONFLICT (connection_id, user_id) DO UPDATE SET login = $3, sha256 = $4, account_id = NULL, created_at = now()",
        connection.id.uuid(),
        connection.actor().id.uuid(),
        login,
        sha256(&code),
    )
    .execute(&mut *tx)
    .await?;
    connection
        .did("account-link.begin")
        .on(connection.id, &connection.name)
        .with(json!({"login": login}))
        .commit(tx)
        .await?;
    Ok(format!("furrow link {code}"))
}

pub async fn remove(app: &App, connection: &Permitted<Connection>) -> Result<()> {
    connection.actor().require_person()?;
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "DELETE FROM account_links WHERE connection_id = $1 AND user_id = $2",
        connection.id.uuid(),
        connection.actor().id.uuid()
    )
    .execute(&mut *tx)
    .await?;
    connection.did("account-link.delete").on(connection.id, &connection.name).commit(tx).await
}

async fn actor(app: &App, user: Option<UserId>) -> Result<Option<Actor>> {
    let Some(user) = user else { return Ok(None) };
    match Actor::load(app, Pass { user, via: Via::Comment, token: None, address: None }).await {
        Err(Error::Unauthenticated) => Ok(None),
        actor => actor.map(Some),
    }
}

/// Returns whether the code was the account's.
pub(super) async fn prove(app: &App, connection: &Connection, account: &Account, code: &str) -> Result<bool> {
    let user = sqlx::query_scalar!(
        "SELECT user_id FROM account_links WHERE connection_id = $1 AND sha256 = $2 AND lower(login) = lower($3)
         AND created_at > now() - make_interval(mins => $4)",
        connection.id.uuid(),
        sha256(code),
        account.login,
        CODE_MINUTES,
    );
    let Some(actor) = actor(app, user.fetch_optional(&app.db).await?).await? else { return Ok(false) };
    let (id, mut tx) = (connection.id.uuid(), app.db.begin().await?);
    sqlx::query!("DELETE FROM account_links WHERE connection_id = $1 AND account_id = $2", id, account.id)
        .execute(&mut *tx)
        .await?;
    sqlx::query!(
        "UPDATE account_links SET account_id = $3, sha256 = NULL WHERE connection_id = $1 AND sha256 = $2",
        id,
        sha256(code),
        account.id
    )
    .execute(&mut *tx)
    .await?;
    // Or the author of a pull request could link their account late, and approve their own plan.
    sqlx::query!(
        "WITH own AS (
             UPDATE runs SET author_id = $3 WHERE finished_at IS NULL AND pull_request_id IN (
                 SELECT p.id FROM pull_requests p JOIN repositories r ON r.id = p.repository_id
                 WHERE r.connection_id = $1 AND p.author_account_id = $2
             ) RETURNING id
         )
         DELETE FROM approvals WHERE user_id = $3 AND run_id IN (SELECT id FROM own)",
        id,
        account.id,
        actor.id.uuid(),
    )
    .execute(&mut *tx)
    .await?;
    let act = actor.did("account-link.prove").within(Scope::organization(connection.organization_id));
    act.on(connection.id, &connection.name)
        .with(json!({"login": account.login, "account": account.id}))
        .commit(tx)
        .await?;
    Ok(true)
}

/// `None` if the account is nobody's, or a suspended user's.
pub(super) async fn user_of(app: &App, connection: ConnectionId, account_id: &str) -> Result<Option<Actor>> {
    let user = sqlx::query_scalar!(
        "SELECT user_id FROM account_links WHERE connection_id = $1 AND account_id = $2",
        connection.uuid(),
        account_id
    );
    actor(app, user.fetch_optional(&app.db).await?).await
}
