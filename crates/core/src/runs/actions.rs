//! What people do with runs.

use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::lifecycle::{self, Event, Facts, RunStatus};
use furrow_model::{Problem, ProblemCode};

use super::approvals::{self, Gate};
use super::{Run, advance, comments};
use crate::access::{Action, Permitted};
use crate::app::BEGIN_ROUTINE;
use crate::policies::checks;
use crate::{App, Error, Result, Tx, workspaces};

furrow_model::text_enum! {
    pub enum Decision {
        Confirm = "apply",
        Approve = "approve",
        /// Of a soft-mandatory policy. Its comment is the reason.
        Override = "override",
        Discard = "discard",
        Cancel = "cancel",
        ForceCancel = "force-cancel",
    }
}

impl Decision {
    fn event(self) -> Event {
        match self {
            Self::Confirm => Event::Confirm,
            Self::Approve => Event::Approve,
            Self::Override => Event::Override,
            Self::Discard => Event::Discard,
            Self::Cancel => Event::Cancel,
            Self::ForceCancel => Event::ForceCancel,
        }
    }
}

impl Run {
    /// Whether the decision would move the run on. Force comes only after a plain cancel was tried.
    pub fn accepts(&self, decision: Decision) -> bool {
        let (cancel_requested, lacks_approvals) = (self.cancel_requested_at.is_some(), self.approvals.are_lacking());
        let Self { status, plan_only, save_plan, auto_apply, .. } = *self;
        let confirmed = self.confirmed_by.is_some();
        let facts = Facts {
            status,
            plan_only,
            save_plan,
            auto_apply,
            confirmed,
            lacks_approvals,
            cancel_requested,
            has_policies: false,
            plan_attempts: 0,
        };
        let is_of_use = match decision {
            Decision::Confirm => !(lacks_approvals && self.has_consent()),
            Decision::Approve => lacks_approvals,
            Decision::ForceCancel => cancel_requested,
            Decision::Override | Decision::Discard | Decision::Cancel => true,
        };
        is_of_use && lifecycle::next(facts, decision.event()).is_ok()
    }
}

impl Permitted<Run> {
    /// Whether this actor's decision would move the run on.
    pub fn offers(&self, decision: Decision) -> bool {
        let would_count = decision != Decision::Approve || self.is_new_approver() || self.own_gate().is_some();
        self.accepts(decision) && self.may(decision) && would_count
    }

    /// Whether approvals would still be missing after this actor's confirmation.
    pub fn needs_other_approvers(&self) -> bool {
        let open = self.approvals.gates.iter().filter(|gate| gate.passed_by.is_none()).count();
        self.approvals.missing() > usize::from(self.is_new_approver()) || open > usize::from(self.own_gate().is_some())
    }

    fn is_new_approver(&self) -> bool {
        self.is_approver() && self.approvals.missing() > 0 && !self.approvals.given.contains(&self.actor().username)
    }

    fn is_approver(&self) -> bool {
        self.approvals.required > 0 && approvals::require_approver(self).is_ok()
    }

    fn own_gate(&self) -> Option<&Gate> {
        self.approvals.open_gate().filter(|gate| approvals::require_gatekeeper(self, gate).is_ok())
    }

    pub fn may(&self, decision: Decision) -> bool {
        self.require_for(decision).is_ok()
    }

    fn require_for(&self, decision: Decision) -> Result<()> {
        let is_own = self.creator == Some(self.actor().id)
            && !matches!(self.status, RunStatus::ApplyQueued | RunStatus::Applying);
        match decision {
            Decision::Approve => match self.approvals.open_gate() {
                Some(gate) if !self.is_approver() => approvals::require_gatekeeper(self, gate),
                _ => approvals::require_approver(self),
            },
            Decision::Override => self.require(Action::OverridePolicies),
            Decision::ForceCancel => self.require(Action::ManageWorkspace),
            Decision::Discard if self.is_approver() || self.own_gate().is_some() => Ok(()),
            Decision::Cancel | Decision::Discard if self.plan_only || is_own => self.require(Action::Plan),
            Decision::Confirm | Decision::Cancel | Decision::Discard => self.require(Action::Apply),
        }
    }
}

/// A confirmation also counts as its giver's approval, and takes effect once there are enough of those.
pub async fn decide(app: &App, run: &Permitted<Run>, decision: Decision, comment: &str) -> Result<()> {
    run.require_for(decision)?;
    let is_in_favour = matches!(decision, Decision::Confirm | Decision::Approve);
    let approves = is_in_favour && run.is_approver();
    let gate = run.own_gate().filter(|_| is_in_favour);
    if decision == Decision::Approve && !approves && gate.is_none() {
        return Err(Error::Conflict("The run needs no approvals.".into()));
    }
    if is_in_favour && run.save_plan && run.origin == super::Origin::Vcs && !run.may_precede_merge {
        return Err(Error::Conflict("The workspace no longer allows applying before the merge.".into()));
    }
    if is_in_favour && run.save_plan && discard_stale(app, Some(run.id)).await? {
        return Err(Error::Conflict(stale_plan().detail));
    }
    let forced = decision == Decision::ForceCancel;
    if forced && run.cancel_requested_at.is_none() && !run.status.is_final() {
        return Err(Error::Conflict("Cancel the run first, so that the engine has a chance to save its state.".into()));
    }
    let problem = forced.then(|| {
        let summary = format!("{} force-canceled the run", run.actor().username);
        Problem::new(ProblemCode::ForceCanceled, summary, "The engine was killed without waiting for it to stop.")
    });
    let mut tx = app.db.begin_with(BEGIN_ROUTINE).await?;
    workspaces::lock_row(&mut tx, run.workspace_id).await?;
    if is_in_favour {
        approvals::drop_lapsed(&mut tx, run.id).await?;
    }
    let mut approved = approves && approvals::add(&mut tx, run).await?;
    if let Some(gate) = gate {
        approved |= approvals::pass(&mut tx, run, gate).await?;
    }
    let mut act = run.did(&format!("run.{decision}")).on(run.id, "");
    if decision == Decision::Override {
        act = act.with(serde_json::json!({"reason": checks::note_override(&mut tx, run, comment).await?}));
    }
    if approved && decision == Decision::Confirm {
        run.did("run.approve").on(run.id, "").record(&mut tx).await?;
    }
    act.record(&mut tx).await?;
    advance(app, &mut tx, run.id, decision.event(), problem).await?;
    comments::add(&mut tx, run, if decision == Decision::Override { "" } else { comment }).await?;
    if decision == Decision::Confirm {
        sqlx::query!(
            "UPDATE runs SET confirmed_by = coalesce(confirmed_by, $2) WHERE id = $1",
            run.id.uuid(),
            run.actor().id.uuid()
        )
        .execute(&mut *tx)
        .await?;
    }
    Ok(tx.commit().await?)
}

pub(crate) fn stale_plan() -> Problem {
    let detail = "The state has changed since the plan was made, so nothing was applied. Start a new run.";
    Problem::new(ProblemCode::StalePlan, "The plan is out of date", detail)
}

pub(crate) async fn discard_stale_plans(app: &App) -> Result<()> {
    discard_stale(app, None).await.map(drop)
}

/// Discards saved plans that can never be applied. Returns whether there were any.
async fn discard_stale(app: &App, only: Option<RunId>) -> Result<bool> {
    let stale = sqlx::query_scalar!(
        "SELECT r.id FROM runs r JOIN workspaces w ON w.id = r.workspace_id
         WHERE r.finished_at IS NULL AND r.status = 'planned_and_saved' AND coalesce(r.id = $1, true)
           AND r.state_version_id IS DISTINCT FROM w.state_version_id",
        only.map(RunId::uuid)
    );
    let stale = stale.fetch_all(&app.db).await?;
    for &run in &stale {
        let mut tx = app.db.begin().await?;
        advance(app, &mut tx, run, Event::Discard, Some(stale_plan())).await?;
        tx.commit().await?;
    }
    Ok(!stale.is_empty())
}

/// Ends the open runs of a workspace that is being deleted. Refused during an apply.
pub(crate) async fn end_all(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    let open =
        sqlx::query!("SELECT id, status FROM runs WHERE workspace_id = $1 AND finished_at IS NULL", workspace.uuid());
    for run in open.fetch_all(&mut *tx).await? {
        let event = match run.status {
            RunStatus::Applying => {
                let why = format!("The workspace is locked by Run {}, which is applying. Wait, or cancel it.", run.id);
                return Err(Error::Conflict(why));
            }
            RunStatus::PolicyOverride | RunStatus::Planned | RunStatus::PlannedAndSaved => Event::Discard,
            _ => Event::ForceCancel,
        };
        advance(app, tx, run.id, event, None).await?;
    }
    Ok(())
}
