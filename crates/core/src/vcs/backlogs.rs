//! Keeping each workspace's backlog in step with its runs. `furrow_model::pushes` makes the decisions.
//!
//! Every function here is called under the workspace's row lock.

use furrow_model::RunOptions;
use furrow_model::ids::{RepositoryId, RunId, WorkspaceId};
use furrow_model::lifecycle::RunStatus;
use furrow_model::pushes::{Backlog, Ended, Progress};
use sqlx::types::Json;

use super::deliveries::Subject;
use super::outbox::{self, Task};
use super::{change_sets, unplanned};
use crate::{App, Result, Tx, runs};

fn stored(backlog: &Backlog) -> Option<Json<&Backlog>> {
    (*backlog != Backlog::default()).then_some(Json(backlog))
}

pub(super) async fn load(tx: &mut Tx, workspace: WorkspaceId) -> Result<Option<Progress>> {
    let row = sqlx::query!(
        r#"SELECT commit_id, backlog AS "backlog: Json<Backlog>" FROM handled_commits WHERE workspace_id = $1 FOR UPDATE"#,
        workspace.uuid()
    );
    let row = row.fetch_optional(tx).await?;
    Ok(row.map(|row| Progress { commit: row.commit_id, backlog: row.backlog.unwrap_or_default().0 }))
}

pub(super) async fn save(
    tx: &mut Tx,
    workspace: WorkspaceId,
    progress: &Progress,
    tag: Option<&str>,
    lacks_folder: bool,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO handled_commits (workspace_id, commit_id, tag, lacks_folder, backlog) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (workspace_id) DO UPDATE SET commit_id = $2, tag = $3, lacks_folder = $4, backlog = $5,
             is_from_elsewhere = false",
        workspace.uuid(),
        progress.commit,
        tag,
        lacks_folder,
        stored(&progress.backlog) as _,
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Makes a run by hand part of its commit's change set, so that the commit's status tells how it stands.
pub(super) async fn join_change_set(tx: &mut Tx, workspace: WorkspaceId, position: i64) -> Result<()> {
    let run = sqlx::query!(
        "SELECT id, repository_id, binding FROM runs WHERE workspace_id = $1 AND position = $2 AND change_set_id IS NULL",
        workspace.uuid(),
        position
    );
    let Some(run) = run.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let Some((repository, commit)) = run.repository_id.zip(run.binding.and_then(|it| it.0.commit)) else {
        return Ok(());
    };
    let set = change_sets::open(tx, repository, &commit.id, None, &commit.summary).await?;
    sqlx::query!("UPDATE runs SET change_set_id = $2 WHERE id = $1", run.id.uuid(), set.uuid())
        .execute(&mut *tx)
        .await?;
    change_sets::report(tx, set, false).await
}

async fn look_again(tx: &mut Tx, repository: Option<RepositoryId>) -> Result<()> {
    let Some(repository) = repository else { return Ok(()) };
    outbox::queue(tx, repository, Task::Look { subject: Subject::Refs }).await
}

/// Called once a run knows its commit. An ordinary run by hand covers that commit, and the pushes that wait behind it.
pub(crate) async fn note_binding(app: &App, tx: &mut Tx, run: RunId) -> Result<()> {
    let row = sqlx::query!(
        r#"SELECT r.workspace_id, r.repository_id, r.position, r.spec, r.binding -> 'commit' ->> 'id' AS commit, s.started_at, r.defers_push,
                  coalesce(NOT r.plan_only AND NOT r.save_plan AND r.repository_id = w.repository_id
                      AND r.spec -> 'code' -> 'repository' ->> 'reference' = w.reference
                      AND coalesce(w.triggers ->> 'tags-regex', '') = '', false) AS "is_of_branch!",
                  r.wave <> r.id AS "is_one_of_many!",
                  EXISTS (SELECT FROM unplanned_workspaces WHERE workspace_id = w.id AND reason = 'never-run') AS "was_missed!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN steps s ON s.run_id = r.id AND s.kind = 'plan'
           WHERE r.id = $1 AND r.commit_id IS NULL AND r.status = 'planning'"#,
        run.uuid()
    );
    let Some(row) = row.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let workspace = row.workspace_id;
    look_again(tx, row.repository_id.filter(|_| row.defers_push)).await?;
    if row.was_missed {
        unplanned::plan_missed_pulls(tx, workspace).await?;
    }
    let Some(commit) = row.commit.filter(|_| row.is_of_branch && row.spec.options == RunOptions::default()) else {
        return Ok(());
    };
    // First runs that were started together are reviewed together, and so is one that its commit's status asks for.
    if row.is_one_of_many || row.was_missed && unplanned::awaits_first_run(tx, workspace, &commit).await? {
        join_change_set(tx, workspace, row.position).await?;
    }
    let behind = sqlx::query!(
        "SELECT id, created_at FROM runs WHERE workspace_id = $1 AND status = 'pending' AND commit_id <> $2 AND pull_request_id IS NULL",
        workspace.uuid(),
        commit
    );
    let behind = behind.fetch_all(&mut *tx).await?;
    // A push that came after the plan began may be the newer one.
    if behind.iter().any(|it| Some(it.created_at) > row.started_at) {
        return Ok(());
    }
    for older in behind {
        runs::supersede(app, tx, older.id, &format!("{run} has the newer commit {commit}.")).await?;
    }
    let before = load(tx, workspace).await?;
    if before.as_ref().is_none_or(|before| before.commit != commit) {
        // As for a push, but this very run can lift the doubt.
        sqlx::query!(
            "UPDATE observations SET doubted_at = greatest(doubted_at, (SELECT created_at FROM runs WHERE id = $2)) WHERE workspace_id = $1",
            workspace.uuid(),
            run.uuid(),
        )
        .execute(&mut *tx)
        .await?;
    }
    let mut progress = before.unwrap_or_else(|| Progress::at(&commit));
    progress.check_out(&commit, row.position);
    save(tx, workspace, &progress, None, false).await
}

/// Called as a run that could have applied ends. It starts no run: if one is due, the next poll does that.
pub(crate) async fn note_end(tx: &mut Tx, run: RunId, status: RunStatus) -> Result<()> {
    let row = sqlx::query!(
        r#"SELECT r.workspace_id, r.position, r.spec, r.problem, h.commit_id AS newest, h.backlog AS "backlog!: Json<Backlog>",
                  CASE WHEN NOT r.save_plan AND r.origin <> 'drift-repair' AND r.repository_id = w.repository_id
                            AND r.spec -> 'code' -> 'repository' ->> 'reference' = coalesce('refs/tags/' || h.tag, w.reference)
                       THEN coalesce(r.commit_id, r.binding -> 'commit' ->> 'id') END AS commit,
                  r.commit_id IS NULL AS "is_manual!", r.timestamps ? 'applying' AS "reached_apply!",
                  EXISTS (SELECT FROM steps WHERE run_id = r.id AND status = 'errored' AND started_at IS NULL) AS "was_unclaimed!",
                  w.deleted_at IS NOT NULL AS "is_workspace_deleted!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN handled_commits h ON h.workspace_id = w.id
           WHERE r.id = $1 AND h.backlog IS NOT NULL FOR UPDATE OF h"#,
        run.uuid()
    );
    let Some(row) = row.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let mut progress = Progress { commit: row.newest, backlog: row.backlog.0 };
    let held = progress.end(&Ended {
        position: row.position,
        commit: row.commit.as_deref().filter(|_| row.spec.options == RunOptions::default()),
        is_manual: row.is_manual,
        status,
        problem: row.problem.map(|problem| problem.code),
        reached_apply: row.reached_apply,
        was_unclaimed: row.was_unclaimed,
        is_workspace_deleted: row.is_workspace_deleted,
    });
    sqlx::query!(
        "WITH held AS (
             UPDATE runs SET auto_apply = false, held_back = $4 WHERE workspace_id = $1 AND position = $3 AND status = 'pending'
         )
         UPDATE handled_commits SET backlog = $2 WHERE workspace_id = $1",
        row.workspace_id.uuid(),
        stored(&progress.backlog) as _,
        held.map(|(position, _)| position),
        held.and_then(|(_, interruption)| interruption.hold()),
    )
    .execute(tx)
    .await?;
    Ok(())
}
