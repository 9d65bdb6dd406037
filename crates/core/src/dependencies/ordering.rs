//! Keeping the runs of one wave in the order of their workspaces' dependencies.
//!
//! Invariant: a run does not start while one upstream in its wave is open or in `ended_runs`. It leaves that table in
//! the transaction that creates or stops the runs downstream, so each workspace plans once, after all that it depends on.

use std::time::Duration;

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::{Event, RunStatus};
use furrow_model::{Problem, ProblemCode};
use uuid::Uuid;

use crate::runs::{self, Upstream};
use crate::wakeups::wake;
use crate::{App, Error, Result, Tx, workspaces};

const TOPIC: Uuid = Uuid::from_u128(2);

/// Called as a run that could have applied ends. What follows is done apart, since it needs other workspaces' locks.
pub(crate) async fn note_end(tx: &mut Tx, run: RunId, workspace: WorkspaceId) -> Result<()> {
    let noted = sqlx::query!(
        "INSERT INTO ended_runs (run_id) SELECT $1 WHERE EXISTS (SELECT FROM run_triggers WHERE source_id = $2)",
        run.uuid(),
        workspace.uuid()
    );
    if noted.execute(&mut *tx).await?.rows_affected() > 0 { wake(tx, TOPIC).await } else { Ok(()) }
}

/// The run is pending, and the caller holds its workspace's row lock.
pub(crate) async fn stop_if_upstream_failed(app: &App, tx: &mut Tx, run: RunId) -> Result<()> {
    let failed = sqlx::query!(
        r#"SELECT w.name, u.status AS "status!: RunStatus" FROM upstream_runs u JOIN workspaces w ON w.id = u.workspace_id
           WHERE u.run_id = $1 AND u.status IN ('errored', 'canceled', 'discarded') ORDER BY u.id LIMIT 1"#,
        run.uuid()
    );
    let Some(failed) = failed.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let detail = format!(
        "The run of {} ended as {}, so nothing was planned here. Its next run that ends well starts a new one here.",
        failed.name, failed.status
    );
    let problem =
        Problem::new(ProblemCode::UpstreamStopped, "A workspace that this one depends on was not applied", detail);
    runs::advance(app, tx, run, Event::Discard, Some(problem)).await
}

pub(super) async fn lock_downstream(tx: &mut Tx, source: WorkspaceId) -> Result<Vec<WorkspaceId>> {
    let all = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE id IN (SELECT downstream_of($1)) AND deleted_at IS NULL ORDER BY id FOR NO KEY UPDATE",
        source.uuid()
    );
    Ok(all.fetch_all(tx).await?)
}

async fn start_dependents(app: &App, tx: &mut Tx, source: WorkspaceId, upstream: &Upstream) -> Result<()> {
    let downstream = sqlx::query!(
        r#"SELECT w.id,
                  EXISTS (SELECT FROM run_triggers WHERE source_id = $1 AND workspace_id = w.id) AS "is_direct!",
                  (SELECT problem ->> 'code' FROM runs WHERE workspace_id = w.id AND NOT plan_only AND NOT save_plan AND wave <> $2
                   ORDER BY position DESC LIMIT 1) IS NOT DISTINCT FROM 'upstream-stopped' AS "was_stopped_before!",
                  EXISTS (SELECT FROM runs WHERE wave = $2 AND workspace_id = w.id) AS "is_in_wave!",
                  EXISTS (SELECT FROM runs WHERE wave = $2 AND workspace_id = w.id
                          AND problem ->> 'code' IS DISTINCT FROM 'upstream-stopped') AS "has_its_turn!"
           FROM workspaces w WHERE w.id IN (SELECT downstream_of($1)) AND w.deleted_at IS NULL
           ORDER BY (SELECT count(*) FROM upstream_of(w.id))"#,
        source.uuid(),
        upstream.wave,
    );
    for it in downstream.fetch_all(&mut *tx).await? {
        // One that an earlier wave stopped still has a change to plan, even if the failure was mended without an apply.
        // One that this wave stopped gets another run only after an apply.
        let is_due = if upstream.has_applied {
            (it.is_direct || it.was_stopped_before) && !it.has_its_turn
        } else {
            it.was_stopped_before && !it.is_in_wave
        };
        if !is_due {
            continue;
        }
        let workspace = workspaces::for_update(tx, it.id).await?;
        match runs::follow(app, tx, workspace, upstream).await {
            Err(why @ Error::Invalid { .. }) => {
                // Its id, since those who read the upstream run may not be allowed to see its name.
                runs::comments::remark(
                    tx,
                    upstream.run,
                    &format!("No run was started in the dependent workspace {}. {why}", it.id),
                )
                .await?
            }
            started => _ = started?,
        }
    }
    Ok(())
}

async fn settle(app: &App, run: RunId) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let ended = sqlx::query!(
        "SELECT r.workspace_id, w.name, r.status, r.wave, r.change_set_id
         FROM ended_runs e JOIN runs r ON r.id = e.run_id JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1 FOR UPDATE OF e",
        run.uuid()
    );
    let Some(ended) = ended.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let downstream = lock_downstream(&mut tx, ended.workspace_id).await?;
    let has_applied = ended.status == RunStatus::Applied;
    if has_applied || ended.status == RunStatus::PlannedAndFinished {
        // A pull request's runs are plans of its own commit, which those of its dependents would not be.
        let change_set = ended.change_set_id.filter(|set| set.uuid() == ended.wave);
        let upstream = Upstream { run, name: ended.name, wave: ended.wave, change_set, has_applied };
        start_dependents(app, &mut tx, ended.workspace_id, &upstream).await?;
    }
    let ids: Vec<_> = downstream.iter().map(|id| id.uuid()).collect();
    let waiting = sqlx::query_scalar!(
        "SELECT id FROM runs WHERE wave = $1 AND workspace_id = ANY($2) AND status = 'pending'",
        ended.wave,
        &ids
    );
    for waiting in waiting.fetch_all(&mut *tx).await? {
        stop_if_upstream_failed(app, &mut tx, waiting).await?;
    }
    sqlx::query!("DELETE FROM ended_runs WHERE run_id = $1", run.uuid()).execute(&mut *tx).await?;
    for workspace in downstream {
        runs::start_next(app, &mut tx, workspace).await?;
    }
    Ok(tx.commit().await?)
}

pub(crate) async fn follow_up(app: App) {
    // Put off when it is taken, so that one that keeps failing holds up no other.
    let next = || {
        sqlx::query_scalar!(
            r#"UPDATE ended_runs SET due_at = now() + interval '5 seconds' WHERE run_id = (
                   SELECT run_id FROM ended_runs WHERE due_at <= now() ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
               ) RETURNING run_id AS "run: RunId""#
        )
    };
    loop {
        let mut watch = app.wakeups.watch(TOPIC, Duration::from_secs(5));
        while let Ok(Some(run)) = next().fetch_optional(&app.db).await {
            if let Err(error) = settle(&app, run).await {
                tracing::warn!(%run, "Its dependents will be seen to again. {error}");
            }
        }
        watch.woken().await;
    }
}
