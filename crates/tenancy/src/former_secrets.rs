//! Remembers sensitive values that are about to stop reaching a workspace, so that they stay hidden in its states.

use furrow_model::ids::{VariableId, WorkspaceId};
use furrow_platform::{Result, Tx};
use uuid::Uuid;

/// Which values are about to be changed or deleted, or to stop reaching a workspace.
#[derive(Clone, Copy)]
pub enum AffectedValues {
    Variable(VariableId),
    /// All values of a variable set.
    Set(Uuid),
    /// All values that reach the workspace through variable sets.
    SetsOf(WorkspaceId),
}

/// Remembers the sensitive values for each workspace that they reach now. Call it before the change.
pub(crate) async fn remember_values(tx: &mut Tx, leaving: AffectedValues) -> Result<()> {
    let (variable, set, workspace) = match leaving {
        AffectedValues::Variable(id) => (Some(id.uuid()), None, None),
        AffectedValues::Set(id) => (None, Some(id), None),
        AffectedValues::SetsOf(id) => (None, None, Some(id.uuid())),
    };
    sqlx::query!(
        "INSERT INTO remembered_secrets (workspace_id, sealed_for, sealed_value, key, category, hcl)
         SELECT workspace_id, id, sealed_value, key, category, hcl FROM (
             SELECT * FROM workspace_variables WHERE id = $1
             UNION ALL SELECT * FROM workspace_variables WHERE set_id = $2
             UNION ALL SELECT * FROM workspace_variables WHERE workspace_id = $3 AND set_id IS NOT NULL
         ) leaving WHERE sensitive ON CONFLICT DO NOTHING",
        variable,
        set,
        workspace,
    )
    .execute(tx)
    .await?;
    Ok(())
}
