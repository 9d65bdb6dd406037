//! Creates the runs that no person starts. No rights are checked, since whoever set up the workspace has allowed them.

use furrow_model::ids::{ChangeSetId, PullRequestId, RunId, UserId, WorkspaceId};
use furrow_model::run::origin::Origin;
use furrow_model::{RunOptions, Source};
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::access::Protected;
use furrow_tenancy::workspaces::{Workspace, WorkspaceForUpdate};

use super::Request;
use super::creation::{Provenance, store};
use crate::Runs;

/// The run that a push or a pull request asks for.
pub struct Trigger {
    pub change_set: ChangeSetId,
    pub reference: String,
    pub commit: String,
    pub message: String,
    pub cause: String,
    pub pull: Option<PullRequestRun>,
    /// Why the run must wait for confirmation, whatever the workspace's settings say.
    pub held_back: Option<&'static str>,
}

pub struct PullRequestRun {
    pub id: PullRequestId,
    /// The user who opened the pull request, and who therefore cannot approve the run.
    pub author: Option<UserId>,
    /// Whether to save the plan, so that it can be applied before the merge.
    pub can_apply: bool,
    pub options: RunOptions,
}

/// A successful run that starts runs in the workspaces that depend on its workspace.
pub struct Upstream {
    pub run: RunId,
    /// The name of the run's workspace.
    pub name: String,
    pub wave: uuid::Uuid,
    pub change_set: Option<ChangeSetId>,
    pub has_applied: bool,
}

fn by_server(workspace: &Workspace, cause: String) -> Provenance {
    Provenance { cause: Some(cause), ..Provenance::new(AuditEntry::by_server("run.create").within(workspace.scope())) }
}

fn pin_commit(workspace: &mut Workspace, reference: Option<String>, commit: String) {
    workspace.source = workspace.source.take().map(|it| Source {
        reference: reference.unwrap_or(it.reference),
        commit: Some(commit),
        ..it
    });
}

pub async fn create_triggered_run(
    app: &Runs,
    tx: &mut Tx,
    mut workspace: WorkspaceForUpdate,
    trigger: Trigger,
) -> Result<RunId> {
    let Trigger { change_set: set, reference, commit, message, cause, pull, held_back } = trigger;

    let provenance = Provenance {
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
        ..Request::new(Origin::Vcs, pull.map(|pull| pull.options).unwrap_or_default())
    };
    pin_commit(&mut workspace, Some(reference), commit);
    let run = store(app, tx, workspace, provenance, request, Vec::new()).await?;
    if let Some(why) = held_back {
        super::store::hold_back(tx, run, why).await?;
    }
    Ok(run)
}

/// Points the workspace at its last handled commit. A later one may need an upstream apply that has not happened yet.
async fn pin_handled_commit(tx: &mut Tx, workspace: &mut Workspace) -> Result<()> {
    let handled = sqlx::query!(
        "SELECT commit_id, tag, lacks_folder FROM handled_commits WHERE workspace_id = $1",
        workspace.id.uuid()
    );
    match handled.fetch_optional(tx).await? {
        Some(handled) if handled.lacks_folder => return Err(Error::invalid("", "Its folder is gone.")),
        Some(handled) => pin_commit(workspace, handled.tag.map(|tag| format!("refs/tags/{tag}")), handled.commit_id),
        None => {}
    }
    Ok(())
}

/// Creates a run in a workspace that has a run trigger from the workspace of `upstream`.
pub async fn create_dependent_run(
    app: &Runs,
    tx: &mut Tx,
    mut workspace: WorkspaceForUpdate,
    upstream: &Upstream,
) -> Result<RunId> {
    pin_handled_commit(tx, &mut workspace).await?;
    let verb = if upstream.has_applied { "applied" } else { "recovered with" };
    let cause = format!("{}, on which it depends, has {verb} {}.", upstream.name, upstream.run);
    let provenance =
        Provenance { change_set: upstream.change_set, wave: Some(upstream.wave), ..by_server(&workspace, cause) };
    let request = Request {
        message: format!("After {}", upstream.name),
        ..Request::new(Origin::Upstream, RunOptions::default())
    };
    store(app, tx, workspace, provenance, request, Vec::new()).await
}

/// Creates a run in a workspace that reads outputs which have changed in the workspace named `source`. Without a
/// wave and its change set to join, the run is plan-only.
pub async fn create_reader_run(
    app: &Runs,
    tx: &mut Tx,
    mut workspace: WorkspaceForUpdate,
    source: &str,
    wave: Option<(uuid::Uuid, Option<ChangeSetId>)>,
) -> Result<RunId> {
    pin_handled_commit(tx, &mut workspace).await?;
    let cause = format!("{source}, on which it depends, has changed outputs that it reads.");
    let (plan_only, (wave, change_set)) = (wave.is_none(), wave.unzip());
    let provenance = Provenance { change_set: change_set.flatten(), wave, ..by_server(&workspace, cause) };
    let request = Request {
        message: format!("After {source}"),
        plan_only,
        ..Request::new(Origin::Upstream, RunOptions::default())
    };
    store(app, tx, workspace, provenance, request, Vec::new()).await
}

/// Creates a plan-only run that reads, for each workspace in `inputs`, the outputs that the given run has planned.
pub async fn create_preview(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceForUpdate,
    request: Request,
    cause: String,
    inputs: &[(WorkspaceId, RunId)],
) -> Result<RunId> {
    let request = Request { origin: Origin::Preview, plan_only: true, ..request };
    let run = create_system_run(app, tx, workspace, request, cause).await?;
    crate::dependencies::planned::set_inputs(tx, run, inputs).await.map(|()| run)
}

/// Creates a run for a schedule, an auto-destroy, a drift check or a repair.
pub async fn create_system_run(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceForUpdate,
    request: Request,
    cause: String,
) -> Result<RunId> {
    let provenance = by_server(&workspace, cause);
    store(app, tx, workspace, provenance, request, Vec::new()).await
}
