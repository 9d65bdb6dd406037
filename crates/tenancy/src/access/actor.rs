//! The authenticated caller of an operation.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use furrow_model::access::{Action, Rights};
use furrow_model::ids::{TeamId, TokenId, UserId, WorkspaceId};
use furrow_platform::scope::Scope;
use furrow_platform::visit::Via;
use furrow_platform::{Error, Result, Tx};
use serde::{Deserialize, Serialize};

use super::Grants;
use crate::Tenancy;

furrow_model::text_enum! {
    /// The kind of an account. Every kind except `Person` exists only to hold tokens.
    pub enum Kind {
        Person = "person",
        Team = "team",
        Organization = "organization",
        Audit = "audit",
    }
}

/// How an actor authenticated. An upload URL carries this, so the URL stops working when the token does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ActorCredential {
    pub user: UserId,
    pub via: Via,
    pub token: Option<TokenId>,
    pub address: Option<IpAddr>,
}

impl ActorCredential {
    /// Says for each credential whether it is still valid, and may still see the workspace.
    pub async fn may_see(db: &mut Tx, credentials: &[Self], workspace: WorkspaceId) -> Result<Vec<bool>> {
        let key = |it: &Self| (it.user.uuid(), it.token.map(TokenId::uuid));
        let (users, tokens): (Vec<_>, Vec<_>) =
            HashSet::<_>::from_iter(credentials.iter().map(key)).into_iter().unzip();
        let valid = sqlx::query!(
            r#"SELECT who AS "user!", token FROM unnest((SELECT $1::uuid[]), $2::uuid[]) c (who, token)
               WHERE has_access(who, $3, false)
                 AND (token IS NULL OR EXISTS (SELECT FROM tokens WHERE id = token AND coalesce(expires_at > now(), true)))"#,
            &users,
            tokens as _,
            workspace.uuid(),
        );
        let valid = HashSet::<_>::from_iter(valid.fetch_all(db).await?.into_iter().map(|row| (row.user, row.token)));
        Ok(credentials.iter().map(|it| valid.contains(&key(it))).collect())
    }
}

#[derive(Clone, Debug)]
pub struct Actor {
    pub id: UserId,
    pub kind: Kind,
    pub username: String,
    pub site_admin: bool,
    /// The person behind the request: the user, or the creator of a team's or an organization's token.
    pub person: Option<UserId>,
    pub credential: ActorCredential,
    pub grants: Arc<Grants>,
}

impl Actor {
    /// Loads the actor and their rights. This happens for each request, so revoking a right takes effect at once.
    pub async fn load(app: &Tenancy, credential: ActorCredential) -> Result<Self> {
        Self::load_in(&mut *app.db.acquire().await?, credential).await
    }

    /// Loads a user other than the caller, to check what that user may do.
    pub async fn of_user(db: &mut Tx, user: UserId) -> Result<Self> {
        Self::load_in(db, ActorCredential { user, via: Via::Server, token: None, address: None }).await
    }

    async fn load_in(db: &mut Tx, credential: ActorCredential) -> Result<Self> {
        let user = sqlx::query!(
            r#"SELECT u.kind, u.username, u.site_admin, u.organization_id, t.created_by AS "created_by?",
                      ARRAY(SELECT organization_id FROM memberships WHERE user_id = u.id) AS "organizations!",
                      ARRAY(SELECT team_id FROM team_members JOIN memberships m ON m.id = membership_id WHERE m.user_id = u.id
                            UNION SELECT u.team_id WHERE u.team_id IS NOT NULL) AS "teams!"
               FROM users u LEFT JOIN tokens t ON t.id = $2 AND coalesce(t.expires_at > now(), true)
               WHERE u.id = $1 AND NOT u.suspended AND ($2 IS NULL OR t.id IS NOT NULL)"#,
            credential.user.uuid(),
            credential.token.map(TokenId::uuid),
        );
        let user = user.fetch_optional(&mut *db).await?.ok_or(Error::Unauthenticated)?;
        let mut grants = Grants::default();
        if !user.site_admin {
            grants = Grants::of_teams(db, &user.teams, false).await?;
        }
        grants.teams = user.teams.into_iter().map(TeamId::from).collect();
        let own = match user.kind {
            Kind::Person | Kind::Team => Rights::MEMBER,
            Kind::Organization => Rights::ORGANIZATION_TOKEN,
            Kind::Audit => Rights::AUDIT_TOKEN,
        };
        for organization in user.organizations.into_iter().map(Into::into).chain(user.organization_id) {
            grants.add(Scope::organization(organization), own);
        }
        Ok(Self {
            id: credential.user,
            kind: user.kind,
            username: user.username,
            site_admin: user.site_admin,
            person: if user.kind == Kind::Person { Some(credential.user) } else { user.created_by },
            credential,
            grants: grants.into(),
        })
    }

    pub fn rights(&self, scope: Scope) -> Rights {
        if self.site_admin { Rights::ALL } else { self.grants.rights(scope) }
    }

    /// Returns the scopes in which this actor holds any right, within the organization of `scope`.
    pub fn places(&self, scope: Scope) -> impl Iterator<Item = Scope> {
        self.grants.places().filter(move |place| place.organization == scope.organization)
    }

    /// Returns the ids of the organizations, projects and workspaces in which the actor may do `action`. `None` means
    /// everywhere.
    pub fn reach(&self, action: Action) -> Option<Vec<uuid::Uuid>> {
        let places = self.grants.places().filter(|&place| self.rights(place).has(action));
        (!self.site_admin).then(|| places.filter_map(|place| super::grants::ids(place).last()).collect())
    }

    /// Reloads the actor with their current rights. This is for requests that stay open.
    pub async fn reloaded(&self, app: &Tenancy) -> Result<Self> {
        Self::load(app, self.credential).await
    }

    pub fn is_in(&self, team: TeamId) -> bool {
        self.grants.teams.contains(&team)
    }

    pub fn require_person(&self) -> Result<()> {
        let refusal = "This takes a person's own token, not that of a team or an organization.";
        if self.kind == Kind::Person { Ok(()) } else { Err(Error::Forbidden(refusal.into())) }
    }
}
