//! Runs the tasks of a repository, and decides when one that has failed is tried again.

use std::time::Duration;

use furrow_model::ids::RepositoryId;
use furrow_model::tasks::RepositoryTask;
use furrow_model::vcs::Subject;
use furrow_platform::tasks::Next;
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::sync_state;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{discovery, module_tags, pulls, statuses, sync, webhooks};

const TIME_LIMIT: Duration = Duration::from_secs(1800);
const MAX_DELAY: Duration = Duration::from_secs(600);
/// With the longest delay between them, these take about a day.
const MAX_ATTEMPTS: i32 = 150;

/// Runs one task, and records or clears its failure on the repository. `attempts` includes this attempt.
pub async fn run(app: &Runs, repository: RepositoryId, task: &RepositoryTask, attempts: i32) -> Result<Next> {
    let remote = match ConnectedRepository::load(app, repository).await {
        Err(Error::NotFound(_)) => return Ok(Next::Done),
        remote => remote?,
    };
    let too_slow = |_| Err(Error::Unavailable("The host took more than half an hour.".into()));
    let result = tokio::time::timeout(TIME_LIMIT, perform(app, &remote, task)).await.unwrap_or_else(too_slow);
    if let Some(connection) = &remote.connection {
        connection.save_pause(app).await?;
    }
    let mut db = app.db.acquire().await?;
    if let Some(kind) = problem_kind(task) {
        sync_state::set_problem(&mut db, repository, kind, result.as_ref().err().map(Error::to_string)).await?;
    }
    wake(&mut db, repository.uuid()).await?;
    Ok(delay(app, &remote, task, attempts, &result).map_or(Next::Done, Next::RepeatAfter))
}

async fn carry_merge_approvals(app: &Runs, remote: &ConnectedRepository) -> Result<()> {
    // A merge may be reported after its push, so the approved pull requests are refreshed first.
    for number in pulls::merge_approvals::open_approved_pulls(app, remote).await? {
        sync::refresh(app, remote, Subject::Pull(number)).await?;
    }
    pulls::merge_approvals::carry(app, remote).await
}

/// This is not `async`, because a debug build would then keep room on the stack for every task's future while one runs.
fn perform<'a>(app: &'a Runs, remote: &'a ConnectedRepository, task: &'a RepositoryTask) -> BoxFuture<'a, Result<()>> {
    match task {
        RepositoryTask::Poll => sync::polling::poll(app, remote).boxed(),
        RepositoryTask::UpdateWebhook { recreate } => webhooks::reconcile(app, remote, *recreate).boxed(),
        RepositoryTask::ProcessDelivery { id } => sync::process(app, remote, *id).boxed(),
        RepositoryTask::Refresh { subject } => sync::refresh(app, remote, *subject).boxed(),
        RepositoryTask::CarryMergeApprovals => carry_merge_approvals(app, remote).boxed(),
        RepositoryTask::CheckPull { pull, is_poll } => statuses::merging::check(app, remote, *pull, *is_poll).boxed(),
        RepositoryTask::PlanMergeQueue => pulls::merge_queue::plan(app, remote).boxed(),
        RepositoryTask::ApplyDiscoveryRules => discovery::unattended::apply_rules(app, remote).boxed(),
        RepositoryTask::PublishModules => module_tags::publish(app, remote).boxed(),
        RepositoryTask::SendStatus { commit, pull } => statuses::send(app, remote, commit, *pull).boxed(),
        RepositoryTask::SendComment { pull } => pulls::comment::send(app, remote, *pull).boxed(),
    }
}

/// The key under which the repository shows the task's failure. A delivery's failure is shown on the delivery instead.
fn problem_kind(task: &RepositoryTask) -> Option<&'static str> {
    match task {
        RepositoryTask::Poll => Some("polling"),
        RepositoryTask::UpdateWebhook { .. } => Some("webhook"),
        RepositoryTask::ProcessDelivery { .. } => None,
        RepositoryTask::Refresh { .. } => Some("pull-requests"),
        RepositoryTask::CarryMergeApprovals => Some("merge-approvals"),
        RepositoryTask::CheckPull { .. } => Some("reviews"),
        RepositoryTask::PlanMergeQueue => Some("merge-queue"),
        RepositoryTask::ApplyDiscoveryRules => Some("discovery"),
        RepositoryTask::PublishModules => Some("modules"),
        RepositoryTask::SendStatus { .. } => Some("statuses"),
        RepositoryTask::SendComment { .. } => Some("comments"),
    }
}

/// How long until the task runs again. `None` means that it is done, or given up.
fn delay(
    app: &Runs,
    remote: &ConnectedRepository,
    task: &RepositoryTask,
    attempts: i32,
    result: &Result<()>,
) -> Option<Duration> {
    let paused_until = remote.connection.as_ref().and_then(|it| it.pause.until());
    let backoff = furrow_platform::tasks::backoff(attempts, MAX_DELAY);
    match result {
        _ if *task == RepositoryTask::Poll => remote.repository.is_followed().then_some(app.poll_interval),
        Ok(()) | Err(Error::NotFound(_)) => None,
        Err(Error::Invalid { .. }) if matches!(task, RepositoryTask::UpdateWebhook { .. }) => None,
        // Only a person can fix this, and saving the connection makes the task due at once.
        Err(Error::Invalid { .. }) => (attempts <= 24).then_some(Duration::from_secs(3600)),
        Err(Error::Throttled(_)) => {
            Some(paused_until.and_then(|time| (time - chrono::Utc::now()).to_std().ok()).unwrap_or(backoff))
        }
        Err(_) => (attempts <= MAX_ATTEMPTS).then_some(backoff),
    }
}
