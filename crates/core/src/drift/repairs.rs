//! Putting back what has drifted. The caller holds the workspace's row lock.
//!
//! Invariant: a repair applies by itself only what undoes a change from outside, and never a removal.

use furrow_model::RunOptions;
use furrow_model::findings::Inputs;
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::intents::{Deed, Intent};

use super::checks::rewind;
use crate::findings::{self, Subject};
use crate::runs::{self, Origin, Request};
use crate::{App, Error, Result, Tx, workspaces};

/// Whether a run was planned from the code and variables of its workspace's baseline. `None` if that is not known.
async fn is_like_baseline(app: &App, tx: &mut Tx, run: RunId) -> Result<Option<bool>> {
    let row = sqlx::query!(
        r#"SELECT r.sealed_inputs AS "own!", b.id, b.sealed_inputs AS "applied!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN runs b ON b.id = w.baseline_run_id
           WHERE r.id = $1 AND r.sealed_inputs IS NOT NULL AND b.sealed_inputs IS NOT NULL"#,
        run.uuid()
    );
    let Some(row) = row.fetch_optional(tx).await? else { return Ok(None) };
    let own: Inputs = app.keys.unseal_json(run.uuid(), &row.own)?;
    Ok(Some(own.is_like(&app.keys.unseal_json(row.id.uuid(), &row.applied)?)))
}

/// Called once a check has ended well. Says on its result what was done.
pub(crate) async fn start(app: &App, tx: &mut Tx, check: RunId) -> Result<()> {
    let found = sqlx::query!(
        r#"SELECT a.id, a.workspace_id, a.would_loop, a.is_from_outside, b.spec,
                  EXISTS (SELECT FROM runs WHERE workspace_id = a.workspace_id AND finished_at IS NULL AND NOT plan_only AND NOT save_plan)
                  AS "is_busy!"
           FROM assessments a JOIN runs b ON b.id = a.baseline_run_id WHERE a.run_id = $1 AND a.resources_drifted > 0 AND a.error IS NULL"#,
        check.uuid()
    );
    let Some(found) = found.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let mut workspace = workspaces::for_update(tx, found.workspace_id).await?;
    let objection = match is_like_baseline(app, tx, check).await? {
        _ if found.spec.options.is_partial() => Some(
            "The last apply had targets or exclusions, so this may be code that was never applied. It is not repaired.",
        ),
        Some(false) => {
            Some("The variables differ from those of the last apply, which may be the cause. It is not repaired.")
        }
        _ if !found.is_from_outside => Some(
            "No object has changed. The cause may be a data source, or a module or provider that is not pinned. It is not repaired.",
        ),
        _ if !workspace.upkeep.drift_repair => return Ok(()),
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
    let started = match objection {
        Some(why) => Err(why.to_owned()),
        None => {
            let request = Request::new(Origin::DriftRepair, RunOptions::default());
            let mut request = Request { message: "Drift repair".into(), auto_apply: Some(true), ..request };
            let start = async {
                rewind(tx, &mut workspace, &mut request).await?;
                runs::start_unasked(app, tx, workspace, request, format!("The check {check} found drift.")).await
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

/// Called as a repair has planned. Its plan need not be that of its check, so it is judged by itself.
pub(crate) async fn vet(app: &App, tx: &mut Tx, run: RunId, workspace: WorkspaceId) -> Result<()> {
    let (subject, unsettled) = (Subject::load(app, tx, run).await?, findings::unsettled(tx, workspace).await?);
    let is_unexplained = |it: &Intent| !it.has_drifted && !unsettled.contains(&it.address);
    let what = match subject.map(|it| it.intents) {
        Some(plan) if plan.list.iter().any(|it| matches!(it.deed, Deed::Replace | Deed::Remove)) => {
            "would destroy or replace something"
        }
        _ if is_like_baseline(app, tx, run).await? != Some(true) => "has other variables than the last apply",
        Some(plan) if !plan.is_cut && !plan.list.iter().any(is_unexplained) => return Ok(()),
        _ => "would change more than what has drifted",
    };
    let why = format!("The repair {what}, so it is not applied automatically.");
    sqlx::query!("UPDATE runs SET auto_apply = false, held_back = $2 WHERE id = $1", run.uuid(), why)
        .execute(tx)
        .await?;
    Ok(())
}
