//! What people do with runs.

use furrow_model::ids::{PoolId, RunId, StepId, WorkspaceId};
use furrow_model::lifecycle::{self, Event, Facts, RunStatus, StepKind};
use furrow_model::protocol::Spec;
use furrow_model::{Problem, ProblemCode, RunOptions};
use sqlx::types::Json;

use super::{Origin, Run, advance, comments, find, start_next};
use crate::access::{Action, Permitted};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Tx, names, pools, variables};

pub struct Request {
    pub origin: Origin,
    pub message: String,
    pub plan_only: bool,
    /// `None` follows the workspace.
    pub auto_apply: Option<bool>,
    pub options: RunOptions,
}

/// Copies the workspace's settings and variables, so that later changes to them do not reach this run.
pub async fn create(app: &App, workspace: &Permitted<Workspace>, request: Request) -> Result<Permitted<Run>> {
    workspace.require(Action::Plan)?;
    if request.auto_apply == Some(true) {
        workspace.require(Action::Apply)?;
    }
    request.options.check().map_err(|why| Error::invalid("", why))?;

    let mut tx = app.db.begin().await?;
    let now = workspaces::for_update(&mut tx, workspace.id).await?;
    let source = now.source.ok_or_else(|| {
        Error::invalid("", "The workspace has no repository, so there is nothing to run. Set one in its settings.")
    })?;
    if request.options.destroy && !now.allow_destroy_plan {
        return Err(Error::invalid(
            "is-destroy",
            "The workspace does not allow destroy runs. Change its settings first.",
        ));
    }
    let auto_apply =
        !request.plan_only && request.auto_apply.unwrap_or(now.auto_apply && workspace.allows(Action::Apply));
    let spec = Spec {
        source,
        working_directory: now.working_directory,
        engine: now.engine,
        engine_version: now.engine_version,
        terragrunt: now.terragrunt,
        state_backend: now.state_backend,
        options: request.options,
    };
    let id = RunId::generate();
    let variables = variables::snapshot(app, &mut tx, now.id).await?;
    sqlx::query!(
        "INSERT INTO runs (id, workspace_id, status, message, origin, created_by, plan_only, auto_apply, spec,
                           sealed_variables, pool_id)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        id.uuid(),
        now.id.uuid(),
        RunStatus::Pending.as_str(),
        names::prose("message", &request.message)?,
        request.origin.as_str(),
        workspace.actor().id.uuid(),
        request.plan_only,
        auto_apply,
        Json(spec) as _,
        app.keys.seal_json(id.uuid(), &variables),
        now.pool.map_or(pools::LOCAL, PoolId::uuid),
    )
    .execute(&mut *tx)
    .await?;
    // A plan-only run has an apply too, which is never reached: HCP Terraform's clients expect one.
    for (position, kind) in (0..).zip([StepKind::Plan, StepKind::Apply]) {
        sqlx::query!(
            "INSERT INTO steps (id, run_id, position, kind) VALUES ($1, $2, $3, $4)",
            StepId::generate().uuid(),
            id.uuid(),
            position,
            kind.as_str(),
        )
        .execute(&mut *tx)
        .await?;
    }
    if request.plan_only {
        advance(app, &mut tx, id, Event::Start, None).await?;
    } else {
        start_next(app, &mut tx, now.id).await?;
    }
    tx.commit().await?;
    find(app, workspace.actor(), id).await
}

furrow_model::text_enum! {
    pub enum Decision {
        Confirm = "apply",
        Discard = "discard",
        Cancel = "cancel",
        ForceCancel = "force-cancel",
    }
}

impl Decision {
    fn event(self) -> Event {
        match self {
            Self::Confirm => Event::Confirm,
            Self::Discard => Event::Discard,
            Self::Cancel => Event::Cancel,
            Self::ForceCancel => Event::ForceCancel,
        }
    }

    /// The right that it takes on `run`.
    pub fn action(self, run: &Run) -> Action {
        match self {
            Self::ForceCancel => Action::ManageWorkspace,
            Self::Cancel | Self::Discard if run.plan_only => Action::Plan,
            _ => Action::Apply,
        }
    }
}

impl Run {
    /// Whether the run's status allows the decision. Force comes only after a plain cancel was tried.
    pub fn accepts(&self, decision: Decision) -> bool {
        let cancel_requested = self.cancel_requested_at.is_some();
        let Self { status, plan_only, auto_apply, .. } = *self;
        let facts = Facts { status, plan_only, auto_apply, cancel_requested, plan_attempts: 0 };
        lifecycle::next(facts, decision.event()).is_ok() && (decision != Decision::ForceCancel || cancel_requested)
    }
}

pub async fn decide(app: &App, run: &Permitted<Run>, decision: Decision, comment: &str) -> Result<()> {
    run.require(decision.action(run))?;
    let forced = decision == Decision::ForceCancel;
    if forced && run.cancel_requested_at.is_none() && !run.status.is_final() {
        return Err(Error::Conflict("Cancel the run first, so that the engine has a chance to save its state.".into()));
    }
    let problem = forced.then(|| {
        let summary = format!("{} force-canceled the run", run.actor().username);
        Problem::new(ProblemCode::ForceCanceled, summary, "The engine was killed without waiting for it to stop.")
    });
    let mut tx = app.db.begin().await?;
    advance(app, &mut tx, run.id, decision.event(), problem).await?;
    comments::add(&mut tx, run, comment).await?;
    if decision == Decision::Confirm {
        sqlx::query!("UPDATE runs SET confirmed_by = $2 WHERE id = $1", run.id.uuid(), run.actor().id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    Ok(tx.commit().await?)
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
            RunStatus::Planned => Event::Discard,
            _ => Event::ForceCancel,
        };
        advance(app, tx, run.id, event, None).await?;
    }
    Ok(())
}
