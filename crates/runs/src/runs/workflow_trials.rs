//! Tries a workflow that is not saved yet, in a plan-only run of the code of a past run.

use furrow_model::RunOptions;
use furrow_model::modules::Call;
use furrow_model::protocol::Code;
use furrow_model::run::origin::Origin;
use furrow_model::workflow::Kind;
use furrow_platform::{Error, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::{workflows, workspaces};

use super::creation::{self, Provenance, Request};
use super::{Run, find};
use crate::Runs;

/// The name of the workflow in a run that tries one.
const DRAFT_NAME: &str = "(draft)";

/// Whether the run's code can be planned again. That of a pull request cannot, because it may come from a fork and
/// would then run with variables that nobody approved it for.
pub fn can_repeat(run: &Run) -> bool {
    run.pull_request.is_none() && !run.spec.has_unmerged_code() && run.binding.is_some()
}

/// Starts a plan-only run with the workflow in `source`. Its scripts up to and after the plan do run.
pub async fn start(app: &Runs, past: &Permitted<Run>, source: &str, origin: Origin) -> Result<Permitted<Run>> {
    let workspace = workspaces::find(app, past.actor(), past.workspace_id).await?;
    for action in [Action::ManageWorkflows, Action::ManageWorkspace, Action::Plan] {
        workspace.require(action)?;
    }
    if !can_repeat(past) {
        return Err(Error::Conflict(
            "Choose a run that has checked out its code, and that is not of a pull request.".into(),
        ));
    }
    let mut tx = app.db.begin().await?;
    let mut locked = workspaces::for_update(&mut tx, workspace.id).await?;
    let draft = workflows::compile(&mut tx, workspace.organization_id, DRAFT_NAME, source).await?;
    if !draft.has(Kind::Plan) {
        return Err(Error::invalid(
            "source",
            "The workflow has no plan step, so trying it would run all of its scripts for real.",
        ));
    }
    let version = |call: &Call| past.module_version.clone().unwrap_or_else(|| call.version.clone());
    locked.module = past.spec.module().map(|call| Call { version: version(call), ..call.clone() });
    match (&past.spec.code, &mut locked.source) {
        (Code::Repository(before), Some(now)) if before.repository == now.repository => {
            now.commit = past.binding.as_ref().and_then(|binding| Some(binding.commit.as_ref()?.id.clone()));
        }
        (Code::Repository(_), _) => {
            return Err(Error::Conflict(
                "The workspace no longer has that run's repository. Choose a later run.".into(),
            ));
        }
        (Code::Upload(_) | Code::Module(_), _) => {}
    }
    let request = Request {
        message: format!("Trial of a workflow on the code of {}", past.id),
        plan_only: true,
        configuration: past.spec.upload(),
        ..Request::new(origin, RunOptions { destroy: draft.destroys, ..RunOptions::default() })
    };
    let provenance = Provenance { draft_workflow: Some(draft), ..Provenance::by_user(&workspace) };
    let id = creation::store(app, &mut tx, locked, provenance, request, Vec::new()).await?;
    tx.commit().await?;
    find(app, past.actor(), id).await
}
