//! What a step's events tell: its diagnostics, and what an apply did to each resource.

use furrow_model::lifecycle::StepKind;
use furrow_model::progress::{Change, Tracker};
use furrow_model::protocol::Stream;

use super::Run;
use crate::access::{Action, Permitted};
use crate::logs::{Lines, Log};
use crate::{App, Error, Result, state, workspaces};

/// Reads each event once, however often it is brought up to date.
pub struct Follower {
    events: Lines,
    pub told: Tracker,
}

impl Follower {
    pub async fn start(app: &App, run: &Permitted<Run>, kind: StepKind) -> Result<Self> {
        let step = run.step(kind).ok_or(Error::NotFound(kind.as_str()))?;
        let mut follower =
            Self { events: Log::of(run, step, Stream::Events).lines(app, 1).await?, told: Tracker::default() };
        follower.catch_up(app).await.map(|()| follower)
    }

    pub async fn catch_up(&mut self, app: &App) -> Result<()> {
        while let Some((_, line)) = self.events.next(app).await? {
            self.told.take(&line);
        }
        Ok(())
    }
}

pub struct Resource {
    pub change: Change,
    /// `None` when Furrow cannot read the state.
    pub is_missing: Option<bool>,
}

/// Held against the state as it is now. Those missing from it come first.
pub async fn of_apply(app: &App, run: &Permitted<Run>) -> Result<Vec<Resource>> {
    run.require(Action::ReadOutputs)?;
    let changes = Follower::start(app, run, StepKind::Apply).await?.told.changes;
    let workspace = workspaces::find(app, run.actor(), run.workspace_id).await?;
    let is_ours = run.spec.state_backend != Some(furrow_model::StateBackend::Own);
    let state = if is_ours { state::current_instances(app, &workspace).await? } else { None };
    let judge =
        |change: Change| Resource { is_missing: state.as_ref().map(|state| change.is_missing_from(state)), change };
    let mut resources: Vec<_> = changes.into_values().map(judge).collect();
    resources.sort_by_key(|resource| resource.is_missing != Some(true));
    Ok(resources)
}
