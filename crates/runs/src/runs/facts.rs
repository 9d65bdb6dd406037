//! Reads what the lifecycle and the apply gate need to know about a run.

use furrow_model::ids::{ChangeSetId, OrganizationId, RunId, StepId};
use furrow_model::run::apply_gate::{ApplyInputs, MAX_DESTROY_DELAY, PolicyResult, RunMode};
use furrow_model::run::lifecycle::{Facts, RunStatus, StepKind, StepStatus};
use furrow_model::run::origin::Origin;
use furrow_model::run::tasks::{OpenStages, Stage};
use furrow_platform::{Error, Result, Tx};
use uuid::Uuid;

pub(super) struct RunFacts {
    pub id: RunId,
    pub facts: Facts,
    pub origin: Origin,
    pub organization: OrganizationId,
    pub change_set: Option<ChangeSetId>,
    /// Whether the run is its workspace's current run.
    pub is_current: bool,
    pub has_notifications: bool,
    pub has_open_task_stages: bool,
    pub has_pending_effects: bool,
    pub uses_removed_outputs: bool,
    /// Whether the workspace is destroyed after a time without activity.
    pub has_idle_limit: bool,
    pub steps: Vec<(StepId, StepKind, StepStatus)>,
}

pub(super) async fn load(tx: &mut Tx, ids: &[Uuid]) -> Result<Vec<RunFacts>> {
    // The subquery hides the number of ids from Postgres, which would otherwise plan the query again each time.
    let rows = sqlx::query!(
        r#"SELECT r.id, r.status, r.origin, r.change_set_id, r.plan_only, r.save_plan, r.auto_apply, s.attempts,
                  s.id AS plan_id, s.status AS plan_status, a.id AS "apply_id?", a.status AS "apply_status?",
                  w.idle_hours IS NOT NULL AS "has_idle_limit!",
                  w.organization_id, w.current_run_id, ws.has_notifications AS "has_notifications!",
                  ws.is_paused AS "paused_by_finding!", i.awaits_resume,
                  r.cancel_requested_at IS NOT NULL AS "cancel_requested!",
                  CASE WHEN r.confirmed_by IS NULL THEN false ELSE has_access(r.confirmed_by, w.id, true) END AS "confirmed!",
                  (SELECT coalesce(max(q.count - (SELECT count(*) FROM approvals p WHERE p.run_id = r.id AND may_approve(p.user_id, w.id, q.team_id))), 0)
                   FROM approval_rules q WHERE q.workspace_id = w.id) AS "missing_approvals!",
                  (SELECT count(*) FROM gates g
                   WHERE run_id = r.id AND (passed_by IS NULL OR NOT may_approve(g.user_id, w.id, g.team_id))) AS "open_gates!",
                  r.status IN ('planning', 'post_plan_running', 'post_plan_awaiting_decision') AND r.origin NOT IN ('drift-check', 'preview') AND r.spec -> 'options' ->> 'tests' IS NULL
                    AND EXISTS (SELECT FROM enforced_sets WHERE workspace_id = w.id) AS "has_policies!",
                  ARRAY(SELECT stage FROM run_task_stages WHERE run_id = r.id AND status <> 'passed') AS "open_stages!: Vec<Stage>",
                  coalesce(w.outdated_run_position >= r.position, false) AS "settings_changed!",
                  coalesce(r.due_at + make_interval(secs => $2) < now(), false) AS "is_late_destroy!",
                  r.spec @> '{"runs_tests": true}' AS "runs_tests!",
                  asks_for_confirmation(r.spec) AS "workflow_wants_confirmation!",
                  w.state_version_id IS DISTINCT FROM r.state_version_id AS "state_changed!",
                  coalesce(r.created_at < i.restored_at, false) AS "created_before_restore!", r.lacks_variables,
                  CASE WHEN r.save_plan THEN EXISTS (SELECT FROM apply_requirements WHERE run_id = r.id AND unmet <> '{}')
                       ELSE false END AS "requirements_unmet!",
                  EXISTS (SELECT FROM runs_behind_pull_requests WHERE run_id = r.id) AS "locked_by_pull_request!",
                  EXISTS (SELECT FROM run_freezes WHERE run_id = r.id) AS "frozen!",
                  r.downstream, r.pull_request_id IS NOT NULL AS "is_pull_request!",
                  r.origin = 'terraform+cloud' OR r.created_by IS NOT NULL AND r.spec @> '{"options": {"destroy": true}}' AS "is_attended!",
                  EXISTS (SELECT FROM readers_of_removed_outputs WHERE workspace_id = w.id) AS "uses_removed_outputs!",
                  r.save_plan AND r.origin = 'vcs' AND NOT w.triggers @> '{"apply-before-merge": true}' AS "must_wait_for_merge!"
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN workspace_status ws ON ws.workspace_id = w.id
           JOIN steps s ON s.run_id = r.id AND s.kind = 'plan' LEFT JOIN steps a ON a.run_id = r.id AND a.kind = 'apply'
           CROSS JOIN installation i
           WHERE r.id = ANY((SELECT $1::uuid[])::uuid[])"#,
        ids,
        MAX_DESTROY_DELAY.as_secs_f64(),
    );
    let all = rows.fetch_all(tx).await?.into_iter().map(|row| {
        let breaks_readers = row.downstream.as_ref().is_some_and(|it| it.breaks_readers());
        let apply = ApplyInputs {
            mode: RunMode::new(row.plan_only, row.save_plan),
            auto_apply: row.auto_apply,
            confirmed: row.confirmed,
            cancel_requested: row.cancel_requested,
            missing_approvals: row.missing_approvals.max(0) as u32,
            open_workflow_gates: row.open_gates as u32,
            policies: match row.status {
                RunStatus::PolicyOverride => PolicyResult::NeedsOverride,
                status if status == RunStatus::PolicyChecking || row.has_policies => PolicyResult::NotChecked,
                _ => PolicyResult::Passed,
            },
            open_task_stages: OpenStages::of(&row.open_stages),
            requirements_unmet: row.requirements_unmet,
            locked_by_pull_request: row.locked_by_pull_request,
            frozen: row.frozen,
            removal_needs_override: breaks_readers && row.is_pull_request,
            // A CLI could not be told why its run waits, and a person who asks for a destroy means the outputs to go.
            removal_needs_confirmation: breaks_readers && !row.is_attended,
            lacks_variables: row.lacks_variables,
            restore_unreviewed: row.awaits_resume,
            settings_changed: row.settings_changed,
            paused_by_finding: row.paused_by_finding,
            is_late_destroy: row.is_late_destroy,
            workflow_wants_confirmation: row.workflow_wants_confirmation,
            state_changed: row.state_changed,
            created_before_restore: row.created_before_restore,
            must_wait_for_merge: row.must_wait_for_merge,
        };
        // Tests are not tried again, because an attempt that was lost may have left its resources behind.
        let plan_attempts = if row.runs_tests { i32::MAX } else { row.attempts };
        let apply_step = row.apply_id.zip(row.apply_status).map(|(id, status)| (id, StepKind::Apply, status));
        RunFacts {
            steps: [(row.plan_id, StepKind::Plan, row.plan_status)].into_iter().chain(apply_step).collect(),
            has_idle_limit: row.has_idle_limit,
            id: row.id,
            facts: Facts { status: row.status, apply, plan_attempts },
            origin: row.origin,
            organization: row.organization_id,
            change_set: row.change_set_id,
            is_current: row.current_run_id == Some(row.id),
            has_open_task_stages: !row.open_stages.is_empty(),
            has_pending_effects: row.downstream.is_some_and(|it| !it.is_settled),
            uses_removed_outputs: row.uses_removed_outputs,
            has_notifications: row.has_notifications,
        }
    });
    Ok(all.collect())
}

pub(super) async fn load_one(tx: &mut Tx, id: RunId) -> Result<RunFacts> {
    load(tx, &[id.uuid()]).await?.pop().ok_or(Error::NotFound("run"))
}

pub(crate) async fn apply_inputs(tx: &mut Tx, run: RunId) -> Result<ApplyInputs> {
    Ok(load_one(tx, run).await?.facts.apply)
}
