//! Loads and lists runs. `creation` creates them, `actions` takes people's decisions on them, and `transition` changes
//! their status.

mod actions;
pub mod approvals;
pub mod approver_shortages;
pub mod auto_apply;
pub mod comments;
mod creation;
pub mod downstream;
mod facts;
pub mod freezes;
mod hidden_names;
mod listing;
mod plan_files;
mod resuming;
pub mod state_operations;
pub mod store;
mod superseding;
mod system_runs;
pub mod test_runs;
mod transition;
mod upstream;
mod waiting;
pub mod workflow_trials;
mod workspace_updates;

use std::collections::BTreeMap;

pub use actions::{Decision, RunDecisions, decide, discard_stale_plans, end_open_runs};
pub use creation::insert;
pub use creation::{Request, create, use_released_tag};
pub(crate) use facts::apply_inputs;
use furrow_model::Problem;
use furrow_model::access::Rights;
use furrow_model::automation::policies::CheckStatus;
use furrow_model::ids::{
    ChangeSetId, ConfigurationId, PolicyCheckId, PullRequestId, RepositoryId, RunId, StepId, TaskStageId, UserId,
    WorkspaceId,
};
use furrow_model::plan::Counts;
use furrow_model::plan::summary::PlanSummary;
use furrow_model::protocol::{Binding, Spec};
use furrow_model::run::apply_gate::{ApplyInputs, RunMode};
use furrow_model::run::cost::CostEstimate;
use furrow_model::run::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::run::origin::Origin;
use furrow_model::run::stages::StageTimes;
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx};
use furrow_tenancy::access::{Action, Actor, Permitted, Protected};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::variables::effective;
pub use listing::{Filter, list, search};
pub use plan_files::{artifact, excerpt, sensitive_values};
pub use plan_files::{plan_json, plan_json_without_secrets, redacted_plan, review};
pub use resuming::resume;
pub use superseding::{supersede, supersede_pull_request, supersede_pushes};
pub use system_runs::{
    PullRequestRun, Trigger, Upstream, create_dependent_run, create_preview, create_reader_run, create_system_run,
    create_triggered_run,
};
pub(crate) use transition::{RunEvent, advance_all};
pub use transition::{advance, start_next};
pub use upstream::stop_if_upstream_failed;
use uuid::Uuid;

use self::approvals::{Approvals, Gate};
use crate::Runs;

/// Maps the name of each status to the time when the run last entered it.
pub type Timestamps = BTreeMap<String, Time>;

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub workspace_id: WorkspaceId,
    scope: Scope,
    pub workspace: String,
    pub organization: String,
    pub status: RunStatus,
    pub timestamps: Timestamps,
    pub message: String,
    pub origin: Origin,
    /// Why the run was started, if no person started it.
    pub cause: Option<String>,
    /// The pull request's id and number.
    pub pull_request: Option<(PullRequestId, i64)>,
    /// Whether the workspace's current settings allow applying a pull request before its merge.
    pub may_precede_merge: bool,
    /// Whether the workspace's current settings apply a plan after its merge if it was approved before.
    pub applies_after_merge: bool,
    pub shows_values_in_comments: bool,
    /// Whether a Terraform variable was withheld from it, because its code is a pull request's.
    pub lacks_variables: bool,
    /// For a pull request's plan, the usernames of those who have approved applying it after the merge.
    pub merge_approvers: Vec<String>,
    /// For a run after a merge, the approved run that its plan was compared with, and the differences.
    pub comparison: Option<(RunId, Vec<String>)>,
    pub change_set: Option<ChangeSetId>,
    /// The summary of the plan, or `None` until the run has planned.
    pub plan_summary: Option<PlanSummary>,
    pub created_by: Option<String>,
    pub confirmed_by: Option<String>,
    pub creator: Option<UserId>,
    pub confirmer: Option<UserId>,
    /// The person behind `created_by`, who may not approve the run.
    author: Option<UserId>,
    pub approvals: Approvals,
    /// The apply gate's inputs. They are complete only while the run waits for a decision.
    apply_inputs: ApplyInputs,
    pub plan_only: bool,
    pub save_plan: bool,
    pub auto_apply: bool,
    /// Why the run's auto-apply was turned off.
    pub held_back: Option<String>,
    pub policy_check: Option<(PolicyCheckId, CheckStatus)>,
    pub task_stages: Vec<TaskStageId>,
    pub cost_estimate: Option<CostEstimate>,
    /// `None` unless the plan affects a workspace that reads its outputs.
    pub downstream: Option<furrow_model::dependencies::effects::Downstream>,
    pub repository: Option<RepositoryId>,
    pub spec: Spec,
    /// The keys of the variables that were given for this run alone.
    pub variable_keys: Vec<String>,
    /// The variables that have been added, changed or removed since the run was created. This is filled only while the
    /// plan waits to be applied.
    pub changed_variables: Vec<String>,
    /// The other workspaces that the run's texts name, with their scopes if they still exist.
    named_workspaces: Vec<(String, Option<Scope>)>,
    pub binding: Option<Binding>,
    /// The version that the run's module resolved to, if the module is from a registry.
    pub module_version: Option<String>,
    pub has_changes: bool,
    cli_saw_apply: bool,
    pub problem: Option<Problem>,
    pub cancel_requested_at: Option<Time>,
    pub created_at: Time,
    pub steps: Vec<Step>,
    /// A sentence that says what the run waits for, while it is pending, queued or short of approvals.
    pub waiting_for: Option<String>,
    /// A sentence for each reason against its apply that no decision on the run can remove.
    pub obstacles: Vec<String>,
    /// The freezes that stop its plan from being applied.
    pub freezes: Vec<furrow_tenancy::freezes::ActiveFreeze>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub kind: StepKind,
    pub status: StepStatus,
    pub attempts: i32,
    pub counts: Counts,
    pub stage_times: StageTimes,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

impl Protected for Run {
    const NOUN: &str = "run";

    fn scope(&self) -> Scope {
        self.scope
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::See)
    }

    fn hide_details(&mut self, actor: &Actor) {
        hidden_names::hide(self, actor);
        if let Some(operation) = &mut self.spec.options.state_operation
            && !actor.rights(self.scope).has(Action::ReadState)
        {
            *operation = operation.without_id();
        }
    }
}

impl Run {
    /// The status to report to a CLI, which differs from the real one in two cases.
    ///
    /// A CLI that finds its run failed after reading the plan's log quits without a message. An automatic apply can
    /// fail sooner than that, so it is reported as still running until the CLI has asked for the apply.
    ///
    /// A CLI that waited for approvals would take a discarded run for a success, so that run is reported as canceled.
    pub fn status_for_cli(&self) -> RunStatus {
        let has_failed = self.step(StepKind::Apply).is_some_and(|apply| apply.status == StepStatus::Errored);
        let is_unseen = self.spec.is_from_cli && self.auto_apply && !self.cli_saw_apply;
        match self.status {
            RunStatus::Discarded if self.has_consent() || self.held_back.is_some() => RunStatus::Canceled,
            _ if has_failed && is_unseen => RunStatus::Applying,
            status => status,
        }
    }

    /// Whether the run applies as soon as it has a plan and its approvals.
    pub fn has_consent(&self) -> bool {
        self.auto_apply && !self.apply_inputs.removal_needs_confirmation || self.confirmed_by.is_some()
    }

    /// Whether the run waits for an approval, or for an approval step of its workflow.
    pub fn lacks_approvals(&self) -> bool {
        self.approvals.missing() > 0 || self.approvals.open_gate().is_some()
    }

    /// Whether the text that says why it was started ends with `sentence`.
    pub fn has_cause(&self, sentence: &str) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.ends_with(sentence))
    }

    /// The commit that it has checked out, or that it must.
    pub fn commit(&self) -> Option<&str> {
        let checked_out = self.binding.as_ref().and_then(|binding| binding.commit.as_ref());
        checked_out.map(|commit| &commit.id).or(self.spec.pinned_commit()).map(String::as_str)
    }

    /// A run without an upload gets an id derived from its own, because HashiCorp's operator crashes on a run that has no
    /// configuration version.
    pub fn configuration_id(&self) -> ConfigurationId {
        self.spec.upload().unwrap_or(self.id.uuid().into())
    }

    pub fn url(&self, app: &Runs) -> String {
        app.url(&format!("/app/{}/{}/runs/{}", self.organization, self.workspace, self.id))
    }

    pub fn step(&self, kind: StepKind) -> Option<&Step> {
        self.steps.iter().find(|step| step.kind == kind)
    }
}

/// Loads runs in the order of `ids`. One statement reads each run with its steps, so that the two agree.
pub async fn load(app: &Runs, ids: &[Uuid]) -> Result<Vec<Run>> {
    // The subquery hides the number of ids from Postgres, which would otherwise plan the query again each time.
    let rows = sqlx::query!(
        r#"SELECT r.id, r.workspace_id, w.name AS workspace, o.name AS organization, r.status, r.timestamps, r.message,
                  r.origin, coalesce(author.username, r.deleted_creator) AS created_by,
                  coalesce(approver.username, r.deleted_confirmer) AS confirmed_by, r.plan_only,
                  r.save_plan, r.auto_apply, r.spec, r.variable_keys, r.binding, r.has_changes, r.cli_saw_apply, r.problem, r.cancel_requested_at, r.created_at,
                  w.organization_id, w.project_id, r.created_by AS creator, r.author_id, w.approval_team_id,
                  r.cause, r.pull_request_id, c.pull_request_number AS pull_number,
                  w.triggers @> '{"apply-before-merge": true}' AS "may_precede_merge!",
                  w.triggers @> '{"apply-after-merge": true}' AS "applies_after_merge!",
                  w.triggers @> '{"comment-values": true}' AS "shows_values_in_comments!", r.lacks_variables,
                  c.merge_approvers AS "merge_approvers!",
                  r.compared_with, r.sealed_differences, r.change_set_id, r.outline, r.held_back, r.module_version,
                  approver.id AS "confirmer?", r.cost_estimate, r.downstream, r.repository_id,
                  ARRAY(SELECT id FROM run_task_stages WHERE run_id = r.id ORDER BY id) AS "task_stages!: Vec<TaskStageId>",
                  c.policy_check_id AS "check: PolicyCheckId",
                  c.policy_check_status AS "check_status: CheckStatus",
                  (SELECT jsonb_agg(CASE WHEN r.timestamps ? 'applying' OR may_approve(g.user_id, w.id, g.team_id) THEN to_jsonb(g)
                                         ELSE to_jsonb(g) - 'passed_by' END ORDER BY position)
                   FROM gates g WHERE run_id = r.id) AS "gates: sqlx::types::Json<Vec<Gate>>",
                  (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                  (SELECT jsonb_agg(jsonb_build_object('count', q.count, 'team_id', q.team_id, 'team', (SELECT name FROM teams WHERE id = q.team_id),
                              'given', (SELECT count(*) FROM approvals a WHERE a.run_id = r.id
                                        AND (r.timestamps ? 'applying' OR may_approve(a.user_id, w.id, q.team_id)))))
                   FROM approval_rules q WHERE q.workspace_id = w.id) AS "rules: sqlx::types::Json<Vec<approvals::Rule>>",
                  ARRAY(SELECT a.username FROM approvals a WHERE a.run_id = r.id
                        AND (r.timestamps ? 'applying' OR (r.id, a.user_id) IN (SELECT * FROM counted_approvals WHERE run_id = r.id))
                        ORDER BY a.created_at) AS "approved_by!",
                  s.id AS step, s.kind, s.status AS step_status, s.attempts, s.counts, s.stage_times, s.started_at, s.finished_at
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN organizations o ON o.id = w.organization_id
           JOIN steps s ON s.run_id = r.id JOIN run_context c ON c.run_id = r.id
           LEFT JOIN users author ON author.id = r.created_by LEFT JOIN users approver ON approver.id = r.confirmed_by
                AND CASE WHEN r.confirmed_by IS NULL OR r.timestamps ? 'applying' THEN true ELSE has_access(r.confirmed_by, w.id, true) END
           WHERE r.id = ANY((SELECT $1::uuid[])::uuid[]) AND w.deleted_at IS NULL ORDER BY array_position($1, r.id), s.position"#,
        ids
    );
    let (mut runs, mut db) = (Vec::<Run>::new(), app.db.acquire().await?);
    for row in rows.fetch_all(&mut *db).await? {
        let step = Step {
            id: row.step,
            kind: row.kind,
            status: row.step_status,
            attempts: row.attempts,
            counts: row.counts.0,
            stage_times: row.stage_times.0,
            started_at: row.started_at,
            finished_at: row.finished_at,
        };
        match runs.last_mut().filter(|run| run.id == row.id) {
            Some(run) => run.steps.push(step),
            None => runs.push(Run {
                id: row.id,
                workspace_id: row.workspace_id,
                scope: Scope::workspace(row.organization_id, row.project_id, row.workspace_id),
                creator: row.creator,
                confirmer: row.confirmer,
                task_stages: row.task_stages,
                cost_estimate: row.cost_estimate.map(|it| it.0),
                downstream: row.downstream.map(|it| it.0),
                repository: row.repository_id,
                apply_inputs: ApplyInputs {
                    mode: RunMode::new(row.plan_only, row.save_plan),
                    cancel_requested: row.cancel_requested_at.is_some(),
                    ..ApplyInputs::default()
                },
                author: row.author_id,
                approvals: Approvals {
                    required: row
                        .rules
                        .iter()
                        .flat_map(|rules| &rules.0)
                        .filter(|_| !row.plan_only)
                        .map(|rule| rule.count)
                        .max()
                        .unwrap_or(0),
                    rules: row.rules.unwrap_or_default().0,
                    team: row.approval_team_id.zip(row.approval_team),
                    given: row.approved_by,
                    gates: row.gates.unwrap_or_default().0,
                },
                workspace: row.workspace,
                organization: row.organization,
                status: row.status,
                timestamps: row.timestamps.0,
                message: row.message,
                origin: row.origin,
                cause: row.cause,
                pull_request: row.pull_request_id.zip(row.pull_number),
                may_precede_merge: row.may_precede_merge,
                applies_after_merge: row.applies_after_merge,
                shows_values_in_comments: row.shows_values_in_comments,
                lacks_variables: row.lacks_variables,
                merge_approvers: row.merge_approvers,
                comparison: row
                    .compared_with
                    .zip(row.sealed_differences.map(|it| app.keys.unseal_json(row.id.uuid(), &it)).transpose()?),
                change_set: row.change_set_id,
                plan_summary: row.outline.map(|plan_summary| plan_summary.0),
                created_by: row.created_by,
                confirmed_by: row.confirmed_by,
                plan_only: row.plan_only,
                save_plan: row.save_plan,
                auto_apply: row.auto_apply,
                held_back: row.held_back,
                module_version: row.module_version,
                policy_check: row.check.zip(row.check_status),
                spec: row.spec.0,
                variable_keys: row.variable_keys,
                changed_variables: Vec::new(),
                named_workspaces: Vec::new(),
                binding: row.binding.map(|binding| binding.0),
                has_changes: row.has_changes,
                cli_saw_apply: row.cli_saw_apply,
                problem: row.problem.map(|problem| problem.0),
                cancel_requested_at: row.cancel_requested_at,
                created_at: row.created_at,
                steps: vec![step],
                waiting_for: None,
                obstacles: Vec::new(),
                freezes: Vec::new(),
            }),
        }
    }
    complete_waiting_runs(app, &mut db, &mut runs).await?;
    waiting::explain(&mut db, &mut runs).await?;
    hidden_names::look_up(&mut db, &mut runs).await?;

    Ok(runs)
}

/// Adds the apply gate's inputs and the changed variables to each run whose plan waits to be applied.
async fn complete_waiting_runs(app: &Runs, tx: &mut Tx, runs: &mut [Run]) -> Result<()> {
    use RunStatus::{Confirmed, Planned, PlannedAndSaved};
    let waiting = runs
        .iter()
        .filter(|run| run.status.awaits_override() || matches!(run.status, Planned | PlannedAndSaved | Confirmed));
    let waiting: Vec<_> = waiting.map(|run| run.id.uuid()).collect();
    if waiting.is_empty() {
        return Ok(());
    }
    let rows = sqlx::query!(
        r#"SELECT id, workspace_id, variable_keys, spec, sealed_variables AS "sealed_variables!" FROM runs
           WHERE id = ANY($1) AND sealed_variables IS NOT NULL"#,
        &waiting
    );
    let mut variables = Vec::new();
    for row in rows.fetch_all(&mut *tx).await? {
        let all = app.keys.unseal_json(row.id.uuid(), &row.sealed_variables)?;
        variables.push(effective::RunVariables {
            run: row.id,
            workspace: row.workspace_id,
            all,
            own_keys: row.variable_keys,
            has_unmerged_code: row.spec.has_unmerged_code(),
        });
    }
    let mut changed = effective::changed_since_creation(app, tx, &variables).await?;
    let mut inputs =
        BTreeMap::from_iter(facts::load(tx, &waiting).await?.into_iter().map(|it| (it.id, it.facts.apply)));
    for run in runs {
        run.changed_variables = changed.remove(&run.id).unwrap_or_default();
        run.apply_inputs = inputs.remove(&run.id).unwrap_or(run.apply_inputs);
    }
    Ok(())
}

pub async fn find(app: &Runs, actor: &Actor, id: RunId) -> Result<Permitted<Run>> {
    actor.see(load(app, &[id.uuid()]).await?.pop())
}

pub async fn find_by_step(app: &Runs, actor: &Actor, step: StepId, kind: StepKind) -> Result<(Permitted<Run>, Step)> {
    let id = sqlx::query_scalar!("SELECT run_id FROM steps WHERE id = $1", step.uuid()).fetch_optional(&app.db).await?;
    let run =
        find(app, actor, id.ok_or(Error::NotFound(kind.as_str()))?).await.map_err(Error::as_missing(kind.as_str()))?;
    let step = run.step(kind).filter(|found| found.id == step).ok_or(Error::NotFound(kind.as_str()))?.clone();
    Ok((run, step))
}

/// Records that a CLI has asked for the run's apply. See [`Run::status_for_cli`].
pub async fn note_that_cli_saw_apply(app: &Runs, run: &Permitted<Run>) -> Result<()> {
    sqlx::query!("UPDATE runs SET cli_saw_apply = true WHERE id = $1 AND NOT cli_saw_apply", run.id.uuid())
        .execute(&app.db)
        .await?;
    Ok(())
}

/// The organization's runs that wait for an executor or have one, oldest first.
pub async fn active(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Run>>> {
    let ids = sqlx::query_scalar!(
        "SELECT run_id FROM jobs WHERE ended_at IS NULL AND organization_id = $1 ORDER BY created_at",
        organization.id.uuid()
    );
    let ids: Vec<_> = ids.fetch_all(&app.db).await?.into_iter().map(RunId::uuid).collect();
    Ok(organization.actor().filter_visible(load(app, &ids).await?))
}
