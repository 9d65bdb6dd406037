//! Starting a drift check, and noting its result. The caller holds the workspace's row lock.
//!
//! Invariant: a check and a repair use the code that was last applied, so neither brings in a change that nobody has.

use furrow_model::ids::{AssessmentId, RunId, WorkspaceId};
use furrow_model::lifecycle::RunStatus;
use furrow_model::modules::Call;
use furrow_model::protocol::Code;
use furrow_model::{RunOptions, StateBackend};

use super::{load, newest};
use crate::findings::{self, Subject};
use crate::notifications::events;
use crate::runs::{self, Origin, Request};
use crate::workspaces::Workspace;
use crate::{App, Error, Result, Tx};

const KEPT: i64 = 30;
const NAMED: usize = 100;

/// Points `workspace` and `request` at the code of the baseline.
pub(super) async fn rewind(tx: &mut Tx, workspace: &mut Workspace, request: &mut Request) -> Result<()> {
    let run = sqlx::query!(
        "SELECT spec, binding, repository_id, module_version FROM runs WHERE id = $1",
        workspace.baseline.map(RunId::uuid)
    );
    let (repository, is_own) =
        (workspace.repository.as_ref().map(|it| it.id), |backend| backend == Some(StateBackend::Own));
    let run = run.fetch_optional(tx).await?.filter(|run| {
        let has_same_state = is_own(run.spec.state_backend) == is_own(workspace.state_backend)
            && run.spec.terraform_workspace == workspace.terraform_workspace;
        has_same_state && (!matches!(run.spec.code, Code::Repository(_)) || run.repository_id == repository)
    });
    let none = "There is nothing to compare with until a run of the workspace's code has applied in full, or has found nothing to do.";
    let run = run.ok_or_else(|| Error::Conflict(none.into()))?;
    (workspace.working_directory, workspace.terragrunt) = (run.spec.0.working_directory, run.spec.0.terragrunt);
    match run.spec.0.code {
        Code::Upload(id) => request.configuration = Some(id),
        Code::Repository(mut source) => {
            source.commit = run.binding.and_then(|binding| binding.0.commit).map(|commit| commit.id);
            (workspace.source, workspace.module) = (Some(source), None);
        }
        Code::Module(call) => {
            workspace.module = Some(Call { version: run.module_version.unwrap_or(call.version), ..call })
        }
    }
    Ok(())
}

pub(crate) async fn start(app: &App, tx: &mut Tx, mut workspace: Workspace, cause: String) -> Result<RunId> {
    let open = sqlx::query_scalar!(
        "SELECT id FROM runs WHERE workspace_id = $1 AND finished_at IS NULL AND origin = 'drift-check'",
        workspace.id.uuid()
    );
    if let Some(open) = open.fetch_optional(&mut *tx).await? {
        return Err(Error::Conflict(format!("The drift check {open} is still under way.")));
    }
    let request = Request::new(Origin::DriftCheck, RunOptions::default());
    let mut request = Request { message: "Drift check".into(), plan_only: true, ..request };
    let (id, baseline) = (workspace.id.uuid(), workspace.baseline.map(RunId::uuid));
    let start = async {
        rewind(tx, &mut workspace, &mut request).await?;
        runs::start_unasked(app, tx, workspace, request, cause).await
    };
    let started = match start.await {
        Err(error) if error.status() >= 500 => return Err(error),
        started => started,
    };
    // Nobody waits for the answer when the clock starts a check, so a refusal is kept for the Health pages.
    sqlx::query!("DELETE FROM refused_checks WHERE workspace_id = $1", id).execute(&mut *tx).await?;
    if let Err(refusal) = &started {
        sqlx::query!(
            "INSERT INTO refused_checks (workspace_id, baseline_run_id, reason) VALUES ($1, $2, $3)",
            id,
            baseline,
            refusal.to_string()
        )
        .execute(tx)
        .await?;
    }
    started
}

/// Called as a check ends.
pub(crate) async fn conclude(
    app: &App,
    tx: &mut Tx,
    run: RunId,
    workspace: WorkspaceId,
    status: RunStatus,
) -> Result<()> {
    sqlx::query!(
        "DELETE FROM runs WHERE id IN (
             SELECT id FROM runs WHERE workspace_id = $1 AND origin = 'drift-check' ORDER BY position DESC OFFSET $2)",
        workspace.uuid(),
        KEPT
    )
    .execute(&mut *tx)
    .await?;
    // A check that an apply has overtaken would report that apply's work as drift.
    let row = sqlx::query!(
        "SELECT r.problem, b.id AS baseline FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN runs b ON b.id = w.baseline_run_id
         WHERE r.id = $1 AND (b.finished_at <= r.created_at) AND (r.binding IS NULL OR r.state_version_id IS NOT DISTINCT FROM w.state_version_id)",
        run.uuid()
    );
    let has_result = matches!(status, RunStatus::PlannedAndFinished | RunStatus::Errored);
    let Some(row) = row.fetch_optional(&mut *tx).await?.filter(|_| has_result) else { return Ok(()) };
    let subject = Subject::load(app, tx, run).await?.filter(|_| status != RunStatus::Errored);
    let error = subject
        .is_none()
        .then(|| row.problem.map_or("The executor did not describe the plan".into(), |it| it.0.summary));
    let intents = subject.map(|it| it.intents).unwrap_or_default();
    let unsettled = findings::unsettled(tx, workspace).await?;
    let drifted =
        intents.list.iter().filter(|it| it.changes_something() && (it.has_drifted || !unsettled.contains(&it.address)));
    let is_from_outside = drifted.clone().any(|it| it.has_drifted);
    let drifted = Vec::from_iter(drifted.map(|it| it.address.clone()));
    let would_loop = findings::repair_would_loop(app, tx, workspace, &intents).await?;

    let (id, prior) = (AssessmentId::generate().uuid(), newest(tx, workspace).await?.into_iter().next());
    // A check that fails has not seen the drift go away, so the drift that was last found still counts.
    let (count, named) = match prior.as_ref().filter(|prior| error.is_some() && !prior.is_outdated) {
        Some(prior) => (prior.resources_drifted, &prior.addresses[..]),
        None => (drifted.len() as i32, &drifted[..drifted.len().min(NAMED)]),
    };
    sqlx::query!(
        "INSERT INTO assessments (id, workspace_id, run_id, baseline_run_id, error, resources_drifted, addresses, checks_failed, is_from_outside, would_loop, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, clock_timestamp())",
        id,
        workspace.uuid(),
        run.uuid(),
        row.baseline.uuid(),
        error,
        count,
        named,
        intents.failed_checks as i32,
        is_from_outside,
        would_loop,
    )
    .execute(&mut *tx)
    .await?;
    let result = load(tx, &[id]).await?.remove(0);
    events::assessed(app, tx, &result, prior.as_ref()).await
}
