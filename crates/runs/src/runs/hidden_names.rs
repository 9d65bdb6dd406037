//! Hides the name of an upstream workspace in a run's texts from those who may not see that workspace.
//!
//! The texts are stored with the name in them, so the name is located by the words around it.

use std::ops::Range;

use furrow_model::ProblemCode;
use furrow_model::run::origin::Origin;
use furrow_platform::scope::Scope;
use furrow_platform::{Result, Tx};
use furrow_tenancy::access::{Action, Actor};
use furrow_tenancy::workspaces::HIDDEN_NAME;

use super::Run;

/// Returns each text of the run that names another workspace, with the byte range of the name.
fn mentions(run: &mut Run) -> Vec<(&mut String, Range<usize>)> {
    let follows_upstream = run.origin == Origin::Upstream;
    let stopped = run.problem.as_mut().filter(|problem| problem.code == ProblemCode::UpstreamStopped);
    let texts = [
        (Some(&mut run.message).filter(|_| follows_upstream), "After ", ""),
        (run.cause.as_mut().filter(|_| follows_upstream), "", ", on which it depends"),
        (stopped.map(|problem| &mut problem.detail), "The run of ", " ended as "),
        (run.waiting_for.as_mut(), "Waiting for ", ", on which this workspace depends"),
    ];
    let mut found = Vec::new();
    for (text, before, after) in texts {
        if let Some(text) = text
            && let Some(rest) = text.strip_prefix(before)
            && let Some(length) = if after.is_empty() { Some(rest.len()) } else { rest.find(after) }
        {
            found.push((text, before.len()..before.len() + length));
        }
    }
    found
}

/// Finds the workspaces that the runs name.
pub(super) async fn look_up(tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    for run in runs.iter_mut() {
        run.named_workspaces = mentions(run).into_iter().map(|(text, name)| (text[name].to_owned(), None)).collect();
    }
    let named =
        runs.iter().flat_map(|run| run.named_workspaces.iter().map(|it| (run.workspace_id.uuid(), it.0.clone())));
    let (workspaces, names): (Vec<_>, Vec<_>) = named.unzip();
    if names.is_empty() {
        return Ok(());
    }
    let found = sqlx::query!(
        "SELECT DISTINCT w.id, w.name, w.organization_id, w.project_id
         FROM unnest($1::uuid[], $2::text[]) wanted (beside, name) JOIN workspaces own ON own.id = wanted.beside
         JOIN workspaces w ON w.organization_id = own.organization_id AND lower(w.name) = lower(wanted.name) AND w.deleted_at IS NULL",
        &workspaces,
        &names,
    );
    let found = found.fetch_all(tx).await?;
    for run in runs {
        for (name, scope) in &mut run.named_workspaces {
            let workspace =
                found.iter().find(|it| Some(it.organization_id) == run.scope.organization && it.name == *name);
            *scope = workspace.map(|it| Scope::workspace(it.organization_id, it.project_id, it.id));
        }
    }
    Ok(())
}

/// Replaces the names of the workspaces that the actor may not see. If a workspace has been renamed or deleted, its old
/// name is shown only to those who may see all of the organization's workspaces.
pub(super) fn hide(run: &mut Run, actor: &Actor) {
    let whole_organization = Scope { project: None, workspace: None, ..run.scope };
    let may_see = |scope: Option<Scope>| actor.rights(scope.unwrap_or(whole_organization)).has(Action::See);
    let hidden = std::mem::take(&mut run.named_workspaces).into_iter().filter(|(_, scope)| !may_see(*scope));
    let hidden: Vec<_> = hidden.map(|(name, _)| name).collect();
    for (text, name) in mentions(run) {
        if hidden.iter().any(|hidden| *hidden == text[name.clone()]) {
            text.replace_range(name, HIDDEN_NAME);
        }
    }
}
