//! Renders the parts of a run's page other than its logs, both at first and for live updates.

use std::time::Duration;

use askama::Template;
use furrow_automation::run_tasks::stages;
use furrow_model::ProblemCode;
use furrow_model::ids::RunId;
use furrow_model::plan::events::{Diagnostic, without_middle};
use furrow_model::protocol::Code;
use furrow_model::run::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::run::test_results::{TestResult, TestStatus};
use furrow_platform::{Page, Result};
use furrow_runs::progress::{self, EventReader};
use furrow_runs::runs::comments::{self, Comment};
use furrow_runs::runs::{self, Decision, Run, RunDecisions, state_operations, test_runs};
use furrow_runs::state;
use furrow_runs::state::outputs::{self, Output};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::state_lock::LockKind;
use furrow_tenancy::workspaces::{self, Workspace};

use super::downstream::Downstream;
use super::fetches::Fetches;
use super::plan::{Applying, Changes, Plan};
use super::tasks::{self, Tasks};
use super::timeline;
use super::verdicts::Verdicts;
use crate::extract::Listing;
use crate::live::{Cursor, Swap, Update, View};
use crate::{paths, show};

const SHOWN_RESOURCES: usize = 500;

pub struct RunView {
    id: RunId,
    listing: Listing,
    /// Whether the page already shows the plan. A plan never changes, so it is sent once.
    has_plan: bool,
    changes: Option<Changes>,
    /// The run's status when the verdicts were last rendered. They change only when the status does.
    verdicts_status: Option<RunStatus>,
    /// What the run tasks were when they were last rendered. Their outcomes are too large to read at each update.
    tasks_revision: Option<tasks::Revision>,
    /// The readers of the plan's and the apply's events, in that order.
    event_readers: Vec<EventReader>,
    /// For the plan and the apply, whether the step has ended and its events are fully read.
    is_read: [bool; 2],
}

impl RunView {
    /// Creates the view. `cursor` is that of an earlier update, and says what the page already shows.
    pub fn new(run: &Run, listing: Listing, cursor: &Cursor) -> Self {
        Self {
            id: run.id,
            listing,
            has_plan: cursor.get(0) > 0,
            changes: None,
            verdicts_status: None,
            tasks_revision: None,
            event_readers: Vec::new(),
            is_read: [false; 2],
        }
    }

    /// Adds the parts that come from the blob store: the diagnostics, the apply's progress and the plan.
    async fn add_stored_parts(&mut self, app: &App, run: &Permitted<Run>, update: &mut Update) -> Result<()> {
        for (index, kind) in [StepKind::Plan, StepKind::Apply].into_iter().enumerate() {
            if self.is_read[index] {
                continue;
            }
            match self.event_readers.get_mut(index) {
                Some(reader) => reader.catch_up(app).await?,
                None => self.event_readers.push(EventReader::start(app, run, kind).await?),
            }
            self.is_read[index] = run.step(kind).is_some_and(|step| step.status.is_final());
        }
        if self.changes.is_none() && run.step(StepKind::Plan).is_some_and(|plan| plan.status == StepStatus::Finished) {
            self.changes = Changes::load(app, run, &self.listing).await?;
        }
        let apply = &self.event_readers[1].tracker;
        update.add("progress", Swap::Morph, Applying { run, apply })?;
        let Some(changes) = &self.changes else { return Ok(()) };
        let badges = changes.badges(run, apply);
        if !std::mem::replace(&mut self.has_plan, true) {
            return update.add("plan", Swap::Replace, Plan { run, listing: &self.listing, changes, badges: &badges });
        }
        badges.iter().enumerate().try_for_each(|(index, badge)| update.add(format!("at-{index}"), Swap::Morph, badge))
    }
}

impl View for RunView {
    const MIN_INTERVAL: Duration = Duration::from_millis(250);

    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update> {
        // Read the run before its events, so that they are complete if the run has ended.
        let run = &runs::find(app, actor, self.id).await?;
        let workspace = &workspaces::find(app, actor, run.workspace_id).await?;
        let mut update = Update::default();
        // The rest of the page must show even when the blob store is what failed.
        let trouble = self.add_stored_parts(app, run, &mut update).await.err().map(|error| error.to_string());

        let diagnostics = self.event_readers.iter().flat_map(|reader| &reader.tracker.diagnostics).collect();
        let asks_about_state = asks_about_state(app, run, workspace).await?;
        let stages = stages::of_run(app, run).await?;
        // The tasks after the apply and the previews go on once the run has ended.
        let awaits_readers = run.downstream.as_ref().is_some_and(|it| !it.is_settled || it.is_removal_pending);
        update.is_last = run.status.is_final() && !awaits_readers && !stages.iter().any(|stage| stage.status.is_open());
        update.is_ticking = run.steps.iter().any(|step| step.status == StepStatus::Running) || trouble.is_some();
        let approver_shortages = runs::approver_shortages::of_run(app, run).await?;
        update.add(
            "summary",
            Swap::Morph,
            Summary { run, workspace, diagnostics, trouble, asks_about_state, approver_shortages },
        )?;
        if self.verdicts_status.replace(run.status) != Some(run.status) {
            update.add("verdicts", Swap::Morph, Verdicts::load(app, run).await?)?;
        }
        let revision = Some(tasks::revision(&stages));
        if self.tasks_revision != revision {
            update.add("tasks", Swap::Morph, Tasks::load(app, run, stages).await?)?;
            self.tasks_revision = revision;
        }
        update.add("downstream", Swap::Morph, Downstream::load(app, run).await?)?;
        update.add("fetches", Swap::Morph, Fetches::load(app, run).await?)?;
        update.add("result", Swap::Morph, Outcome::load(app, run, workspace).await?)?;
        update.add("comments", Swap::Morph, Comments { comments: comments::list(app, run).await? })?;
        update.add(
            "decisions",
            Swap::Morph,
            Decisions { run, asks_about_state, may_test: test_runs::may_start(workspace) },
        )?;
        update.cursor.set(0, self.has_plan.into());
        Ok(update)
    }
}

async fn asks_about_state(app: &App, run: &Permitted<Run>, workspace: &Permitted<Workspace>) -> Result<bool> {
    let has_asked = run.problem.as_ref().is_some_and(|problem| problem.code == ProblemCode::StateElsewhere);
    if !has_asked || workspace.state_backend.is_some() || !run.allows(Action::ManageWorkspace) {
        return Ok(false);
    }
    let latest = state::list(app, workspace, Page::new(None, Some(1))).await?.items.pop();
    Ok(latest.is_none_or(|version| version.created_at <= run.created_at))
}

#[derive(Template)]
#[template(path = "run/summary.html")]
struct Summary<'a> {
    run: &'a Permitted<Run>,
    workspace: &'a Permitted<Workspace>,
    diagnostics: Vec<&'a Diagnostic>,
    trouble: Option<String>,
    approver_shortages: Vec<String>,
    asks_about_state: bool,
}

impl Summary<'_> {
    fn is_held(&self) -> bool {
        self.workspace.lock.as_ref().is_some_and(|lock| lock.kind == LockKind::Hold && lock.run_id == Some(self.run.id))
    }

    /// Whether the problem's detail only repeats a diagnostic.
    fn is_explained(&self) -> bool {
        self.run.problem.as_ref().is_some_and(|problem| problem.code == ProblemCode::EngineFailed)
            && self.diagnostics.iter().any(|diagnostic| diagnostic.is_error())
    }
}

#[derive(Template)]
#[template(path = "run/result.html")]
struct Outcome<'a> {
    workspace: &'a Permitted<Workspace>,
    /// The outputs of the state that this run wrote.
    outputs: Vec<Output>,
    /// The resources that a failed or canceled apply touched, if this is still the workspace's current run.
    resources: Vec<progress::Resource>,
    tests: Vec<TestResult>,
}

impl<'a> Outcome<'a> {
    async fn load(app: &App, run: &Permitted<Run>, workspace: &'a Permitted<Workspace>) -> Result<Self> {
        let tests = test_runs::results(app, run).await?;
        let mut outcome = Self { workspace, outputs: Vec::new(), resources: Vec::new(), tests };
        let is_current = workspace.current_run.is_some_and(|(current, _)| current == run.id);
        match run.step(StepKind::Apply).map(|apply| apply.status).filter(|_| run.allows(Action::ReadOutputs)) {
            Some(StepStatus::Finished) => outcome.outputs = outputs::of_run(app, run).await?,
            Some(StepStatus::Errored | StepStatus::Canceled) if is_current => {
                outcome.resources = progress::of_apply(app, run).await.unwrap_or_default();
            }
            _ => {}
        }
        Ok(outcome)
    }
}

#[derive(Template)]
#[template(path = "run/comments.html")]
struct Comments {
    comments: Vec<Comment>,
}

#[derive(Template)]
#[template(path = "run/decisions.html")]
struct Decisions<'a> {
    run: &'a Permitted<Run>,
    asks_about_state: bool,
    may_test: bool,
}

impl Decisions<'_> {
    fn asks_for_name(&self) -> bool {
        Decision::ALL.iter().any(|&decision| self.run.offers(decision) && super::asks_for_name(self.run, decision))
    }

    /// Whether to offer to repeat the run. A run with its own variables cannot be repeated, because they are not kept.
    /// Nor can a run from a CLI, whose code may be long outdated, or the trial of a workflow that was not saved.
    fn offers_again(&self) -> bool {
        let run = self.run;
        let can_repeat = run.status.is_final()
            && run.status != RunStatus::Applied
            && !run.spec.is_from_cli
            && !run.spec.is_trial
            && !run.origin.is_low_priority();
        let may_start = match run.spec.state_command() {
            Some(command) => run.allows(state_operations::action_for(command)),
            None => run.spec.options.tests.is_none() || self.may_test,
        };
        can_repeat && may_start && run.variable_keys.is_empty() && run.allows(Action::Plan) && !self.asks_about_state
    }

    fn offers_any(&self) -> bool {
        self.run.allows(Action::Comment) || Decision::ALL.iter().any(|&decision| self.run.offers(decision))
    }
}
