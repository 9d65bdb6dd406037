//! The page of a run, and the decisions made on it.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Permitted};
use furrow_core::locks::LockKind;
use furrow_core::logs::Log;
use furrow_core::runs::comments::{self, Comment};
use furrow_core::runs::{self, Decision, Origin, Request, Run, progress};
use furrow_core::state::outputs::{self, Output};
use furrow_core::workspaces::{self, Changes, Workspace};
use furrow_core::{App, Error, Page, state};
use furrow_model::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::protocol::Stream;
use furrow_model::{ProblemCode, StateBackend};
use serde::Deserialize;

use super::live::{self, Progress, Update};
use crate::extract::{Params, Seen};
use crate::paths;
use crate::render::{Result, attachment, go, page};

const SHOWN_RESOURCES: usize = 500;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(show))
        .route("/logs/{step}", get(download_log))
        .route("/comments", post(comment))
        .route("/again", post(again))
        .route("/actions/{decision}", post(decide))
}

/// The part of the page that changes with the run's status.
#[derive(Template)]
#[template(path = "run_summary.html")]
pub struct Summary {
    run: Permitted<Run>,
    workspace: Permitted<Workspace>,
    comments: Vec<Comment>,
    /// Whether a state has been written since the run was created.
    has_newer_state: bool,
    /// Those of the workspace, while this run is the last to have applied.
    outputs: Vec<Output>,
    /// Of an apply that was cut short, while no later run has had the workspace.
    resources: Vec<progress::Resource>,
}

impl Summary {
    pub async fn load(app: &App, run: &Permitted<Run>) -> Result<Self> {
        let workspace = workspaces::find(app, run.actor(), run.workspace_id).await?;
        let is_latest = workspace.current_run == Some((run.id, RunStatus::Applied));
        let outputs = if is_latest && run.allows(Action::ReadOutputs) {
            outputs::current(app, &workspace).await?
        } else {
            Vec::new()
        };
        let was_cut_short = run
            .step(StepKind::Apply)
            .is_some_and(|apply| matches!(apply.status, StepStatus::Errored | StepStatus::Canceled));
        let is_current = workspace.current_run.is_some_and(|(current, _)| current == run.id);
        // The rest of the page must show even when the blob store is what failed.
        let resources = if was_cut_short && is_current {
            progress::of_apply(app, run).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let mut latest = None;
        if run.allows(Action::ReadOutputs) {
            latest = state::list(app, &workspace, Page::new(None, Some(1))).await?.items.pop();
        }
        let has_newer_state = latest.is_some_and(|version| version.created_at > run.created_at);
        Ok(Self {
            has_newer_state,
            comments: comments::list(app, run).await?,
            run: run.clone(),
            workspace,
            outputs,
            resources,
        })
    }

    fn is_held(&self) -> bool {
        self.workspace.lock.as_ref().is_some_and(|lock| lock.kind == LockKind::Hold && lock.run_id == Some(self.run.id))
    }

    fn offers(&self, decision: Decision) -> bool {
        let has_approved = self.run.approvals.given.contains(&self.run.actor().username);
        self.run.accepts(decision) && self.run.may(decision) && !(decision == Decision::Approve && has_approved)
    }

    fn asks_about_state(&self) -> bool {
        let is_open =
            self.workspace.state_backend.is_none() && !self.has_newer_state && self.run.allows(Action::ManageWorkspace);
        is_open && self.run.problem.as_ref().is_some_and(|problem| problem.code == ProblemCode::StateElsewhere)
    }
}

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage {
    run: Permitted<Run>,
    summary: Summary,
    update: Update,
}

async fn show(State(app): State<App>, Seen(run): Seen<Run>) -> Result {
    let update = live::since(&app, &run, &Progress::default()).await?;
    page(RunPage { summary: Summary::load(&app, &run).await?, update, run })
}

async fn download_log(State(app): State<App>, Seen(run): Seen<Run>, params: Params) -> Result {
    let step = run.step(params.parse("step")?).ok_or(Error::NotFound("step"))?;
    attachment(&format!("{}-{}.log", run.id, step.kind), Log::of(&run, step, Stream::Log).download(&app))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    comment: String,
    state_backend: Option<StateBackend>,
}

async fn decide(State(app): State<App>, Seen(run): Seen<Run>, params: Params, Form(form): Form<Fields>) -> Result {
    runs::decide(&app, &run, params.parse("decision")?, &form.comment).await?;
    go(&paths::run(&run))
}

async fn comment(State(app): State<App>, Seen(run): Seen<Run>, Form(form): Form<Fields>) -> Result {
    comments::create(&app, &run, &form.comment).await?;
    go(&paths::run(&run))
}

/// Starts a run with the same options, after settling where the state lives if that was the question.
async fn again(State(app): State<App>, Seen(run): Seen<Run>, Form(form): Form<Fields>) -> Result {
    let workspace = workspaces::find(&app, run.actor(), run.workspace_id).await?;
    if form.state_backend.is_some() {
        workspaces::update(&app, &workspace, Changes { state_backend: Some(form.state_backend), ..Changes::default() })
            .await?;
    }
    let request = Request {
        configuration: run.spec.upload(),
        save_plan: run.save_plan,
        message: run.message.clone(),
        plan_only: run.plan_only,
        auto_apply: (!run.auto_apply || run.spec.options.destroy || form.state_backend.is_some()).then_some(false),
        ..Request::new(Origin::Ui, run.spec.options.clone())
    };
    go(&paths::run(&*runs::create(&app, &workspace, request).await?))
}
