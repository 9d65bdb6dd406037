//! Finds the tokens of teams and organizations by who made them.
//!
//! Whoever creates such a token sees its secret, and the token keeps working after that person has been removed.

use furrow_model::ids::{TeamId, UserId};
use furrow_platform::{Error, Result};

use crate::access::{Kind, Permitted};
use crate::accounts::Token;
use crate::{Tenancy, api_tokens};

#[derive(Clone, Copy)]
pub enum Creators<'a> {
    Users(&'a [UserId]),
    /// Deleted users, and those who are neither members of the organization nor site administrators.
    FormerMembers,
}

pub struct LeftToken {
    pub token: Token,
    /// This is `None` for a token of the organization itself.
    pub team: Option<TeamId>,
    /// A label for the token's holder, such as "Audit token".
    pub holder: String,
}

/// Returns the unexpired tokens in the organization of `place` that its actor may revoke, newest first.
pub async fn list<T>(app: &Tenancy, place: &Permitted<T>, creators: Creators<'_>) -> Result<Vec<LeftToken>> {
    let users = match creators {
        Creators::Users(users) => Some(Vec::from_iter(users.iter().map(|user| user.uuid()))),
        Creators::FormerMembers => None,
    };
    let rows = sqlx::query!(
        r#"SELECT t.id, holder.kind, team.name AS "team?" FROM tokens t JOIN users holder ON holder.id = t.user_id
         LEFT JOIN teams team ON team.id = holder.team_id LEFT JOIN users creator ON creator.id = t.created_by
         WHERE t.kind = 'api' AND coalesce(t.expires_at > now(), true) AND $1 IN (team.organization_id, holder.organization_id)
           AND CASE WHEN $2::uuid[] IS NOT NULL THEN t.created_by = ANY($2) ELSE creator.site_admin IS NOT TRUE
                    AND NOT EXISTS (SELECT FROM memberships WHERE user_id = t.created_by AND organization_id = $1) END
         ORDER BY t.id DESC"#,
        place.place().organization.map(|id| id.uuid()),
        users.as_deref(),
    );
    let mut found = Vec::new();
    for row in rows.fetch_all(&app.db).await? {
        let (holder, token) = match api_tokens::find(app, place.actor(), row.id).await {
            Err(Error::Forbidden(_) | Error::NotFound(_)) => continue,
            found => found?,
        };
        let label = match row.team {
            Some(team) => format!("Team {team}"),
            None if row.kind == Kind::Audit => "Audit token".to_owned(),
            None => "Organization token".to_owned(),
        };
        found.push(LeftToken { token, team: holder.team, holder: label });
    }
    Ok(found)
}
