//! The run tasks that a workspace has chosen, which HCP Terraform calls workspace tasks.

use furrow_model::ids::{RunTaskId, WorkspaceId, WorkspaceTaskId};
use furrow_model::run::tasks::{Level, Stage};
use furrow_platform::{Error, Result, Tx, audit};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::{self, Workspace};
use serde_json::{Value, json};

use super::{check_stages, stored};

const NOUN: &str = "workspace task";

#[derive(Clone)]
pub struct Attachment {
    pub id: WorkspaceTaskId,
    pub workspace_id: WorkspaceId,
    pub task_id: RunTaskId,
    pub name: String,
    pub enabled: bool,
    pub stages: Vec<Stage>,
    pub level: Level,
    /// Whether a mandatory failure after the plan waits for an override, in place of ending the run.
    pub overridable: bool,
}

impl Attachment {
    fn describe(&self) -> Value {
        json!({"stages": self.stages, "enforcement-level": self.level, "overridable": self.overridable})
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub stages: Option<Vec<Stage>>,
    pub level: Option<Level>,
    pub overridable: Option<bool>,
}

/// `id` is that of an attachment or of a workspace.
async fn load(tx: &mut Tx, id: uuid::Uuid) -> Result<Vec<Attachment>> {
    let all = sqlx::query_as!(
        Attachment,
        "SELECT a.*, t.name, t.enabled FROM workspace_tasks a JOIN run_tasks t ON t.id = a.task_id
         WHERE a.id = $1 OR a.workspace_id = $1 ORDER BY lower(t.name)",
        id
    );
    Ok(all.fetch_all(tx).await?)
}

async fn get(tx: &mut Tx, id: WorkspaceTaskId) -> Result<Attachment> {
    load(tx, id.uuid()).await?.into_iter().find(|it| it.id == id).ok_or(Error::NotFound(NOUN))
}

pub async fn find(app: &Runs, actor: &Actor, id: WorkspaceTaskId) -> Result<Permitted<Attachment>> {
    let found = get(&mut *app.db.acquire().await?, id).await?;
    Ok(workspaces::find(app, actor, found.workspace_id).await.map_err(Error::as_missing(NOUN))?.extend(found))
}

pub async fn list(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Vec<Permitted<Attachment>>> {
    Ok(workspace.extend_to(load(&mut *app.db.acquire().await?, workspace.id.uuid()).await?))
}

/// Lists the names of the enabled global tasks, which the workspace has without choosing them.
pub async fn global_names(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Vec<String>> {
    let names = sqlx::query_scalar!(
        "SELECT name FROM run_tasks WHERE organization_id = $1 AND is_global AND enabled ORDER BY lower(name)",
        workspace.organization_id.uuid()
    );
    Ok(names.fetch_all(&app.db).await?)
}

pub async fn create(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    task: RunTaskId,
    changes: Changes,
) -> Result<Permitted<Attachment>> {
    workspace.require(Action::AttachRunTasks)?;
    // The task will get the workspace's code and plans.
    workspace.require(Action::ReadState)?;
    let level = changes.level.ok_or_else(|| Error::invalid("enforcement-level", "Give advisory or mandatory."))?;
    let (id, mut tx) = (WorkspaceTaskId::generate(), app.db.begin().await?);
    let added = sqlx::query!(
        "INSERT INTO workspace_tasks (id, workspace_id, task_id, stages, level, overridable)
         SELECT $1, $2, id, $5, $6, $7 FROM run_tasks WHERE id = $3 AND organization_id = $4",
        id.uuid(),
        workspace.id.uuid(),
        task.uuid(),
        workspace.organization_id.uuid(),
        &stored(&check_stages("stages", changes.stages.unwrap_or(vec![Stage::PostPlan]))?),
        level.as_str(),
        changes.overridable.unwrap_or(false),
    );
    let taken = Error::if_taken("", "The workspace has that run task already.".into());
    if added.execute(&mut *tx).await.map_err(taken)?.rows_affected() == 0 {
        return Err(Error::NotFound("run task"));
    }
    let saved = get(&mut tx, id).await?;
    workspace.audit("workspace-task.create").on(id, &saved.name).with(saved.describe()).commit(tx).await?;
    Ok(workspace.extend(saved))
}

pub async fn update(app: &Runs, it: &Permitted<Attachment>, changes: Changes) -> Result<Permitted<Attachment>> {
    it.require(Action::AttachRunTasks)?;
    let stages = changes.stages.map(|stages| check_stages("stages", stages)).transpose()?.map(|stages| stored(&stages));
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "UPDATE workspace_tasks SET stages = coalesce($2, stages), level = coalesce($3, level), overridable = coalesce($4, overridable)
         WHERE id = $1",
        it.id.uuid(),
        stages.as_deref(),
        changes.level.map(Level::as_str),
        changes.overridable,
    )
    .execute(&mut *tx)
    .await?;
    let saved = get(&mut tx, it.id).await?;
    let change = audit::difference(&it.describe(), &saved.describe());
    it.audit("workspace-task.update").on(it.id, &it.name).with(change).commit(tx).await?;
    Ok(it.extend(saved))
}

pub async fn delete(app: &Runs, it: &Permitted<Attachment>) -> Result<()> {
    it.require(Action::AttachRunTasks)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("DELETE FROM workspace_tasks WHERE id = $1", it.id.uuid()).execute(&mut *tx).await?;
    it.audit("workspace-task.delete").on(it.id, &it.name).commit(tx).await
}
