//! Brings a pull request up to date with its host.

use furrow_git::Mirror;
use furrow_git::hosts::{self, Pull};
use furrow_model::ids::PullRequestId;
use furrow_model::tasks::RepositoryTask;
use furrow_platform::{Error, Result};
use furrow_runs::{Runs, runs};
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::repository_tasks;

use super::{PullRequest, commands, get, plans};
use crate::deliveries::DeliveryResult;
use crate::short;

/// Fetches `head`, which may be abbreviated, into the mirror under the pull request's ref. Returns the full commit id.
async fn fetch(
    app: &Runs,
    remote: &ConnectedRepository,
    mirror: &Mirror,
    number: i64,
    (head, branch, fork): (&str, &str, &Option<String>),
) -> Result<String> {
    let mut places = Vec::new();
    if let Some(reference) = remote.api(app)?.and_then(|api| api.pull_ref(number)) {
        places.push((remote.route()?, reference));
    }
    if let Some((connection, fork)) = remote.connection.as_ref().zip(fork.as_ref()).filter(|(_, fork)| !fork.is_empty())
    {
        places.push((connection.route(fork)?, format!("refs/heads/{branch}")));
    }
    let (mut places, mut last_error) = (places.into_iter(), String::new());
    loop {
        if let Some(commit) = mirror.set_pull_ref(number, head)? {
            return Ok(commit);
        }
        // This error is retried, because some hosts create their ref shortly after they have reported the commit.
        let (route, reference) = places.next().ok_or_else(|| {
            Error::Unavailable(format!("The host does not hand out the commit {} yet. {last_error}", short(head)))
        })?;
        let (address, reference) = (&route.address, &reference);
        if let Err(error) = route
            .with_access(app, |access| async move { mirror.fetch_commits(address, reference, &access).await })
            .await?
        {
            last_error = error.to_string();
        }
    }
}

pub(crate) async fn fetch_head(
    app: &Runs,
    remote: &ConnectedRepository,
    mirror: &Mirror,
    pull: &PullRequest,
) -> Result<()> {
    fetch(app, remote, mirror, pull.number, (&pull.head, &pull.head_branch, &pull.fork)).await.map(drop)
}

async fn store(app: &Runs, remote: &ConnectedRepository, mirror: &Mirror, on_host: &Pull) -> Result<PullRequest> {
    let head = fetch(app, remote, mirror, on_host.number, (&on_host.head, &on_host.head_branch, &on_host.fork)).await?;
    // Some hosts let users with read access open a pull request without a fork. It counts as a fork unless its head is
    // on a branch, since only that proves that its author has write access.
    let is_on_branch = mirror.resolve(&format!("refs/heads/{}", on_host.head_branch), Some(&head)).is_ok();
    let id = sqlx::query_scalar!(
        "INSERT INTO pull_requests AS p (id, repository_id, number, title, url, author, author_account_id, head, head_branch,
                                         base_branch, fork, is_open, is_settled)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, true, false)
         ON CONFLICT (repository_id, number) DO UPDATE SET title = $4, url = $5, head = $8, head_branch = $9, base_branch = $10,
             fork = $11, is_open = true, is_settled = false, updated_at = now(),
             answer = CASE WHEN (p.head, p.base_branch) = ($8, $10) THEN p.answer ELSE '' END
         RETURNING id",
        PullRequestId::generate().uuid(),
        remote.repository.id.uuid(),
        on_host.number,
        on_host.title,
        if on_host.url.starts_with("https://") || on_host.url.starts_with("http://") { &on_host.url } else { "" },
        on_host.author.login,
        on_host.author.id,
        head,
        on_host.head_branch,
        on_host.base_branch,
        on_host.fork.clone().or((!is_on_branch).then(String::new)),
    );
    get(app, id.fetch_one(&app.db).await?).await
}

/// Marks the pull request as closed. It counts as merged only if the head that was planned is the one that was merged.
async fn close(app: &Runs, pull: &PullRequest, on_host: Option<Pull>) -> Result<()> {
    let is_merged = on_host
        .is_some_and(|on_host| on_host.is_merged && on_host.head.len() >= 12 && pull.head.starts_with(&on_host.head));
    runs::supersede_pull_request(app, pull.id, None, "The pull request was closed or merged.").await?;
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "UPDATE pull_requests SET is_open = false, is_merged = $2, waiting = '{}', updated_at = now() WHERE id = $1",
        pull.id.uuid(),
        is_merged
    )
    .execute(&mut *tx)
    .await?;
    repository_tasks::queue(&mut tx, pull.repository_id, RepositoryTask::SendComment { pull: pull.id }).await?;
    repository_tasks::queue(&mut tx, pull.repository_id, RepositoryTask::CarryMergeApprovals).await?;
    Ok(tx.commit().await?)
}

/// Updates the pull request from the host, plans a new head and runs new commands. With `is_replay`, the head is
/// evaluated again even if it has not changed.
pub async fn sync(app: &Runs, remote: &ConnectedRepository, number: i64, is_replay: bool) -> Result<DeliveryResult> {
    let mut result = DeliveryResult::default();
    let Some(api) = remote.api(app)? else { return Ok(result) };
    let stored = sqlx::query_as!(
        PullRequest,
        "SELECT * FROM pull_requests WHERE repository_id = $1 AND number = $2",
        remote.repository.id.uuid(),
        number
    );
    let stored = stored.fetch_optional(&app.db).await?.filter(|stored| stored.is_open);
    let on_host = match api.pull(&remote.repository.name, number).await {
        Err(hosts::Error::NotFound) => None,
        on_host => Some(on_host?),
    };
    let Some(on_host) = on_host.clone().filter(|on_host| on_host.is_open) else {
        if let Some(stored) = &stored {
            close(app, stored, on_host).await?;
            result.notes.push("It was closed or merged.".into());
        }
        return Ok(result);
    };
    if on_host.head.len() < 12 {
        return Err(Error::Unavailable("The host does not name the pull request's commit yet.".into()));
    }
    let is_known =
        |it: &PullRequest| it.is_settled && it.head.starts_with(&on_host.head) && it.base_branch == on_host.base_branch;
    let pull = match stored.filter(|stored| !is_replay && is_known(stored)) {
        Some(pull) => pull,
        None => {
            let mirror = remote.route()?.fetched(app).await?;
            let pull = store(app, remote, &mirror, &on_host).await?;
            result.outcomes = plans::start(app, remote, mirror, &pull, None).await?;
            pull
        }
    };
    commands::answer_all(app, remote, &*api, &pull, &mut result).await?;
    Ok(result)
}
