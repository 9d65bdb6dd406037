//! The one status that a commit gets, whatever the number of its runs.

use furrow_model::ids::PullRequestId;
use furrow_model::lifecycle::StepKind;
use furrow_vcs::hosts::{State, Status};

use super::change_sets::{self, standing};
use super::pulls;
use super::repositories::Remote;
use super::unplanned::{self, Unplanned};
use crate::runs::Run;
use crate::{App, Result};

/// A status is too short for more. The comment and the change set's page list the rest.
const LISTED_ADDRESSES: usize = 3;

/// Empty until there is a plan with changes.
fn counts(runs: &[Run]) -> String {
    let plans: Vec<_> = runs
        .iter()
        .filter(|run| run.has_changes)
        .filter_map(|run| run.step(StepKind::Plan))
        .map(|it| it.counts)
        .collect();
    let [add, change, destroy] = plans
        .iter()
        .fold([0u64; 3], |[a, c, d], it| [a + u64::from(it.add), c + u64::from(it.change), d + u64::from(it.destroy)]);
    if plans.is_empty() { String::new() } else { format!("{add} to add, {change} to change, {destroy} to destroy") }
}

/// `waiting` is the number of workspaces in which a fork has no approval.
fn summary_of_runs(runs: &[Run], waiting: usize) -> Option<(State, String)> {
    let mut all: Vec<_> = runs.iter().map(standing).collect();
    all.extend(std::iter::repeat_n((State::Pending, "waiting for a member's approval"), waiting));
    let order = [State::Failure, State::Pending, State::Canceled, State::Success];
    all.sort_by_key(|(state, word)| (order.iter().position(|it| it == state), *word));
    let words = match &all[..] {
        [] => return None,
        [(_, word)] => word[..1].to_uppercase() + &word[1..],
        all => {
            Vec::from_iter(all.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0].1))).join(", ")
        }
    };
    let counts = counts(runs);
    Some((all[0].0, if counts.is_empty() { words } else { format!("{words}: {counts}") }))
}

/// It is a success only if no workspace that should have checked the commit has failed or was left out. See [`unplanned::phrases`] for
/// `most_addresses`.
pub(super) fn summary(runs: &[Run], waiting: usize, unplanned: &[Unplanned], most_addresses: usize) -> (State, String) {
    let (state, words) = summary_of_runs(runs, waiting).unzip();
    let phrases = Vec::from_iter(unplanned::phrases(unplanned, most_addresses).into_iter().chain(words));
    let has_failed = unplanned.iter().any(|it| it.state() == State::Failure);
    let state = if has_failed { State::Failure } else { state.unwrap_or(State::Success) };
    (state, if phrases.is_empty() { "No workspace is affected".into() } else { phrases.join(". ") })
}

pub(super) async fn send(app: &App, remote: &Remote, commit: &str, pull: Option<PullRequestId>) -> Result<()> {
    let (Some(api), repository) = (remote.api(app)?, &remote.repository) else { return Ok(()) };
    let set = change_sets::of_commit(app, repository.id, commit, pull).await?;
    let mut runs = change_sets::all_runs(app, set.as_ref()).await?;
    let mut unplanned = unplanned::load(app, set.as_ref()).await?;
    let pull = if let Some(id) = pull { Some(pulls::get(app, id).await?) } else { None };
    let is_empty = runs.is_empty() && unplanned.is_empty();
    let has_nothing_to_say = match &pull {
        // Closing it ends its plans, which must not turn the check of a merged commit red.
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
