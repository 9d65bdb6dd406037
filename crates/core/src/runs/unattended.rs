//! Runs that no person starts. Whoever set up the workspace has given the permission.

use furrow_model::ids::{ChangeSetId, PullRequestId, RunId, UserId};
use furrow_model::{RunOptions, Source};

use super::creation::{Start, store};
use super::{Origin, Request};
use crate::access::Protected;
use crate::audit::Act;
use crate::vcs::change_sets;
use crate::workspaces::Workspace;
use crate::{App, Error, Result, Tx};

/// What a push or a pull request asks for.
pub(crate) struct Trigger {
    pub reference: String,
    pub commit: String,
    pub message: String,
    pub cause: String,
    pub pull: Option<OfPull>,
    /// Why the run must wait for confirmation, whatever the workspace's settings say.
    pub held_back: Option<&'static str>,
}

pub(crate) struct OfPull {
    pub id: PullRequestId,
    /// The user whose account opened it, and who therefore cannot approve the run.
    pub author: Option<UserId>,
    /// Save the plan, for an apply before the merge.
    pub can_apply: bool,
}

/// A run that has ended well.
pub(crate) struct Upstream {
    pub run: RunId,
    /// Its workspace's.
    pub name: String,
    pub wave: uuid::Uuid,
    pub change_set: Option<ChangeSetId>,
    pub has_applied: bool,
}

fn by_server(workspace: &Workspace, cause: String) -> Start {
    Start { cause: Some(cause), ..Start::new(Act::by_server("run.create").within(workspace.scope())) }
}

fn pin(workspace: &mut Workspace, reference: Option<String>, commit: String) {
    workspace.source = workspace.source.take().map(|it| Source {
        reference: reference.unwrap_or(it.reference),
        commit: Some(commit),
        ..it
    });
}

/// `workspace` was read under its row lock.
pub(crate) async fn trigger(app: &App, tx: &mut Tx, mut workspace: Workspace, trigger: Trigger) -> Result<RunId> {
    let Trigger { reference, commit, message, cause, pull, held_back } = trigger;
    let repository = workspace.repository.as_ref().ok_or(Error::NotFound("repository"))?.id;
    let set = change_sets::open(tx, repository, &commit, pull.as_ref().map(|pull| pull.id), &message).await?;
    let start = Start {
        author: pull.as_ref().and_then(|pull| pull.author),
        pull: pull.as_ref().map(|pull| pull.id),
        change_set: Some(set),
        wave: pull.is_none().then_some(set.uuid()),
        ..by_server(&workspace, cause)
    };
    let request = Request {
        message,
        plan_only: pull.as_ref().is_some_and(|pull| !pull.can_apply),
        save_plan: pull.as_ref().is_some_and(|pull| pull.can_apply),
        auto_apply: held_back.map(|_| false),
        ..Request::new(Origin::Vcs, RunOptions::default())
    };
    pin(&mut workspace, Some(reference), commit);
    let run = store(app, tx, workspace, start, request, Vec::new()).await?;
    if let Some(why) = held_back {
        super::auto_apply::hold_back(tx, run, why).await?;
    }
    Ok(run)
}

/// `workspace` was read under its row lock, and depends on that of `upstream`.
pub(crate) async fn follow(app: &App, tx: &mut Tx, mut workspace: Workspace, upstream: &Upstream) -> Result<RunId> {
    // A later commit may need an upstream apply that is still to come.
    let handled = sqlx::query!(
        "SELECT commit_id, tag, lacks_folder FROM handled_commits WHERE workspace_id = $1",
        workspace.id.uuid()
    );
    match handled.fetch_optional(&mut *tx).await? {
        Some(handled) if handled.lacks_folder => return Err(Error::invalid("", "Its folder is gone.")),
        Some(handled) => pin(&mut workspace, handled.tag.map(|tag| format!("refs/tags/{tag}")), handled.commit_id),
        None => {}
    }
    let deed = if upstream.has_applied { "applied" } else { "recovered with" };
    let cause = format!("{}, on which it depends, has {deed} {}.", upstream.name, upstream.run);
    let start = Start { change_set: upstream.change_set, wave: Some(upstream.wave), ..by_server(&workspace, cause) };
    let request = Request {
        message: format!("After {}", upstream.name),
        auto_apply: Some(workspace.triggers.auto_apply_run_trigger),
        ..Request::new(Origin::Upstream, RunOptions::default())
    };
    store(app, tx, workspace, start, request, Vec::new()).await
}

/// For the clock and for drift. `workspace` was read under its row lock.
pub(crate) async fn start_unasked(
    app: &App,
    tx: &mut Tx,
    workspace: Workspace,
    request: Request,
    cause: String,
) -> Result<RunId> {
    let start = by_server(&workspace, cause);
    store(app, tx, workspace, start, request, Vec::new()).await
}
