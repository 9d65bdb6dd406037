//! Starting runs for branches that have moved and for new tags.
//!
//! Invariant: a workspace moves on to a commit in the transaction that starts its run, so a push is neither lost nor
//! run twice.

use furrow_model::RunOptions;
use furrow_model::lifecycle::RunStatus;
use furrow_model::pushes::{Choice, Interruption, OpenRun, Progress, choose_run};
use furrow_vcs::{Mirror, Refs, Revision};
use sqlx::types::Json;

use super::deliveries::{Findings, Moved, Outcome, Subject};
use super::followers::{self, Follower};
use super::outbox::{self, Task};
use super::repositories::Remote;
use super::unplanned::{self, Reason};
use super::verdicts::{self, Skip, Start, Verdict};
use super::{backlogs, change_sets, observations, short};
use crate::runs::{self, Trigger};
use crate::workspaces::Workspace;
use crate::{App, Error, Result, Tx, workspaces};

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
        let outcome = match verdict {
            Verdict::Start(it) => match start(app, remote, &follower, &it, is_replay).await {
                // One workspace's settings must not keep the others from their runs. The next poll tries again.
                Err(why @ Error::Invalid { .. }) => {
                    let mut tx = app.db.begin().await?;
                    note_unplanned(&mut tx, remote, &follower, &it.revision, Reason::Refused).await?;
                    tx.commit().await?;
                    Outcome::skipped(follower.id, format!("No run could be started. {why}"))
                }
                outcome => outcome?,
            },
            // This is the usual case in a large repository, so all of these are noted in one statement.
            Verdict::Skip(it)
                if it.backlog == *follower.backlog
                    && it.lacks_folder == follower.lacks_folder
                    && it.unplanned.is_none() =>
            {
                skipped.push(Skipped {
                    id: follower.id.uuid(),
                    reference: follower.reference,
                    before: follower.handled,
                    commit_id: it.revision.commit,
                    tag: it.tag,
                    lacks_folder: it.lacks_folder,
                });
                Outcome::skipped(follower.id, it.why)
            }
            Verdict::Skip(it) => skip(app, remote, &follower, it).await?,
            Verdict::Idle(why) => Outcome::skipped(follower.id, why),
        };
        outcomes.extend(Some(outcome).filter(|outcome| outcome.run.is_some() || !moved.is_empty()));
    }
    // But for those that have been given another branch, or a run by hand, since they were judged.
    sqlx::query!(
        "WITH seen AS (UPDATE repositories SET refs = $2 WHERE id = $1 AND refs IS DISTINCT FROM $2),
         skipped AS (
             SELECT it.* FROM jsonb_to_recordset($3) it(id uuid, reference text, before text, commit_id text, tag text, lacks_folder boolean)
             JOIN workspaces w USING (id, reference) WHERE w.repository_id = $1
         ), advanced AS (
             UPDATE handled_commits h SET commit_id = it.commit_id, tag = it.tag, lacks_folder = it.lacks_folder, is_from_elsewhere = false
             FROM skipped it WHERE h.workspace_id = it.id AND h.commit_id = it.before
         )
         INSERT INTO handled_commits (workspace_id, commit_id, tag, lacks_folder)
         SELECT id, commit_id, tag, lacks_folder FROM skipped WHERE before IS NULL ON CONFLICT DO NOTHING",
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

async fn note_unplanned(
    tx: &mut Tx,
    remote: &Remote,
    follower: &Follower,
    revision: &Revision,
    reason: Reason,
) -> Result<()> {
    let set = change_sets::open(tx, remote.repository.id, &revision.commit, None, &revision.summary).await?;
    if unplanned::add(tx, set, follower.id, reason).await? { change_sets::report(tx, set, false).await } else { Ok(()) }
}

/// Takes the workspace's row lock. The inner error says why its verdict no longer holds. A new tag needs a run whatever
/// other runs have done since.
async fn lock(
    tx: &mut Tx,
    remote: &Remote,
    follower: &Follower,
    is_new_tag: bool,
) -> Result<Result<Workspace, &'static str>> {
    let Some(workspace) =
        workspaces::still_following(tx, follower.id, remote.repository.id, &follower.reference).await?
    else {
        return Ok(Err("Its settings have just changed."));
    };
    if backlogs::load(tx, follower.id).await? != follower.progress() && !is_new_tag {
        outbox::queue(tx, remote.repository.id, Task::Look { subject: Subject::Refs }).await?;
        return Ok(Err("One of its runs has just taken a commit or ended, so it is judged again."));
    }
    Ok(Ok(workspace))
}

async fn skip(app: &App, remote: &Remote, follower: &Follower, skip: Skip) -> Result<Outcome> {
    let Skip { why, revision, tag, lacks_folder, backlog, unplanned } = skip;
    let mut tx = app.db.begin().await?;
    // A local workspace is not followed, but its commit is noted for the day when it runs here again.
    if !follower.is_local
        && let Err(why) = lock(&mut tx, remote, follower, tag.is_some()).await?
    {
        tx.commit().await?;
        return Ok(Outcome::skipped(follower.id, why));
    }
    if lacks_folder && !follower.lacks_folder {
        runs::supersede_pushes(app, &mut tx, follower.id, &revision.commit).await?;
    }
    if let Some(run) = backlog.run.filter(|_| !follower.backlog.has_changes) {
        backlogs::join_change_set(&mut tx, follower.id, run).await?;
    }
    if let Some(reason) = unplanned {
        note_unplanned(&mut tx, remote, follower, &revision, reason).await?;
    }
    let progress = Progress { commit: revision.commit, backlog };
    backlogs::save(&mut tx, follower.id, &progress, tag.as_deref(), lacks_folder).await?;
    tx.commit().await?;
    Ok(Outcome::skipped(follower.id, why))
}

async fn start(app: &App, remote: &Remote, follower: &Follower, start: &Start, is_replay: bool) -> Result<Outcome> {
    let mut tx = app.db.begin().await?;
    let is_new_tag = start.tag.is_some()
        && (start.tag != follower.handled_tag || follower.handled.as_ref() != Some(&start.revision.commit));
    let outcome = match lock(&mut tx, remote, follower, is_new_tag).await? {
        Ok(workspace) => start_locked(app, &mut tx, workspace, follower, start, is_replay).await?,
        Err(why) => Outcome::skipped(follower.id, why),
    };
    tx.commit().await?;
    Ok(outcome)
}

async fn start_locked(
    app: &App,
    tx: &mut Tx,
    workspace: Workspace,
    follower: &Follower,
    Start { cause, revision, tag, hold }: &Start,
    is_replay: bool,
) -> Result<Outcome> {
    let (id, tip) = (workspace.id, revision.commit.as_str());
    let reference = tag.as_ref().map_or(follower.reference.clone(), |tag| format!("refs/tags/{tag}"));
    // The open runs, and the newest one even if it has ended. Runs of other tags may have the same commit.
    let recent = sqlx::query!(
        r#"SELECT id, position, status, spec, coalesce(commit_id, binding -> 'commit' ->> 'id') AS commit,
                  origin <> 'drift-repair' AND (cancel_requested_at IS NULL OR finished_at IS NOT NULL) AS "counts!",
                  coalesce(repository_id = $2 AND spec -> 'code' -> 'repository' ->> 'reference' = $3, false) AS "is_of_reference!"
           FROM runs WHERE id IN (
               SELECT id FROM runs WHERE workspace_id = $1 AND finished_at IS NULL AND NOT plan_only AND NOT save_plan
               UNION (SELECT id FROM runs WHERE workspace_id = $1 AND NOT plan_only AND NOT save_plan ORDER BY position DESC LIMIT 1)
           ) ORDER BY position"#,
        id.uuid(),
        workspace.repository.as_ref().map(|repository| repository.id.uuid()),
        reference,
    );
    let mut recent = recent.fetch_all(&mut *tx).await?;
    recent.retain(|run| {
        let is_usable = run.is_of_reference || tag.is_some() && run.commit.is_some();
        run.counts && is_usable && run.spec.options == RunOptions::default()
    });
    // A replay, and a workspace that knows no commit yet, have only this chance to see what has moved.
    let can_wait = !is_replay && follower.handled.is_some();
    let open = recent.iter().filter(|run| !run.status.is_final() && (can_wait || run.commit.is_some()));
    let open = open.map(|run| OpenRun { position: run.position, status: run.status, commit: run.commit.clone() });
    let choice = choose_run(&Vec::from_iter(open), tip);
    let has_run = |run| Outcome::skipped(id, format!("{} has its run already, {run}.", short(tip)));

    if let Choice::AwaitCheckout(position) = choice {
        sqlx::query!(
            "UPDATE runs SET defers_push = true WHERE workspace_id = $1 AND position = $2",
            id.uuid(),
            position
        )
        .execute(tx)
        .await?;
        return Ok(Outcome::skipped(id, "A run by hand is about to check the branch out, so it is judged after that."));
    }
    let mut progress = follower.progress().unwrap_or_else(|| Progress::at(tip));
    if is_replay || follower.handled.as_deref() != Some(tip) {
        runs::supersede_saved(app, tx, id).await?;
    }
    // A second tag on a commit does not repeat a run that has failed or was declined.
    let is_enough = |status: RunStatus| {
        matches!(status, RunStatus::Applied | RunStatus::PlannedAndFinished)
            || status.is_final() && tag.is_some() && !is_replay && !progress.backlog.has_changes
    };
    if let [run] = &recent[..]
        && run.commit.as_deref() == Some(tip)
        && is_enough(run.status)
    {
        backlogs::save(tx, id, &Progress::at(tip), tag.as_deref(), false).await?;
        return Ok(has_run(run.id));
    }
    runs::supersede_pushes(app, tx, id, tip).await?;
    if let Some(run) = recent.iter().find(|run| choice == Choice::Existing(run.position)) {
        progress.cover(tip, run.position, *hold);
        backlogs::save(tx, id, &progress, tag.as_deref(), false).await?;
        backlogs::join_change_set(tx, id, run.position).await?;
        return Ok(has_run(run.id));
    }
    // The new code may read more, and the next push must not be judged without it.
    observations::doubt(tx, id).await?;
    let (commit, message, held_back) = (tip.to_owned(), revision.summary.clone(), hold.and_then(Interruption::hold));
    let trigger = Trigger { reference, commit, message, cause: cause.clone(), pull: None, held_back };
    let run = runs::trigger(app, tx, workspace, trigger).await?;
    let stored =
        sqlx::query!("SELECT position, status FROM runs WHERE id = $1", run.uuid()).fetch_one(&mut *tx).await?;
    progress.cover(tip, stored.position, *hold);
    backlogs::save(tx, id, &progress, tag.as_deref(), false).await?;
    // A workspace upstream may have stopped it at once.
    if stored.status.is_final() {
        backlogs::note_end(tx, run, stored.status).await?;
    }
    Ok(Outcome::started(id, run, cause.clone()))
}
