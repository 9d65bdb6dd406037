//! Starting a drift check, and what follows from its plan. The caller holds the workspace's row lock.
//!
//! Invariant: a check and a repair use the code that was last applied, so neither brings in a change that nobody has.

use furrow_model::RunOptions;
use furrow_model::findings::Inputs;
use furrow_model::ids::{AssessmentId, RunId, WorkspaceId};
use furrow_model::lifecycle::RunStatus;
use furrow_model::protocol::Code;

use super::{load, newest};
use crate::findings::{self, Subject};
use crate::notifications::events;
use crate::runs::{self, Origin, Request};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Tx};

const KEPT: i64 = 30;
const NAMED: usize = 100;

/// Points `workspace` and `request` at the code of the baseline.
async fn rewind(tx: &mut Tx, workspace: &mut Workspace, request: &mut Request) -> Result<()> {
    let run = sqlx::query!(
        "SELECT spec, binding, repository_id FROM runs WHERE id = $1",
        workspace.baseline.map(RunId::uuid)
    );
    let repository = workspace.repository.as_ref().map(|it| it.id);
    let run =
        run.fetch_optional(tx).await?.filter(|run| run.spec.upload().is_some() || run.repository_id == repository);
    let none = "There is nothing to compare with until a run of the workspace's code has applied in full, or has found nothing to do.";
    let run = run.ok_or_else(|| Error::Conflict(none.into()))?;
    workspace.working_directory = run.spec.0.working_directory;
    match run.spec.0.code {
        Code::Upload(id) => request.configuration = Some(id),
        Code::Repository(mut source) => {
            source.commit = run.binding.and_then(|binding| binding.0.commit).map(|commit| commit.id);
            workspace.source = Some(source);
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
    rewind(tx, &mut workspace, &mut request).await?;
    runs::start_unasked(app, tx, workspace, request, cause).await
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
        .then(|| row.problem.map_or("The executor is too old to check for drift".into(), |it| it.0.summary));
    let intents = subject.map(|it| it.intents).unwrap_or_default();
    let unsettled = findings::unsettled(tx, workspace).await?;
    let drifted =
        intents.list.iter().filter(|it| it.changes_something() && (it.has_drifted || !unsettled.contains(&it.address)));
    let drifted = Vec::from_iter(drifted.map(|it| it.address.clone()));

    let (id, prior) = (AssessmentId::generate().uuid(), newest(tx, workspace).await?.into_iter().next());
    sqlx::query!(
        "INSERT INTO assessments (id, workspace_id, run_id, baseline_run_id, error, resources_drifted, addresses, checks_failed, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, clock_timestamp())",
        id,
        workspace.uuid(),
        run.uuid(),
        row.baseline.uuid(),
        error,
        drifted.len() as i32,
        &drifted[..drifted.len().min(NAMED)],
        intents.failed_checks as i32,
    )
    .execute(&mut *tx)
    .await?;
    let result = load(tx, &[id]).await?.remove(0);
    events::assessed(app, tx, &result, prior.as_ref()).await
}

/// Called once a check has ended well. Says on its result what was done.
pub(crate) async fn repair(app: &App, tx: &mut Tx, check: RunId) -> Result<()> {
    let found = sqlx::query!(
        r#"SELECT a.id, a.workspace_id, a.addresses, a.resources_drifted, r.sealed_inputs, b.id AS baseline, b.sealed_inputs AS applied_inputs,
                  b.spec, EXISTS (SELECT FROM runs WHERE workspace_id = a.workspace_id AND finished_at IS NULL AND NOT plan_only AND NOT save_plan)
                  AS "is_busy!"
           FROM assessments a JOIN runs r ON r.id = a.run_id JOIN runs b ON b.id = a.baseline_run_id
           WHERE a.run_id = $1 AND a.resources_drifted > 0"#,
        check.uuid()
    );
    let Some(found) = found.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let mut workspace = workspaces::for_update(tx, found.workspace_id).await?;
    let open = |run: RunId, sealed: Option<Vec<u8>>| {
        sealed.map(|it| app.keys.unseal_json::<Inputs>(run.uuid(), &it)).transpose()
    };
    let inputs = open(check, found.sealed_inputs)?.zip(open(found.baseline, found.applied_inputs)?);
    let unsettled = findings::unsettled(tx, workspace.id).await?;
    let started = match inputs {
        _ if !found.spec.options.targets.is_empty() => {
            Err("The last apply had targets, so this may be code that was never applied. It is not repaired.".into())
        }
        Some((now, applied)) if !now.is_like(&applied) => {
            Err("The variables differ from those of the last apply, which may be the cause. It is not repaired.".into())
        }
        _ if !workspace.upkeep.drift_repair => return Ok(()),
        None => Err("The variables of the last apply are not known. Repairs begin after the next run.".into()),
        _ if found.resources_drifted as usize <= NAMED && found.addresses.iter().all(|it| unsettled.contains(it)) => {
            Err("These resources never converge, so a repair would only loop.".into())
        }
        _ if found.is_busy || workspace.lock.is_some() => {
            Err("It is not repaired while the workspace is locked or has a run.".into())
        }
        Some(_) => {
            let request = Request::new(Origin::DriftRepair, RunOptions::default());
            let mut request = Request { message: "Drift repair".into(), auto_apply: Some(true), ..request };
            rewind(tx, &mut workspace, &mut request).await?;
            runs::start_unasked(app, tx, workspace, request, format!("The check {check} found drift."))
                .await
                .map(Ok)
                .or_else(Error::into_refusal)?
        }
    };
    sqlx::query!(
        "UPDATE assessments SET repair_run_id = $2, note = $3 WHERE id = $1",
        found.id.uuid(),
        started.as_ref().ok().map(|run| run.uuid()),
        started.err().unwrap_or_default(),
    )
    .execute(tx)
    .await?;
    Ok(())
}
