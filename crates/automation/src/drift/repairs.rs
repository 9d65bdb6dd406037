//! Drift repairs: runs that undo the drift that a check has found.
//!
//! Invariant: a repair applies automatically only if it undoes changes made outside the engine, and never if it would
//! destroy or replace a resource.

use furrow_model::RunOptions;
use furrow_model::automation::findings::Inputs;
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::plan::changes::{ChangeAction, PlannedChange};
use furrow_model::run::origin::Origin;
use furrow_platform::{Error, Result, Tx};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Request};
use furrow_tenancy::workspaces;

use super::checks::use_last_applied_code;
use crate::findings::{self, PlannedRun};

/// Whether a run was planned from the code and variables of its workspace's baseline. `None` if that is not known.
async fn has_baseline_inputs(app: &Runs, tx: &mut Tx, run: RunId) -> Result<Option<bool>> {
    let row = sqlx::query!(
        r#"SELECT r.sealed_inputs AS "own!", b.id, b.sealed_inputs AS "applied!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN runs b ON b.id = w.baseline_run_id
           WHERE r.id = $1 AND r.sealed_inputs IS NOT NULL AND b.sealed_inputs IS NOT NULL"#,
        run.uuid()
    );
    let Some(row) = row.fetch_optional(tx).await? else { return Ok(None) };
    let own: Inputs = app.keys.unseal_json(run.uuid(), &row.own)?;
    Ok(Some(own.has_same_code_and_variables(&app.keys.unseal_json(row.id.uuid(), &row.applied)?)))
}

/// Starts a repair if the check that has just ended found drift and a repair is safe. Records the repair, or the reason
/// for not starting one, on the check's result.
pub async fn start(app: &Runs, tx: &mut Tx, check: RunId) -> Result<()> {
    let found = sqlx::query!(
        r#"SELECT a.id, a.workspace_id, a.would_loop, a.is_from_outside, b.spec,
                  EXISTS (SELECT FROM runs WHERE workspace_id = a.workspace_id AND finished_at IS NULL AND NOT plan_only AND NOT save_plan)
                  AS "is_busy!"
           FROM assessments a JOIN runs b ON b.id = a.baseline_run_id WHERE a.run_id = $1 AND a.resources_drifted > 0 AND a.error IS NULL"#,
        check.uuid()
    );
    let Some(found) = found.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let mut workspace = workspaces::for_update(tx, found.workspace_id).await?;
    let refusal = match has_baseline_inputs(app, tx, check).await? {
        _ if found.spec.options.is_partial() => Some(
            "The last apply had targets or exclusions, so this may be code that was never applied. It is not repaired.",
        ),
        Some(false) => {
            Some("The variables differ from those of the last apply, which may be the cause. It is not repaired.")
        }
        _ if !found.is_from_outside => Some(
            "No object has changed. The cause may be a data source, or a module or provider that is not pinned. It is not repaired.",
        ),
        _ if !workspace.settings.drift_repair => return Ok(()),
        _ if found.spec.module().is_some_and(|call| !call.is_repeatable()) => Some(
            "The module may have changed since the last apply. It is not repaired until its version is a commit, or a tag such as v1.2.0.",
        ),
        None => Some("The variables of the last apply are not known. Repairs begin after the next run."),
        _ if found.would_loop => Some("These resources never converge, so a repair would only loop."),
        _ if found.is_busy || workspace.lock.is_some() => {
            Some("It is not repaired while the workspace is locked or has a run.")
        }
        Some(true) => None,
    };
    let started = match refusal {
        Some(why) => Err(why.to_owned()),
        None => {
            let request = Request::new(Origin::DriftRepair, RunOptions::default());
            let mut request = Request { message: "Drift repair".into(), ..request };
            let start = async {
                use_last_applied_code(tx, &mut workspace, &mut request).await?;
                runs::create_system_run(app, tx, workspace, request, format!("The check {check} found drift.")).await
            };
            start.await.map(Ok).or_else(Error::into_refusal)?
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

/// Returns why a repair that has planned must not apply by itself. Its plan can differ from that of its check.
pub(crate) async fn review_repair_plan(
    app: &Runs,
    tx: &mut Tx,
    run: RunId,
    workspace: WorkspaceId,
) -> Result<Option<String>> {
    let (planned_run, non_converging) =
        (PlannedRun::load(app, tx, run).await?, findings::non_converging(tx, workspace).await?);
    let is_unexplained = |it: &PlannedChange| !it.has_drifted && !non_converging.contains(&it.address);
    let what = match planned_run.map(|it| it.planned_changes) {
        Some(plan) if plan.list.iter().any(|it| matches!(it.action, ChangeAction::Replace | ChangeAction::Remove)) => {
            "would destroy or replace something"
        }
        _ if has_baseline_inputs(app, tx, run).await? != Some(true) => "has other variables than the last apply",
        Some(plan) if !plan.is_cut && !plan.list.iter().any(is_unexplained) => return Ok(None),
        _ => "would change more than what has drifted",
    };
    Ok(Some(format!("The repair {what}, so it is not applied automatically.")))
}
