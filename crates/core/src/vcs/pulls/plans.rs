//! Starting the plans of a pull request's head.
//!
//! Invariant: a fork's code runs in a workspace only after someone who may start runs there has approved that commit.

use furrow_model::ids::WorkspaceId;
use furrow_model::lifecycle::RunStatus;
use furrow_vcs::{Mirror, pull_ref};

use super::PullRequest;
use crate::runs::{self, OfPull, Trigger};
use crate::vcs::deliveries::Outcome;
use crate::vcs::followers::{self, Differences, Follower};
use crate::vcs::repositories::Remote;
use crate::vcs::{links, outbox, short};
use crate::{App, Result, workspaces};

pub(super) const BEHIND: &str = " The branch lacks changes that its target has for this workspace.";

enum Verdict {
    /// The workspace would have nothing to say to any change.
    Aloof(String),
    Unconcerned(String),
    Plan {
        cause: String,
        can_apply: bool,
    },
}

/// `named` are planned whatever has changed, and if there are any, no others.
fn judge(
    mirror: &Mirror,
    pull: &PullRequest,
    followers: Vec<Follower>,
    named: &[String],
) -> Result<Vec<(Verdict, Follower)>> {
    let (default, mut differences) = (mirror.default_branch()?, Differences::new(mirror));
    let tip = mirror.resolve(&format!("refs/heads/{}", pull.base_branch), None).ok().map(|revision| revision.commit);
    let fork_point = tip.as_ref().map(|tip| mirror.merge_base(tip, &pull.head)).transpose()?.flatten();
    let mut planned = Vec::new();
    let mut verdict = |follower: &Follower| {
        let branch =
            if follower.reference.is_empty() { &default } else { follower.reference.trim_start_matches("refs/heads/") };
        if branch != pull.base_branch {
            return Ok(Verdict::Aloof(format!(
                "It follows {branch}, and the pull request is for {}.",
                pull.base_branch
            )));
        } else if let Some(why) =
            follower.objection().or((!follower.triggers.speculative_enabled).then_some("It plans no pull requests."))
        {
            return Ok(Verdict::Aloof(why.into()));
        }
        let Some((tip, fork_point)) = tip.as_ref().zip(fork_point.as_ref()) else {
            return Ok(Verdict::Plan { cause: format!("It shares no history with {branch}."), can_apply: false });
        };
        let mut cause = match differences.judge(follower, fork_point, &pull.head)? {
            Ok(cause) => cause,
            Err(_) if named.contains(&follower.name.to_lowercase()) && !pull.is_fork() => {
                "A comment named the workspace.".into()
            }
            Err(why) => return Ok(Verdict::Unconcerned(why)),
        };
        if differences.lacks_folder(follower, &pull.head)? {
            return Ok(Verdict::Unconcerned("Its folder has no code in this commit.".into()));
        }
        // Its plan would be made before what it depends on has applied.
        let is_downstream = follower.upstream.iter().any(|id| planned.contains(id));
        planned.push(follower.id);
        // Its apply would undo what has been merged since.
        let is_behind = tip != fork_point && differences.judge(follower, fork_point, tip)?.is_ok();
        if is_behind {
            cause += BEHIND;
        }
        Result::<_>::Ok(Verdict::Plan {
            cause,
            can_apply: follower.triggers.apply_before_merge && !is_behind && !is_downstream,
        })
    };
    // Those that were not named are judged too, since they may be upstream.
    let mut verdicts = followers.into_iter().map(|it| Ok((verdict(&it)?, it))).collect::<Result<Vec<_>>>()?;
    verdicts.retain(|(_, it)| named.is_empty() || named.contains(&it.name.to_lowercase()));
    Ok(verdicts)
}

/// With `again`, a comment has asked for it, and finished plans are made anew.
pub(super) async fn start(
    app: &App,
    remote: &Remote,
    mirror: Mirror,
    pull: &PullRequest,
    again: Option<&[String]>,
) -> Result<Vec<Outcome>> {
    let (repository, named) = (&remote.repository, again.unwrap_or_default().to_vec());
    let (followers, copy, is_whole) = (followers::load(app, repository.id).await?, pull.clone(), named.is_empty());
    let verdicts = tokio::task::spawn_blocking(move || judge(&mirror, &copy, followers, &named)).await??;
    let following: Vec<_> = verdicts.iter().filter(|it| !matches!(it.0, Verdict::Aloof(_))).map(|it| it.1.id).collect();
    if is_whole {
        let why = format!("The pull request has moved on to {}, for {}.", short(&pull.head), pull.base_branch);
        runs::supersede_pull(app, pull.id, Some((&pull.head, &following)), &why).await?;
    }
    let approved = sqlx::query_scalar!(
        "SELECT workspace_id FROM fork_approvals WHERE pull_request_id = $1 AND head = $2",
        pull.id.uuid(),
        pull.head
    );
    let approved = approved.fetch_all(&app.db).await?;
    let author = match &remote.connection {
        Some(connection) => links::user_of(app, connection.id, &pull.author_account_id).await?.map(|author| author.id),
        None => None,
    };

    let (mut outcomes, mut waiting) = (Vec::new(), if is_whole { Vec::new() } else { pull.waiting.clone() });
    for (verdict, follower) in verdicts {
        waiting.retain(|&id| id != follower.id);
        outcomes.push(match verdict {
            Verdict::Aloof(why) | Verdict::Unconcerned(why) => Outcome::skipped(follower.id, why),
            Verdict::Plan { .. } if pull.is_fork() && !approved.contains(&follower.id) => {
                waiting.push(follower.id);
                Outcome::skipped(
                    follower.id,
                    format!("It comes from a fork, and waits for a member to approve {}.", short(&pull.head)),
                )
            }
            Verdict::Plan { cause, can_apply } => {
                let trigger = Trigger {
                    reference: pull_ref(pull.number),
                    commit: pull.head.clone(),
                    message: format!("#{} {}", pull.number, pull.title.chars().take(200).collect::<String>()),
                    cause,
                    pull: Some(OfPull { id: pull.id, author, can_apply }),
                };
                start_one(app, pull, &follower, trigger, again.is_some()).await?
            }
        });
    }
    let mut tx = app.db.begin().await?;
    let waiting: Vec<_> = waiting.into_iter().map(WorkspaceId::uuid).collect();
    sqlx::query!("UPDATE pull_requests SET is_settled = true, waiting = $2 WHERE id = $1", pull.id.uuid(), &waiting)
        .execute(&mut *tx)
        .await?;
    if !following.is_empty() || pull.comment_id.is_some() {
        outbox::report(&mut tx, repository.id, &pull.head, Some(pull.id)).await?;
    }
    tx.commit().await?;
    Ok(outcomes)
}

async fn start_one(
    app: &App,
    pull: &PullRequest,
    follower: &Follower,
    trigger: Trigger,
    again: bool,
) -> Result<Outcome> {
    let mut tx = app.db.begin().await?;
    let Some(workspace) =
        workspaces::still_following(&mut tx, follower.id, pull.repository_id, &follower.reference).await?
    else {
        return Ok(Outcome::skipped(follower.id, "Its settings have just changed."));
    };
    let newest = sqlx::query!(
        r#"SELECT id, status, cancel_requested_at,
                  confirmed_by IS NOT NULL OR EXISTS (SELECT FROM approvals WHERE run_id = runs.id) AS "is_backed!"
           FROM runs WHERE pull_request_id = $1 AND workspace_id = $2 AND commit_id = $3 ORDER BY position DESC LIMIT 1"#,
        pull.id.uuid(),
        workspace.id.uuid(),
        pull.head,
    );
    if let Some(run) = newest.fetch_optional(&mut *tx).await? {
        match run.status {
            RunStatus::Canceled | RunStatus::Discarded => {}
            RunStatus::Planning if run.cancel_requested_at.is_some() => {}
            RunStatus::PlannedAndSaved | RunStatus::PolicyOverride if again && !run.is_backed => {
                runs::supersede(app, &mut tx, run.id, "A comment asked for a new plan.").await?
            }
            status if again && status.is_final() => {}
            _ => {
                return Ok(Outcome::skipped(
                    workspace.id,
                    format!("{} has its run already, {}.", short(&pull.head), run.id),
                ));
            }
        }
    }
    let cause = trigger.cause.clone();
    let run = runs::trigger(app, &mut tx, workspace, trigger).await?;
    tx.commit().await?;
    Ok(Outcome::started(follower.id, run, cause))
}
