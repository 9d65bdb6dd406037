//! Who may make which change to a workspace's settings. It is decided before anything is checked, fetched or written.

use furrow_model::ids::ProjectId;
use furrow_model::versions::Constraint;

use super::{Changes, Execution, SourceChanges, UpkeepChanges, Workspace};
use crate::access::{Action, Permitted, Scope};
use crate::{Error, Result};

/// Returns the changes to make. Without admin access, the only one allowed is a move to another project.
pub(super) fn permitted_changes(workspace: &Permitted<Workspace>, changes: Changes) -> Result<Changes> {
    if workspace.allows(Action::ManageWorkspace) {
        return Ok(changes);
    }
    // Forms and clients send back the values that they have read, so only a value that differs needs the right.
    let project = changes.project;
    if !workspace.allows(Action::MoveWorkspace) || changes_a_setting(changes, workspace) {
        workspace.require(Action::ManageWorkspace)?;
    }
    Ok(Changes { project, ..Changes::default() })
}

/// A project decides who has access, which variable sets apply and which cloud roles a run may take.
pub(super) fn require_move(workspace: &Permitted<Workspace>, from: ProjectId, to: ProjectId) -> Result<()> {
    let (actor, organization) = (workspace.actor(), workspace.organization_id);
    actor.require(Scope::project(organization, to), Action::SeeProject).map_err(|_| Error::NotFound("project"))?;
    for project in [from, to] {
        actor.require(Scope::project(organization, project), Action::MoveWorkspace)?;
    }
    let there = actor.rights(Scope::workspace(organization, to, workspace.id));
    let mut on_workspaces = Action::ALL.iter().skip_while(|&&action| action != Action::See);
    let gains_a_right = on_workspaces.any(|&action| there.has(action) && !workspace.allows(action));
    if gains_a_right && !workspace.allows(Action::ManageWorkspace) {
        let why =
            "In that project you could do more with the workspace than now, so this move takes admin access to it.";
        return Err(Error::Forbidden(why.into()));
    }
    Ok(())
}

fn differs<T: PartialEq>(wanted: Option<T>, now: T) -> bool {
    wanted.is_some_and(|wanted| wanted != now)
}

fn text_differs(wanted: Option<String>, now: &str) -> bool {
    wanted.is_some_and(|wanted| wanted.trim().lines().ne(now.lines()))
}

/// Whether anything but the project would change. Every field is named, so a new one does not compile until it is here.
fn changes_a_setting(changes: Changes, now: &Workspace) -> bool {
    let Changes {
        project: _,
        name,
        description,
        engine,
        engine_version,
        terragrunt,
        execution,
        tags,
        terraform_workspace,
        global_remote_state,
        source,
        module,
        triggers,
        ssh_key,
        working_directory,
        state_backend,
        auto_apply,
        allow_destroy_plan,
        required_approvals,
        approval_team,
        workflow,
        upkeep,
    } = changes;
    let UpkeepChanges { convergence_check, assessments_enabled, drift_repair, auto_destroy_at, idle_time } = upkeep;
    let version = engine_version.map(|typed| typed.parse::<Constraint>().map_or(typed, |it| it.to_string()));
    let execution = execution.map(|it| match it {
        Execution::Server => (false, None),
        Execution::Local => (true, None),
        Execution::Pool(pool) => (false, Some(pool)),
    });
    let module = module.map(|call| call.map(|call| now.module.iter().fold(call, |call, stored| call.after(stored))));
    let seconds = |time: Option<crate::Time>| time.map(|time| time.timestamp());
    [
        text_differs(name, &now.name),
        text_differs(description, &now.description),
        differs(engine, now.engine),
        text_differs(version, &now.engine_version),
        differs(terragrunt, now.terragrunt),
        differs(execution, (now.is_local, now.pool)),
        tags.is_some_and(|edit| edit.apply(now.tags.clone()).ok().as_ref() != Some(&now.tags)),
        text_differs(terraform_workspace, &now.terraform_workspace),
        differs(global_remote_state, now.global_remote_state),
        source.is_some_and(|source| changes_the_source(source, now)),
        differs(module, now.module.clone()),
        triggers.apply(now.triggers.clone()).ok().as_ref() != Some(&now.triggers),
        differs(ssh_key, now.ssh_key),
        text_differs(working_directory, now.working_directory.as_str()),
        differs(state_backend, now.state_backend),
        differs(auto_apply, now.auto_apply),
        differs(allow_destroy_plan, now.allow_destroy_plan),
        differs(required_approvals, now.required_approvals),
        differs(approval_team, now.approval_team.as_ref().map(|team| team.0)),
        differs(workflow, now.workflow.as_ref().map(|workflow| workflow.0)),
        differs(convergence_check, now.upkeep.convergence_check),
        differs(assessments_enabled, now.upkeep.assess_at.is_some()),
        differs(drift_repair, now.upkeep.drift_repair),
        differs(auto_destroy_at.map(seconds), seconds(now.upkeep.auto_destroy_at)),
        differs(idle_time, now.upkeep.idle_time.clone()),
    ]
    .contains(&true)
}

fn changes_the_source(wanted: Option<SourceChanges>, now: &Workspace) -> bool {
    let (wanted, source) = match (wanted, &now.source) {
        (Some(wanted), Some(source)) => (wanted, source),
        (wanted, source) => return wanted.is_some() != source.is_some(),
    };
    let is_another_repository = wanted.other_repository(Some(now)).is_some();
    let SourceChanges { connection: _, repository: _, reference, submodules } = wanted;
    is_another_repository || text_differs(reference, &source.reference) || differs(submodules, source.submodules)
}
