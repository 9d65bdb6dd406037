//! Runs: started in `creation`, read here, decided on in `actions`, and moved on in `transition`.

mod actions;
pub mod approvals;
pub(crate) mod auto_apply;
pub mod comments;
mod consequences;
mod creation;
mod hidden_names;
mod plan_files;
pub mod progress;
mod superseding;
mod transition;
mod unattended;
mod waiting;

pub use actions::{Decision, decide};
pub(crate) use actions::{discard_stale_plans, end_all, stale_plan};
pub use creation::{Request, create};
pub(crate) use creation::{insert, keep_to_release};
use furrow_model::access::Rights;
use furrow_model::ids::{ChangeSetId, PolicyCheckId, PullRequestId, RunId, StepId, UserId, WorkspaceId};
use furrow_model::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::outline::Outline;
use furrow_model::plan::Counts;
use furrow_model::policies::CheckStatus;
use furrow_model::protocol::{Binding, Spec};
use furrow_model::{Problem, RunOperation};
pub(crate) use plan_files::{artifact, excerpt, sensitive_values};
pub use plan_files::{plan_json, redacted_plan, review};
use std::collections::BTreeMap;
pub(crate) use superseding::{supersede, supersede_pull, supersede_pushes, supersede_saved};
pub(crate) use transition::{advance, advance_locked, start_next};
pub(crate) use unattended::{OfPull, Trigger, Upstream, follow, start_unasked, trigger};
use uuid::Uuid;

use self::approvals::{Approvals, Gate};
use crate::access::{Action, Actor, Permitted, Protected, Scope};
use crate::organizations::Organization;
use crate::variables::effective;
use crate::workspaces::Workspace;
use crate::{App, Error, Page, Paged, Result, Time};

furrow_model::text_enum! {
    pub enum Origin {
        Api = "tfe-api",
        Ui = "tfe-ui",
        Cli = "terraform+cloud",
        Upload = "tfe-configuration-version",
        /// A push or a pull request.
        Vcs = "vcs",
        /// The apply of a workspace that its own depends on.
        Upstream = "tfe-run-trigger",
        Schedule = "schedule",
        DriftCheck = "drift-check",
        DriftRepair = "drift-repair",
        AutoDestroy = "auto-destroy",
    }
}

impl Origin {
    /// It puts off a destroy after inactivity.
    pub(crate) fn is_activity(self) -> bool {
        !self.yields() && !matches!(self, Self::Schedule | Self::AutoDestroy)
    }

    /// It has the last place in every queue.
    pub fn yields(self) -> bool {
        matches!(self, Self::DriftCheck | Self::DriftRepair)
    }
}

/// When each status was last entered, by the status's name.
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
    /// Why it started, if no person started it.
    pub cause: Option<String>,
    /// With its number.
    pub pull_request: Option<(PullRequestId, i64)>,
    /// Whether its workspace allows applying before the merge, as of now.
    pub(crate) may_precede_merge: bool,
    /// Whether its workspace applies after the merge what was approved before, as of now.
    pub applies_after_merge: bool,
    /// For a pull request's plan, the usernames of those who have approved it for that.
    pub merge_approvers: Vec<String>,
    /// After a merge, the approved plan that it was held against, and how they differ.
    pub comparison: Option<(RunId, Vec<String>)>,
    pub change_set: Option<ChangeSetId>,
    /// Once it has planned.
    pub outline: Option<Outline>,
    pub created_by: Option<String>,
    pub confirmed_by: Option<String>,
    creator: Option<UserId>,
    /// The person behind `created_by`.
    author: Option<UserId>,
    pub approvals: Approvals,
    pub plan_only: bool,
    pub save_plan: bool,
    pub auto_apply: bool,
    /// Why it no longer applies by itself.
    pub held_back: Option<String>,
    pub policy_check: Option<(PolicyCheckId, CheckStatus)>,
    pub spec: Spec,
    /// The variables that were given for this run alone.
    pub variable_keys: Vec<String>,
    /// While its plan waits: the variables that have been added, changed or removed since the run was created.
    pub changed_variables: Vec<String>,
    /// The other workspaces that its texts name, with their scopes if they still exist.
    named_workspaces: Vec<(String, Option<Scope>)>,
    pub binding: Option<Binding>,
    /// What the version of its module came to, if that is from a registry.
    pub module_version: Option<String>,
    pub has_changes: bool,
    cli_saw_apply: bool,
    pub problem: Option<Problem>,
    pub cancel_requested_at: Option<Time>,
    pub created_at: Time,
    pub steps: Vec<Step>,
    /// In words, while it is pending, queued or short of approvals.
    pub waiting_for: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub kind: StepKind,
    pub status: StepStatus,
    pub attempts: i32,
    pub counts: Counts,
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
    }
}

impl Run {
    /// A CLI that finds its run failed after reading the plan's log quits without a word. An automatic apply can fail
    /// sooner than that, so until the CLI has turned to the apply, it is told that the apply is still running.
    ///
    /// A CLI that waited for approvals would also take a discarded run for a success.
    pub fn status_for_cli(&self) -> RunStatus {
        let has_failed = self.step(StepKind::Apply).is_some_and(|apply| apply.status == StepStatus::Errored);
        let is_unseen = self.spec.is_from_cli && self.auto_apply && !self.cli_saw_apply;
        match self.status {
            RunStatus::Discarded if self.has_consent() || self.held_back.is_some() => RunStatus::Canceled,
            _ if has_failed && is_unseen => RunStatus::Applying,
            status => status,
        }
    }

    /// Whether it applies as soon as it has a plan and its approvals.
    pub fn has_consent(&self) -> bool {
        self.auto_apply || self.confirmed_by.is_some()
    }

    pub(crate) fn url(&self, app: &App) -> String {
        app.url(&format!("/app/{}/{}/runs/{}", self.organization, self.workspace, self.id))
    }

    pub fn step(&self, kind: StepKind) -> Option<&Step> {
        self.steps.iter().find(|step| step.kind == kind)
    }
}

/// In the order of `ids`. One statement, so that a run and its steps are seen at one moment.
pub(crate) async fn load(app: &App, ids: &[Uuid]) -> Result<Vec<Run>> {
    // The subquery hides the number of ids, for which Postgres would make a new plan each time.
    let rows = sqlx::query!(
        r#"SELECT r.id, r.workspace_id, w.name AS workspace, o.name AS organization, r.status, r.timestamps, r.message,
                  r.origin, author.username AS "created_by?", approver.username AS "confirmed_by?", r.plan_only,
                  r.save_plan, r.auto_apply, r.spec, r.variable_keys, r.binding, r.has_changes, r.cli_saw_apply, r.problem, r.cancel_requested_at, r.created_at,
                  w.organization_id, w.project_id, r.created_by AS creator, r.author_id, w.required_approvals, w.approval_team_id,
                  r.cause, r.pull_request_id, (SELECT number FROM pull_requests WHERE id = r.pull_request_id) AS pull_number,
                  w.triggers @> '{"apply-before-merge": true}' AS "may_precede_merge!",
                  w.triggers @> '{"apply-after-merge": true}' AS "applies_after_merge!",
                  ARRAY(SELECT username FROM merge_approvals a JOIN users u ON u.id = a.user_id WHERE a.run_id = r.id
                        AND (may_approve(u.id, w.id, NULL) OR may_approve(u.id, w.id, w.approval_team_id))
                        ORDER BY a.created_at) AS "merge_approvers!",
                  r.compared_with, r.sealed_differences, r.change_set_id, r.outline, r.held_back, r.module_version,
                  c.id AS "check?", c.status AS "check_status?",
                  (SELECT jsonb_agg(CASE WHEN r.timestamps ? 'applying' OR may_approve(g.user_id, w.id, g.team_id) THEN to_jsonb(g)
                                         ELSE to_jsonb(g) - 'passed_by' END ORDER BY position)
                   FROM gates g WHERE run_id = r.id) AS "gates: sqlx::types::Json<Vec<Gate>>",
                  (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                  ARRAY(SELECT a.username FROM approvals a WHERE a.run_id = r.id
                        AND (r.timestamps ? 'applying' OR (r.id, a.user_id) IN (SELECT * FROM counted_approvals WHERE run_id = r.id))
                        ORDER BY a.created_at) AS "approved_by!",
                  s.id AS step, s.kind, s.status AS step_status, s.attempts, s.counts, s.started_at, s.finished_at
           FROM runs r JOIN workspaces w ON w.id = r.workspace_id JOIN organizations o ON o.id = w.organization_id
           JOIN steps s ON s.run_id = r.id LEFT JOIN policy_checks c ON c.run_id = r.id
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
                author: row.author_id,
                approvals: Approvals {
                    required: if row.plan_only { 0 } else { row.required_approvals as usize },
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
                merge_approvers: row.merge_approvers,
                comparison: row
                    .compared_with
                    .zip(row.sealed_differences.map(|it| app.keys.unseal_json(row.id.uuid(), &it)).transpose()?),
                change_set: row.change_set_id,
                outline: row.outline.map(|outline| outline.0),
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
            }),
        }
    }
    waiting::explain(&mut db, &mut runs).await?;
    hidden_names::look_up(&mut db, &mut runs).await?;
    note_changed_variables(app, &mut db, &mut runs).await?;
    Ok(runs)
}

async fn note_changed_variables(app: &App, tx: &mut crate::Tx, runs: &mut [Run]) -> Result<()> {
    use RunStatus::{Confirmed, Planned, PlannedAndSaved, PolicyOverride};

    let waiting =
        runs.iter().filter(|run| matches!(run.status, Planned | PlannedAndSaved | PolicyOverride | Confirmed));
    let waiting: Vec<_> = waiting.map(|run| run.id.uuid()).collect();
    if !waiting.is_empty() {
        let mut changed = effective::changed_since_creation(app, tx, &waiting).await?;
        runs.iter_mut().for_each(|run| run.changed_variables = changed.remove(&run.id).unwrap_or_default());
    }
    Ok(())
}

pub async fn find(app: &App, actor: &Actor, id: RunId) -> Result<Permitted<Run>> {
    actor.see(load(app, &[id.uuid()]).await?.pop())
}

pub async fn find_by_step(app: &App, actor: &Actor, step: StepId, kind: StepKind) -> Result<(Permitted<Run>, Step)> {
    let id = sqlx::query_scalar!("SELECT run_id FROM steps WHERE id = $1", step.uuid()).fetch_optional(&app.db).await?;
    let run =
        find(app, actor, id.ok_or(Error::NotFound(kind.as_str()))?).await.map_err(Error::as_missing(kind.as_str()))?;
    let step = run.step(kind).filter(|found| found.id == step).ok_or(Error::NotFound(kind.as_str()))?.clone();
    Ok((run, step))
}

/// See [`Run::status_for_cli`].
pub async fn note_that_cli_saw_apply(app: &App, run: &Permitted<Run>) -> Result<()> {
    sqlx::query!("UPDATE runs SET cli_saw_apply = true WHERE id = $1 AND NOT cli_saw_apply", run.id.uuid())
        .execute(&app.db)
        .await?;
    Ok(())
}

/// Newest first, without drift checks. An empty `statuses` or `operations` means all.
pub async fn list(
    app: &App,
    workspace: &Permitted<Workspace>,
    statuses: &[String],
    operations: &[RunOperation],
    page: Page,
) -> Result<Paged<Permitted<Run>>> {
    let found = sqlx::query!(
        r#"WITH matching AS NOT MATERIALIZED (
               SELECT id, position FROM runs WHERE workspace_id = $1 AND origin <> 'drift-check' AND (cardinality($2::text[]) = 0 OR status = ANY($2))
               AND (cardinality($5::text[]) = 0 OR run_operation(plan_only, save_plan, spec) = ANY($5))
           )
           SELECT (SELECT count(*) FROM matching) AS "total!",
                  ARRAY(SELECT id FROM matching ORDER BY position DESC LIMIT $3 OFFSET $4) AS "ids!""#,
        workspace.id.uuid(),
        statuses,
        page.size,
        page.offset(),
        &Vec::from_iter(operations.iter().map(ToString::to_string)),
    );
    let found = found.fetch_one(&app.db).await?;
    Ok(Paged { items: workspace.actor().sift(load(app, &found.ids).await?), page, total: found.total })
}

/// The organization's runs that wait for an executor or have one, oldest first.
pub async fn active(app: &App, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Run>>> {
    let ids = sqlx::query_scalar!(
        "SELECT run_id FROM jobs WHERE ended_at IS NULL AND organization_id = $1 ORDER BY created_at",
        organization.id.uuid()
    );
    let ids: Vec<_> = ids.fetch_all(&app.db).await?.into_iter().map(RunId::uuid).collect();
    Ok(organization.actor().sift(load(app, &ids).await?))
}
