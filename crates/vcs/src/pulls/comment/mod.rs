//! Writes and updates Furrow's single comment on a pull request.
//!
//! Invariant: the comment shows no sensitive value, and no other value unless an admin has turned values on, since
//! everyone who can read the repository can read it. Text that comes from the code or from the host goes in a code
//! fence, on lines that cannot close the fence.

mod changes;
mod checks;
mod text;

use furrow_automation::findings;
use furrow_git::hosts::{self, Api};
use furrow_model::ids::PullRequestId;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::tasks::RepositoryTask;
use furrow_platform::Result;
use furrow_platform::crypto::sha256;
use furrow_runs::Runs;
use furrow_runs::runs::Run;
use furrow_tenancy::sources::repositories::{ConnectedRepository, Repository};
use furrow_tenancy::workspaces;

use self::text::{BoundedText, one_line};
use super::{PullRequest, get, locks, plans};
use crate::change_sets::unplanned::{self, Reason, Unplanned};
use crate::change_sets::{self, Group, group, summary};
use crate::pacing::Report;
use crate::short;

const HEADING: &str = "### [Furrow](";
const MAX_CHANGES: usize = 200;
const MAX_UNPLANNED: usize = 20;
const MAX_NAMED_WORKSPACES: usize = 5;
/// How many plans of one comment are read for their values.
const MAX_PLANS_WITH_VALUES: usize = 30;
/// The least room for one plan's values, in bytes.
const MIN_ROOM_FOR_VALUES: usize = 2000;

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

/// Adds the changes of each group. Plans that are alike can differ in their values, so each one that shows values gets
/// a block of its own, unless it is the same as an earlier one.
async fn add_changes(
    app: &Runs,
    text: &mut BoundedText,
    groups: &[Group<&Run>],
    shows_values: impl Fn(&Run) -> bool,
) -> Result<()> {
    let has_details =
        |run: &&&Run| run.has_changes || run.status == RunStatus::Errored || run.spec.options.is_partial();
    let with_values = groups.iter().flat_map(|group| &group.runs).filter(has_details).filter(|run| shows_values(run));
    let mut left = with_values.count().min(MAX_PLANS_WITH_VALUES);
    for group in groups {
        let (mut blocks, mut plain) = (Vec::<(Vec<&Run>, Vec<String>)>::new(), Vec::new());
        for &run in group.runs.iter().filter(has_details) {
            if left == 0 || text.is_cut || !shows_values(run) {
                plain.push(run);
                continue;
            }
            let lines = changes::of_run(app, run, Some((text.room / left).max(MIN_ROOM_FOR_VALUES))).await?;
            left -= 1;
            match blocks.iter_mut().find(|block| block.1 == lines) {
                Some(block) => block.0.push(run),
                None => blocks.push((vec![run], lines)),
            }
        }
        for (runs, lines) in blocks {
            let names = Vec::from_iter(runs.iter().map(|run| format!("`{}`", run.workspace))).join(", ");
            text.add(&format!("\n{names}\n```diff\n"), lines, "```\n");
        }
        if let Some(run) = plain.first().filter(|_| !text.is_cut) {
            let title = if plain.len() > 1 { format!(", as one of {}", plain.len()) } else { String::new() };
            text.add(
                &format!("\n`{}`{title}\n```diff\n", run.workspace),
                changes::of_run(app, run, None).await?,
                "```\n",
            );
        }
    }
    Ok(())
}

/// Says what keeps the saved plans from applying and the pull request from merging, and which workspaces it has locked.
async fn add_waits(app: &Runs, text: &mut BoundedText, pull: &PullRequest, runs: &[Run]) -> Result<()> {
    let waiting = runs.iter().filter(|run| matches!(run.status, RunStatus::PlannedAndSaved | RunStatus::Confirmed));
    let reasons = waiting.flat_map(|run| run.obstacles.iter().map(|why| format!("! {}: {why}", run.workspace)));
    let note = pull.merge_note.iter().filter(|_| pull.is_open).map(|note| format!("! {note}"));
    text.add("\n**Waiting**\n```diff\n", reasons.take(MAX_UNPLANNED).chain(note).map(|line| one_line(&line)), "```\n");
    let (locked, mut names) = (locks::workspaces_of(app, pull.id).await?, Vec::new());
    for &id in locked.iter().take(MAX_NAMED_WORKSPACES) {
        names.push(format!("`{}`", workspaces::get(&mut *app.db.acquire().await?, id).await?.name));
    }
    names.sort();
    names.extend((locked.len() > names.len()).then(|| format!("{} more", locked.len() - names.len())));
    let (names, way_out) = (
        names.join(", "),
        match pull.is_open {
            true => "Other code waits there until this is merged, or until someone comments `furrow unlock`.",
            false => {
                "**It was closed without reaching their branch.** Reopen it, or unlock them in Furrow and start a run to undo it."
            }
        },
    );
    text.add("\n", (!locked.is_empty()).then(|| format!("This pull request has applied in {names}. {way_out}")), "");
    Ok(())
}

async fn write(
    app: &Runs,
    repository: &Repository,
    pull: &PullRequest,
    runs: &[Run],
    unplanned: &[Unplanned],
    limit: usize,
) -> Result<String> {
    let page = pull.page(app, repository);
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
        text.add(
            "\n",
            ["Comment `furrow apply` to apply before the merge, `furrow plan` to plan again, or `furrow help`."],
            "",
        );
    }
    if pull.is_open && runs.iter().any(|run| run.has_cause(plans::BEHIND)) {
        text.add("\n", ["**This branch is behind its target**, so a plan may undo what the merge would keep. Bring it up to date."], "");
    }
    if pull.is_open
        && runs.iter().any(|run| run.applies_after_merge && run.has_changes && run.merge_approvers.is_empty())
    {
        text.add("\n", [format!("[Approve the plans]({page}) to have them applied after the merge.")], "");
    }
    if pull.is_open && runs.iter().any(|run| run.spec.options.is_partial()) {
        text.add("\n", ["**A partial plan does not pass the check.** Comment `furrow plan` for a whole one."], "");
    }
    if pull.is_open && runs.iter().any(|run| run.lacks_variables) {
        text.add(
            "\n",
            ["A Terraform variable is withheld from pull requests, so the plan after the merge may differ."],
            "",
        );
    }
    text.add("\n", pull.answer.lines().take(50), "");
    add_waits(app, &mut text, pull, runs).await?;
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
    text.add("\n**Downstream**\n```diff\n", checks::downstream(app, runs).await?, "```\n");
    text.add("\n**Policies**\n```diff\n", checks::policies(app, runs).await?, "```\n");
    text.add("\n**Run tasks**\n```diff\n", checks::run_tasks(app, runs).await?, "```\n");
    let cost = |run: &Run| run.cost_estimate.as_ref().map(|cost| format!("- `{}`: {}", run.workspace, cost.summary()));
    text.add("\n**Cost**\n", runs.iter().filter_map(cost), "");
    let found = findings::headlines(app, &Vec::from_iter(runs.iter().map(|run| run.workspace_id.uuid()))).await?;
    text.add("\n**Findings**\n```diff\n", found.iter().map(|line| one_line(&format!("! {line}"))), "```\n");
    let shows_values = |run: &Run| repository.comment_values || run.shows_values_in_comments;
    if runs.iter().any(|run| run.has_changes && !shows_values(run)) {
        let settings = app.url(&format!("/app/{}/repositories/{}", repository.organization, repository.id));
        let how =
            format!("An admin can turn them on in a workspace's settings, or for [the whole repository]({settings}).");
        text.add("\n", [format!("Values are left out, since comments are mailed out. {how}")], "");
    }
    add_changes(app, &mut text, &groups, shows_values).await?;
    Ok(text.finish())
}

pub async fn send(app: &Runs, remote: &ConnectedRepository, id: PullRequestId) -> Result<()> {
    let (Some(api), pull) = (remote.api(app).await?, get(app, id).await?) else { return Ok(()) };
    let runs = pull.runs(app).await?;
    let set = change_sets::of_commit(app, pull.repository_id, &pull.head, Some(id)).await?;
    let unplanned = unplanned::load(app, set.as_ref()).await?;
    let has_news = !runs.is_empty() || pull.needs_approval() || pull.is_open && !unplanned.is_empty();
    if !has_news && pull.answer.is_empty() && pull.comment_id.is_none() {
        return Ok(());
    }
    let text = write(app, &remote.repository, &pull, &runs, &unplanned, api.comment_limit()).await?;
    // A new commit and a new answer are shown at once. Only the progress of runs can wait.
    let is_under_way = runs.iter().any(|run| run.status.is_making_plan() || run.status == RunStatus::Applying);
    let stage = is_under_way.then(|| hex::encode(sha256(&format!("{} {}", pull.head, pull.answer))));
    let report = Report {
        subject: format!("comment {id}"),
        content: &text,
        stage,
        task: RepositoryTask::SendComment { pull: id },
    };
    report.send(app, remote, post(app, &remote.repository, &*api, &pull, &text)).await
}

/// Edits Furrow's comment, or adds it if the pull request has none.
async fn post(app: &Runs, repository: &Repository, api: &dyn Api, pull: &PullRequest, text: &str) -> Result<()> {
    let (id, name, page) = (pull.id, &repository.name, pull.page(app, repository));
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
        Some(comment) => api.edit_comment(name, pull.number, &comment, text).await.map(|()| comment),
        None => Err(hosts::Error::NotFound),
    };
    let comment = match edited {
        Err(hosts::Error::NotFound) => {
            sqlx::query!("UPDATE pull_requests SET comment_id = NULL WHERE id = $1", id.uuid())
                .execute(&app.db)
                .await?;
            api.add_comment(name, pull.number, text).await?
        }
        edited => edited?,
    };
    sqlx::query!("UPDATE pull_requests SET comment_id = $2 WHERE id = $1", id.uuid(), comment).execute(&app.db).await?;
    Ok(())
}
