//! Single sign-on.
//!
//! Invariant: a user is known by the provider's issuer and subject alone. A name or an email address never links to
//! an account that exists. A new account takes an invitation, or a group or domain that someone has listed.

mod admission;
mod provider;

use std::time::Duration;

use furrow_model::ids::UserId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::admission::Newcomer;
use self::provider::{Provider, Secrets};
use super::{sessions, tokens, users};
use crate::access::{Actor, Pass, Visit};
use crate::audit::Act;
use crate::signing::Purpose;
use crate::teams::{groups, invitations};
use crate::{App, Error, Result, Tx, names};

pub const CALLBACK: &str = "/sso/callback";
pub const FLOW_LIFETIME: Duration = Duration::from_secs(900);

#[derive(Clone, Default)]
pub struct Settings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub groups_claim: String,
    /// If set, each sign-in decides anew who is a site administrator.
    pub admin_group: Option<String>,
    pub required_group: Option<String>,
    /// Members of these groups, and people with a verified address in these domains, need no invitation.
    pub allowed_groups: Vec<String>,
    pub allowed_domains: Vec<String>,
    /// Nobody but `admin` may use a password.
    pub is_required: bool,
}

impl Settings {
    /// A claim's name may hold dots, or lead through objects with them.
    fn groups_in(&self, claims: &Value) -> Option<Vec<String>> {
        let nested = || self.groups_claim.split('.').try_fold(claims, |inner, name| inner.get(name));
        match claims.get(&self.groups_claim).or_else(nested)? {
            Value::String(one) => Some(vec![one.clone()]),
            many => Some(many.as_array()?.iter().filter_map(|group| Some(group.as_str()?.to_owned())).collect()),
        }
    }
}

/// Kept by the browser, in a signed cookie.
#[derive(Serialize, Deserialize)]
struct Flow {
    secrets: Secrets,
    next: String,
    /// The session of a user who is moving from a password to single sign-on.
    link: Option<Pass>,
}

fn settings(app: &App) -> Result<&Settings> {
    app.settings.sso.as_ref().ok_or_else(|| Error::Conflict("Single sign-on is not set up on this server.".into()))
}

/// Returns where to send the browser, and what it must bring back. `link` keeps that user's account.
pub async fn begin(app: &App, next: &str, link: Option<&Actor>) -> Result<(String, String)> {
    let settings = settings(app)?;
    if link.is_some_and(|actor| actor.username == users::ADMIN) {
        return Err(Error::Conflict(
            "admin keeps its password, for the day when the identity provider is down.".into(),
        ));
    }
    let (url, secrets) = Provider::discover(settings, app.url(CALLBACK)).await?.ask();
    let flow = Flow { secrets, next: next.to_owned(), link: link.map(|actor| actor.pass) };
    Ok((url, app.signer.sign(Purpose::SignOn, flow, FLOW_LIFETIME)))
}

/// Returns the secret of a new session, and the page that the user had asked for.
pub async fn complete(app: &App, flow: &str, state: &str, code: &str, visit: &Visit) -> Result<(String, String)> {
    let settings = settings(app)?;
    let flow = app.signer.verify::<Flow>(Purpose::SignOn, flow).ok().filter(|flow| flow.secrets.state == state);
    let flow = flow.ok_or_else(|| {
        Error::Conflict(format!(
            "This sign-in took too long, or did not begin in this browser at {}. Start again.",
            app.url("")
        ))
    })?;
    let claims = Provider::discover(settings, app.url(CALLBACK)).await?.claims(code, flow.secrets).await;
    let claims = claims.inspect_err(|error| tracing::warn!("A single sign-on failed. {error}"))?;
    let link = match flow.link {
        Some(pass) => Some(Actor::load(app, pass).await?),
        None => None,
    };
    let mut tx = app.db.begin().await?;
    let admitted = admit(app, &mut tx, &claims, link, flow.next.strip_prefix("/invitations/"), visit).await;
    if let Err(Error::Conflict(reason)) = &admitted {
        tx.rollback().await?;
        let details = json!({"subject": claims["sub"], "name": claims["preferred_username"], "reason": reason});
        Act::at_sign_in(None, visit, "session.refuse").with(details).record_alone(app).await?;
    } else if admitted.is_ok() {
        tx.commit().await?;
    }
    Ok((admitted?, flow.next))
}

/// `invitation` is the secret of the invitation's link from which the sign-in began. After an error, the caller rolls back.
async fn admit(
    app: &App,
    tx: &mut Tx,
    claims: &Value,
    link: Option<Actor>,
    invitation: Option<&str>,
    visit: &Visit,
) -> Result<String> {
    let (settings, text) = (settings(app)?, |name: &str| claims[name].as_str().unwrap_or_default());
    let groups = settings.groups_in(claims);
    if groups.is_none() && claims["_claim_names"].get(&settings.groups_claim).is_some() {
        let why =
            "You are in more groups than the identity provider will list. It must send only those assigned to Furrow.";
        return Err(Error::Conflict(why.into()));
    }
    let groups = groups.unwrap_or_default();
    if let Some(group) = settings.required_group.as_ref().filter(|group| !groups.contains(group)) {
        return Err(Error::Conflict(format!(
            "Only members of the group {group} can sign in here. Your groups are {groups:?}."
        )));
    }

    let known = sqlx::query_scalar!(
        "SELECT id FROM users WHERE sso_issuer = $1 AND sso_subject = $2",
        settings.issuer,
        text("sub")
    );
    let known = known.fetch_optional(&mut *tx).await?;
    let is_new = known.is_none() && link.is_none();
    let (id, event) = match (known, link) {
        (Some(id), Some(actor)) if id != actor.id => {
            let name = sqlx::query_scalar!("SELECT username FROM users WHERE id = $1", id.uuid()).fetch_one(tx).await?;
            return Err(Error::Conflict(format!(
                "That identity has an account of its own here, {name}. A site administrator must delete that one first."
            )));
        }
        (Some(id), _) => (id, None),
        (None, Some(actor)) => tokens::end_all_but(tx, actor.id, None).await.map(|()| (actor.id, Some("user.link")))?,
        (None, None) => {
            (create_user(tx, [text("preferred_username"), text("email"), text("name")]).await?, Some("user.create"))
        }
    };
    let email = names::email(text("email")).unwrap_or_default();
    let is_verified = claims["email_verified"] == true || claims["email_verified"] == "true";
    let user = sqlx::query!(
        "UPDATE users u SET sso_issuer = $2, sso_subject = $3, password_hash = NULL, email = coalesce(nullif($4, ''), u.email),
             email_is_vouched = CASE WHEN $4 = '' THEN u.email_is_vouched ELSE $6 END, sso_groups = $7,
             site_admin = coalesce($5, u.site_admin)
         FROM users old WHERE u.id = $1 AND old.id = $1 RETURNING u.username, u.suspended, u.site_admin, old.site_admin AS was_admin",
        id.uuid(),
        settings.issuer,
        text("sub"),
        email,
        settings.admin_group.as_ref().map(|group| groups.contains(group)),
        is_verified,
        &groups,
    );
    let user = user.fetch_one(&mut *tx).await?;
    if user.suspended {
        return Err(users::suspended());
    }
    let who = (id, user.username.as_str());
    let promotion = if user.site_admin { "user.grant-admin" } else { "user.revoke-admin" };
    for action in event.into_iter().chain((user.site_admin != user.was_admin).then_some(promotion)) {
        Act::at_sign_in(Some(who), visit, action).with(json!({"subject": text("sub")})).record(tx).await?;
    }
    if is_verified {
        invitations::accept_all_for(tx, who, email, visit).await?;
    }
    groups::follow(tx, who, &groups, visit).await?;
    let newcomer = Newcomer { email, is_verified, groups: &groups };
    if is_new && !newcomer.is_listed(settings) && !is_member(tx, id).await? {
        // The link is used up together with the account's creation, so that one link makes one account.
        let is_accepted = match invitation {
            Some(secret) => invitations::accept_at_sign_in(tx, secret, who, visit).await?,
            None => false,
        };
        if !is_accepted {
            return Err(Error::Conflict(newcomer.refusal()));
        }
    }
    sessions::start(app, tx, who, visit, "sso").await
}

/// A new user is a member by now if their verified address was invited, or if a team names one of their groups.
async fn is_member(tx: &mut Tx, user: UserId) -> Result<bool> {
    let found =
        sqlx::query_scalar!(r#"SELECT EXISTS (SELECT FROM memberships WHERE user_id = $1) AS "found!""#, user.uuid());
    Ok(found.fetch_one(tx).await?)
}

fn usable_name(candidates: [&str; 3]) -> String {
    let cleaned = candidates.into_iter().map(|text| {
        let local = text.split('@').next().unwrap_or_default().trim().replace(' ', "-");
        local.chars().filter(|&c| users::is_name_character(c)).take(56).collect::<String>()
    });
    cleaned.into_iter().find(|name| users::check_name(&format!("{name}-2")).is_ok()).unwrap_or("user".into())
}

/// Under the first of the provider's names that will do, with a number if it is taken.
async fn create_user(tx: &mut Tx, candidates: [&str; 3]) -> Result<UserId> {
    let (id, wanted) = (UserId::generate(), usable_name(candidates));
    let taken = sqlx::query_scalar!(
        r#"SELECT lower(username) AS "name!" FROM users WHERE kind = 'person' AND starts_with(lower(username), lower($1))"#,
        wanted
    );
    let taken = taken.fetch_all(&mut *tx).await?;
    let mut names = std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted}-{number}")));
    let free = names.find(|name| !taken.contains(&name.to_lowercase())).expect("the numbers do not end");
    users::insert(tx, id, &free, "", None).await?;
    Ok(id)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn groups_are_found_as_providers_send_them() {
        let groups = |claim: &str, claims| {
            Settings { groups_claim: claim.to_owned(), ..Settings::default() }
                .groups_in(&claims)
                .map(|groups| groups.join("|"))
        };
        assert_eq!(groups("groups", json!({"groups": ["a", 1, "b"]})).unwrap(), "a|b");
        assert_eq!(groups("groups", json!({"groups": "a b"})).unwrap(), "a b");
        assert_eq!(groups("realm.roles", json!({"realm": {"roles": ["a"]}})).unwrap(), "a");
        assert_eq!(groups("https://a.example/groups", json!({"https://a.example/groups": ["a"]})).unwrap(), "a");
        assert_eq!(groups("groups", json!({"groups": null})), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_name_from_a_provider_gives_a_username(given in "(api|run|Api-|é|@| |-|[a-z]{30}){0,5}") {
            let name = usable_name([&given, "", ""]);
            for candidate in [format!("{name}-1234"), name] {
                prop_assert!(users::check_name(&candidate).is_ok(), "{candidate}");
            }
        }
    }
}
