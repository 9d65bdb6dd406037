//! Keeps each workspace's observed dependencies in line with what its runs read.
//!
//! Invariant: only the workspace's own code changes them, and never a pull request's plan or a preview. A dependency is
//! dropped only after a whole plan has succeeded without reading it, or once all is destroyed.

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::protocol::Outcome;
use furrow_model::tasks::Task;
use furrow_platform::{Result, Tx, tasks};
use furrow_tenancy::workspaces::RowLock;

/// Updates the workspace's dependencies from a job that has just ended.
pub(crate) async fn learn(tx: &mut Tx, row: RowLock, id: RunId, outcome: &Outcome) -> Result<()> {
    let run = sqlx::query!(
        r#"SELECT r.spec, r.output_uses, r.plan_only, w.organization_id, r.variable_keys <> '{}' AS "has_own_variables!",
                  r.pull_request_id IS NOT NULL OR r.origin IN ('preview', 'drift-check', 'drift-repair')
                  OR (r.plan_only OR r.save_plan) AND (r.variable_keys <> '{}' OR r.configuration_id IS NOT NULL
                      AND (r.configuration_id IS DISTINCT FROM w.configuration_id OR w.repository_id IS NOT NULL)) AS "is_other_code!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1"#,
        id.uuid()
    );
    let run = run.fetch_one(&mut *tx).await?;
    let (options, has_applied) = (&run.spec.options, matches!(outcome, Outcome::Applied { .. }));
    let is_done = has_applied || matches!(outcome, Outcome::Planned { changes: false, .. });
    let has_destroyed_all = options.destroy && !options.is_partial() && is_done && !run.plan_only;
    let is_other_code = (run.is_other_code || run.spec.is_trial) && !has_applied;
    if is_other_code || options.tests.is_some() || options.destroy && !has_destroyed_all {
        return Ok(());
    }
    let is_deferred = run.output_uses.as_ref().is_some_and(|uses| uses.is_deferred);
    let has_planned_all = matches!(outcome, Outcome::Planned { .. }) && !is_deferred && !run.has_own_variables;
    let is_complete = run.spec.plans_all_code() && (has_applied || has_planned_all);
    let reads = sqlx::query!(
        "SELECT o.source_id, o.position, o.is_from_own_backend, w.name, w.working_directory
         FROM output_reads o JOIN workspaces w ON w.id = o.source_id WHERE o.run_id = $1 AND NOT $2",
        id.uuid(),
        has_destroyed_all
    );
    let (reads, mut to_update) = (reads.fetch_all(&mut *tx).await?, Vec::new());
    for read in &reads {
        let (source, folder) = (read.source_id, read.working_directory.as_str());
        let used = run.output_uses.as_ref().and_then(|uses| uses.of_workspace(source, &read.name, folder)).flatten();
        let used = used.map(Vec::from_iter);
        let is_new = sqlx::query_scalar!(
            r#"INSERT INTO observed_dependencies AS d (workspace_id, source_id, outputs, is_from_own_backend, planned_position, applied_position)
               VALUES ($1, $2, $3, $4, $5, $5) ON CONFLICT (workspace_id, source_id) DO UPDATE
               SET outputs = CASE WHEN $6 THEN $3 WHEN d.outputs IS NOT NULL AND $3 IS NOT NULL
                                  THEN ARRAY(SELECT DISTINCT unnest(d.outputs || $3) ORDER BY 1) END,
                   is_from_own_backend = $4, planned_position = greatest(d.planned_position, CASE WHEN $6 THEN $5 END),
                   applied_position = greatest(d.applied_position, CASE WHEN $7 THEN $5 END)
               RETURNING xmax = 0 AS "is_new!""#,
            row.id().uuid(),
            source.uuid(),
            used.as_deref(),
            read.is_from_own_backend,
            read.position,
            is_complete,
            is_complete && is_done,
        );
        to_update.extend(is_new.fetch_one(&mut *tx).await?.then_some(source));
    }
    if is_complete || has_destroyed_all {
        let dropped = sqlx::query!(
            "DELETE FROM observed_dependencies WHERE workspace_id = $1 AND source_id <> ALL($2)",
            row.id().uuid(),
            &Vec::from_iter(reads.iter().map(|read| read.source_id.uuid()))
        );
        to_update.extend((dropped.execute(&mut *tx).await?.rows_affected() > 0).then_some(row.id()));
    }
    // The order of runs has changed, and a new source's outputs may have changed since they were read.
    for workspace in to_update {
        tasks::enqueue(tx, run.organization_id, Task::UpdateReaders(workspace)).await?;
    }
    Ok(())
}

/// Records that the reader has been given a run for the source's state at `position`, so that it gets no second one.
pub async fn mark_as_planned(tx: &mut Tx, reader: RowLock, source: WorkspaceId, position: i64) -> Result<()> {
    sqlx::query!(
        "UPDATE observed_dependencies SET planned_position = greatest(planned_position, $3) WHERE workspace_id = $1 AND source_id = $2",
        reader.id().uuid(),
        source.uuid(),
        position
    )
    .execute(tx)
    .await?;
    Ok(())
}
