//! The one status that a commit gets, whatever the number of its runs.

use furrow_model::ids::PullRequestId;
use furrow_model::lifecycle::StepKind;
use furrow_vcs::hosts::{State, Status};

use super::change_sets::{self, standing};
use super::pulls;
use super::repositories::Remote;
use crate::runs::Run;
use crate::{App, Result};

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
pub(super) fn summary(runs: &[Run], waiting: usize) -> (State, String) {
    let mut all: Vec<_> = runs.iter().map(standing).collect();
    all.extend(std::iter::repeat_n((State::Pending, "waiting for a member's approval"), waiting));
    let order = [State::Failure, State::Pending, State::Canceled, State::Success];
    all.sort_by_key(|(state, word)| (order.iter().position(|it| it == state), *word));
    let words = match &all[..] {
        [] => return (State::Success, "No workspace is affected".into()),
        [(_, word)] => word[..1].to_uppercase() + &word[1..],
        all => {
            Vec::from_iter(all.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0].1))).join(", ")
        }
    };
    let counts = counts(runs);
    (all[0].0, if counts.is_empty() { words } else { format!("{words}: {counts}") })
}

pub(super) async fn send(app: &App, remote: &Remote, commit: &str, pull: Option<PullRequestId>) -> Result<()> {
    let (Some(api), repository) = (remote.api(app)?, &remote.repository) else { return Ok(()) };
    let set = change_sets::of_commit(app, repository.id, commit, pull).await?;
    let runs = change_sets::all_runs(app, set.as_ref()).await?;
    let pull = if let Some(id) = pull { Some(pulls::get(app, id).await?) } else { None };
    // Closing it ends its plans, which must not turn the check of a merged commit red.
    if pull.as_ref().map_or(runs.is_empty(), |pull| !pull.is_open && !runs.iter().any(Run::has_consent)) {
        return Ok(());
    }
    let waiting = pull.iter().filter(|pull| pull.head == commit).map(|pull| pull.waiting.len()).sum();
    let (state, description) = summary(&runs, waiting);
    let url = match (&runs[..], &pull, set) {
        ([run], ..) if waiting == 0 => run.url(app),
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
