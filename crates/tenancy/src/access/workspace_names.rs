//! Names the workspaces in which an actor has a right, without loading the whole workspaces.

use furrow_model::ids::WorkspaceId;
use furrow_platform::scope::Scope;
use furrow_platform::{Result, Tx};

use super::{Action, Actor};

/// Returns the names of the workspaces among `ids` in which the actor may do `action`, in the order of `ids`.
pub(crate) async fn permitted_names(
    tx: &mut Tx,
    actor: &Actor,
    action: Action,
    ids: &[WorkspaceId],
) -> Result<Vec<String>> {
    let rows = sqlx::query!(
        "SELECT id, name, organization_id, project_id FROM workspaces WHERE id = ANY($1) ORDER BY array_position($1, id)",
        &Vec::from_iter(ids.iter().map(|id| id.uuid()))
    );
    let mut rows = rows.fetch_all(tx).await?;
    rows.retain(|it| actor.rights(Scope::workspace(it.organization_id, it.project_id, it.id)).has(action));
    Ok(rows.into_iter().map(|it| it.name).collect())
}

/// Lists the workspaces for an error message, without naming any that the actor may not see.
pub(crate) async fn for_message(tx: &mut Tx, actor: &Actor, ids: &[WorkspaceId]) -> Result<String> {
    let mut names = permitted_names(tx, actor, Action::See, ids).await?;
    names.extend((names.len() < ids.len()).then(|| "some that you cannot see".to_owned()));
    Ok(names.join(", "))
}
