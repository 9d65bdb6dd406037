//! Teams, their members and their access.
//!
//! Invariant: nobody but an owner changes a team that may do more than they may, since they could put themselves in it.

pub mod grants;
pub(crate) mod groups;
pub mod invitations;
pub mod memberships;

use furrow_model::access::{Privilege, Rights};
use furrow_model::ids::{MembershipId, OrganizationId, TeamId};
use serde_json::{Value, json};

use crate::access::{Action, Actor, Holdings, Permitted, Protected, Scope};
use crate::accounts::users;
use crate::organizations::Organization;
use crate::{App, Error, Result, Tx, audit, names};

pub(crate) const OWNERS: &str = "owners";

#[derive(Clone, Debug)]
pub struct Team {
    pub id: TeamId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    /// It may do everything in its organization.
    pub is_owners: bool,
    /// Only its members, and those who may see secret teams, know of it.
    pub is_secret: bool,
    pub privileges: Vec<Privilege>,
    /// Whoever signs in with this group joins the team. Empty for none.
    pub sso_group: String,
    pub members_manage_tokens: bool,
    /// Invitations included.
    pub members: Vec<MembershipId>,
}

impl Protected for Team {
    const NOUN: &str = "team";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, actor: &Actor, rights: Rights) -> bool {
        rights.has(Action::Browse) && (!self.is_secret || actor.is_in(self.id) || rights.has(Action::SeeSecretTeams))
    }
}

impl Team {
    pub fn has(&self, privilege: Privilege) -> bool {
        self.is_owners || self.privileges.contains(&privilege)
    }

    pub fn visibility(&self) -> &'static str {
        if self.is_secret { "secret" } else { "organization" }
    }

    fn outranks<T>(&self, place: &Permitted<T>) -> bool {
        let manages = [Action::ManageTeams, Action::GrantPrivileges];
        let is_more = |privilege: &Privilege| manages.iter().any(|&it| privilege.rights().has(it) && !place.allows(it));
        self.is_owners || self.privileges.iter().any(is_more)
    }

    fn describe(&self) -> Value {
        json!({
            "name": self.name, "visibility": self.visibility(), "organization-access": self.privileges,
            "sso-team-id": self.sso_group, "allow-member-token-management": self.members_manage_tokens,
        })
    }
}

/// What is left out stays as it is.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub is_secret: Option<bool>,
    pub privileges: Vec<(Privilege, bool)>,
    pub sso_group: Option<String>,
    pub members_manage_tokens: Option<bool>,
}

async fn load(tx: &mut Tx, organization: Option<OrganizationId>, id: Option<TeamId>) -> Result<Vec<Team>> {
    let teams = sqlx::query_as!(
        Team,
        r#"SELECT t.id, t.organization_id, o.name AS organization, t.name, t.is_owners, t.is_secret, t.privileges, t.sso_group,
                  t.members_manage_tokens,
                  ARRAY(SELECT membership_id FROM team_members WHERE team_id = t.id ORDER BY 1) AS "members!: Vec<MembershipId>"
           FROM teams t JOIN organizations o ON o.id = t.organization_id
           WHERE t.organization_id = $1 OR t.id = $2 ORDER BY NOT t.is_owners, lower(t.name)"#,
        organization.map(OrganizationId::uuid),
        id.map(TeamId::uuid),
    );
    Ok(teams.fetch_all(tx).await?)
}

pub async fn find(app: &App, actor: &Actor, id: TeamId) -> Result<Permitted<Team>> {
    actor.see(load(&mut *app.db.acquire().await?, None, Some(id)).await?.pop())
}

/// For an id that a request attaches to something of `organization`.
pub(crate) async fn find_own(
    tx: &mut Tx,
    actor: &Actor,
    organization: Option<OrganizationId>,
    id: TeamId,
) -> Result<Permitted<Team>> {
    sqlx::query!("SELECT id FROM teams WHERE id = $1 FOR KEY SHARE", id.uuid()).fetch_all(&mut *tx).await?;
    actor.see(load(tx, None, Some(id)).await?.pop().filter(|team| Some(team.organization_id) == organization))
}

/// The teams of the organization that `place` is or lies in. The owners come first.
pub async fn list<T>(app: &App, place: &Permitted<T>) -> Result<Vec<Permitted<Team>>> {
    Ok(place.actor().sift(load(&mut *app.db.acquire().await?, place.place().organization, None).await?))
}

pub(crate) async fn require_manager(tx: &mut Tx, team: &Permitted<Team>, action: Action) -> Result<()> {
    team.require(action)?;
    require_as_strong(tx, team, &[team.id]).await
}

pub async fn may_choose_members(app: &App, team: &Permitted<Team>) -> Result<bool> {
    match require_manager(&mut *app.db.acquire().await?, team, Action::ManageMembership).await {
        Err(Error::Forbidden(_)) => Ok(false),
        checked => checked.map(|()| true),
    }
}

/// `place` is anything of the teams' organization that has no rights of its own.
async fn require_as_strong<T>(tx: &mut Tx, place: &Permitted<T>, teams: &[TeamId]) -> Result<()> {
    if place.allows(Action::ManageOrganization) {
        return Ok(());
    }
    let actor = place.actor();
    let ids: Vec<_> = teams.iter().map(|team| team.uuid()).collect();
    let mut theirs = Holdings::of_teams(tx, &ids, true).await?;
    // Choosing who approves is as strong as changing the rule, in one's own team too.
    let guarded = sqlx::query!(
        "SELECT organization_id, project_id, id, approval_team_id FROM workspaces
         WHERE approval_team_id = ANY($1) OR approval_team_id IS NULL AND required_approvals > 0 AND organization_id = $2",
        &ids,
        place.place().organization.map(OrganizationId::uuid),
    );
    for it in guarded.fetch_all(&mut *tx).await? {
        let scope = Scope::workspace(it.organization_id, it.project_id, it.id);
        if it.approval_team_id.is_some() || theirs.rights(scope).has(Action::Apply) {
            theirs.add(scope, Rights::of(&[Action::ManageWorkspace]));
        }
    }
    let own: Vec<_> = actor.holdings.teams.iter().map(|team| team.uuid()).collect();
    let dormant = Holdings::of_teams(tx, &own, true).await?;
    if theirs.places().all(|scope| (actor.rights(scope) | dormant.rights(scope)).covers(theirs.rights(scope))) {
        return Ok(());
    }
    Err(Error::Forbidden(
        "That concerns a team that may do more than you may, or that approves runs. Ask an owner of the organization."
            .into(),
    ))
}

pub(crate) async fn insert(tx: &mut Tx, organization: OrganizationId, name: &str, is_secret: bool) -> Result<TeamId> {
    let id = TeamId::generate();
    sqlx::query!(
        "INSERT INTO teams (id, organization_id, name, is_secret, is_owners) VALUES ($1, $2, $3, $4, $5)",
        id.uuid(),
        organization.uuid(),
        name,
        is_secret,
        name == OWNERS,
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("team", name))?;
    users::name_team_account(tx, organization, id, name).await?;
    Ok(id)
}

/// A team is secret unless it says otherwise, or its creator could not see it then.
pub async fn create(app: &App, organization: &Permitted<Organization>, changes: Changes) -> Result<Permitted<Team>> {
    organization.require(Action::ManageTeams)?;
    let name = names::name(changes.name.as_deref().unwrap_or_default())?;
    let mut tx = app.db.begin().await?;
    let id = insert(&mut tx, organization.id, name, organization.allows(Action::SeeSecretTeams)).await?;
    let (_, team) = save(&mut tx, organization.actor(), id, changes).await?;
    team.did("team.create").on(id, &team.name).with(team.describe()).commit(tx).await?;
    Ok(team)
}

pub async fn update(app: &App, team: &Permitted<Team>, changes: Changes) -> Result<Permitted<Team>> {
    let mut tx = app.db.begin().await?;
    require_manager(&mut tx, team, Action::ManageTeams).await?;
    let (before, team) = save(&mut tx, team.actor(), team.id, changes).await?;
    team.did("team.update")
        .on(team.id, &team.name)
        .with(audit::difference(&before, &team.describe()))
        .commit(tx)
        .await?;
    Ok(team)
}

/// Returns the team's description before, and the team after.
async fn save(tx: &mut Tx, actor: &Actor, id: TeamId, changes: Changes) -> Result<(Value, Permitted<Team>)> {
    sqlx::query!("SELECT id FROM teams WHERE id = $1 FOR NO KEY UPDATE", id.uuid()).fetch_all(&mut *tx).await?;
    let now = actor.see(load(tx, None, Some(id)).await?.pop())?;
    let name = names::name(changes.name.as_deref().unwrap_or(&now.name))?;
    let is_secret = changes.is_secret.unwrap_or(now.is_secret);
    let flipped: Vec<_> =
        changes.privileges.iter().filter(|(privilege, on)| now.has(*privilege) != *on).map(|it| it.0).collect();
    if now.is_owners && (name != now.name || is_secret || !flipped.is_empty()) {
        return Err(Error::invalid("", "The owners keep their name, their visibility and all of their access."));
    }
    if is_secret && !now.is_secret {
        now.require(Action::SeeSecretTeams)?;
    }
    if !flipped.is_empty() {
        now.require(Action::GrantPrivileges)?;
        // What gives nothing today will give something once Furrow has its feature.
        if flipped.iter().any(|privilege| privilege.rights() == Rights::NONE) {
            now.require(Action::ManageOrganization)?;
        }
        now.require_all(flipped.iter().map(|privilege| privilege.rights()).collect())?;
    }
    let privileges =
        Privilege::ALL.iter().filter(|privilege| now.privileges.contains(privilege) != flipped.contains(privilege));
    sqlx::query!(
        "UPDATE teams SET name = $2, is_secret = $3, privileges = $4, sso_group = $5, members_manage_tokens = $6 WHERE id = $1",
        id.uuid(),
        name,
        is_secret,
        &privileges.map(ToString::to_string).collect::<Vec<_>>(),
        names::prose("sso-team-id", changes.sso_group.as_deref().unwrap_or(&now.sso_group))?,
        changes.members_manage_tokens.unwrap_or(now.members_manage_tokens),
    )
    .execute(&mut *tx)
    .await
    .map_err(names::taken("team", name))?;
    users::name_team_account(tx, now.organization_id, id, name).await?;
    Ok((now.describe(), actor.see(load(tx, None, Some(id)).await?.pop())?))
}

/// Its access and its tokens end with it.
pub async fn delete(app: &App, team: &Permitted<Team>) -> Result<()> {
    let mut tx = app.db.begin().await?;
    require_manager(&mut tx, team, Action::ManageTeams).await?;
    if team.is_owners {
        return Err(Error::Conflict("The owners team cannot be deleted.".into()));
    }
    sqlx::query!("SELECT id FROM teams WHERE id = $1 FOR UPDATE", team.id.uuid()).fetch_all(&mut *tx).await?;
    crate::workflows::refuse_if_approver(&mut tx, team.id).await?;
    // A deleted workspace must not come back with a weaker rule.
    let approved = sqlx::query!(
        "UPDATE workspaces w SET approval_team_id = (SELECT id FROM teams WHERE organization_id = w.organization_id AND is_owners)
         WHERE approval_team_id = $1 RETURNING name, deleted_at",
        team.id.uuid()
    );
    if let Some(workspace) = approved.fetch_all(&mut *tx).await?.iter().find(|workspace| workspace.deleted_at.is_none())
    {
        return Err(Error::Conflict(format!(
            "The team approves the runs of {}. Choose another team there first.",
            workspace.name
        )));
    }
    sqlx::query!("DELETE FROM teams WHERE id = $1", team.id.uuid()).execute(&mut *tx).await?;
    team.did("team.delete").on(team.id, &team.name).commit(tx).await
}
