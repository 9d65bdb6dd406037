//! What site administrators do with users.

use std::time::Duration;

use furrow_model::ids::UserId;

use super::users::{self, ADMIN, User};
use super::{passwords, tokens};
use crate::access::{Action, Actor, Kind, Permitted};
use crate::{App, Error, Page, Paged, Result, Tx};

const RESET_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

#[derive(Default)]
pub struct Filter {
    /// A part of the username or of the email address.
    pub search: String,
    pub site_admin: Option<bool>,
    pub suspended: Option<bool>,
}

/// People, by name.
pub async fn list(app: &App, actor: &Actor, filter: &Filter, page: Page) -> Result<Paged<Permitted<User>>> {
    actor.site().require(Action::ManageSite)?;
    let ids = sqlx::query_scalar!(
        "SELECT id FROM users WHERE kind = 'person' AND strpos(lower(username || ' ' || email), lower($1)) > 0
         AND coalesce(site_admin = $2, true) AND coalesce(suspended = $3, true) ORDER BY lower(username)",
        filter.search.trim(),
        filter.site_admin,
        filter.suspended,
    );
    let Paged { items, page, total } = page.cut(ids.fetch_all(&app.db).await?.into_iter().map(UserId::uuid).collect());
    Ok(Paged { items: actor.sift(users::load(app, &items).await?), page, total })
}

async fn link(app: &App, tx: &mut Tx, user: UserId) -> Result<String> {
    sqlx::query!("DELETE FROM tokens WHERE user_id = $1 AND kind = 'reset'", user.uuid()).execute(&mut *tx).await?;
    let end = chrono::Utc::now() + RESET_LIFETIME;
    let (_, secret) = tokens::insert(tx, user, tokens::Kind::Reset, "", Some(end), None).await?;
    Ok(app.url(&format!("/reset/{secret}")))
}

/// Also returns the link with which the user sets a password.
pub async fn create(app: &App, actor: &Actor, username: &str, email: &str) -> Result<(Permitted<User>, String)> {
    actor.site().require(Action::ManageSite)?;
    passwords::require_allowed(app, username)?;
    let (id, mut tx) = (UserId::generate(), app.db.begin().await?);
    users::insert(&mut tx, id, username, email, None).await?;
    let link = link(app, &mut tx, id).await?;
    actor.did("user.create").on(id, username.trim()).commit(tx).await?;
    Ok((users::find(app, actor, id).await?, link))
}

fn require_manageable(user: &Permitted<User>) -> Result<()> {
    user.require(Action::ManageSite)?;
    if user.kind == Kind::Person { Ok(()) } else { Err(Error::NotFound("user")) }
}

/// The old password works until the link is used.
pub async fn reset_link(app: &App, user: &Permitted<User>) -> Result<String> {
    require_manageable(user)?;
    user.require_password_allowed(app)?;
    let mut tx = app.db.begin().await?;
    let link = link(app, &mut tx, user.id).await?;
    user.did("user.reset-password").on(user.id, &user.username).commit(tx).await?;
    Ok(link)
}

furrow_model::text_enum! {
    pub enum Measure {
        /// Until it is undone, no session or token of the user works.
        Suspend = "suspend",
        Unsuspend = "unsuspend",
        GrantAdmin = "grant-admin",
        RevokeAdmin = "revoke-admin",
        SignOut = "sign-out",
        Delete = "delete",
    }
}

pub async fn take(app: &App, user: &Permitted<User>, measure: Measure) -> Result<()> {
    use Measure::*;

    require_manageable(user)?;
    if matches!(measure, Suspend | RevokeAdmin | Delete) && (user.username == ADMIN || user.id == user.actor().id) {
        return Err(Error::Conflict(
            "That cannot be done to admin or to yourself, so that someone can always get in.".into(),
        ));
    }
    let mut tx = app.db.begin().await?;
    if measure == Delete {
        crate::teams::memberships::record_departure(&mut tx, user).await?;
        sqlx::query!("DELETE FROM users WHERE id = $1", user.id.uuid()).execute(&mut *tx).await?;
    }
    sqlx::query!(
        "UPDATE users SET suspended = coalesce($2, suspended), site_admin = coalesce($3, site_admin) WHERE id = $1",
        user.id.uuid(),
        matches!(measure, Suspend | Unsuspend).then_some(measure == Suspend),
        matches!(measure, GrantAdmin | RevokeAdmin).then_some(measure == GrantAdmin),
    )
    .execute(&mut *tx)
    .await?;
    if matches!(measure, Suspend | SignOut) {
        tokens::end_all_but(&mut tx, user.id, None).await?;
    }
    user.did(&format!("user.{measure}")).on(user.id, &user.username).commit(tx).await
}
