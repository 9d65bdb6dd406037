//! Plans the commits of GitHub's merge queues, which want a branch's required checks again on a commit of their own.
//!
//! Each entry of a queue is a branch, so pushes and polls find it without another event. Only someone with write access
//! can queue a pull request, so one from a fork needs no further approval here.

use std::collections::BTreeMap;

use furrow_model::vcs::queued_pull;
use furrow_platform::Result;
use furrow_runs::{Runs, runs};
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::repository_tasks;

use super::{PullRequest, all_open, by_number, plans, sync};

async fn set_entry(app: &Runs, pull: &PullRequest, commit: Option<&str>, is_settled: bool) -> Result<()> {
    sqlx::query!(
        "UPDATE pull_requests SET queued_commit = $2, is_queue_settled = $3 WHERE id = $1",
        pull.id.uuid(),
        commit,
        is_settled
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// Plans the new entries, and ends the plans of those that are gone.
pub(crate) async fn plan(app: &Runs, remote: &ConnectedRepository) -> Result<()> {
    let repository = remote.repository.id;
    if crate::tracking::has_only_shadows(app, repository).await? {
        return Ok(());
    }
    let refs = remote.route()?.fetched(app).await?.refs()?;
    let entries =
        BTreeMap::from_iter(refs.iter().filter_map(|(name, commit)| Some((queued_pull(name)?, (name, commit)))));
    for pull in all_open(app, repository).await?.into_iter().filter(|pull| pull.queued_commit.is_some()) {
        if entries.get(&pull.number).map(|entry| entry.1) != pull.queued_commit.as_ref() {
            let is_kept = |commit: &str, _| Some(commit) != pull.queued_commit.as_deref();
            runs::supersede_pull_request(app, pull.id, is_kept, "The commit has left the merge queue.").await?;
            set_entry(app, &pull, None, false).await?;
        }
    }
    for (number, (reference, commit)) in entries {
        let stored = by_number(app, repository, number).await?;
        if stored.as_ref().is_some_and(|it| it.is_queue_settled && it.queued_commit.as_ref() == Some(commit)) {
            continue;
        }
        sync(app, remote, number, false).await?;
        let Some(pull) = by_number(app, repository, number).await?.filter(|pull| pull.is_open && pull.head != *commit)
        else {
            continue;
        };
        set_entry(app, &pull, Some(commit), false).await?;
        plans::start_queued(app, remote, &pull, reference, commit).await?;
        set_entry(app, &pull, Some(commit), true).await?;
        repository_tasks::queue_report(&mut *app.db.acquire().await?, repository, commit, Some(pull.id)).await?;
    }
    Ok(())
}
