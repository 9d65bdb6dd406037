//! What workspaces inherit: where their runs happen, and whether they are checked for drift.
//!
//! Invariant: each workspace's row holds its effective values. Whoever changes a default or a workspace's own choice
//! takes one of the locks here first, and calls [`apply`] last.

use furrow_model::ids::{OrganizationId, PoolId, WorkspaceId};
use furrow_platform::wakeups::{CLOCK_TOPIC, wake};
use furrow_platform::{Error, Result, Tx};

/// Where runs happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Execution {
    /// Where the project's runs happen, or for a project the organization's.
    #[default]
    Inherited,
    Server,
    Pool(PoolId),
    Local,
}

impl Execution {
    pub fn of(is_local: bool, pool: Option<PoolId>) -> Self {
        if is_local { Self::Local } else { pool.map_or(Self::Server, Self::Pool) }
    }

    pub fn pool(self) -> Option<PoolId> {
        if let Self::Pool(pool) = self { Some(pool) } else { None }
    }

    /// HCP Terraform's word for it.
    pub fn mode(self) -> &'static str {
        match self {
            Self::Inherited => "inherited",
            Self::Server => "remote",
            Self::Pool(_) => "agent",
            Self::Local => "local",
        }
    }

    /// Checks that its pool belongs to the organization, and keeps the pool from being deleted meanwhile.
    pub async fn require_own(self, tx: &mut Tx, organization: OrganizationId, field: &'static str) -> Result<()> {
        let Some(pool) = self.pool() else { return Ok(()) };
        let own = sqlx::query!(
            "SELECT id FROM pools WHERE id = $1 AND organization_id = $2 FOR KEY SHARE",
            pool.uuid(),
            organization.uuid()
        );
        own.fetch_optional(tx)
            .await?
            .map(drop)
            .ok_or_else(|| Error::invalid(field, "The organization has no such pool."))
    }
}

/// Keeps the organization's defaults from changing while one workspace is saved.
pub(crate) async fn lock_for_workspace(tx: &mut Tx, organization: OrganizationId) -> Result<()> {
    sqlx::query!("SELECT FROM pg_advisory_xact_lock_shared(uuid_hash_extended($1, 0))", organization.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

pub(crate) async fn lock_for_change(tx: &mut Tx, organization: OrganizationId) -> Result<()> {
    sqlx::query!("SELECT FROM pg_advisory_xact_lock(uuid_hash_extended($1, 0))", organization.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

/// Brings the organization's workspaces in line with the defaults, or `only` one of them.
pub(crate) async fn apply(tx: &mut Tx, organization: OrganizationId, only: Option<WorkspaceId>) -> Result<()> {
    let changed = sqlx::query!(
        r#"WITH outdated AS (
               SELECT w.id, e.is_local, e.pool_id, a.is_assessed, w.is_local AS was_local
               FROM workspaces w JOIN projects p ON p.id = w.project_id JOIN organizations o ON o.id = w.organization_id,
               LATERAL (SELECT w.is_local, w.pool_id WHERE NOT w.inherits_execution
                        UNION ALL SELECT p.default_is_local, p.default_pool_id WHERE w.inherits_execution AND NOT p.inherits_execution
                        UNION ALL SELECT o.default_is_local, o.default_pool_id WHERE w.inherits_execution AND p.inherits_execution) e,
               LATERAL (SELECT NOT e.is_local AND (w.assessments_enabled OR o.settings @> '{"assessments-enforced": true}') AS is_assessed) a
               WHERE w.organization_id = $1 AND w.id BETWEEN $2 AND $3
                 AND (w.is_local, w.pool_id, w.assess_at IS NOT NULL) IS DISTINCT FROM (e.is_local, e.pool_id, a.is_assessed)
               ORDER BY w.id FOR NO KEY UPDATE OF w
           )
           UPDATE workspaces w SET is_local = n.is_local, pool_id = n.pool_id,
               assess_at = CASE WHEN is_assessed THEN coalesce(assess_at, now()) END
           FROM outdated n WHERE w.id = n.id RETURNING w.id, n.was_local AND NOT n.is_local AS "was_local!""#,
        organization.uuid(),
        only.map_or(uuid::Uuid::nil(), WorkspaceId::uuid),
        only.map_or(uuid::Uuid::max(), WorkspaceId::uuid),
    );
    let changed = changed.fetch_all(&mut *tx).await?;
    if changed.is_empty() {
        return Ok(());
    }
    // No run has observed what these workspaces' code has come to read while they were local.
    let unobserved = Vec::from_iter(changed.iter().filter(|it| it.was_local).map(|it| it.id.uuid()));
    sqlx::query!("SELECT FROM doubt_observations($1)", &unobserved).execute(&mut *tx).await?;
    wake(tx, CLOCK_TOPIC).await
}
