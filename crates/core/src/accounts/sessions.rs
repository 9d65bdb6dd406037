//! The browsers that are signed in.

use furrow_model::ids::{TokenId, UserId};
use serde_json::json;

use super::tokens::{self, Kind, Token};
use crate::access::{Actor, Visit};
use crate::audit::Act;
use crate::{App, Error, Result, Tx};

/// Returns the secret for the cookie. `method` says how the user proved who they are.
pub(crate) async fn start(app: &App, tx: &mut Tx, user: (UserId, &str), visit: &Visit, method: &str) -> Result<String> {
    let address = visit.address.map(|address| format!("{address} ")).unwrap_or_default();
    let description: String = address.chars().chain(visit.agent.chars().take(200)).collect();
    let end = chrono::Utc::now() + app.settings.session_lifetime;
    let (session, secret) = tokens::insert(tx, user.0, Kind::Session, &description, Some(end), None).await?;
    Act::at_sign_in(Some(user), visit, "session.create")
        .on(session.id, "")
        .with(json!({"method": method}))
        .record(tx)
        .await?;
    Ok(secret)
}

pub async fn resume(app: &App, secret: &str, visit: &Visit) -> Result<Actor> {
    tokens::holder(app, Kind::Session, secret, visit).await
}

/// Uses up a sign-in link, and returns the secret of a new session.
pub async fn redeem_link(app: &App, secret: &str, visit: &Visit) -> Result<String> {
    let mut tx = app.db.begin().await?;
    let link = tokens::redeem(&mut tx, Kind::Link, secret).await?;
    let session = start(app, &mut tx, (link.user, &link.username), visit, "link").await?;
    tx.commit().await?;
    Ok(session)
}

/// The session through which the actor is asking, if any.
pub fn current(actor: &Actor) -> Option<TokenId> {
    actor.pass.token.filter(|_| actor.pass.via == crate::access::Via::Session)
}

/// The actor's own, newest first. Each is described by the address and the browser that began it.
pub async fn list(app: &App, actor: &Actor) -> Result<Vec<Token>> {
    actor.require_person()?;
    tokens::list(&mut *app.db.acquire().await?, actor.id, Kind::Session).await
}

pub async fn revoke(app: &App, actor: &Actor, id: TokenId) -> Result<()> {
    list(app, actor).await?.iter().find(|session| session.id == id).ok_or(Error::NotFound("session"))?;
    let mut tx = app.db.begin().await?;
    tokens::delete(&mut tx, id).await?;
    actor.did("session.revoke").on(id, "").commit(tx).await
}
