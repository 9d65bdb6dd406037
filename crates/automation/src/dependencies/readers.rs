//! Starts runs in the workspaces that read an output which has changed.
//!
//! Invariant: within one wave a reader applies at most once. A run that does not apply changes no output, so a
//! circle of readers never loops.

use furrow_model::ids::WorkspaceId;
use furrow_platform::{Error, Result, Tx};
use furrow_runs::Runs;
use furrow_runs::dependencies::observed;
use furrow_runs::runs::{self, Upstream};
use furrow_tenancy::workspaces;

/// What has changed the source's outputs.
pub(super) enum Cause<'a> {
    Run(&'a Upstream),
    /// An apply that did not finish. Nothing is applied by itself on top of that.
    FailedRun,
    StateUpload,
}

/// The caller has locked the readers. One gets a run that applies only if its own last apply was whole, so that a change
/// upstream never creates what was destroyed, or what nobody has ever applied.
pub(super) async fn start_outdated(app: &Runs, tx: &mut Tx, source: WorkspaceId, cause: Cause<'_>) -> Result<()> {
    let upstream = if let Cause::Run(upstream) = cause { Some(upstream) } else { None };
    let wave = upstream.map_or_else(uuid::Uuid::now_v7, |it| it.wave);
    // The readers come in the order of their own dependencies, so that each finds the runs that it must wait for.
    let due = sqlx::query!(
        r#"SELECT w.id, due.position AS "position!", (SELECT name FROM workspaces WHERE id = $1) AS "source!",
                  w.triggers @> '{"auto-apply-run-trigger": true}' AND w.baseline_run_id IS NOT NULL
                      AND NOT EXISTS (SELECT FROM runs WHERE wave = $2 AND workspace_id = w.id AND status <> 'planned_and_finished') AS "may_apply!",
                  ARRAY(SELECT plan_only FROM runs WHERE workspace_id = w.id AND finished_at IS NULL
                        AND status IN ('pending', 'pre_plan_running', 'plan_queued') AND NOT save_plan
                        AND (origin = 'tfe-run-trigger' OR origin = 'vcs' AND NOT plan_only)) AS "unstarted!"
           FROM (SELECT workspace_id, max(position) AS position FROM outdated_reads
                 WHERE source_id = $1 AND position > planned_position GROUP BY 1) due
           JOIN workspaces w ON w.id = due.workspace_id WHERE NOT EXISTS (SELECT FROM shadows WHERE workspace_id = w.id)
           ORDER BY (SELECT count(*) FROM ordered_before(w.id)), w.id"#,
        source.uuid(),
        wave,
    );
    let mut refused = 0;
    for it in due.fetch_all(&mut *tx).await? {
        let workspace = workspaces::for_update(tx, it.id).await?;
        observed::mark_as_planned(tx, workspace.row(), source, it.position).await?;
        let plan_only = !it.may_apply || matches!(cause, Cause::FailedRun);
        // A run that has not begun to plan will read the new outputs anyway.
        if it.unstarted.iter().any(|&is_plan_only| plan_only || !is_plan_only) {
            continue;
        }
        // A plan-only run stays out of the wave, because no run is to wait for it.
        let wave = (!plan_only).then_some((wave, upstream.and_then(|it| it.change_set)));
        match runs::create_reader_run(app, tx, workspace, &it.source, wave).await {
            Err(Error::Invalid { .. }) => refused += 1,
            started => _ = started?,
        }
    }
    // The refusals are left out, because those who see the upstream run may not be allowed to see its readers.
    let remark = format!(
        "No run could start in {refused} of the workspaces that read its outputs. They stay marked as outdated."
    );
    match upstream.filter(|_| refused > 0) {
        Some(upstream) => runs::comments::remark(tx, upstream.run, &remark).await,
        None => Ok(()),
    }
}
