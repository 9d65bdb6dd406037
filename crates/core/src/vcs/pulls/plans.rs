//! Starting the plans of a pull request's head.
//!
//! Invariant: a fork's code runs in a workspace only after someone who may start runs there has approved that commit.

use furrow_model::ids::WorkspaceId;
use furrow_model::lifecycle::RunStatus;
use furrow_vcs::{Mirror, pull_ref};

use super::PullRequest;
use crate::runs::{self, OfPull, Trigger};
use crate::vcs::deliveries::{Outcome, Subject};
use crate::vcs::followers::{self, Differences, Follower};
use crate::vcs::outbox::{self, Task};
use crate::vcs::repositories::Remote;
use crate::vcs::unplanned::{self, Reason};
use crate::vcs::{change_sets, links, short};
use crate::{App, Error, Result, workspaces};

pub(super) const BEHIND: &str = " The branch lacks changes that its target has for this workspace.";

enum Verdict {
    /// The workspace would have nothing to say to any change.
    Aloof(String),
    Unconcerned(String),
    /// The change concerns the workspace, which gets no plan all the same.
    Unplanned(Reason),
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
        }
        let plans_none = follower.is_local || !follower.triggers.speculative_enabled;
        if plans_none || follower.awaits_first_run() {
            let reason = if plans_none { Reason::PlansOff } else { Reason::NeverRun };
            let found = match &fork_point {
                Some(fork_point) => differences.unplanned(follower, fork_point, &pull.head, reason)?,
                None => Some(reason),
            };
            planned.extend(found.map(|_| follower.id));
            return Ok(match found {
                Some(reason) => Verdict::Unplanned(reason),
                None if plans_none => Verdict::Aloof("It plans no pull requests.".into()),
                None => {
                    Verdict::Unconcerned("It has had no run yet, and its code does not read what has changed.".into())
                }
            });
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
        if differences.removes_folder(follower, fork_point, &pull.head)? {
            return Ok(Verdict::Unplanned(Reason::FolderGone));
        } else if differences.lacks_folder(follower, &pull.head)? {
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
    // Where no workspace plans pull requests, the host is told nothing.
    let follows = |verdict: &Verdict| !matches!(verdict, Verdict::Aloof(_) | Verdict::Unplanned(Reason::PlansOff));
    let following: Vec<_> = verdicts.iter().filter(|it| follows(&it.0)).map(|it| it.1.id).collect();
    let judged: Vec<_> = verdicts.iter().map(|it| it.1.id.uuid()).collect();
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
    let (mut left_out, mut is_settled) = (Vec::new(), is_whole || pull.is_settled);
    let title = format!("#{} {}", pull.number, pull.title.chars().take(200).collect::<String>());
    for (verdict, follower) in verdicts {
        waiting.retain(|&id| id != follower.id);
        outcomes.push(match verdict {
            Verdict::Aloof(why) | Verdict::Unconcerned(why) => Outcome::skipped(follower.id, why),
            Verdict::Unplanned(reason) => {
                left_out.push((follower.id, reason));
                Outcome::skipped(follower.id, reason.explanation())
            }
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
                    message: title.clone(),
                    cause,
                    pull: Some(OfPull { id: pull.id, author, can_apply }),
                    held_back: None,
                };
                match start_one(app, pull, &follower, trigger, again.is_some()).await {
                    Ok(Some(outcome)) => outcome,
                    Ok(None) => {
                        is_settled = false;
                        Outcome::skipped(follower.id, "Its settings have just changed, so it is judged again.")
                    }
                    Err(why @ Error::Invalid { .. }) => {
                        left_out.push((follower.id, Reason::Refused));
                        Outcome::skipped(follower.id, format!("No run could be started. {why}"))
                    }
                    Err(error) => return Err(error),
                }
            }
        });
    }
    let mut tx = app.db.begin().await?;
    let waiting: Vec<_> = waiting.into_iter().map(WorkspaceId::uuid).collect();
    sqlx::query!(
        "WITH outdated AS (
             DELETE FROM unplanned_workspaces u USING change_sets s
             WHERE s.id = u.change_set_id AND s.pull_request_id = $1 AND s.commit_id = $4 AND ($5 OR u.workspace_id = ANY($6))
         )
         UPDATE pull_requests SET is_settled = $3, waiting = $2 WHERE id = $1",
        pull.id.uuid(),
        &waiting,
        is_settled,
        pull.head,
        is_whole,
        &judged,
    )
    .execute(&mut *tx)
    .await?;
    if !left_out.is_empty() {
        let set = change_sets::open(&mut tx, repository.id, &pull.head, Some(pull.id), &title).await?;
        for (workspace, reason) in left_out {
            unplanned::add(&mut tx, set, workspace, reason).await?;
        }
    }
    if !is_settled {
        outbox::queue(&mut tx, repository.id, Task::Look { subject: Subject::Pull(pull.number) }).await?;
    }
    if !following.is_empty() || pull.comment_id.is_some() {
        outbox::report(&mut tx, repository.id, &pull.head, Some(pull.id)).await?;
    }
    tx.commit().await?;
    Ok(outcomes)
}

/// `None` if the workspace's settings have changed since it was judged.
async fn start_one(
    app: &App,
    pull: &PullRequest,
    follower: &Follower,
    trigger: Trigger,
    again: bool,
) -> Result<Option<Outcome>> {
    let mut tx = app.db.begin().await?;
    let Some(workspace) =
        workspaces::still_following(&mut tx, follower.id, pull.repository_id, &follower.reference).await?
    else {
        return Ok(None);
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
                let why = format!("{} has its run already, {}.", short(&pull.head), run.id);
                return Ok(Some(Outcome::skipped(workspace.id, why)));
            }
        }
    }
    let cause = trigger.cause.clone();
    let run = runs::trigger(app, &mut tx, workspace, trigger).await?;
    tx.commit().await?;
    Ok(Some(Outcome::started(follower.id, run, cause)))
}
