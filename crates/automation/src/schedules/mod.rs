//! A workspace's cron schedules. `clock` fires them.

mod clock;

pub use clock::{run_clock, start_due};
use furrow_model::automation::cron::CronSchedule;
use furrow_model::ids::{RunId, ScheduleId, WorkflowId, WorkspaceId};
use furrow_platform::wakeups::{CLOCK_TOPIC, wake};
use furrow_platform::{Error, Result, Time, Tx, audit, names};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workflows;
use furrow_tenancy::workspaces::{self, RowLock, Workspace};
use serde_json::{Value, json};

const MAX_SCHEDULES: usize = 20;
const NOUN: &str = "schedule";

furrow_model::text_enum! {
    pub enum Operation {
        PlanAndApply = "plan-and-apply",
        PlanOnly = "plan-only",
        RefreshOnly = "refresh-only",
        Destroy = "destroy",
        DriftCheck = "drift-check",
    }
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub id: ScheduleId,
    pub workspace_id: WorkspaceId,
    pub description: String,
    pub cron: String,
    pub time_zone: String,
    pub operation: Operation,
    /// `None` selects the workspace's own workflow.
    pub workflow_id: Option<WorkflowId>,
    /// Whether its runs apply automatically even if the workspace's other runs wait for confirmation.
    pub auto_apply: bool,
    pub enabled: bool,
    pub next_at: Option<Time>,
    pub last_at: Option<Time>,
    pub last_run_id: Option<RunId>,
    /// Why the last tick started no run.
    pub last_refusal: Option<String>,
}

impl Schedule {
    pub fn cron_schedule(&self) -> Result<CronSchedule> {
        CronSchedule::parse(&self.cron, &self.time_zone).map_err(|(field, why)| Error::invalid(field, why))
    }

    async fn destroys(&self, tx: &mut Tx, workspace: &Workspace) -> Result<bool> {
        let Some(id) = self.workflow_id else { return Ok(self.operation == Operation::Destroy) };
        Ok(workflows::get(tx, workspace.organization_id, id).await?.destroys || self.operation == Operation::Destroy)
    }

    fn describe(&self) -> Value {
        json!({
            "description": self.description, "cron": self.cron, "time-zone": self.time_zone, "operation": self.operation,
            "workflow": self.workflow_id, "auto-apply": self.auto_apply, "enabled": self.enabled,
        })
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub description: Option<String>,
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    pub operation: Option<Operation>,
    pub workflow: Option<Option<WorkflowId>>,
    pub auto_apply: Option<bool>,
    pub enabled: Option<bool>,
}

async fn load(tx: &mut Tx, workspace: Option<WorkspaceId>, id: Option<ScheduleId>) -> Result<Vec<Schedule>> {
    let all = sqlx::query_as!(
        Schedule,
        "SELECT * FROM schedules WHERE workspace_id = $1 OR id = $2 ORDER BY id",
        workspace.map(WorkspaceId::uuid),
        id.map(ScheduleId::uuid)
    );
    Ok(all.fetch_all(tx).await?)
}

pub async fn find(app: &Runs, actor: &Actor, id: ScheduleId) -> Result<Permitted<Schedule>> {
    let found = load(&mut *app.db.acquire().await?, None, Some(id)).await?.pop().ok_or(Error::NotFound(NOUN))?;
    Ok(workspaces::find(app, actor, found.workspace_id).await.map_err(Error::as_missing(NOUN))?.extend(found))
}

pub async fn list(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Vec<Schedule>> {
    load(&mut *app.db.acquire().await?, Some(workspace.id), None).await
}

/// Validates and saves the changed schedule. The caller must have read `workspace` under its row lock.
async fn store(tx: &mut Tx, workspace: &Workspace, current: Schedule, changes: Changes) -> Result<Schedule> {
    let it = Schedule {
        description: changes.description.unwrap_or(current.description),
        cron: changes.cron.unwrap_or(current.cron),
        time_zone: changes.time_zone.unwrap_or(current.time_zone),
        operation: changes.operation.unwrap_or(current.operation),
        workflow_id: changes.workflow.unwrap_or(current.workflow_id),
        auto_apply: changes.auto_apply.unwrap_or(current.auto_apply),
        enabled: changes.enabled.unwrap_or(current.enabled),
        ..current
    };
    let cron_schedule = it.cron_schedule()?;
    let time = sqlx::query_scalar!(r#"SELECT now() AS "now!""#).fetch_one(&mut *tx).await?;
    let next = cron_schedule.after(time).filter(|_| it.enabled);
    if it.enabled && next.is_none() {
        return Err(Error::invalid(
            "cron",
            format!("{:?} names no time that is still to come.", cron_schedule.expression),
        ));
    }
    if it.workflow_id.is_some() && it.operation == Operation::DriftCheck {
        return Err(Error::invalid("workflow", "A drift check always uses the workspace's own workflow."));
    }
    if it.destroys(tx, workspace).await? && it.enabled && !workspace.settings.allow_destroy_plan {
        return Err(Error::invalid(
            "operation",
            "The workspace does not allow destroy runs. Change its settings first.",
        ));
    }
    let saved = sqlx::query_as!(
        Schedule,
        "INSERT INTO schedules (id, workspace_id, description, cron, time_zone, operation, workflow_id, auto_apply, enabled, next_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (id) DO UPDATE
         SET description = $3, cron = $4, time_zone = $5, operation = $6, workflow_id = $7, auto_apply = $8, enabled = $9, next_at = $10
         RETURNING *",
        it.id.uuid(),
        workspace.id.uuid(),
        names::description(&it.description)?,
        cron_schedule.expression,
        cron_schedule.zone.name(),
        it.operation.as_str(),
        it.workflow_id.map(WorkflowId::uuid),
        it.auto_apply,
        it.enabled,
        next,
    );
    let saved = saved.fetch_one(&mut *tx).await?;
    wake(tx, CLOCK_TOPIC).await.map(|()| saved)
}

pub async fn create(app: &Runs, workspace: &Permitted<Workspace>, changes: Changes) -> Result<Permitted<Schedule>> {
    workspace.require(Action::ManageWorkspace)?;
    let mut tx = app.db.begin().await?;
    let current = workspaces::for_update(&mut tx, workspace.id).await?;
    if load(&mut tx, Some(current.id), None).await?.len() >= MAX_SCHEDULES {
        return Err(Error::invalid("", format!("A workspace has at most {MAX_SCHEDULES} schedules.")));
    }
    let blank = Schedule {
        id: ScheduleId::generate(),
        workspace_id: current.id,
        description: String::new(),
        cron: String::new(),
        time_zone: String::new(),
        operation: Operation::PlanAndApply,
        workflow_id: None,
        auto_apply: false,
        enabled: true,
        next_at: None,
        last_at: None,
        last_run_id: None,
        last_refusal: None,
    };
    let saved = store(&mut tx, &current, blank, changes).await?;
    workspace.audit("schedule.create").on(saved.id, &saved.cron).with(saved.describe()).commit(tx).await?;
    Ok(workspace.extend(saved))
}

pub async fn update(app: &Runs, schedule: &Permitted<Schedule>, changes: Changes) -> Result<Permitted<Schedule>> {
    schedule.require(Action::ManageWorkspace)?;
    let mut tx = app.db.begin().await?;
    let workspace = workspaces::for_update(&mut tx, schedule.workspace_id).await?;
    let before = load(&mut tx, None, Some(schedule.id)).await?.pop().ok_or(Error::NotFound(NOUN))?;
    let after = store(&mut tx, &workspace, before.clone(), changes).await?;
    let change = audit::difference(&before.describe(), &after.describe());
    schedule.audit("schedule.update").on(after.id, &after.cron).with(change).commit(tx).await?;
    Ok(schedule.extend(after))
}

pub async fn delete(app: &Runs, schedule: &Permitted<Schedule>) -> Result<()> {
    schedule.require(Action::ManageWorkspace)?;
    let mut tx = app.db.begin().await?;
    workspaces::lock_row(&mut tx, schedule.workspace_id).await?;
    sqlx::query!("DELETE FROM schedules WHERE id = $1", schedule.id.uuid()).execute(&mut *tx).await?;
    schedule.audit("schedule.delete").on(schedule.id, &schedule.cron).commit(tx).await
}

/// Disables the schedules that fell due while their workspace was deleted. They would otherwise start the moment the
/// workspace is restored.
pub async fn disable_overdue(tx: &mut Tx, row: RowLock) -> Result<()> {
    sqlx::query!(
        "UPDATE schedules SET enabled = false, next_at = NULL WHERE workspace_id = $1 AND next_at < now()",
        row.id().uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}
