//! Writes and updates Furrow's single comment on a pull request.
//!
//! Invariant: the comment shows no attribute value, sensitive or not, since everyone who can read the repository can
//! read it. Text that comes from the code goes in a code fence, on lines that cannot close the fence.

use std::collections::{BTreeMap, BTreeSet};

use furrow_automation::findings;
use furrow_automation::policies::checks;
use furrow_automation::run_tasks::stages;
use furrow_git::hosts;
use furrow_model::automation::policies::{Answer, CheckStatus, Level};
use furrow_model::diff::Sign;
use furrow_model::ids::PullRequestId;
use furrow_model::plan::review::{Action, Change, Section};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::tasks;
use furrow_platform::Result;
use furrow_platform::crypto::sha256;
use furrow_runs::Runs;
use furrow_runs::runs::{self, Run};
use furrow_tenancy::sources::repositories::ConnectedRepository;

use super::{PullRequest, get};
use crate::change_sets::unplanned::{self, Reason, Unplanned};
use crate::change_sets::{self, Group, group, summary};
use crate::short;

const HEADING: &str = "### [Furrow](";
const MAX_CHANGES: usize = 200;
const MAX_UNPLANNED: usize = 20;
const MAX_NAMED_WORKSPACES: usize = 5;
const TRUNCATION_NOTE: &str = "\nThere is more than fits here. Furrow has all of it.\n";

fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(300).collect()
}

fn line(change: &Change) -> String {
    let sign = match change.action {
        Action::Create | Action::Import => '+',
        Action::Destroy | Action::Replace => '-',
        _ => '!',
    };
    // Show only top-level attribute names. A deeper path can contain a map key, which is a value too.
    let changed = change.rows.iter().filter(|row| row.sign != Sign::Same);
    let mut names: Vec<_> =
        changed.filter_map(|row| row.path.split(['.', '[']).next()).filter(|name| !name.is_empty()).collect();
    names.sort();
    names.dedup();
    one_line(&match change.section {
        Section::Outputs => format!("{sign} {} output {}", change.action, change.address),
        _ if matches!(change.action, Action::Update | Action::Replace) && !names.is_empty() => {
            format!("{sign} {} {} ({})", change.action, change.address, names.join(", "))
        }
        _ => format!("{sign} {} {}", change.action, change.address),
    })
}

async fn details(app: &Runs, run: &Run) -> Result<Vec<String>> {
    let problem = run.problem.iter().filter(|_| run.status == RunStatus::Errored);
    // Show only the file and line of an error, because the engine's message can contain values.
    let place = |detail: &str| {
        let line =
            detail.lines().find_map(|line| line.trim().strip_prefix("on ").filter(|rest| rest.contains(" line ")));
        line.and_then(|line| line.split([',', ':']).next()).map(|place| format!(", on {place}")).unwrap_or_default()
    };
    let mut lines: Vec<_> =
        problem.map(|problem| one_line(&format!("! {}{}", problem.summary, place(&problem.detail)))).collect();
    if run.has_changes
        && let Some(review) = runs::excerpt(app, run.id, &Default::default(), 0..MAX_CHANGES).await?
    {
        lines.extend(review.changes.iter().filter(|change| change.section != Section::Drift).map(line));
        lines.extend((review.total > MAX_CHANGES).then(|| format!("! and {} more", review.total - MAX_CHANGES)));
    }
    Ok(lines)
}

/// Returns a line for each policy that did not pass in some workspace. Policy messages are left out, because they can
/// quote the plan.
async fn policies(app: &Runs, runs: &[Run]) -> Result<Vec<String>> {
    let (mut failed, mut passed) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
    for run in runs {
        let Some(check) = checks::load(app, run).await? else { continue };
        for it in check.evaluations {
            let name = format!("{}/{}", it.set, it.policy);
            let is_overridden = it.level == Level::SoftMandatory && check.status == CheckStatus::Overridden;
            let (sign, what) = match it.answer {
                Answer::Passed => {
                    passed.insert(name);
                    continue;
                }
                Answer::Errored => ('-', "could not be evaluated"),
                Answer::Failed if is_overridden => ('!', "was overridden"),
                Answer::Failed => (if it.level == Level::Advisory { '!' } else { '-' }, "failed"),
            };
            failed
                .entry((name.clone(), format!("{sign} {name} ({}) {what}", it.level)))
                .or_default()
                .push(&run.workspace);
        }
    }
    passed.retain(|name| !failed.keys().any(|it| it.0 == *name));
    let lines = failed.iter().map(|((_, what), places)| one_line(&format!("{what} in {}", places.join(", "))));
    Ok(lines.chain((!passed.is_empty()).then(|| format!("+ {} passed", passed.len()))).collect())
}

/// Returns a line for each run task that did not pass in some workspace. Its message can quote the plan, and is left out.
async fn run_tasks(app: &Runs, runs: &[Run]) -> Result<Vec<String>> {
    let mut failed = BTreeMap::<_, BTreeSet<&str>>::new();
    for run in runs {
        for stage in stages::load_for(app, run).await? {
            for it in &stage.results {
                let sign = if it.level == tasks::Level::Advisory || stage.overridden_by.is_some() { '!' } else { '-' };
                let what = match it.status {
                    tasks::Status::Failed | tasks::Status::Errored if stage.overridden_by.is_some() => "was overridden",
                    tasks::Status::Failed => "failed",
                    tasks::Status::Errored => "gave no verdict",
                    _ => continue,
                };
                failed
                    .entry(format!("{sign} {} ({}) {what}", it.task_name, it.level))
                    .or_default()
                    .insert(&run.workspace);
            }
        }
    }
    Ok(failed
        .into_iter()
        .map(|(what, places)| one_line(&format!("{what} in {}", Vec::from_iter(places).join(", "))))
        .collect())
}

/// Builds a text up to a size limit, and drops everything from the first line that does not fit.
struct BoundedText {
    text: String,
    room: usize,
    is_cut: bool,
}

impl BoundedText {
    fn new(limit: usize) -> Self {
        Self { text: String::new(), room: limit - TRUNCATION_NOTE.len(), is_cut: false }
    }

    /// Adds `before`, as many of the lines as fit, and `after`. Adds nothing if none fits.
    fn add(&mut self, before: &str, lines: impl IntoIterator<Item: AsRef<str>>, after: &str) {
        let mut body = String::new();
        for line in lines {
            self.is_cut |= before.len() + body.len() + line.as_ref().len() + 1 + after.len() > self.room;
            if self.is_cut {
                break;
            }
            body.extend([line.as_ref(), "\n"]);
        }
        if !body.is_empty() {
            self.room -= before.len() + body.len() + after.len();
            self.text.extend([before, &body, after]);
        }
    }

    fn finish(self) -> String {
        self.text + if self.is_cut { TRUNCATION_NOTE } else { "" }
    }
}

fn row(app: &Runs, Group { runs, status_label, plan_summary, .. }: &Group<&Run>) -> String {
    let names = Vec::from_iter(
        runs.iter().take(MAX_NAMED_WORKSPACES).map(|run| format!("[`{}`]({})", run.workspace, run.url(app))),
    )
    .join(", ");
    let names = if runs.len() > MAX_NAMED_WORKSPACES {
        format!("**{}**: {names} and {} more", runs.len(), runs.len() - MAX_NAMED_WORKSPACES)
    } else {
        names
    };
    let plan = plan_summary.as_ref().map(|plan_summary| {
        format!("`{}`", one_line(&plan_summary.without_keys().to_string()).replace(['`', '|'], " "))
    });
    format!("| {names} | {status_label} | {} |", plan.unwrap_or_default())
}

async fn write(
    app: &Runs,
    pull: &PullRequest,
    page: &str,
    runs: &[Run],
    unplanned: &[Unplanned],
    limit: usize,
) -> Result<String> {
    let (mut text, (_, summary)) = (BoundedText::new(limit), summary::summary(runs, pull.waiting.len(), unplanned, 0));
    text.add("", [format!("{HEADING}{page}) at {}: {summary}", short(&pull.head))], "");
    if pull.needs_approval() {
        text.add(
            "\n",
            [format!("This comes from a fork. A member must [approve this commit]({page}) before it is planned.")],
            "",
        );
    }
    if runs.iter().any(|run| run.status == RunStatus::PlannedAndSaved && !run.has_consent()) {
        text.add("\n", ["Comment `furrow apply` to apply before the merge, or `furrow plan` to plan again."], "");
    }
    if pull.is_open
        && runs.iter().any(|run| run.cause.as_ref().is_some_and(|cause| cause.ends_with(super::plans::BEHIND)))
    {
        text.add("\n", ["**This branch is behind its target**, so a plan may undo what the merge would keep. Bring it up to date."], "");
    }
    if pull.is_open
        && runs.iter().any(|run| run.applies_after_merge && run.has_changes && run.merge_approvers.is_empty())
    {
        text.add("\n", [format!("[Approve the plans]({page}) to have them applied after the merge.")], "");
    }
    text.add("\n", pull.answer.lines().take(50), "");
    let explained = |it: &Unplanned| format!("- `{}`: {}", it.workspace, it.reason.explanation());
    let more = (unplanned.len() > MAX_UNPLANNED).then(|| format!("- And {} more.", unplanned.len() - MAX_UNPLANNED));
    text.add("\n**Not planned**\n", unplanned.iter().take(MAX_UNPLANNED).map(explained).chain(more), "");
    for it in unplanned.iter().filter(|it| it.reason == Reason::FolderGone) {
        let lines = it.addresses.iter().take(MAX_CHANGES).map(|address| one_line(&format!("! {address}")));
        let more =
            (it.addresses.len() > MAX_CHANGES).then(|| format!("! and {} more", it.addresses.len() - MAX_CHANGES));
        text.add(
            &format!("\n`{}` would leave {} behind\n```diff\n", it.workspace, it.left_behind()),
            lines.chain(more),
            "```\n",
        );
    }
    let groups = group(runs.iter().collect(), |run| run);
    text.add("\n| Workspaces | Run | Plan |\n|---|---|---|\n", groups.iter().map(|group| row(app, group)), "");
    text.add("\n**Policies**\n```diff\n", policies(app, runs).await?, "```\n");
    text.add("\n**Run tasks**\n```diff\n", run_tasks(app, runs).await?, "```\n");
    let cost = |run: &Run| run.cost_estimate.as_ref().map(|cost| format!("- `{}`: {}", run.workspace, cost.summary()));
    text.add("\n**Cost**\n", runs.iter().filter_map(cost), "");
    let found = findings::headlines(app, &Vec::from_iter(runs.iter().map(|run| run.workspace_id.uuid()))).await?;
    text.add("\n**Findings**\n```diff\n", found.iter().map(|line| one_line(&format!("! {line}"))), "```\n");
    for Group { runs, .. } in &groups {
        let title = if runs.len() > 1 { format!(", as one of {}", runs.len()) } else { String::new() };
        if !text.is_cut {
            text.add(&format!("\n`{}`{title}\n```diff\n", runs[0].workspace), details(app, runs[0]).await?, "```\n");
        }
    }
    Ok(text.finish())
}

pub async fn send(app: &Runs, remote: &ConnectedRepository, id: PullRequestId) -> Result<()> {
    let (Some(api), pull) = (remote.api(app)?, get(app, id).await?) else { return Ok(()) };
    let (name, page) = (&remote.repository.name, pull.page(app, &remote.repository));
    let runs = pull.runs(app).await?;
    let set = change_sets::of_commit(app, pull.repository_id, &pull.head, Some(id)).await?;
    let unplanned = unplanned::load(app, set.as_ref()).await?;
    let has_news = !runs.is_empty() || pull.needs_approval() || pull.is_open && !unplanned.is_empty();
    if !has_news && pull.answer.is_empty() && pull.comment_id.is_none() {
        return Ok(());
    }
    let text = write(app, &pull, &page, &runs, &unplanned, api.comment_limit()).await?;
    if pull.comment_sha256 == Some(sha256(&text)) {
        return Ok(());
    }
    let mut comment = pull.comment_id.clone();
    if comment.is_none() {
        // An earlier attempt may have posted the comment and failed before saving its id. The oldest comment that links
        // to the page is ours, because nobody on the host knew that address before.
        let ours = api
            .comments(name, pull.number)
            .await?
            .into_iter()
            .filter(|it| it.text.starts_with(&format!("{HEADING}{page})")));
        comment = ours.min_by_key(|it| it.created_at).map(|it| it.id);
    }
    let edited = match comment {
        Some(comment) => api.edit_comment(name, pull.number, &comment, &text).await.map(|()| comment),
        None => Err(hosts::Error::NotFound),
    };
    let comment = match edited {
        Err(hosts::Error::NotFound) => {
            sqlx::query!("UPDATE pull_requests SET comment_id = NULL WHERE id = $1", id.uuid())
                .execute(&app.db)
                .await?;
            api.add_comment(name, pull.number, &text).await?
        }
        edited => edited?,
    };
    sqlx::query!(
        "UPDATE pull_requests SET comment_id = $2, comment_sha256 = $3 WHERE id = $1",
        id.uuid(),
        comment,
        sha256(&text)
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_comment_fits_and_no_text_leaves_its_fence(
            blocks in prop::collection::vec(prop::collection::vec("(```|\n|\r|/merge|é| ){0,9}", 0..9), 0..5),
            limit in 60..400usize,
        ) {
            let mut text = BoundedText::new(limit);
            for lines in &blocks {
                text.add("```diff\n", lines.iter().map(|it| one_line(&format!("! {it}"))), "```\n");
            }
            let (is_cut, text) = (text.is_cut, text.finish());
            prop_assert!(text.len() <= limit);
            prop_assert_eq!(is_cut, text.lines().filter(|it| it.starts_with('!')).count() < blocks.concat().len());
            let fences: Vec<_> = text.split(['\n', '\r']).filter(|it| it.trim_start().starts_with("```")).collect();
            prop_assert!(fences.chunks(2).all(|pair| pair == ["```diff", "```"]));
        }
    }
}
