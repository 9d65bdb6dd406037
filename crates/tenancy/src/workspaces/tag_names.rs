//! The plain tags of an organization. One exists for as long as a workspace has it.

use furrow_model::ids::WorkspaceId;
use furrow_platform::Result;

use super::{Changes, TagEdit, find, find_all, update};
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted};
use crate::organizations::Organization;

pub struct TagUse {
    pub name: String,
    pub workspaces: Vec<WorkspaceId>,
}

/// Lists the tags of the workspaces that the actor may see, by name.
pub async fn list(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Vec<TagUse>> {
    let granted = organization.actor().reach(Action::See).filter(|_| !organization.allows(Action::See));
    let all = sqlx::query_as!(
        TagUse,
        r#"SELECT tag AS "name!", array_agg(id) AS "workspaces!: Vec<WorkspaceId>" FROM workspaces, unnest(tag_names) tag
           WHERE organization_id = $1 AND deleted_at IS NULL AND ($2::uuid[] IS NULL OR id = ANY($2) OR project_id = ANY($2))
           GROUP BY tag ORDER BY tag"#,
        organization.id.uuid(),
        granted.as_deref(),
    );
    Ok(all.fetch_all(&app.db).await?)
}

/// Edits the plain tags of several workspaces. It changes none of them unless the actor may change all.
pub async fn edit(app: &Tenancy, actor: &Actor, ids: &[WorkspaceId], edit: TagEdit) -> Result<()> {
    let all = find_all(app, actor, ids).await?;
    if let Some(&missing) = ids.iter().find(|&&id| all.iter().all(|it| it.id != id)) {
        find(app, actor, missing).await?;
    }
    all.iter().try_for_each(|workspace| workspace.require(Action::ManageWorkspace))?;
    for workspace in all {
        update(app, &workspace, Changes { tag_names: Some(edit.clone()), ..Changes::default() }).await?;
    }
    Ok(())
}
