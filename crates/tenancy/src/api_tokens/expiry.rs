//! Finds the API tokens that expire soon, so that people can replace them before a script stops working.

use furrow_model::ids::TokenId;
use furrow_platform::{Result, Time, Tx};

use crate::Tenancy;
use crate::access::Actor;

/// How many days before its end a token is warned of. One that was made to last less than twice as long is not.
pub const WARNING_DAYS: i32 = 30;

pub struct Expiring {
    pub id: TokenId,
    pub description: String,
    /// The name of the user, or of the account that stands for the team or the organization.
    pub holder: String,
    pub expires_at: Time,
    /// The address of the person who made the token, or else the organization's. It may be empty.
    pub email: String,
}

async fn load(tx: &mut Tx, creator: Option<uuid::Uuid>) -> Result<Vec<Expiring>> {
    let all = sqlx::query_as!(
        Expiring,
        r#"SELECT t.id, t.description, u.username AS holder, t.expires_at AS "expires_at!",
                  coalesce(nullif(maker.email, ''), o.email, '') AS "email!"
           FROM tokens t JOIN users u ON u.id = t.user_id LEFT JOIN teams ON teams.id = u.team_id
           LEFT JOIN organizations o ON o.id = coalesce(teams.organization_id, u.organization_id)
           LEFT JOIN users maker ON maker.id = t.created_by AND NOT maker.suspended
               AND (o.id IS NULL OR maker.site_admin OR EXISTS (SELECT FROM memberships WHERE user_id = maker.id AND organization_id = o.id))
           WHERE t.kind = 'api' AND t.expires_at BETWEEN now() AND now() + make_interval(days => $2)
             AND t.expires_at > t.created_at + make_interval(days => 2 * $2)
             AND CASE WHEN $1::uuid IS NULL THEN NOT t.is_reminded ELSE maker.id = $1 END
           ORDER BY t.expires_at"#,
        creator,
        WARNING_DAYS,
    );
    Ok(all.fetch_all(tx).await?)
}

/// Lists the expiring tokens that the actor has made, for themselves or for a team or an organization.
pub async fn made_by(app: &Tenancy, actor: &Actor) -> Result<Vec<Expiring>> {
    load(&mut *app.db.acquire().await?, Some(actor.id.uuid())).await
}

pub async fn without_reminder(app: &Tenancy) -> Result<Vec<Expiring>> {
    load(&mut *app.db.acquire().await?, None).await
}

/// Returns false if another server has just done the same.
pub async fn set_reminded(app: &Tenancy, token: TokenId, is_reminded: bool) -> Result<bool> {
    let set = sqlx::query!(
        "UPDATE tokens SET is_reminded = $2 WHERE id = $1 AND is_reminded <> $2",
        token.uuid(),
        is_reminded
    );
    Ok(set.execute(&app.db).await?.rows_affected() > 0)
}
