//! Starts drift checks and records their results.
//!
//! Invariant: a check and a repair use the code that was last applied, so neither brings in a change that nobody has
//! applied.

use furrow_model::ids::{AssessmentId, RunId};
use furrow_model::modules::Call;
use furrow_model::protocol::Code;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::origin::Origin;
use furrow_model::{RunOptions, StateBackend};
use furrow_platform::{Error, Result, Tx};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Request};
use furrow_tenancy::workspaces::{RowLock, Workspace, WorkspaceForUpdate};

use super::{load, newest, notices};
use crate::findings::{self, PlannedRun};

/// How many drift checks each workspace keeps.
const KEPT_CHECKS: i64 = 30;
/// How many drifted addresses a result lists.
const MAX_LISTED_ADDRESSES: usize = 100;

/// Points `workspace` and `request` at the code of the baseline, the last run that applied in full or found nothing to
/// do.
pub(crate) async fn use_last_applied_code(tx: &mut Tx, workspace: &mut Workspace, request: &mut Request) -> Result<()> {
    let run = sqlx::query!(
        "SELECT spec, binding, repository_id, module_version FROM runs WHERE id = $1",
        workspace.baseline.map(RunId::uuid)
    );
    let (repository, is_own) =
        (workspace.repository.as_ref().map(|it| it.id), |backend| backend == Some(StateBackend::Own));
    let run = run.fetch_optional(tx).await?.filter(|run| {
        let has_same_state = is_own(run.spec.state_backend) == is_own(workspace.state_backend)
            && run.spec.terraform_workspace == workspace.terraform_workspace
            && run.spec.environment.backend_config == workspace.settings.environment.backend_config;
        has_same_state && (!matches!(run.spec.code, Code::Repository(_)) || run.repository_id == repository)
    });
    let none = "There is nothing to compare with until a run of the workspace's code has applied in full, or has found nothing to do.";
    let run = run.ok_or_else(|| Error::Conflict(none.into()))?;
    (workspace.working_directory, workspace.settings.terragrunt) =
        (run.spec.0.working_directory, run.spec.0.terragrunt);
    workspace.settings.environment = run.spec.0.environment;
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

pub async fn start(app: &Runs, tx: &mut Tx, mut workspace: WorkspaceForUpdate, cause: String) -> Result<RunId> {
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
        use_last_applied_code(tx, &mut workspace, &mut request).await?;
        runs::create_system_run(app, tx, workspace, request, cause).await
    };
    let started = match start.await {
        Err(error) if error.status() >= 500 => return Err(error),
        started => started,
    };
    // A refusal is stored for the Health pages, because nobody sees the error when the clock starts a check.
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

/// Records the result of a check that has just ended, and queues its notices.
pub(crate) async fn record_result(app: &Runs, tx: &mut Tx, row: RowLock, run: RunId, status: RunStatus) -> Result<()> {
    let workspace = row.id();
    runs::store::delete_old_drift_checks(tx, row, KEPT_CHECKS).await?;
    // Ignore a check if an apply has happened since it began, because it would report that apply's work as drift.
    let row = sqlx::query!(
        "SELECT r.problem, b.id AS baseline FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN runs b ON b.id = w.baseline_run_id
         WHERE r.id = $1 AND (b.finished_at <= r.created_at) AND (r.binding IS NULL OR r.state_version_id IS NOT DISTINCT FROM w.state_version_id)",
        run.uuid()
    );
    let has_result = matches!(status, RunStatus::PlannedAndFinished | RunStatus::Errored);
    let Some(row) = row.fetch_optional(&mut *tx).await?.filter(|_| has_result) else { return Ok(()) };
    let planned_run = PlannedRun::load(app, tx, run).await?.filter(|_| status != RunStatus::Errored);
    let error = planned_run
        .is_none()
        .then(|| row.problem.map_or("The executor did not describe the plan".into(), |it| it.0.summary));
    let planned_changes = planned_run.map(|it| it.planned_changes).unwrap_or_default();
    let non_converging = findings::non_converging(tx, workspace).await?;
    let drifted = planned_changes
        .list
        .iter()
        .filter(|it| it.changes_something() && (it.has_drifted || !non_converging.contains(&it.address)));
    let is_from_outside = drifted.clone().any(|it| it.has_drifted);
    let drifted = Vec::from_iter(drifted.map(|it| it.address.clone()));
    let would_loop = findings::repair_would_loop(app, tx, workspace, &planned_changes).await?;

    let (id, prior) = (AssessmentId::generate().uuid(), newest(tx, workspace).await?.into_iter().next());
    // A failed check does not show that the drift is gone, so the drift that was last found still counts.
    let (count, named) = match prior.as_ref().filter(|prior| error.is_some() && !prior.is_outdated) {
        Some(prior) => (prior.resources_drifted, &prior.addresses[..]),
        None => (drifted.len() as i32, &drifted[..drifted.len().min(MAX_LISTED_ADDRESSES)]),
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
        planned_changes.failed_checks as i32,
        is_from_outside,
        would_loop,
    )
    .execute(&mut *tx)
    .await?;
    let result = load(tx, &[id]).await?.remove(0);
    notices::queue_for_result(app, tx, &result, prior.as_ref()).await
}
