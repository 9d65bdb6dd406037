//! Keeps the runs of one wave in the order of their workspaces' dependencies.
//!
//! Invariant: a run does not start while an upstream run of its wave is open or is listed in `ended_runs`. The upstream
//! run leaves that table in the transaction that creates or stops the downstream runs. Each workspace therefore plans
//! once, after all the workspaces that it depends on.

use std::time::Duration;

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::tasks::Task;
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result, Tx};
use furrow_runs::runs::{self, Upstream};
use furrow_runs::{Runs, StatusChange};
use furrow_tenancy::workspaces::{self, RowLock};

use super::readers::{self, Cause};

/// Queues the handling of dependent workspaces when a run that could have applied ends. That work is a separate task,
/// since it needs the row locks of other workspaces. Mere readers need it only if an output has changed, or if their runs
/// may be waiting for this one or behind its pull request's lock.
pub async fn run_ended(tx: &mut Tx, change: &StatusChange) -> Result<()> {
    let noted = sqlx::query!(
        "INSERT INTO ended_runs (run_id) SELECT id FROM runs r WHERE id = $1 AND (
             EXISTS (SELECT FROM run_triggers WHERE source_id = $2)
             OR EXISTS (SELECT FROM observed_dependencies WHERE source_id = $2) AND (r.wave <> r.id OR r.pull_request_id IS NOT NULL
                 OR EXISTS (SELECT FROM outdated_reads WHERE source_id = $2 AND position > planned_position)))",
        change.run.uuid(),
        change.row.id().uuid()
    );
    if noted.execute(&mut *tx).await?.rows_affected() > 0 {
        tasks::enqueue(tx, change.organization, Task::StartDependents(change.run)).await
    } else {
        Ok(())
    }
}

/// Locks `source` and every workspace that depends on it, directly or not. They are locked in the order of their ids.
pub(super) async fn lock_downstream(tx: &mut Tx, source: WorkspaceId) -> Result<Vec<RowLock>> {
    let all = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE id IN (SELECT all_downstream_of($1) UNION SELECT $1) AND deleted_at IS NULL ORDER BY id FOR NO KEY UPDATE",
        source.uuid()
    );
    Ok(all.fetch_all(tx).await?.into_iter().map(RowLock::taken_by_query).collect())
}

/// Gives each of the locked workspaces to its next run, if it has one that no longer needs to wait.
pub(super) async fn start_waiting(app: &Runs, tx: &mut Tx, locked: &[RowLock]) -> Result<()> {
    let waiting = sqlx::query_scalar!(
        "SELECT DISTINCT workspace_id FROM runs WHERE workspace_id = ANY($1) AND finished_at IS NULL AND status IN ('pending', 'confirmed')",
        &Vec::from_iter(locked.iter().map(|row| row.id().uuid()))
    );
    for workspace in waiting.fetch_all(&mut *tx).await? {
        runs::start_next(app, tx, RowLock::taken_by_query(workspace)).await?;
    }
    Ok(())
}

async fn create_dependent_runs(app: &Runs, tx: &mut Tx, source: WorkspaceId, upstream: &Upstream) -> Result<()> {
    let downstream = sqlx::query!(
        r#"SELECT w.id,
                  EXISTS (SELECT FROM run_triggers WHERE source_id = $1 AND workspace_id = w.id) AS "is_direct!",
                  (SELECT problem ->> 'code' FROM runs WHERE workspace_id = w.id AND NOT plan_only AND NOT save_plan AND wave <> $2
                   ORDER BY position DESC LIMIT 1) IS NOT DISTINCT FROM 'upstream-stopped' AS "was_stopped_before!",
                  EXISTS (SELECT FROM runs WHERE wave = $2 AND workspace_id = w.id) AS "is_in_wave!",
                  EXISTS (SELECT FROM runs WHERE wave = $2 AND workspace_id = w.id
                          AND problem ->> 'code' IS DISTINCT FROM 'upstream-stopped') AS "has_its_turn!"
           FROM workspaces w WHERE w.id IN (SELECT downstream_of($1)) AND w.deleted_at IS NULL
           ORDER BY (SELECT count(*) FROM ordered_before(w.id))"#,
        source.uuid(),
        upstream.wave,
    );
    for it in downstream.fetch_all(&mut *tx).await? {
        // A workspace that an earlier wave stopped still has a change to plan, even if the upstream failure was fixed
        // without an apply. A workspace that this wave stopped gets another run only after an upstream apply.
        let is_due = if upstream.has_applied {
            (it.is_direct || it.was_stopped_before) && !it.has_its_turn
        } else {
            it.was_stopped_before && !it.is_in_wave
        };
        if !is_due {
            continue;
        }
        let workspace = workspaces::for_update(tx, it.id).await?;
        match runs::create_dependent_run(app, tx, workspace, upstream).await {
            Err(why @ Error::Invalid { .. }) => {
                // Give the workspace's id, because readers of the upstream run may not be allowed to see its name.
                let remark = format!("No run was started in the dependent workspace {}. {why}", it.id);
                runs::comments::remark(tx, upstream.run, &remark).await?
            }
            started => _ = started?,
        }
    }
    Ok(())
}

/// Creates, stops and starts the downstream runs of an ended run, and removes that run from `ended_runs`.
async fn process_ended_run(app: &Runs, run: RunId) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let ended = sqlx::query!(
        "SELECT r.workspace_id, w.name, r.status, r.wave, r.change_set_id, r.pull_request_id, r.spec
         FROM ended_runs e JOIN runs r ON r.id = e.run_id JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1 FOR UPDATE OF e",
        run.uuid()
    );
    let Some(ended) = ended.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let downstream = lock_downstream(&mut tx, ended.workspace_id).await?;
    let has_applied = ended.status == RunStatus::Applied;
    let has_succeeded = has_applied || ended.status == RunStatus::PlannedAndFinished;
    // Dependent runs join only a push's change set. A pull request's runs plan its own commit, which the dependent runs
    // would not.
    let change_set = ended.change_set_id.filter(|_| ended.pull_request_id.is_none());
    let upstream = Upstream { run, name: ended.name, wave: ended.wave, change_set, has_applied };
    // A state operation changes no output, so no other workspace has anything new to plan.
    if has_succeeded && ended.spec.state_command().is_none() {
        create_dependent_runs(app, &mut tx, ended.workspace_id, &upstream).await?;
    }
    let cause = if has_succeeded { Cause::Run(&upstream) } else { Cause::FailedRun };
    readers::start_outdated(app, &mut tx, ended.workspace_id, cause).await?;
    let waiting = sqlx::query!(
        "SELECT id, workspace_id FROM runs WHERE wave = $1 AND workspace_id = ANY($2) AND status = 'pending' ORDER BY workspace_id",
        ended.wave,
        &Vec::from_iter(downstream.iter().map(|row| row.id().uuid()))
    );
    for it in waiting.fetch_all(&mut *tx).await? {
        runs::stop_if_upstream_failed(app, &mut tx, RowLock::taken_by_query(it.workspace_id), it.id).await?;
    }
    sqlx::query!("DELETE FROM ended_runs WHERE run_id = $1", run.uuid()).execute(&mut *tx).await?;
    start_waiting(app, &mut tx, &downstream).await?;
    Ok(tx.commit().await?)
}

/// Runs the task that is queued when a workspace's outputs change outside a run, or when its dependencies change.
pub async fn update_readers(app: &Runs, source: WorkspaceId, attempts: i32) -> Result<Next> {
    let mut tx = app.db.begin().await?;
    let downstream = lock_downstream(&mut tx, source).await?;
    // An apply saves its state several times, wherever it runs. The readers wait for the last one.
    let now = sqlx::query!(
        r#"SELECT EXISTS (SELECT FROM outdated_reads WHERE source_id = $1 AND position > planned_position) AS "has_due_readers!",
                  EXISTS (SELECT FROM locks WHERE workspace_id = $1 AND kind <> 'run')
                  OR EXISTS (SELECT FROM runs WHERE workspace_id = $1 AND finished_at IS NULL AND status = 'applying')
                  OR EXISTS (SELECT FROM ended_runs e JOIN runs r ON r.id = e.run_id WHERE r.workspace_id = $1) AS "is_busy!""#,
        source.uuid()
    );
    let now = now.fetch_one(&mut *tx).await?;
    if now.has_due_readers && !now.is_busy {
        readers::start_outdated(app, &mut tx, source, Cause::StateUpload).await?;
    }
    start_waiting(app, &mut tx, &downstream).await?;
    tx.commit().await?;
    let retry = Next::RepeatAfter(tasks::backoff(attempts, Duration::from_secs(60)));
    Ok(if now.has_due_readers && now.is_busy { retry } else { Next::Done })
}

/// Runs the task that [`run_ended`] queues. The task repeats after an error, since downstream runs wait for it.
pub async fn start_dependents(app: &Runs, run: RunId) -> Result<Next> {
    match process_ended_run(app, run).await {
        Ok(()) => Ok(Next::Done),
        Err(error) => {
            tracing::warn!(%run, "Starting its dependents has failed, and will be tried again. {error}");
            Ok(Next::RepeatAfter(Duration::from_secs(5)))
        }
    }
}
