//! Reads a step's events for its diagnostics, and for what an apply did to each resource.

use furrow_model::plan::progress::{Change, Tracker};
use furrow_model::protocol::Stream;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::{Error, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces;

use crate::logs::{Lines, Log};
use crate::runs::Run;
use crate::{Runs, state};

/// Follows a step's events. Each call of [`Self::catch_up`] reads only the new ones.
pub struct EventReader {
    events: Lines,
    pub tracker: Tracker,
}

impl EventReader {
    pub async fn start(app: &Runs, run: &Permitted<Run>, kind: StepKind) -> Result<Self> {
        let step = run.step(kind).ok_or(Error::NotFound(kind.as_str()))?;
        let mut reader =
            Self { events: Log::of(run, step, Stream::Events).lines(app, 1).await?, tracker: Tracker::default() };
        reader.catch_up(app).await.map(|()| reader)
    }

    pub async fn catch_up(&mut self, app: &Runs) -> Result<()> {
        while let Some((_, line)) = self.events.next(app).await? {
            self.tracker.take(&line);
        }
        Ok(())
    }
}

pub struct Resource {
    pub change: Change,
    /// Whether the resource is missing from the current state, or `None` if Furrow cannot read the state.
    pub is_missing: Option<bool>,
}

/// Lists the resources that the apply worked on. Those that are missing from the current state come first.
pub async fn of_apply(app: &Runs, run: &Permitted<Run>) -> Result<Vec<Resource>> {
    run.require(Action::ReadOutputs)?;
    let changes = EventReader::start(app, run, StepKind::Apply).await?.tracker.changes;
    let workspace = workspaces::find(app, run.actor(), run.workspace_id).await?;
    let is_ours = run.spec.state_backend != Some(furrow_model::StateBackend::Own);
    let state = if is_ours { state::current_instances(app, &workspace).await? } else { None };
    let with_presence =
        |change: Change| Resource { is_missing: state.as_ref().map(|state| change.is_missing_from(state)), change };
    let mut resources: Vec<_> = changes.into_values().map(with_presence).collect();
    resources.sort_by_key(|resource| resource.is_missing != Some(true));
    Ok(resources)
}
