//! Sends commit statuses. One status sums up all of a commit's runs.

use furrow_git::hosts::{State, Status};
use furrow_model::ids::PullRequestId;
use furrow_platform::Result;
use furrow_runs::Runs;
use furrow_runs::runs::Run;
use furrow_tenancy::sources::repositories::ConnectedRepository;

use crate::change_sets::summary::summary;
use crate::change_sets::{self, unplanned};
use crate::pulls;

/// A status has room for only a few addresses. The comment and the change set's page list the rest.
const LISTED_ADDRESSES: usize = 3;

pub async fn send(app: &Runs, remote: &ConnectedRepository, commit: &str, pull: Option<PullRequestId>) -> Result<()> {
    let (Some(api), repository) = (remote.api(app)?, &remote.repository) else { return Ok(()) };
    let set = change_sets::of_commit(app, repository.id, commit, pull).await?;
    let mut runs = change_sets::all_runs(app, set.as_ref()).await?;
    let mut unplanned = unplanned::load(app, set.as_ref()).await?;
    let pull = if let Some(id) = pull { Some(pulls::get(app, id).await?) } else { None };
    let is_empty = runs.is_empty() && unplanned.is_empty();
    let has_nothing_to_say = match &pull {
        // Closing a pull request ends its plans, which must not turn the check of a merged commit red.
        Some(pull) if !pull.is_open => !runs.iter().any(Run::has_consent),
        Some(pull) => is_empty && pull.head != commit,
        None => is_empty,
    };
    if has_nothing_to_say {
        return Ok(());
    }
    // Pull requests with the same head share one status, so one of them must not turn it green for another.
    let sharing = if pull.is_some() { pulls::with_head(app, repository.id, commit).await? } else { Vec::new() };
    for other in sharing.iter().filter(|other| pull.as_ref().is_some_and(|pull| pull.id != other.id)) {
        let set = change_sets::of_commit(app, repository.id, commit, Some(other.id)).await?;
        runs.extend(change_sets::all_runs(app, set.as_ref()).await?);
        unplanned.extend(unplanned::load(app, set.as_ref()).await?);
    }
    let waiting = sharing.iter().map(|pull| pull.waiting.len()).sum();
    let (state, description) = match summary(&runs, waiting, &unplanned, LISTED_ADDRESSES) {
        (State::Success, _) if sharing.iter().any(|pull| !pull.is_settled) => {
            (State::Pending, "Finding the workspaces that are affected".into())
        }
        summary => summary,
    };
    let url = match (&runs[..], &pull, set) {
        ([run], ..) if waiting == 0 && unplanned.is_empty() => run.url(app),
        (_, Some(pull), _) => pull.page(app, repository),
        (_, None, set) => app.url(&format!(
            "/app/{}/change-sets/{}",
            repository.organization,
            set.map(|set| set.id.to_string()).unwrap_or_default()
        )),
    };
    let status = Status {
        commit: commit.to_owned(),
        name: format!("furrow/{}/{}", repository.organization, if pull.is_some() { "plan" } else { "apply" }),
        pull: pull.map(|pull| pull.number),
        state,
        description: description.chars().take(140).collect(),
        url,
    };
    Ok(api.set_status(&repository.name, &status).await?)
}
