//! Who belongs to an organization, and to which of its teams.

use furrow_model::access::Rights;
use furrow_model::ids::{MembershipId, OrganizationId, TeamId, UserId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx};
use serde_json::json;

use super::{Team, require_manager, require_rights_of_teams};
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};
use crate::accounts::users::{self, User};
use crate::organizations::Organization;

/// A user's membership of an organization. A membership without a user is an invitation.
#[derive(Clone, Debug)]
pub struct Membership {
    pub id: MembershipId,
    pub(super) organization_id: OrganizationId,
    pub organization: String,
    pub user_id: Option<UserId>,
    pub username: Option<String>,
    pub is_suspended: bool,
    /// The address that was invited or, without an invitation, that of the account.
    pub email: String,
    /// The address that the account has now. It differs from `email` if the member has changed it.
    pub current_email: String,
    /// Whether `email` comes from an inviter or was verified by the identity provider, and not just typed by the
    /// member.
    pub email_is_vouched: bool,
    pub expires_at: Option<Time>,
    pub(super) invited_by: Option<UserId>,
    /// The member's teams, including secret ones.
    pub(super) teams: Vec<TeamId>,
}

impl Protected for Membership {
    const NOUN: &str = "membership";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(if self.user_id.is_some() { Action::Browse } else { Action::ManageMembership })
    }
}

impl Membership {
    pub fn name(&self) -> &str {
        self.username.as_deref().unwrap_or(&self.email)
    }
}

pub(super) async fn load(
    tx: &mut Tx,
    organization: Option<OrganizationId>,
    id: Option<MembershipId>,
) -> Result<Vec<Membership>> {
    let memberships = sqlx::query_as!(
        Membership,
        r#"SELECT m.id, m.organization_id, o.name AS organization, m.user_id, u.username AS "username?", m.expires_at,
                  coalesce(nullif(m.invited_email, ''), u.email, '') AS "email!", m.invited_by AS "invited_by: UserId",
                  coalesce(nullif(u.email, ''), m.invited_email, '') AS "current_email!",
                  m.invited_email <> '' OR u.email_is_vouched AS "email_is_vouched!", u.suspended IS TRUE AS "is_suspended!",
                  ARRAY(SELECT team_id FROM team_members WHERE membership_id = m.id) AS "teams!: Vec<TeamId>"
           FROM memberships m JOIN organizations o ON o.id = m.organization_id LEFT JOIN users u ON u.id = m.user_id
           WHERE m.organization_id = $1 OR m.id = $2 ORDER BY lower(u.username), lower(m.invited_email)"#,
        organization.map(OrganizationId::uuid),
        id.map(MembershipId::uuid),
    );
    Ok(memberships.fetch_all(tx).await?)
}

pub async fn find(app: &Tenancy, actor: &Actor, id: MembershipId) -> Result<Permitted<Membership>> {
    actor.see(load(&mut *app.db.acquire().await?, None, Some(id)).await?.pop())
}

/// Lists the members of the organization of `place` by name, followed by the invitations.
pub async fn list<T>(app: &Tenancy, place: &Permitted<T>) -> Result<Vec<Permitted<Membership>>> {
    place.require(Action::Browse)?;
    Ok(place.actor().filter_visible(load(&mut *app.db.acquire().await?, place.place().organization, None).await?))
}

/// Returns the members of the team's organization who have these usernames.
pub async fn named(app: &Tenancy, team: &Permitted<Team>, usernames: &[String]) -> Result<Vec<MembershipId>> {
    team.require(Action::ManageMembership)?;
    let all = list(app, team).await?;
    let find = |name: &String| {
        let found =
            all.iter().find(|member| member.username.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name.trim())));
        let unknown = || Error::invalid("", format!("{name} is not a member of the organization. Invite them first."));
        found.map(|member| member.id).ok_or_else(unknown)
    };
    usernames.iter().map(find).collect()
}

/// Makes the user a member, unless they are one already. A membership counts as `by_sso` only if no person has also
/// granted it, so that a later sign-in cannot remove what a person granted.
pub async fn join(tx: &mut Tx, organization: OrganizationId, user: UserId, by_sso: bool) -> Result<MembershipId> {
    let id = sqlx::query_scalar!(
        "INSERT INTO memberships AS m (id, organization_id, user_id, by_sso) VALUES ($1, $2, $3, $4)
         ON CONFLICT (user_id, organization_id) DO UPDATE SET by_sso = m.by_sso AND $4 RETURNING id",
        MembershipId::generate().uuid(),
        organization.uuid(),
        user.uuid(),
        by_sso,
    );
    Ok(id.fetch_one(tx).await?)
}

pub(crate) async fn join_team(tx: &mut Tx, team: TeamId, member: MembershipId, by_sso: bool) -> Result<()> {
    sqlx::query!(
        "INSERT INTO team_members AS t (team_id, membership_id, by_sso) VALUES ($1, $2, $3)
         ON CONFLICT (team_id, membership_id) DO UPDATE SET by_sso = t.by_sso AND $3",
        team.uuid(),
        member.uuid(),
        by_sso,
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(super) async fn leave_team(tx: &mut Tx, team: TeamId, member: MembershipId) -> Result<()> {
    sqlx::query!("DELETE FROM team_members WHERE team_id = $1 AND membership_id = $2", team.uuid(), member.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

/// Puts a new member or invitation into teams, and returns their names.
pub(super) async fn add_to_teams(
    tx: &mut Tx,
    organization: &Permitted<Organization>,
    member: MembershipId,
    teams: &[TeamId],
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for &id in teams {
        names
            .push(super::find_in_organization(tx, organization.actor(), Some(organization.id), id).await?.name.clone());
        join_team(tx, id, member, false).await?;
    }
    require_rights_of_teams(tx, organization, teams).await.map(|()| names)
}

/// Adds a user without an invitation. Only site administrators may, because others must not learn who has an account.
pub async fn add(
    app: &Tenancy,
    organization: &Permitted<Organization>,
    username: &str,
    teams: &[TeamId],
) -> Result<Permitted<Membership>> {
    organization.require(Action::ManageSite)?;
    let unknown = || {
        Error::invalid(
            "username",
            format!("There is no user {}. To invite someone, give an email address.", username.trim()),
        )
    };
    let user = users::named(app, username).await?.ok_or_else(unknown)?;
    let mut tx = app.db.begin().await?;
    let id = join(&mut tx, organization.id, user.id, false).await?;
    let teams = add_to_teams(&mut tx, organization, id, teams).await?;
    organization.audit("membership.create").on(id, &user.username).with(json!({"teams": teams})).commit(tx).await?;
    find(app, organization.actor(), id).await
}

/// Refuses to leave the organization without an owner, unless the actor is a site administrator. Call this last in a
/// transaction that has removed someone from the teams in `left`.
async fn require_an_owner(tx: &mut Tx, actor: &Actor, organization: OrganizationId, left: &[TeamId]) -> Result<()> {
    // The row lock keeps two owners from removing each other at the same time.
    let owners = sqlx::query_scalar!(
        "SELECT id FROM teams WHERE organization_id = $1 AND is_owners FOR NO KEY UPDATE",
        organization.uuid()
    );
    let owners = owners.fetch_one(&mut *tx).await?;
    let one = sqlx::query!(
        "SELECT u.id FROM team_members t JOIN memberships m ON m.id = t.membership_id JOIN users u ON u.id = m.user_id
         WHERE t.team_id = $1 AND NOT u.suspended LIMIT 1",
        owners.uuid()
    );
    if left.contains(&owners) && !actor.site_admin && one.fetch_optional(tx).await?.is_none() {
        return Err(Error::Conflict(
            "That would leave the organization without an owner. Add another one first.".into(),
        ));
    }
    Ok(())
}

/// Removes a member or withdraws an invitation. Anyone may leave.
pub async fn remove(app: &Tenancy, member: &Permitted<Membership>) -> Result<()> {
    let mut tx = app.db.begin().await?;
    if member.user_id != Some(member.actor().id) {
        member.require(Action::ManageMembership)?;
        // Removing a member grants nothing, so only the member's teams that outrank the actor need to be checked.
        let teams = super::load(&mut tx, Some(member.organization_id), None).await?;
        let ranking = teams.iter().filter(|team| member.teams.contains(&team.id) && team.outranks(member));
        require_rights_of_teams(&mut tx, member, &ranking.map(|team| team.id).collect::<Vec<_>>()).await?;
    }
    sqlx::query!("DELETE FROM memberships WHERE id = $1", member.id.uuid()).execute(&mut *tx).await?;
    require_an_owner(&mut tx, member.actor(), member.organization_id, &member.teams).await?;
    member.audit("membership.delete").on(member.id, member.name()).commit(tx).await
}

/// Adds the members to the team, or removes them if `are_in` is false.
pub async fn set_in_team(app: &Tenancy, team: &Permitted<Team>, members: &[MembershipId], are_in: bool) -> Result<()> {
    let mut tx = app.db.begin().await?;
    require_manager(&mut tx, team, Action::ManageMembership).await?;
    for &id in members {
        let member = load(&mut tx, None, Some(id)).await?.pop().filter(|it| it.organization_id == team.organization_id);
        let member = member.ok_or(Error::NotFound("membership"))?;
        let action = match are_in {
            true => join_team(&mut tx, team.id, id, false).await.map(|()| "team.add-member")?,
            false => leave_team(&mut tx, team.id, id).await.map(|()| "team.remove-member")?,
        };
        if are_in
            && !super::invitations::inviter_has_rights(&mut tx, &Membership { teams: vec![team.id], ..member.clone() })
                .await?
        {
            return Err(Error::Conflict(format!(
                "Whoever invited {} has the link, and may not add people to this team. \
                 Wait until it is accepted, or remove the invitation and make your own.",
                member.email
            )));
        }
        team.audit(action).on(team.id, &team.name).with(json!({"member": member.name()})).record(&mut tx).await?;
    }
    if !are_in {
        require_an_owner(&mut tx, team.actor(), team.organization_id, &[team.id]).await?;
    }
    Ok(tx.commit().await?)
}

/// Writes an audit entry in each organization of a user who is about to be deleted.
pub(crate) async fn record_departure(tx: &mut Tx, user: &Permitted<User>) -> Result<()> {
    let memberships = sqlx::query!("SELECT id, organization_id FROM memberships WHERE user_id = $1", user.id.uuid());
    for it in memberships.fetch_all(&mut *tx).await? {
        user.audit("membership.delete")
            .within(Scope::organization(it.organization_id))
            .on(it.id, &user.username)
            .record(tx)
            .await?;
    }
    Ok(())
}
