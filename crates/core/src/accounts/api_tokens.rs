//! The API tokens of people, teams and organizations.

use aws_lc_rs::constant_time;
use furrow_model::ids::{TeamId, TokenId, UserId};
use serde_json::json;

use super::tokens::{self, Kind, Token, sha256};
use super::users;
use crate::access::{self, Action, Actor, Permitted, Via, Visit};
use crate::audit::Act;
use crate::organizations::{self, Organization};
use crate::teams::{self, Team};
use crate::{App, Error, Result, Time, names};

pub async fn authenticate(app: &App, secret: &str, visit: &Visit) -> Result<Actor> {
    let same = |admin: &str| constant_time::verify_slices_are_equal(&sha256(admin), &sha256(secret)).is_ok();
    if app.settings.admin_token.as_deref().is_some_and(same) {
        return users::admin(app, Via::Token, visit).await;
    }
    tokens::holder(app, Kind::Api, secret, visit).await
}

/// Whose tokens. One that is [`Permitted`] proves that the actor may manage them.
pub struct Holder {
    user: UserId,
    name: String,
    kind: access::Kind,
    pub team: Option<TeamId>,
}

pub fn own(actor: &Actor) -> Result<Permitted<Holder>> {
    actor.require_person()?;
    Ok(actor.site().extend(Holder { user: actor.id, name: actor.username.clone(), kind: actor.kind, team: None }))
}

pub async fn of_team(app: &App, team: &Permitted<Team>) -> Result<Permitted<Holder>> {
    let mut db = app.db.acquire().await?;
    // A token that could make others would never expire.
    if !(team.members_manage_tokens && team.actor().is_in(team.id) && team.actor().kind == access::Kind::Person) {
        teams::require_manager(&mut db, team, Action::ManageTeams).await?;
    }
    let holder = sqlx::query_as!(
        Holder,
        r#"SELECT id AS "user", username AS name, kind, team_id AS team FROM users WHERE team_id = $1"#,
        team.id.uuid()
    );
    Ok(team.extend(holder.fetch_optional(&mut *db).await?.ok_or(Error::NotFound("team"))?))
}

/// The token `for_audit` reads the audit log, and does nothing else.
pub async fn of_organization(
    app: &App,
    organization: &Permitted<Organization>,
    for_audit: bool,
) -> Result<Permitted<Holder>> {
    organization.require(Action::ManageOrganization)?;
    let holder = sqlx::query_as!(
        Holder,
        r#"SELECT id AS "user", username AS name, kind, team_id AS team FROM users WHERE organization_id = $1 AND kind = $2"#,
        organization.id.uuid(),
        if for_audit { access::Kind::Audit } else { access::Kind::Organization }.as_str(),
    );
    Ok(organization.extend(holder.fetch_optional(&app.db).await?.ok_or(Error::NotFound("organization"))?))
}

/// Newest first.
pub async fn list(app: &App, holder: &Permitted<Holder>) -> Result<Vec<Token>> {
    tokens::list(&mut *app.db.acquire().await?, holder.user, Kind::Api).await
}

/// The one token of an organization, or the one of a team that has no description.
pub async fn single(app: &App, holder: &Permitted<Holder>) -> Result<Token> {
    list(app, holder).await?.into_iter().find(|token| token.description.is_empty()).ok_or(Error::NotFound("token"))
}

pub async fn find(app: &App, actor: &Actor, id: TokenId) -> Result<(Permitted<Holder>, Token)> {
    let owner = sqlx::query!(
        r#"SELECT u.kind, u.team_id, o.name AS "organization?"
           FROM tokens t JOIN users u ON u.id = t.user_id LEFT JOIN organizations o ON o.id = u.organization_id WHERE t.id = $1"#,
        id.uuid()
    );
    let owner = owner.fetch_optional(&app.db).await?.ok_or(Error::NotFound("token"))?;
    let holder = match (owner.team_id, owner.organization) {
        (Some(team), _) => {
            of_team(app, &teams::find(app, actor, team).await.map_err(Error::as_missing("token"))?).await?
        }
        (None, Some(name)) => {
            let organization = organizations::find(app, actor, &name).await.map_err(Error::as_missing("token"))?;
            of_organization(app, &organization, owner.kind == access::Kind::Audit).await?
        }
        (None, None) => own(actor).map_err(|_| Error::NotFound("token"))?,
    };
    let token = list(app, &holder).await?.into_iter().find(|token| token.id == id);
    Ok((holder, token.ok_or(Error::NotFound("token"))?))
}

fn act(holder: &Permitted<Holder>, action: &str, token: &Token) -> Act {
    holder
        .did(action)
        .on(token.id, &token.description)
        .with(json!({"holder": holder.name, "expired-at": token.expires_at}))
}

/// Returns the token with its secret, which cannot be read again. One that is [`single`] replaces the one before it.
pub async fn create(
    app: &App,
    holder: &Permitted<Holder>,
    description: &str,
    end: Option<Time>,
) -> Result<(Token, String)> {
    if end.is_some_and(|end| end <= chrono::Utc::now()) {
        return Err(Error::invalid("expired-at", "The expiry is in the past."));
    }
    let is_named = matches!(holder.kind, access::Kind::Person | access::Kind::Team);
    let description = if is_named { names::prose("description", description)? } else { "" };
    let mut tx = app.db.begin().await?;
    if holder.kind != access::Kind::Person && description.is_empty() {
        sqlx::query!("SELECT id FROM users WHERE id = $1 FOR NO KEY UPDATE", holder.user.uuid())
            .fetch_all(&mut *tx)
            .await?;
        for old in tokens::list(&mut tx, holder.user, Kind::Api).await?.iter().filter(|old| old.description.is_empty())
        {
            tokens::delete(&mut tx, old.id).await?;
            act(holder, "token.revoke", old).record(&mut tx).await?;
        }
    }
    let (token, secret) =
        tokens::insert(&mut tx, holder.user, Kind::Api, description, end, holder.actor().person).await?;
    act(holder, "token.create", &token).commit(tx).await?;
    Ok((token, secret))
}

pub async fn revoke(app: &App, actor: &Actor, id: TokenId) -> Result<()> {
    let (holder, token) = find(app, actor, id).await?;
    let mut tx = app.db.begin().await?;
    tokens::delete(&mut tx, id).await?;
    act(&holder, "token.revoke", &token).commit(tx).await
}
