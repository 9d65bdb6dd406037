//! Keeps two environments of one folder from sharing a state in the code's own backend.

use furrow_model::workspace::Environment;
use furrow_platform::{Error, Result, Tx};
use serde_json::{Value, json};
use sqlx::types::Json;

use super::Workspace;

/// The settings that decide which state the code's backend gives the workspace.
fn location(it: &Workspace) -> Value {
    let repository = it.repository.as_ref().map(|repository| repository.id);
    json!([repository, it.working_directory, it.terraform_workspace, it.settings.environment.backend_config])
}

/// Checks a workspace's new settings, and forgets its copy of a state that it no longer uses.
pub(super) async fn after_save(tx: &mut Tx, before: &Workspace, after: &Workspace) -> Result<()> {
    let has_moved = location(before) != location(after);
    if has_moved && before.backend_copy.is_some() {
        sqlx::query!("UPDATE workspaces SET backend_copy_id = NULL WHERE id = $1", after.id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    let rest = |it: &Workspace| json!([it.source, it.uses_own_backend(), it.settings.environment.var_files]);
    if after.uses_own_backend() && (has_moved || rest(before) != rest(after)) {
        require_separate_state(tx, after, false).await?;
    }
    Ok(())
}

/// Fails if the workspace would apply its var files to the state of another workspace, in the code's backend. Each
/// apply would then replace the other environment's resources.
///
/// For a move of the state, the workspaces whose state Furrow keeps count too, since that backend's state may be theirs.
pub async fn require_separate_state(tx: &mut Tx, workspace: &Workspace, is_move: bool) -> Result<()> {
    // An empty reference is the default branch, whose name only the repository knows. It is taken for main or master.
    let others = sqlx::query_scalar!(
        r#"WITH alike AS NOT MATERIALIZED (
               SELECT id, repository_id, working_directory, triggers, state_backend, is_local,
                      coalesce(nullif(terraform_workspace, ''), 'default') AS terraform_workspace,
                      regexp_replace(reference, '^(refs/heads/)?((main|master)$)?', '') AS branch
               FROM workspaces WHERE deleted_at IS NULL)
           SELECT other.triggers AS "environment!: Json<Environment>"
           FROM alike w JOIN alike other USING (repository_id, working_directory, terraform_workspace, branch)
           WHERE w.id = $1 AND other.id <> w.id AND ($2 OR other.state_backend = 'own' AND NOT other.is_local)"#,
        workspace.id.uuid(),
        is_move
    );
    let own = &workspace.settings.environment;
    let shares_state =
        |other: &Environment| other.backend_config == own.backend_config && other.var_files != own.var_files;
    if others.fetch_all(tx).await?.iter().any(|other| shares_state(other)) {
        let why = "Another workspace runs this folder with other var files and the same state in the code's backend. \
                   Give this one its own backend-config or terraform-workspace.";
        return Err(Error::invalid("backend-config", why));
    }
    Ok(())
}
