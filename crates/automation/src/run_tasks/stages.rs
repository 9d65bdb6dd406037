//! A run's task stages, each with the results of its tasks.
//!
//! Invariant: a stage and its results change only under the workspace's row lock. A stage before the apply passes only
//! on its mandatory tasks' own verdicts, or by an override.

use std::time::Duration;

use furrow_model::ids::{RunId, RunTaskId, TaskResultId, TaskStageId, WorkspaceTaskId};
use furrow_model::run::lifecycle::{Event, RunStatus};
use furrow_model::run::origin::Origin;
use furrow_model::run::tasks::{Level, Stage, Status, Verdict, stage_status};
use furrow_model::tasks::Task;
use furrow_model::{Problem, ProblemCode};
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result, Time, Tx, tasks};
use furrow_runs::runs::{self, Run};
use furrow_runs::{Runs, StatusChange};
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::workspaces::RowLock;

use crate::webhooks;

/// How long a task has for its verdict, from the start of its stage or from its last report of progress.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct TaskStage {
    pub id: TaskStageId,
    pub run_id: RunId,
    pub stage: Stage,
    pub status: Status,
    pub overridden_by: Option<String>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub updated_at: Time,
    pub results: Vec<TaskResult>,
}

#[derive(Clone, Debug)]
pub struct TaskResult {
    pub id: TaskResultId,
    pub stage_id: TaskStageId,
    pub task_id: RunTaskId,
    pub workspace_task_id: Option<WorkspaceTaskId>,
    pub task_name: String,
    pub task_url: String,
    pub level: Level,
    pub overridable: bool,
    pub status: Status,
    pub message: String,
    /// Where the task shows more. It is empty, or begins with `http`.
    pub url: String,
    pub(super) is_called: bool,
    pub updated_at: Time,
}

/// Loads the run's stages in the order in which it reaches them.
pub(super) async fn load(tx: &mut Tx, run: RunId) -> Result<Vec<TaskStage>> {
    let rows = sqlx::query!("SELECT * FROM task_stages WHERE run_id = $1 ORDER BY id", run.uuid());
    let rows = rows.fetch_all(&mut *tx).await?;
    let results = sqlx::query_as!(
        TaskResult,
        "SELECT id, stage_id, task_id, workspace_task_id, task_name, task_url, level, overridable, status, message, url, is_called, updated_at
         FROM task_results WHERE stage_id IN (SELECT id FROM task_stages WHERE run_id = $1) ORDER BY id",
        run.uuid()
    );
    let results = results.fetch_all(tx).await?;
    let stages = rows.into_iter().map(|row| TaskStage {
        results: results.iter().filter(|it| it.stage_id == row.id).cloned().collect(),
        id: row.id,
        run_id: row.run_id,
        stage: row.stage,
        status: row.status,
        overridden_by: row.overridden_by,
        created_at: row.created_at,
        started_at: row.started_at,
        updated_at: row.updated_at,
    });
    Ok(stages.collect())
}

pub async fn of_run(app: &Runs, run: &Permitted<Run>) -> Result<Vec<TaskStage>> {
    load_for(app, run).await
}

/// Checks no permission.
pub async fn load_for(app: &Runs, run: &Run) -> Result<Vec<TaskStage>> {
    if run.task_stages.is_empty() { Ok(Vec::new()) } else { load(&mut *app.db.acquire().await?, run.id).await }
}

/// Loads the stage that has this id, or that has a result with it.
pub(super) async fn containing(tx: &mut Tx, id: uuid::Uuid) -> Result<Option<TaskStage>> {
    let found = sqlx::query!(
        "SELECT id, run_id FROM task_stages WHERE id IN ($1, (SELECT stage_id FROM task_results WHERE id = $1))",
        id
    );
    let Some(found) = found.fetch_optional(&mut *tx).await? else { return Ok(None) };
    Ok(load(tx, found.run_id).await?.into_iter().find(|it| it.id == found.id))
}

async fn find_containing(
    app: &Runs,
    actor: &Actor,
    id: uuid::Uuid,
    noun: &'static str,
) -> Result<(Permitted<Run>, TaskStage)> {
    let stage = containing(&mut *app.db.acquire().await?, id).await?.ok_or(Error::NotFound(noun))?;
    Ok((runs::find(app, actor, stage.run_id).await.map_err(Error::as_missing(noun))?, stage))
}

pub async fn find(app: &Runs, actor: &Actor, id: TaskStageId) -> Result<(Permitted<Run>, TaskStage)> {
    find_containing(app, actor, id.uuid(), "task stage").await
}

pub async fn find_result(app: &Runs, actor: &Actor, id: TaskResultId) -> Result<(TaskStage, Permitted<TaskResult>)> {
    let (run, stage) = find_containing(app, actor, id.uuid(), "task result").await?;
    let result = stage.results.iter().find(|it| it.id == id).cloned().ok_or(Error::NotFound("task result"))?;
    Ok((stage, run.extend(result)))
}

/// Gives a new run a stage for each point at which one of its workspace's tasks runs. Drift checks and shadows get none.
async fn create(tx: &mut Tx, change: &StatusChange) -> Result<()> {
    let tasks = sqlx::query!(
        r#"SELECT t.id, t.name, t.url, t.is_global, t.stages AS global_stages, t.level AS global_level,
                  a.id AS "attachment?", a.stages AS "stages?", a.level AS "level?", a.overridable AS "overridable?",
                  (SELECT spec -> 'options' ->> 'tests' IS NOT NULL FROM runs WHERE id = $3) AS "is_test!"
           FROM run_tasks t LEFT JOIN workspace_tasks a ON a.task_id = t.id AND a.workspace_id = $2
           WHERE t.organization_id = $1 AND t.enabled AND (t.is_global OR a.id IS NOT NULL)
             AND NOT EXISTS (SELECT FROM shadows WHERE workspace_id = $2) ORDER BY lower(t.name)"#,
        change.organization.uuid(),
        change.row.id().uuid(),
        change.run.uuid(),
    );
    let tasks = tasks.fetch_all(&mut *tx).await?;
    let last = match tasks.first() {
        Some(task) if task.is_test => Stage::PrePlan,
        // A preview may have a pull request's code, which must not run unless the scanners have passed it.
        _ if change.origin == Origin::Preview => Stage::PrePlan,
        _ if change.plan_only => Stage::PostPlan,
        _ => Stage::PostApply,
    };
    for &stage in Stage::ALL.iter().filter(|&&stage| stage <= last) {
        let id = TaskStageId::generate();
        for task in &tasks {
            let global = Some(task.global_level).filter(|_| task.is_global && task.global_stages.contains(&stage));
            let own = task.level.filter(|_| task.stages.iter().any(|stages| stages.contains(&stage)));
            // A workspace can make a global task stricter, and never less strict.
            let Some(level) = global.max(own) else { continue };
            let may_override = task.overridable == Some(true) && global != Some(Level::Mandatory);
            sqlx::query!(
                "WITH stage AS (INSERT INTO task_stages (id, run_id, stage) VALUES ($2, $3, $4) ON CONFLICT DO NOTHING)
                 INSERT INTO task_results (id, stage_id, task_id, workspace_task_id, task_name, task_url, level, overridable)
                 VALUES ($1, $2, $5, $6, $7, $8, $9, $10)",
                TaskResultId::generate().uuid(),
                id.uuid(),
                change.run.uuid(),
                stage.as_str(),
                task.id.uuid(),
                task.attachment.map(WorkspaceTaskId::uuid),
                task.name,
                webhooks::without_secrets(&task.url),
                level.as_str(),
                may_override && stage == Stage::PostPlan && !change.plan_only,
            )
            .execute(&mut *tx)
            .await?;
        }
    }
    Ok(())
}

async fn start(tx: &mut Tx, change: &StatusChange, stage: Stage) -> Result<()> {
    let results = sqlx::query!(
        "WITH started AS (
             UPDATE task_stages SET status = 'running', started_at = now(), updated_at = now()
             WHERE run_id = $1 AND stage = $2 AND status = 'pending' RETURNING id
         )
         UPDATE task_results SET status = 'running', deadline = now() + make_interval(secs => $3), updated_at = now()
         WHERE stage_id IN (SELECT id FROM started) RETURNING id, task_url",
        change.run.uuid(),
        stage.as_str(),
        TIME_LIMIT.as_secs_f64(),
    );
    for result in results.fetch_all(&mut *tx).await? {
        let host = webhooks::host(&result.task_url);
        tasks::enqueue_after(tx, change.organization, &host, Task::CallRunTask(result.id), Duration::ZERO).await?;
    }
    Ok(())
}

/// Ends the stages of a run that has ended, since a CLI would wait for them for ever.
async fn close(tx: &mut Tx, run: RunId, except: Option<Stage>) -> Result<()> {
    sqlx::query!(
        "WITH closed AS (
             UPDATE task_stages SET updated_at = now(),
                 status = CASE status WHEN 'pending' THEN 'unreachable' WHEN 'running' THEN 'canceled' ELSE 'failed' END
             WHERE run_id = $1 AND status IN ('pending', 'running', 'awaiting_override') AND stage IS DISTINCT FROM $2 RETURNING id, status
         )
         UPDATE task_results r SET status = closed.status, updated_at = now()
         FROM closed WHERE r.stage_id = closed.id AND r.status IN ('pending', 'running')",
        run.uuid(),
        except.map(Stage::as_str),
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Creates, starts or ends the run's stages, as its new status calls for.
pub(crate) async fn status_changed(tx: &mut Tx, change: &StatusChange) -> Result<()> {
    match (change.from, change.to.task_stage()) {
        (None, _) if change.origin != Origin::DriftCheck => create(tx, change).await,
        (_, Some(stage)) => start(tx, change, stage).await,
        _ if !change.to.is_final() || !change.has_open_task_stages => Ok(()),
        _ if change.to == RunStatus::Applied => {
            close(tx, change.run, Some(Stage::PostApply)).await?;
            start(tx, change, Stage::PostApply).await
        }
        _ => close(tx, change.run, None).await,
    }
}

pub async fn record_override(tx: &mut Tx, run: RunId, username: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE task_stages SET status = 'passed', overridden_by = $2, updated_at = now() WHERE run_id = $1 AND status = 'awaiting_override'",
        run.uuid(),
        username
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Ends the stage of this result if all of its tasks have ended, and advances the run.
pub(super) async fn settle(app: &Runs, tx: &mut Tx, row: RowLock, result: TaskResultId) -> Result<()> {
    let Some(stage) = containing(tx, result.uuid()).await? else { return Ok(()) };
    wake(tx, stage.run_id.uuid()).await?;
    let changes = sqlx::query_scalar!("SELECT has_changes FROM runs WHERE id = $1", stage.run_id.uuid());
    let changes = changes.fetch_one(&mut *tx).await?;
    // A plan without changes has no apply to override a task for.
    let verdict =
        |it: &TaskResult| Verdict { status: it.status, level: it.level, is_overridable: it.overridable && changes };
    let status = stage_status(&Vec::from_iter(stage.results.iter().map(verdict)));
    if stage.status != Status::Running || status == Status::Running {
        return Ok(());
    }
    sqlx::query!(
        "UPDATE task_stages SET status = $2, updated_at = now() WHERE id = $1",
        stage.id.uuid(),
        status.as_str()
    )
    .execute(&mut *tx)
    .await?;
    let (event, problem) = match status {
        _ if stage.stage == Stage::PostApply => return Ok(()),
        Status::Passed => (Event::TasksPassed { changes }, None),
        Status::AwaitingOverride => (Event::TasksNeedOverride, None),
        _ => {
            let lines = stage.results.iter().filter(|it| verdict(it).blocks()).map(|it| match it.status {
                Status::Errored => format!("{}: {}\n", it.task_name, it.message),
                _ => format!("{} has failed.\n", it.task_name),
            });
            let detail = format!("{}\nThe run's task results say more. Nothing was applied.", String::from_iter(lines));
            (
                Event::Failed,
                Some(Problem::new(ProblemCode::RunTaskFailed, "A mandatory run task has not passed", detail)),
            )
        }
    };
    runs::advance(app, tx, row, stage.run_id, event, problem).await
}
