//! Runs the commands in a pull request's comments.

use chrono::TimeDelta;
use furrow_git::hosts::{Api, Comment};
use furrow_model::RunOptions;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::tasks::RepositoryTask;
use furrow_model::vcs::comment_commands::Command;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Decision, Run};
use furrow_tenancy::access::{Action, Actor};
use furrow_tenancy::sources::connections::Connection;
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::repository_tasks;
use furrow_tenancy::workspaces;

use super::plans::{self, Asked};
use super::{PullRequest, fetch_head, get, locks, was_ready_by};
use crate::deliveries::DeliveryResult;
use crate::{links, tracking};

const HELP: &str = "\n
| Comment | What it does |
|---|---|
| `furrow plan` | Plans again. It takes `-target=ADDRESS`, `-replace=ADDRESS` and `-exclude=ADDRESS` |
| `furrow apply` | Applies the plans that are shown here, before the merge |
| `furrow discard` | Discards or cancels the plans |
| `furrow unlock` | Lets other code apply again where this pull request has applied |

Add the names of workspaces to choose only those. All but a plain `furrow plan` take a linked account.";

/// One command, with all that is needed to run it.
struct Request<'a> {
    app: &'a Runs,
    remote: &'a ConnectedRepository,
    connection: &'a Connection,
    pull: PullRequest,
    comment: &'a Comment,
}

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
    if !comments.is_empty() && tracking::has_only_shadows(app, remote.repository.id).await? {
        return Ok(());
    }
    for comment in &comments {
        let Some(command) = Command::parse(&comment.text) else { continue };
        let answer =
            Request { app, remote, connection, pull: get(app, pull.id).await?, comment }.run(command, result).await?;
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
        // The reaction comes last, because on GitLab it makes the comment look edited. The answer does not depend on it.
        remote.wait_to_write(app).await?;
        _ = api.react(&remote.repository.name, pull.number, &comment.id).await;
    }
    Ok(())
}

/// Words the outcome of a command in one workspace, as an item of a list.
fn item(workspace: &str, outcome: Result<&str>, verb: &str) -> Result<String> {
    let words = match outcome {
        Ok(words) => words.to_owned(),
        Err(Error::Forbidden(_) | Error::NotFound(_)) => format!("You may not {verb} here."),
        Err(Error::Conflict(why)) => why.replace("Start a new run.", "Comment `furrow plan`."),
        Err(error) => return Err(error),
    };
    Ok(format!("\n- `{workspace}`: {words}"))
}

impl Request<'_> {
    async fn run(&self, command: Command, result: &mut DeliveryResult) -> Result<String> {
        let Self { app, connection, comment, .. } = *self;
        let page = app.url(&format!("/app/{}/connections/{}", connection.organization, connection.id));
        Ok(match (command, links::user_of(app, connection.id, &comment.author.id).await?) {
            _ if comment.is_edited => {
                "An edited comment is no command, nor on GitLab one that has a reaction. Write a new one.".into()
            }
            (Command::Unclear(why), _) => why.into(),
            (Command::Help, _) => format!("{HELP} [Link yours]({page})."),
            (Command::Link(code), _) if links::prove(app, connection, &comment.author, &code).await? => {
                "Your account is linked.".into()
            }
            (Command::Link(_), _) => {
                "That code is not for this account, or it has expired. Get a new one in Furrow.".into()
            }
            // Anyone may ask for a plain plan, since it runs only code that could be planned anyway.
            (Command::Plan(names, options), _) if *options == RunOptions::default() => {
                self.plan(Asked { names, options: *options, allowed: None }, result).await?
            }
            (_, None) => format!("Nothing was done. [Link your account]({page}) first."),
            (Command::Plan(names, options), Some(user)) => self.plan_with_flags(&user, names, *options, result).await?,
            (Command::Apply(names), Some(user)) => self.apply(&user, &names).await?,
            (Command::Discard(names), Some(user)) => self.discard(&user, &names).await?,
            (Command::Unlock(names), Some(user)) => self.unlock(&user, &names).await?,
        })
    }

    async fn plan(&self, asked: Asked, result: &mut DeliveryResult) -> Result<String> {
        let Self { app, remote, ref pull, .. } = *self;
        let mirror = remote.route()?.fetched(app).await?;
        fetch_head(app, remote, &mirror, pull).await?;
        let outcomes = Box::pin(plans::start(app, remote, mirror, pull, Some(&asked))).await?;
        let refusal =
            outcomes.iter().find(|it| it.reason.starts_with(plans::REFUSED)).map(|it| format!(" {}", it.reason));
        // A plain plan counts the earlier outcomes too, because the same sync may have just found the commit and planned it.
        let earlier = if asked.allowed.is_some() { result.outcomes.len() } else { 0 };
        result.outcomes.extend(outcomes);
        let started = match result.outcomes[earlier..].iter().filter(|outcome| outcome.run.is_some()).count() {
            0 if refusal.is_some() => "No plan was started.".into(),
            0 => "No plan was started. Check any names. The repository's deliveries in Furrow say why a workspace was skipped.".into(),
            1 => "One plan was started.".into(),
            count => format!("{count} plans were started."),
        };
        Ok(started + &refusal.unwrap_or_default())
    }

    async fn plan_with_flags(
        &self,
        user: &Actor,
        names: Vec<String>,
        options: RunOptions,
        result: &mut DeliveryResult,
    ) -> Result<String> {
        let Self { app, ref pull, .. } = *self;
        let mut following = tracking::load(app, pull.repository_id).await?;
        following.retain(|it| names.is_empty() || names.contains(&it.name.to_lowercase()));
        let seen = workspaces::find_all(app, user, &Vec::from_iter(following.iter().map(|it| it.id))).await?;
        let allowed = Vec::from_iter(seen.iter().filter(|it| it.allows(Action::Plan)).map(|it| it.id));
        if allowed.is_empty() {
            return Ok(
                "No plan was started. Flags take the right to start runs in the workspace. Check any names.".into()
            );
        }
        let details = serde_json::json!({"target-addrs": options.targets, "replace-addrs": options.replace, "exclude-addrs": options.exclude});
        let entry = user
            .audit("pull-request.plan")
            .within(furrow_platform::scope::Scope::organization(self.connection.organization_id));
        entry.on(pull.id, &pull.url).with(details).record_alone(app).await?;
        self.plan(Asked { names, options, allowed: Some((user.username.clone(), allowed)) }, result).await
    }

    /// Returns the head's runs in the named workspaces, or else what to answer.
    async fn named_runs(&self, names: &[String]) -> Result<Result<Vec<Run>, &'static str>> {
        let mut runs = self.pull.runs(self.app).await?;
        let is_named = |name: &String| runs.iter().any(|run| run.workspace.eq_ignore_ascii_case(name));
        if runs.is_empty() {
            return Ok(Err("Nothing was done. There is no plan."));
        } else if !names.iter().all(is_named) {
            return Ok(Err("Nothing was done. There is no plan in a workspace of that name."));
        }
        runs.retain(|run| names.is_empty() || names.contains(&run.workspace.to_lowercase()));
        Ok(Ok(runs))
    }

    async fn decide(&self, user: &Actor, run: &Run, decision: Decision) -> Result<()> {
        Box::pin(runs::decide(self.app, &runs::find(self.app, user, run.id).await?, decision, "")).await
    }

    /// Confirms only the saved plans that were ready when the comment was written.
    async fn apply(&self, user: &Actor, names: &[String]) -> Result<String> {
        let (runs, mut answer) = match self.named_runs(names).await? {
            Ok(runs) => (runs, String::from("\n")),
            Err(why) => return Ok(why.into()),
        };
        for run in runs {
            let outcome = match why_not_applicable(&run, self.comment) {
                Some(why) => Ok(why),
                None => self
                    .decide(user, &run, Decision::Confirm)
                    .await
                    .map(|()| "Confirmed. It applies once nothing else is awaited."),
            };
            answer += &item(&run.workspace, outcome, "apply")?;
        }
        Ok(answer)
    }

    async fn discard(&self, user: &Actor, names: &[String]) -> Result<String> {
        let (runs, mut answer) = match self.named_runs(names).await? {
            Ok(runs) => (runs, String::from("\n")),
            Err(why) => return Ok(why.into()),
        };
        for run in runs {
            let outcome = match run.status {
                status if status.is_final() => Ok("Its run has ended already."),
                RunStatus::Applying => Ok("It is applying. To stop that, cancel it on the run's page."),
                status if status.is_discardable() => {
                    self.decide(user, &run, Decision::Discard).await.map(|()| "Discarded.")
                }
                _ => self.decide(user, &run, Decision::Cancel).await.map(|()| "Canceled."),
            };
            answer += &item(&run.workspace, outcome, "discard")?;
        }
        Ok(answer)
    }

    async fn unlock(&self, user: &Actor, names: &[String]) -> Result<String> {
        let (app, mut locked) = (self.app, Vec::new());
        for id in locks::workspaces_of(app, self.pull.id).await? {
            locked.push((workspaces::get(&mut *app.db.acquire().await?, id).await?.name, id));
        }
        locked.retain(|(name, _)| names.is_empty() || names.contains(&name.to_lowercase()));
        locked.sort_by_key(|(name, _)| name.to_lowercase());
        if locked.is_empty() || names.iter().any(|name| locked.iter().all(|it| !it.0.eq_ignore_ascii_case(name))) {
            return Ok(format!(
                "Nothing was done. This pull request has no lock{}.",
                if names.is_empty() { "" } else { " on a workspace of that name" }
            ));
        }
        let mut answer = String::from("\n");
        for (name, id) in locked {
            let released =
                async { locks::release(app, &workspaces::find(app, user, id).await?, Some(self.pull.number)).await };
            let outcome = released
                .await
                .map(|()| "Unlocked. The next run of other code there undoes what this pull request has applied.");
            answer += &item(&name, outcome, "unlock")?;
        }
        Ok(answer)
    }
}

/// Returns why the comment cannot apply this run, if it cannot.
fn why_not_applicable(run: &Run, comment: &Comment) -> Option<&'static str> {
    let was_ready =
        run.timestamps.get(run.status.as_str()).is_none_or(|&ready| was_ready_by(ready, comment.created_at));
    match run.status {
        RunStatus::PlannedAndFinished if !run.has_changes => Some("There is nothing to apply."),
        _ if !run.may_precede_merge => Some("The workspace does not allow applying before the merge."),
        _ if run.lacks_variables => {
            Some("This plan cannot be applied, since a Terraform variable is withheld from pull requests.")
        }
        _ if run.has_cause(plans::BEHIND) => {
            Some("This plan cannot be applied, since the branch is behind its target. Update it.")
        }
        _ if run.has_cause(plans::DOWNSTREAM) => {
            Some("This plan cannot be applied, since a workspace that it depends on changes too.")
        }
        _ if run.plan_only => Some("This plan was not saved. Comment `furrow plan`."),
        RunStatus::PlannedAndSaved if was_ready => None,
        status if status.is_making_plan() || matches!(status, RunStatus::Pending | RunStatus::PlannedAndSaved) => {
            Some("The plan was not ready when you commented. Read it, then comment again.")
        }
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
