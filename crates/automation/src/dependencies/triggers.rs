//! The dependencies that people declare, which HCP Terraform calls run triggers.

use std::collections::BTreeSet;

use furrow_model::ids::{RunTriggerId, WorkspaceId};
use furrow_model::tasks::Task;
use furrow_platform::{Error, Result, Time, tasks};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::{self, HIDDEN_NAME, Workspace};
use serde_json::json;

use super::ordering;

const NOUN: &str = "run trigger";

/// An apply in `source` starts a run in `workspace`. A name that the reader may not see is [`HIDDEN_NAME`].
#[derive(Clone, Debug)]
pub struct Dependency {
    pub id: RunTriggerId,
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub source_id: WorkspaceId,
    pub source: String,
    pub created_at: Time,
}

async fn load(
    app: &Runs,
    actor: &Actor,
    id: Option<RunTriggerId>,
    workspace: Option<WorkspaceId>,
) -> Result<Vec<Dependency>> {
    let all = sqlx::query_as!(
        Dependency,
        "SELECT t.id, t.workspace_id, w.name AS workspace, t.source_id, s.name AS source, t.created_at
         FROM run_triggers t JOIN workspaces w ON w.id = t.workspace_id JOIN workspaces s ON s.id = t.source_id
         WHERE (t.id = $1 OR t.workspace_id = $2 OR t.source_id = $2) AND w.deleted_at IS NULL AND s.deleted_at IS NULL
         ORDER BY lower(s.name), lower(w.name)",
        id.map(RunTriggerId::uuid),
        workspace.map(WorkspaceId::uuid),
    );
    let mut all = all.fetch_all(&app.db).await?;
    let ids = BTreeSet::from_iter(all.iter().flat_map(|it| [it.workspace_id, it.source_id]));
    let seen = workspaces::find_all(app, actor, &Vec::from_iter(ids)).await?;
    let seen = BTreeSet::from_iter(seen.iter().map(|workspace| workspace.id));
    for it in &mut all {
        for (id, name) in [(it.workspace_id, &mut it.workspace), (it.source_id, &mut it.source)] {
            if !seen.contains(&id) {
                *name = HIDDEN_NAME.into();
            }
        }
    }
    Ok(all)
}

/// Returns the workspace's dependencies on others, and then the dependencies of others on it.
pub async fn list(app: &Runs, workspace: &Permitted<Workspace>) -> Result<(Vec<Dependency>, Vec<Dependency>)> {
    Ok(load(app, workspace.actor(), None, Some(workspace.id))
        .await?
        .into_iter()
        .partition(|it| it.workspace_id == workspace.id))
}

/// The actor's rights on a dependency are those in the dependent workspace.
pub async fn find(app: &Runs, actor: &Actor, id: RunTriggerId) -> Result<Permitted<Dependency>> {
    let it = load(app, actor, Some(id), None).await?.pop().ok_or(Error::NotFound(NOUN))?;
    Ok(workspaces::find(app, actor, it.workspace_id).await.map_err(Error::as_missing(NOUN))?.extend(it))
}

pub async fn create(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    source: &Permitted<Workspace>,
) -> Result<Permitted<Dependency>> {
    workspace.require(Action::ManageWorkspace)?;
    if source.organization_id != workspace.organization_id {
        return Err(Error::invalid("sourceable", "A workspace can depend only on one of its own organization."));
    }
    let (id, mut tx) = (RunTriggerId::generate(), app.db.begin().await?);
    // Lock the organization, because two dependencies that are added at once could otherwise form a cycle together.
    sqlx::query!("SELECT id FROM organizations WHERE id = $1 FOR NO KEY UPDATE", workspace.organization_id.uuid())
        .fetch_all(&mut *tx)
        .await?;
    let is_cycle = sqlx::query_scalar!(
        r#"SELECT $1::uuid = $2::uuid OR $1 IN (SELECT upstream_of($2)) AS "is_cycle!""#,
        workspace.id.uuid(),
        source.id.uuid()
    );
    if is_cycle.fetch_one(&mut *tx).await? {
        let how = if source.id == workspace.id {
            "is this workspace".into()
        } else {
            format!("depends on {} already, directly or through others", workspace.name)
        };
        return Err(Error::invalid("sourceable", format!("That would be a cycle: {} {how}.", source.name)));
    }
    sqlx::query!(
        "INSERT INTO run_triggers (id, workspace_id, source_id) VALUES ($1, $2, $3)",
        id.uuid(),
        workspace.id.uuid(),
        source.id.uuid()
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("sourceable", format!("The workspace depends on {} already.", source.name)))?;
    // With observed dependencies it may close a circle, in which runs no longer wait for each other.
    tasks::enqueue(&mut tx, workspace.organization_id, Task::UpdateReaders(source.id)).await?;
    workspace.audit("run-trigger.create").on(id, &source.name).with(json!({"source": source.id})).commit(tx).await?;
    find(app, workspace.actor(), id).await
}

/// Deletes the dependency, and starts the runs that were waiting only because of it.
pub async fn delete(app: &Runs, dependency: &Permitted<Dependency>) -> Result<()> {
    dependency.require(Action::ManageWorkspace)?;
    let mut tx = app.db.begin().await?;
    let freed = ordering::lock_downstream(&mut tx, dependency.source_id).await?;
    sqlx::query!("DELETE FROM run_triggers WHERE id = $1", dependency.id.uuid()).execute(&mut *tx).await?;
    ordering::start_waiting(app, &mut tx, &freed).await?;
    dependency
        .audit("run-trigger.delete")
        .on(dependency.id, &dependency.source)
        .with(json!({"source": dependency.source_id}))
        .commit(tx)
        .await
}
