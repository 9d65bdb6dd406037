//! Invitations to an organization. No email is sent: the inviter passes the link on.
//!
//! Invariant: an invitation grants only what its inviter could grant when it is accepted, because the inviter may have
//! kept the link.

use std::time::Duration;

use furrow_model::ids::{MembershipId, TeamId, UserId};
use furrow_platform::audit::AuditEntry;
use furrow_platform::crypto::{new_secret, sha256};
use furrow_platform::scope::Scope;
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, Result, Tx, names};
use serde_json::json;

use super::memberships::{self, Membership};
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted};
use crate::accounts::{passwords, sessions, users};
use crate::organizations::Organization;

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Creates an invitation, and returns it with its link, which cannot be read again.
pub async fn create(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    email: &str,
    teams: &[TeamId],
) -> Result<(Permitted<Membership>, String)> {
    organization.require(Action::ManageMembership)?;
    let (id, email, secret) = (MembershipId::generate(), names::email(email)?, new_secret());
    if email.is_empty() {
        return Err(Error::invalid("email", "Give the email address of the person to invite."));
    }
    let mut tx = app.db.begin().await?;
    let members = memberships::load(&mut tx, Some(organization.id), None).await?;
    let has_address = |member: &&Membership| member.email_is_vouched && member.email.eq_ignore_ascii_case(email);
    if let Some(name) = members.iter().filter(has_address).find_map(|member| member.username.as_ref()) {
        return Err(Error::invalid("email", format!("The member {name} has that address. Add them on a team's page.")));
    }
    sqlx::query!(
        "DELETE FROM memberships WHERE organization_id = $1 AND lower(invited_email) = lower($2) AND expires_at < now()",
        organization.id.uuid(),
        email
    )
    .execute(&mut *tx)
    .await?;
    sqlx::query!(
        "INSERT INTO memberships (id, organization_id, invited_email, sha256, expires_at, invited_by)
         VALUES ($1, $2, $3, $4, $5, $6)",
        id.uuid(),
        organization.id.uuid(),
        email,
        sha256(&secret),
        chrono::Utc::now() + LIFETIME,
        organization.actor().id.uuid(),
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken(
        "email",
        format!("{email} is invited already. For a new link, remove that invitation first."),
    ))?;
    let teams = memberships::add_to_teams(&mut tx, organization, id, teams).await?;
    organization.audit("membership.invite").on(id, email).with(json!({"teams": teams})).commit(tx).await?;
    Ok((memberships::find(app, organization.actor(), id).await?, app.url(&format!("/invitations/{secret}"))))
}

async fn lock_valid(tx: &mut Tx, secret: &str) -> Result<Membership> {
    let id = sqlx::query_scalar!(
        "SELECT id FROM memberships WHERE sha256 = $1 AND expires_at > now() FOR UPDATE",
        sha256(secret)
    );
    let id = id.fetch_optional(&mut *tx).await?;
    let gone =
        || Error::Forbidden("This invitation has been used or withdrawn, or has expired. Ask for a new one.".into());
    let invitation = memberships::load(tx, None, id).await?.pop().ok_or_else(gone)?;
    if inviter_has_rights(tx, &invitation).await? { Ok(invitation) } else { Err(gone()) }
}

/// Returns whether the inviter still has the rights to make this invitation.
pub(super) async fn inviter_has_rights(tx: &mut Tx, invitation: &Membership) -> Result<bool> {
    let Some(user) = invitation.invited_by else { return Ok(true) };
    let check = async {
        let inviter = Actor::of_user(tx, user).await?;
        let seen = inviter.see(Some(invitation.clone()))?;
        seen.require(Action::ManageMembership)?;
        super::require_rights_of_teams(tx, &seen, &invitation.teams).await
    };
    match check.await {
        Err(Error::Unauthenticated | Error::NotFound(_) | Error::Forbidden(_)) => Ok(false),
        checked => checked.map(|()| true),
    }
}

/// Returns those of `members` that are invitations whose link no longer works, because the inviter has lost the rights
/// to make it.
pub async fn unusable(app: &Tenancy, members: &[Permitted<Membership>]) -> Result<Vec<MembershipId>> {
    let (mut db, mut unusable) = (app.db.acquire().await?, Vec::new());
    for invitation in members.iter().filter(|member| member.user_id.is_none()) {
        if !inviter_has_rights(&mut db, invitation).await? {
            unusable.push(invitation.id);
        }
    }
    Ok(unusable)
}

/// Finds an invitation by the secret in its link. Knowing the secret is the only permission needed.
pub async fn find(app: &Tenancy, secret: &str) -> Result<Membership> {
    lock_valid(&mut *app.db.acquire().await?, secret).await
}

async fn redeem(tx: &mut Tx, invitation: &Membership, user: UserId, entry: AuditEntry) -> Result<()> {
    // The invitation becomes the membership and keeps its id, unless the user has one already.
    sqlx::query!(
        "UPDATE memberships m SET user_id = $2, sha256 = NULL, expires_at = NULL, invited_by = NULL WHERE id = $1
         AND NOT EXISTS (SELECT FROM memberships WHERE user_id = $2 AND organization_id = m.organization_id)",
        invitation.id.uuid(),
        user.uuid(),
    )
    .execute(&mut *tx)
    .await?;
    sqlx::query!("DELETE FROM memberships WHERE id = $1 AND user_id IS NULL", invitation.id.uuid())
        .execute(&mut *tx)
        .await?;
    let member = memberships::join(tx, invitation.organization_id, user, false).await?;
    for &team in &invitation.teams {
        memberships::join_team(tx, team, member, false).await?;
    }
    entry.within(Scope::organization(invitation.organization_id)).on(member, &invitation.email).record(tx).await
}

const ACCEPT: &str = "membership.accept";

/// Accepts an invitation as an existing user, and returns the organization's name.
pub async fn accept(app: &Tenancy, actor: &Actor, secret: &str) -> Result<String> {
    actor.require_person()?;
    let mut tx = app.db.begin().await?;
    let invitation = lock_valid(&mut tx, secret).await?;
    redeem(&mut tx, &invitation, actor.id, actor.audit(ACCEPT)).await?;
    tx.commit().await?;
    Ok(invitation.organization)
}

/// Creates an account and accepts the invitation with it. Returns the secret of the account's first session.
pub async fn accept_as_new(
    app: &Tenancy,
    secret: &str,
    username: &str,
    password: &str,
    visit: &ClientInfo,
) -> Result<String> {
    find(app, secret).await?;
    passwords::require_allowed(app, username)?;
    let hash = passwords::hash_new(password).await?;
    let mut tx = app.db.begin().await?;
    let invitation = lock_valid(&mut tx, secret).await?;
    // The account takes the invitation's id, which the API has already shown as the invited user's id.
    let who = (UserId::from(invitation.id.uuid()), username.trim());
    users::insert(&mut tx, who.0, username, &invitation.email, Some(hash)).await?;
    AuditEntry::at_sign_in(Some(who), visit, "user.create").record(&mut tx).await?;
    redeem(&mut tx, &invitation, who.0, AuditEntry::at_sign_in(Some(who), visit, ACCEPT)).await?;
    let session = sessions::start(app, &mut tx, who, visit, "invitation").await?;
    tx.commit().await?;
    Ok(session)
}

/// Accepts the invitation from whose link a single sign-on began. Returns `false` if the link is not valid.
pub(crate) async fn accept_at_sign_in(
    tx: &mut Tx,
    secret: &str,
    user: (UserId, &str),
    visit: &ClientInfo,
) -> Result<bool> {
    let invitation = match lock_valid(tx, secret).await {
        Err(Error::Forbidden(_)) => return Ok(false),
        found => found?,
    };
    redeem(tx, &invitation, user.0, AuditEntry::at_sign_in(Some(user), visit, ACCEPT)).await?;
    Ok(true)
}

/// Accepts every valid invitation to `email`. The identity provider must have verified that address.
pub(crate) async fn accept_all_for(tx: &mut Tx, user: (UserId, &str), email: &str, visit: &ClientInfo) -> Result<()> {
    // The "C" collation folds only ASCII letters. Different non-ASCII addresses can be equal in lower case.
    let ids = sqlx::query_scalar!(
        r#"SELECT id FROM memberships WHERE user_id IS NULL AND expires_at > now()
           AND lower(invited_email COLLATE "C") = lower($1 COLLATE "C") FOR UPDATE"#,
        email
    );
    for id in ids.fetch_all(&mut *tx).await? {
        for invitation in memberships::load(tx, None, Some(id)).await? {
            if inviter_has_rights(tx, &invitation).await? {
                redeem(tx, &invitation, user.0, AuditEntry::at_sign_in(Some(user), visit, ACCEPT)).await?;
            }
        }
    }
    Ok(())
}
