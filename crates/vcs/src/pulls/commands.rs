//! Runs the commands in a pull request's comments.

use chrono::TimeDelta;
use furrow_git::hosts::{Api, Comment};
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::tasks::RepositoryTask;
use furrow_model::vcs::comment_commands::Command;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Decision, Run};
use furrow_tenancy::sources::connections::Connection;
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::repository_tasks;

use super::{PullRequest, fetch_head, get, plans};
use crate::deliveries::DeliveryResult;
use crate::links;

const USAGE: &str = "That is no command. Write `furrow plan` or `furrow apply`, with or without names of workspaces.";

/// Runs and answers each new command once. An edited comment is refused, since someone other than its author may have
/// edited it.
pub(crate) async fn answer_all(
    app: &Runs,
    remote: &ConnectedRepository,
    api: &dyn Api,
    pull: &PullRequest,
    result: &mut DeliveryResult,
) -> Result<()> {
    let Some(connection) = &remote.connection else { return Ok(()) };
    let mut comments = api.comments(&remote.repository.name, pull.number).await?;
    let followed_since = remote.repository.created_at - TimeDelta::minutes(1);
    comments.retain(|it| {
        !pull.answered_comments.contains(&it.id) && it.created_at > followed_since && !it.author.id.is_empty()
    });
    comments.sort_by_key(|comment| comment.created_at);
    for comment in comments {
        let Some(command) = Command::parse(&comment.text) else { continue };
        let answer = match command {
            _ if comment.is_edited => {
                "An edited comment is no command, nor on GitLab one that has a reaction. Write a new one.".into()
            }
            Command::Unclear => USAGE.into(),
            Command::Link(code) if links::prove(app, connection, &comment.author, &code).await? => {
                "Your account is linked.".into()
            }
            Command::Link(_) => "That code is not for this account, or it has expired. Get a new one in Furrow.".into(),
            Command::Plan(names) => plan(app, remote, &get(app, pull.id).await?, &names, result).await?,
            Command::Apply(names) => apply(app, connection, pull, &comment, &names).await?,
        };
        let login: String = comment.author.login.chars().filter(|&c| c != '`' && !c.is_control()).take(80).collect();
        result.notes.push(format!("A command by {login} was answered in the comment."));
        let mut tx = app.db.begin().await?;
        sqlx::query!(
            "UPDATE pull_requests SET answered_comments = array_append(answered_comments, $2), answer = $3 WHERE id = $1",
            pull.id.uuid(),
            comment.id,
            format!("To `{login}` at {}: {answer}", comment.created_at.format("%H:%M UTC")),
        )
        .execute(&mut *tx)
        .await?;
        repository_tasks::queue(&mut tx, pull.repository_id, RepositoryTask::SendComment { pull: pull.id }).await?;
        tx.commit().await?;
    }
    Ok(())
}

/// Runs `furrow plan`. Anyone may use it, since it plans only code that could be planned anyway.
async fn plan(
    app: &Runs,
    remote: &ConnectedRepository,
    pull: &PullRequest,
    names: &[String],
    result: &mut DeliveryResult,
) -> Result<String> {
    let mirror = remote.route()?.fetched(app).await?;
    fetch_head(app, remote, &mirror, pull).await?;
    let outcomes = plans::start(app, remote, mirror, pull, Some(names)).await?;
    // Count the earlier outcomes too, because the same sync may have just found the commit and planned it.
    result.outcomes.extend(outcomes);
    Ok(match result.outcomes.iter().filter(|outcome| outcome.run.is_some()).count() {
        0 => "No plan was started. Check any names. The repository's deliveries in Furrow say why a workspace was skipped.".into(),
        1 => "One plan was started.".into(),
        count => format!("{count} plans were started."),
    })
}

/// Runs `furrow apply`. It confirms only saved plans that were ready when the comment was written.
async fn apply(
    app: &Runs,
    connection: &Connection,
    pull: &PullRequest,
    comment: &Comment,
    names: &[String],
) -> Result<String> {
    let Some(actor) = links::user_of(app, connection.id, &comment.author.id).await? else {
        let page = app.url(&format!("/app/{}/connections/{}", connection.organization, connection.id));
        return Ok(format!("Nothing was applied. [Link your account]({page}) first."));
    };
    let mut runs = pull.runs(app).await?;
    let is_named = |name: &String| runs.iter().any(|run| run.workspace.eq_ignore_ascii_case(name));
    if runs.is_empty() || !names.iter().all(is_named) {
        return Ok(format!(
            "Nothing was applied. There is no plan{}.",
            if runs.is_empty() { "" } else { " in a workspace of that name" }
        ));
    }
    runs.retain(|run| names.is_empty() || names.contains(&run.workspace.to_lowercase()));
    let mut answer = String::new();
    for run in runs {
        let confirm = async { runs::decide(app, &runs::find(app, &actor, run.id).await?, Decision::Confirm, "").await };
        let words = match why_not_applicable(&run, comment) {
            Some(why) => why.to_owned(),
            None => match confirm.await {
                Ok(()) => "Confirmed.".into(),
                Err(Error::Forbidden(_) | Error::NotFound(_)) => "You may not apply here.".into(),
                Err(Error::Conflict(why)) => why.replace("Start a new run.", "Comment `furrow plan`."),
                Err(error) => return Err(error),
            },
        };
        answer += &format!("\n- `{}`: {words}", run.workspace);
    }
    Ok(format!("\n{answer}"))
}

/// Returns why the comment cannot apply this run, if it cannot.
fn why_not_applicable(run: &Run, comment: &Comment) -> Option<&'static str> {
    // Allow one second, because some hosts give a comment's time in whole seconds.
    let is_newer = |planned| planned > comment.created_at + TimeDelta::seconds(1);
    match run.status {
        RunStatus::PlannedAndFinished if !run.has_changes => Some("There is nothing to apply."),
        _ if !run.may_precede_merge => Some("The workspace does not allow applying before the merge."),
        _ if run.plan_only => Some(
            "This plan cannot be applied: the branch is behind, or a workspace that it depends on changes too. Else comment `furrow plan`.",
        ),
        RunStatus::PlannedAndSaved if !run.timestamps.get(run.status.as_str()).copied().is_some_and(is_newer) => None,
        RunStatus::Pending
        | RunStatus::PrePlanRunning
        | RunStatus::PostPlanRunning
        | RunStatus::PlanQueued
        | RunStatus::Planning
        | RunStatus::PolicyChecking
        | RunStatus::PlannedAndSaved => Some("The plan was not ready when you commented. Read it, then comment again."),
        RunStatus::PolicyOverride => {
            Some("A policy has failed. Once that is overridden on the run's page, comment again.")
        }
        RunStatus::PostPlanAwaitingDecision => {
            Some("A run task has failed. Once that is overridden on the run's page, comment again.")
        }
        RunStatus::Confirmed
        | RunStatus::PreApplyRunning
        | RunStatus::ApplyQueued
        | RunStatus::Applying
        | RunStatus::Applied => Some("It was confirmed already."),
        _ => Some("The plan has failed or is out of date. Comment `furrow plan`."),
    }
}
