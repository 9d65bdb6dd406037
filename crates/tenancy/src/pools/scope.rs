//! Which of an organization's workspaces may use a pool.

use furrow_model::ids::{OrganizationId, PoolId, ProjectId, WorkspaceId};
use furrow_platform::{Error, Result, Tx, audit};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct PoolScope {
    /// Whether every workspace may use the pool, but for the excluded ones.
    pub is_organization_wide: bool,
    pub workspaces: Vec<WorkspaceId>,
    pub projects: Vec<ProjectId>,
    pub excluded: Vec<WorkspaceId>,
}

impl PoolScope {
    pub fn allows(&self, project: ProjectId, workspace: Option<WorkspaceId>) -> bool {
        let is_in = |list: &[WorkspaceId]| workspace.is_some_and(|id| list.contains(&id));
        (self.is_organization_wide || self.projects.contains(&project) || is_in(&self.workspaces))
            && !is_in(&self.excluded)
    }

    fn describe(&self) -> Value {
        json!({
            "organization-scoped": self.is_organization_wide, "allowed-workspaces": self.workspaces,
            "allowed-projects": self.projects, "excluded-workspaces": self.excluded,
        })
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct ScopeChanges {
    pub is_organization_wide: Option<bool>,
    pub workspaces: Option<Vec<WorkspaceId>>,
    pub projects: Option<Vec<ProjectId>>,
    pub excluded: Option<Vec<WorkspaceId>>,
}

/// Leaves out deleted workspaces and projects.
pub(super) async fn load(tx: &mut Tx, pool: PoolId) -> Result<PoolScope> {
    let scope = sqlx::query_as!(
        PoolScope,
        r#"SELECT organization_scoped AS is_organization_wide,
                  ARRAY(SELECT id FROM workspaces WHERE id = ANY(allowed_workspaces) AND deleted_at IS NULL ORDER BY id) AS "workspaces!: Vec<WorkspaceId>",
                  ARRAY(SELECT id FROM projects WHERE id = ANY(allowed_projects) ORDER BY id) AS "projects!: Vec<ProjectId>",
                  ARRAY(SELECT id FROM workspaces WHERE id = ANY(excluded_workspaces) AND deleted_at IS NULL ORDER BY id) AS "excluded!: Vec<WorkspaceId>"
           FROM pools WHERE id = $1"#,
        pool.uuid()
    );
    scope.fetch_optional(tx).await?.ok_or(Error::NotFound("pool"))
}

/// Returns what has changed, for the audit log.
pub(super) async fn save(
    tx: &mut Tx,
    organization: OrganizationId,
    pool: PoolId,
    changes: &ScopeChanges,
) -> Result<Value> {
    let before = load(tx, pool).await?;
    let uuids = |ids: &Option<Vec<WorkspaceId>>| ids.as_ref().map(|ids| Vec::from_iter(ids.iter().map(|id| id.uuid())));
    let (workspaces, excluded) = (uuids(&changes.workspaces), uuids(&changes.excluded));
    let projects = changes.projects.as_ref().map(|ids| Vec::from_iter(ids.iter().map(|id| id.uuid())));
    // A deleted workspace stays excluded, since it may be restored.
    let saved = sqlx::query!(
        "UPDATE pools SET organization_scoped = coalesce($3, organization_scoped),
             allowed_workspaces = coalesce($4, allowed_workspaces), allowed_projects = coalesce($5, allowed_projects),
             excluded_workspaces = coalesce($6, excluded_workspaces)
                 || ARRAY(SELECT id FROM workspaces WHERE $6 IS NOT NULL AND id = ANY(excluded_workspaces) AND deleted_at IS NOT NULL)
         WHERE id = $1 AND NOT EXISTS (
             (SELECT unnest($4::uuid[] || $6::uuid[]) EXCEPT SELECT id FROM workspaces WHERE organization_id = $2 AND deleted_at IS NULL)
             UNION ALL (SELECT unnest($5::uuid[]) EXCEPT SELECT id FROM projects WHERE organization_id = $2))",
        pool.uuid(),
        organization.uuid(),
        changes.is_organization_wide,
        workspaces.as_deref(),
        projects.as_deref(),
        excluded.as_deref(),
    );
    if saved.execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(Error::NotFound("workspace or project"));
    }
    Ok(audit::difference(&before.describe(), &load(tx, pool).await?.describe()))
}
