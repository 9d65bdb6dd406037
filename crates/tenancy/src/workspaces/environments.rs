//! Keeps two environments of one folder from sharing a state in the code's own backend.

use furrow_model::workspace::Environment;
use furrow_platform::{Error, Result, Tx};
use serde_json::{Value, json};
use sqlx::types::Json;

use super::Workspace;

/// Refuses settings with which a workspace would apply its var files to the state of another workspace. Each apply
/// would then replace the other environment's resources.
pub(super) async fn require_separate_state(tx: &mut Tx, before: &Workspace, after: &Workspace) -> Result<()> {
    let location = |it: &Workspace| -> Value {
        json!([it.source, it.working_directory, it.terraform_workspace, it.state_backend, it.settings.environment])
    };
    let own = &after.settings.environment;
    if !after.uses_own_backend() || own.var_files.is_empty() || location(before) == location(after) {
        return Ok(());
    }
    let others = sqlx::query_scalar!(
        r#"SELECT other.triggers AS "environment: Json<Environment>" FROM workspaces w JOIN workspaces other
               USING (repository_id, reference, working_directory, terraform_workspace, state_backend, is_local)
           WHERE w.id = $1 AND other.id <> w.id AND other.deleted_at IS NULL"#,
        after.id.uuid()
    );
    let shares_state = |other: &Environment| {
        other.backend_config == own.backend_config && !other.var_files.is_empty() && other.var_files != own.var_files
    };
    if others.fetch_all(tx).await?.iter().any(|other| shares_state(other)) {
        let why = "Another workspace runs this folder with other var files and the same state in the code's backend. \
                   Give this one its own backend-config or terraform-workspace.";
        return Err(Error::invalid("backend-config", why));
    }
    Ok(())
}
