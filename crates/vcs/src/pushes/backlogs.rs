//! Updates each workspace's backlog of pushes as its runs check out and end. [`furrow_model::vcs::pushes`] makes the
//! decisions.

use furrow_model::RunOptions;
use furrow_model::ids::{RepositoryId, RunId, WorkspaceId};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::tasks::RepositoryTask;
use furrow_model::vcs::Subject;
use furrow_model::vcs::pushes::{Backlog, Ended, Progress};
use furrow_platform::{Result, Tx};
use furrow_runs::Runs;
use furrow_runs::runs::{self, store};
use furrow_tenancy::sources::repository_tasks;
use furrow_tenancy::workspaces::{RowLock, handled_commits, observed_paths};
use sqlx::types::Json;

use crate::change_sets::{self, unplanned};

/// Adds a manual run to its commit's change set, so that the commit's status reflects the run.
pub(crate) async fn join_change_set(tx: &mut Tx, workspace: WorkspaceId, position: i64) -> Result<()> {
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
    store::set_change_set(tx, run.id, set).await?;
    change_sets::report(tx, set, false).await
}

async fn queue_refresh(tx: &mut Tx, repository: Option<RepositoryId>) -> Result<()> {
    let Some(repository) = repository else { return Ok(()) };
    repository_tasks::queue(tx, repository, RepositoryTask::Refresh { subject: Subject::Refs }).await
}

/// Updates the backlog once a run knows its commit. An ordinary manual run covers that commit, and supersedes the runs
/// of older pushes that are queued behind it.
pub async fn commit_checked_out(app: &Runs, tx: &mut Tx, lock: RowLock, run: RunId) -> Result<()> {
    let row = sqlx::query!(
        r#"SELECT r.workspace_id, r.repository_id, r.position, r.spec, r.binding -> 'commit' ->> 'id' AS commit, s.started_at, r.defers_push, r.created_at,
                  coalesce(NOT r.plan_only AND NOT r.save_plan AND r.repository_id = w.repository_id
                      AND r.spec -> 'code' -> 'repository' ->> 'reference' = w.reference
                      AND coalesce(w.triggers ->> 'tags-regex', '') = '', false) AS "is_of_branch!",
                  r.change_set_id, r.wave <> r.id AND NOT EXISTS (SELECT FROM runs WHERE workspace_id = w.id AND position < r.position)
                      AS "is_one_of_many_first_runs!",
                  EXISTS (SELECT FROM unplanned_workspaces WHERE workspace_id = w.id AND reason = 'never-run') AS "was_missed!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN steps s ON s.run_id = r.id AND s.kind = 'plan'
           WHERE r.id = $1 AND r.commit_id IS NULL AND r.status = 'planning'"#,
        run.uuid()
    );
    let Some(row) = row.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let workspace = row.workspace_id;
    queue_refresh(tx, row.repository_id.filter(|_| row.defers_push)).await?;
    // The run has just taken the place of a failed run in a change set, so the commit's status changes.
    if let Some(set) = row.change_set_id {
        change_sets::report(tx, set, false).await?;
    }
    if row.was_missed {
        unplanned::plan_missed_pulls(tx, workspace).await?;
    }
    let Some(commit) = row.commit.filter(|_| row.is_of_branch && row.spec.options == RunOptions::default()) else {
        return Ok(());
    };
    // A first run joins the commit's change set if it was started together with others, so that they are reviewed
    // together. It also joins if the commit's status is waiting for it.
    if row.is_one_of_many_first_runs || row.was_missed && unplanned::awaits_first_run(tx, workspace, &commit).await? {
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
        runs::supersede(app, tx, lock, older.id, &format!("{run} has the newer commit {commit}.")).await?;
    }
    let before = handled_commits::load(tx, workspace).await?;
    if before.as_ref().is_none_or(|before| before.commit != commit) {
        // Mark the observed paths stale as of this run's creation, so that this run's plan can refresh them.
        observed_paths::mark_stale_as_of(tx, workspace, row.created_at).await?;
    }
    let mut progress = before.unwrap_or_else(|| Progress::at(&commit));
    progress.check_out(&commit, row.position);
    handled_commits::save(tx, workspace, &progress, None, false).await
}

/// Updates the backlog when a run that could have applied ends. If another run is due, the next poll starts it.
pub(crate) async fn run_ended(tx: &mut Tx, run: RunId, status: RunStatus) -> Result<()> {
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
    if let Some((position, interruption)) = held
        && let Some(why) = interruption.hold()
    {
        store::hold_back_if_pending(tx, row.workspace_id, position, why).await?;
    }
    handled_commits::set_backlog(tx, row.workspace_id, &progress.backlog).await
}
