//! Explains what a run is waiting for, in [`Run::waiting_for`].

use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::{Result, Tx};
use furrow_tenancy::freezes::ActiveFreeze;
use furrow_tenancy::pools;
use furrow_tenancy::workspaces::state_lock::{self, LockKind};

use super::{Decision, Run, approvals};

pub(super) async fn explain(tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    for_approvals(runs);
    for run in runs.iter_mut() {
        if let Some(stage) = run.status.task_stage() {
            run.waiting_for = Some(format!("Waiting for the run tasks {}.", stage.title().to_lowercase()));
        } else if run.status == RunStatus::PolicyChecking && run.awaits_previews() {
            run.waiting_for = Some(
                "Waiting for the policies. One that asks for the downstream effects waits for the previews.".into(),
            );
        }
    }
    for_locks(tx, runs).await?;
    for_obstacles(tx, runs).await?;
    for_removed_outputs(runs);
    for_upstream(tx, runs).await?;
    for_executors(tx, runs).await
}

fn for_approvals(runs: &mut [Run]) {
    for run in runs.iter_mut().filter(|run| run.accepts(Decision::Approve)) {
        let describe =
            |rule: &approvals::Rule| approvals::describe(rule.missing(), rule.team().map(|it| it.1).as_deref());
        let mut awaited = match run.approvals.open_gate() {
            Some(gate) => vec![approvals::describe(1, Some(&gate.team))],
            None => run.approvals.unmet_rules().map(describe).collect(),
        };
        awaited.dedup();
        run.waiting_for = Some(format!("Waiting for {}.", awaited.join(", and for ")));
    }
}

async fn for_locks(tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    let awaits_turn = |run: &Run| matches!(run.status, RunStatus::Pending | RunStatus::Confirmed);
    let pending: Vec<_> = runs.iter().filter(|run| awaits_turn(run)).map(|run| run.workspace_id.uuid()).collect();
    if pending.is_empty() {
        return Ok(());
    }
    let locks = state_lock::load(tx, &pending).await?;
    for run in runs.iter_mut().filter(|run| awaits_turn(run)) {
        run.waiting_for = locks.get(&run.workspace_id).map(|lock| match lock.kind {
            LockKind::Run => format!("Waiting for {}, which has the workspace, to end.", lock.holder()),
            LockKind::Hold => {
                format!("Waiting for a person to check the state after {}, and unlock.", lock.holder())
            }
            LockKind::User | LockKind::Engine => format!("Waiting for {} to unlock the workspace.", lock.holder()),
        });
    }
    Ok(())
}

/// Explains a freeze, an unmet apply requirement, the lock of a pull request that has applied, and outputs that have
/// changed since they were read.
async fn for_obstacles(tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    let waits = |run: &&Run| !run.plan_only && run.status.is_discardable();
    let waiting = Vec::from_iter(runs.iter().filter(waits).map(|run| run.id.uuid()));
    if waiting.is_empty() {
        return Ok(());
    }
    let rows = sqlx::query!(
        r#"SELECT r.id AS "id!", (SELECT unmet FROM apply_requirements WHERE run_id = r.id) AS unmet, l.number, l.is_closed,
                  EXISTS (SELECT FROM output_reads o JOIN runs own ON own.id = o.run_id JOIN outdated_reads d USING (workspace_id, source_id)
                          WHERE o.run_id = r.id AND d.position > o.position) AS "has_old_outputs!",
                  (SELECT jsonb_agg(f) FROM run_freezes f WHERE run_id = r.id) AS "freezes: sqlx::types::Json<Vec<ActiveFreeze>>"
           FROM unnest($1::uuid[]) r (id) LEFT JOIN runs_behind_pull_requests l ON l.run_id = r.id"#,
        &waiting
    );
    let mut rows =
        std::collections::HashMap::<_, _>::from_iter(rows.fetch_all(tx).await?.into_iter().map(|row| (row.id, row)));
    for run in runs {
        let Some(row) = rows.remove(&run.id.uuid()) else { continue };
        let lock = row.number.map(|number| match row.is_closed {
            Some(true) => format!("Pull request #{number} has applied here, and was closed unmerged. Its lock stays until someone releases it."),
            _ => format!("Pull request #{number} has applied here. Other code waits until it is merged, or someone releases its lock."),
        });
        run.freezes = row.freezes.filter(|_| run.status != RunStatus::Pending).unwrap_or_default().0;
        run.obstacles =
            run.freezes.iter().map(ActiveFreeze::describe).chain(lock).chain(row.unmet.into_iter().flatten()).collect();
        let old_outputs =
            "An output that it has read from another workspace has changed since, so it would apply the old value.";
        let all = run
            .waiting_for
            .iter()
            .chain(&run.obstacles)
            .map(String::as_str)
            .chain(row.has_old_outputs.then_some(old_outputs));
        let all = Vec::from_iter(all).join(" ");
        run.waiting_for = Some(all).filter(|all| !all.is_empty());
    }
    Ok(())
}

fn for_removed_outputs(runs: &mut [Run]) {
    for run in runs.iter_mut().filter(|run| matches!(run.status, RunStatus::Planned | RunStatus::PlannedAndSaved)) {
        let (inputs, removal) = (run.apply_inputs, "It removes an output that another workspace reads");
        let words = if inputs.removal_needs_override {
            let obstacle = format!("{removal}, which takes an admin's override.");
            run.obstacles.push(obstacle.clone());
            obstacle
        } else if inputs.removal_needs_confirmation && inputs.auto_apply && !inputs.confirmed {
            format!("{removal}, so it waits for a confirmation.")
        } else {
            continue;
        };
        run.waiting_for = Some(Vec::from_iter(run.waiting_for.take().into_iter().chain([words])).join(" "));
    }
}

/// Names the upstream workspace that the run, or a pending run ahead of it, waits for. A lock is the more immediate
/// reason, so its explanation is not replaced.
async fn for_upstream(tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    let pending: Vec<_> = runs.iter().filter(|run| run.status == RunStatus::Pending).map(|run| run.id.uuid()).collect();
    if pending.is_empty() {
        return Ok(());
    }
    let awaited = sqlx::query!(
        r#"SELECT r.id, min(w.name) AS "name!" FROM runs r
           JOIN runs ahead ON ahead.workspace_id = r.workspace_id AND ahead.position <= r.position
                              AND ahead.finished_at IS NULL AND ahead.status = 'pending'
           JOIN upstream_runs u ON u.run_id = ahead.id AND u.is_awaited JOIN workspaces w ON w.id = u.workspace_id
           WHERE r.id = ANY($1) GROUP BY r.id"#,
        &pending
    );
    for it in awaited.fetch_all(tx).await? {
        if let Some(run) = runs.iter_mut().find(|run| run.id == it.id && run.waiting_for.is_none()) {
            run.waiting_for = Some(format!("Waiting for {}, on which this workspace depends, to apply.", it.name));
        }
    }
    Ok(())
}

async fn for_executors(tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    let is_queued = |run: &&Run| matches!(run.status, RunStatus::PlanQueued | RunStatus::ApplyQueued);
    let queued: Vec<_> = runs.iter().filter(is_queued).map(|run| run.id.uuid()).collect();
    if queued.is_empty() {
        return Ok(());
    }
    let jobs = sqlx::query!(
        r#"SELECT j.run_id, p.name AS "pool?", p.max_launches AS "most?", j.is_launched, j.pod_note,
                  coalesce(p.launcher_seen_at > now() - make_interval(secs => $2), false) AS "has_launcher!",
                  (SELECT coalesce(sum(slots), 0) FROM connected_executors WHERE pool_id = j.pool_id AND phase = 'working')
                      AS "slots!",
                  (SELECT count(*) FROM jobs b JOIN connected_executors e ON e.id = b.executor_id
                   WHERE b.status = 'running' AND b.pool_id = j.pool_id AND e.phase = 'working') AS "busy!",
                  (SELECT format('%s takes no jobs. %s', e.name, e.problem) FROM executors e JOIN connected_executors USING (id)
                   WHERE e.pool_id = j.pool_id AND e.problem IS NOT NULL ORDER BY e.name LIMIT 1) AS problem
           FROM jobs j LEFT JOIN pools p ON p.id = j.pool_id WHERE j.run_id = ANY($1) AND j.ended_at IS NULL"#,
        &queued,
        pools::LAUNCHER_SECONDS,
    );
    for job in jobs.fetch_all(tx).await? {
        let place = job.pool.as_ref().map_or("the server".to_owned(), |pool| format!("the pool {pool}"));
        let most = job.most.unwrap_or_default();
        let explanation = match (job.slots, job.pool) {
            _ if job.is_launched && job.has_launcher => {
                format!("Waiting for its pod to start. {}", job.pod_note).trim().to_owned()
            }
            _ if most > 0 && job.has_launcher => {
                format!("Waiting for a place among the {most} Kubernetes Jobs of {place}.")
            }
            (0, _) if job.problem.is_some() => {
                format!("Waiting for an executor of {place}: {}", job.problem.unwrap_or_default())
            }
            (0, _) if most > 0 => format!("Waiting for a launcher: {place} has none that is connected. Start one."),
            (0, Some(_)) => format!("Waiting for an executor: {place} has none that takes jobs. Start one."),
            (0, None) => {
                "Waiting for an executor: the server runs none. Start it with --local-slots, start a shared executor, \
                          or choose a pool in the workspace's settings and start a new run."
                    .to_owned()
            }
            (slots, _) if job.busy >= slots => {
                format!("Waiting for a free slot on {place}: {slots} of {slots} are busy.")
            }
            _ => format!("Waiting for an executor of {place} to take it."),
        };
        runs.iter_mut().filter(|run| run.id == job.run_id).for_each(|run| run.waiting_for = Some(explanation.clone()));
    }
    Ok(())
}
