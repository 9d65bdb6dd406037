//! Starting runs for branches that have moved and for new tags.
//!
//! Invariant: a workspace's commit is noted as handled in the transaction that starts its run, so a push is neither
//! lost nor run twice.

use furrow_model::RunOptions;
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::RunStatus;
use furrow_vcs::{Mirror, Refs};
use sqlx::types::Json;

use super::deliveries::{Findings, Moved, Outcome, Subject};
use super::followers::{self, Follower};
use super::outbox::{self, Task};
use super::repositories::Remote;
use super::verdicts::{self, Verdict};
use super::{observations, short};
use crate::runs::{self, Trigger};
use crate::{App, Result, Tx, workspaces};

/// Settings that keep changing must not hold a repository's pushes back.
const MAX_FETCHES: u32 = 3;

#[derive(serde::Serialize)]
struct Skipped {
    id: uuid::Uuid,
    reference: String,
    before: Option<String>,
    commit_id: String,
    tag: Option<String>,
    lacks_folder: bool,
}

fn moved(before: &Refs, after: &Refs) -> Moved {
    let pairs = before
        .keys()
        .chain(after.keys())
        .map(|name| (name.clone(), (before.get(name).cloned(), after.get(name).cloned())));
    pairs.filter(|(_, (before, after))| before != after).collect()
}

/// The workspaces are read first, so that no commit that a run has been bound to is newer than the mirror. If settings
/// were saved during the fetch, it may hold a push that was made for them, and both steps are repeated.
async fn fetch(app: &App, remote: &Remote) -> Result<(Vec<Follower>, Mirror)> {
    let mut fetches = 0;
    loop {
        let followers = followers::load(app, remote.repository.id).await?;
        let mirror = remote.route()?.fetched(app).await?;
        fetches += 1;
        if fetches == MAX_FETCHES || !followers::are_outdated(app, remote.repository.id, &followers).await? {
            return Ok((followers, mirror));
        }
    }
}

/// Fetches the repository, and deals with each of its workspaces.
pub(super) async fn sync(app: &App, remote: &Remote, replayed: Option<Moved>) -> Result<Findings> {
    let (id, is_replay) = (remote.repository.id, replayed.is_some());
    let seen = sqlx::query_scalar!("SELECT refs FROM repositories WHERE id = $1", id.uuid()).fetch_one(&app.db).await?;
    let ((followers, mirror), is_first) = (fetch(app, remote).await?, seen.is_none());
    let judged = tokio::task::spawn_blocking(move || {
        let refs = mirror.refs()?;
        let mut moved = seen.map(|seen| moved(&seen, &refs)).unwrap_or_default();
        moved.extend(replayed.into_iter().flatten());
        let verdicts = verdicts::judge(&mirror, &refs, &moved, is_replay, followers)?;
        Result::<_>::Ok((refs, moved, verdicts))
    });
    let (refs, moved, verdicts) = judged.await??;

    if remote.repository.has_modules && (is_first || moved.keys().any(|name| name.starts_with("refs/tags/"))) {
        outbox::queue(&mut *app.db.acquire().await?, id, Task::Publish).await?;
    }

    let (mut outcomes, mut skipped) = (Vec::new(), Vec::new());
    for (verdict, follower) in verdicts {
        let why = match verdict {
            Verdict::Start { cause, revision, tag } => {
                let reference = tag.as_ref().map_or(follower.reference.clone(), |tag| format!("refs/tags/{tag}"));
                let trigger =
                    Trigger { reference, commit: revision.commit, message: revision.summary, cause, pull: None };
                outcomes.push(start(app, remote, &follower, trigger, tag, is_replay).await?);
                continue;
            }
            Verdict::Skip { why, commit: commit_id, tag, lacks_folder } => {
                if lacks_folder && !follower.lacks_folder {
                    let mut tx = app.db.begin().await?;
                    workspaces::lock_row(&mut tx, follower.id).await?;
                    runs::supersede_pushes(app, &mut tx, follower.id, &commit_id).await?;
                    tx.commit().await?;
                }
                skipped.push(Skipped {
                    id: follower.id.uuid(),
                    reference: follower.reference,
                    before: follower.handled,
                    commit_id,
                    tag,
                    lacks_folder,
                });
                why
            }
            Verdict::Idle(why) => why,
        };
        outcomes.extend((!moved.is_empty()).then(|| Outcome::skipped(follower.id, why)));
    }
    // But for those that have been given another branch, or a run by hand, since they were judged.
    sqlx::query!(
        "WITH seen AS (UPDATE repositories SET refs = $2 WHERE id = $1 AND refs IS DISTINCT FROM $2)
         INSERT INTO handled_commits (workspace_id, commit_id, tag, lacks_folder)
         SELECT w.id, it.commit_id, it.tag, it.lacks_folder
         FROM jsonb_to_recordset($3) it(id uuid, reference text, before text, commit_id text, tag text, lacks_folder boolean)
         JOIN workspaces w USING (id, reference) LEFT JOIN handled_commits h ON h.workspace_id = w.id
         WHERE w.repository_id = $1 AND h.commit_id IS NOT DISTINCT FROM it.before
         ON CONFLICT (workspace_id) DO UPDATE SET commit_id = excluded.commit_id, tag = excluded.tag, lacks_folder = excluded.lacks_folder,
             is_from_elsewhere = false",
        id.uuid(),
        Json(refs) as _,
        Json(skipped) as _,
    )
    .execute(&app.db)
    .await?;
    if remote.repository.has_rules {
        outbox::queue(&mut *app.db.acquire().await?, id, Task::Discover).await?;
    }
    Ok(Findings { moved, notes: Vec::new(), outcomes })
}

async fn note_handled(tx: &mut Tx, workspace: WorkspaceId, commit: &str, tag: Option<String>) -> Result<()> {
    sqlx::query!(
        "INSERT INTO handled_commits (workspace_id, commit_id, tag) VALUES ($1, $2, $3)
         ON CONFLICT (workspace_id) DO UPDATE SET commit_id = $2, tag = $3, lacks_folder = false,
             is_from_elsewhere = false",
        workspace.uuid(),
        commit,
        tag
    )
    .execute(tx)
    .await?;
    Ok(())
}

async fn start(
    app: &App,
    remote: &Remote,
    follower: &Follower,
    trigger: Trigger,
    tag: Option<String>,
    is_replay: bool,
) -> Result<Outcome> {
    let mut tx = app.db.begin().await?;
    let Some(workspace) =
        workspaces::still_following(&mut tx, follower.id, remote.repository.id, &follower.reference).await?
    else {
        return Ok(Outcome::skipped(follower.id, "Its settings have just changed."));
    };
    let handled =
        sqlx::query_scalar!("SELECT commit_id FROM handled_commits WHERE workspace_id = $1", workspace.id.uuid());
    if tag.is_none() && handled.fetch_optional(&mut *tx).await? != follower.handled {
        outbox::queue(&mut tx, remote.repository.id, Task::Look { subject: Subject::Refs }).await?;
        tx.commit().await?;
        return Ok(Outcome::skipped(follower.id, "A run by hand has just taken a commit, so it is judged again."));
    }
    note_handled(&mut tx, workspace.id, &trigger.commit, tag).await?;
    runs::supersede_saved(app, &mut tx, workspace.id).await?;
    let newest = sqlx::query!(
        r#"SELECT id, status, spec, coalesce(commit_id, binding -> 'commit' ->> 'id') AS commit FROM runs
           WHERE workspace_id = $1 AND NOT plan_only AND NOT save_plan ORDER BY position DESC LIMIT 1"#,
        workspace.id.uuid()
    );
    let newest = newest.fetch_optional(&mut *tx).await?.filter(|run| {
        let came_to_nothing = matches!(run.status, RunStatus::Errored | RunStatus::Canceled | RunStatus::Discarded);
        run.commit.as_ref() == Some(&trigger.commit)
            && run.spec.options == RunOptions::default()
            && !(is_replay && came_to_nothing)
    });
    let outcome = match newest {
        Some(run) => {
            Outcome::skipped(workspace.id, format!("{} has its run already, {}.", short(&trigger.commit), run.id))
        }
        None => {
            runs::supersede_pushes(app, &mut tx, workspace.id, &trigger.commit).await?;
            // The new code may read more, and the next push must not be judged without it.
            observations::doubt(&mut tx, workspace.id).await?;
            let cause = trigger.cause.clone();
            Outcome::started(follower.id, runs::trigger(app, &mut tx, workspace, trigger).await?, cause)
        }
    };
    tx.commit().await?;
    Ok(outcome)
}

/// An ordinary run that a person started handles its commit too, and those of the pushes that wait behind it.
pub(crate) async fn note_binding(app: &App, tx: &mut Tx, run: RunId) -> Result<()> {
    let row = sqlx::query!(
        r#"SELECT r.workspace_id, r.spec, r.binding -> 'commit' ->> 'id' AS commit, s.started_at
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN steps s ON s.run_id = r.id AND s.kind = 'plan'
           WHERE r.id = $1 AND r.commit_id IS NULL AND NOT r.plan_only AND NOT r.save_plan AND r.repository_id = w.repository_id
           AND r.spec -> 'code' -> 'repository' ->> 'reference' = w.reference AND coalesce(w.triggers ->> 'tags-regex', '') = ''"#,
        run.uuid()
    );
    let Some(row) = row.fetch_optional(&mut *tx).await?.filter(|row| row.spec.options == RunOptions::default()) else {
        return Ok(());
    };
    let Some(commit) = row.commit else { return Ok(()) };
    let behind = sqlx::query!(
        "SELECT id, created_at FROM runs WHERE workspace_id = $1 AND status = 'pending' AND commit_id <> $2 AND pull_request_id IS NULL",
        row.workspace_id.uuid(),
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
    // As for a push, but this very run can lift the doubt.
    sqlx::query!(
        "UPDATE observations SET doubted_at = greatest(doubted_at, (SELECT created_at FROM runs WHERE id = $2))
         WHERE workspace_id = $1 AND NOT EXISTS (SELECT FROM handled_commits WHERE workspace_id = $1 AND commit_id = $3)",
        row.workspace_id.uuid(),
        run.uuid(),
        commit,
    )
    .execute(&mut *tx)
    .await?;
    note_handled(tx, row.workspace_id, &commit, None).await
}
