//! What an apply did to each resource, held against the state as it is now.

use furrow_model::lifecycle::StepKind;
use furrow_model::progress::{self, Change};
use furrow_model::protocol::Stream;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Run;
use crate::access::{Action, Permitted};
use crate::logs::Log;
use crate::{App, Error, Result, state, workspaces};

pub struct Resource {
    pub change: Change,
    /// `None` when Furrow cannot read the state.
    pub is_missing: Option<bool>,
}

/// Those missing from the state come first.
pub async fn of_apply(app: &App, run: &Permitted<Run>) -> Result<Vec<Resource>> {
    run.require(Action::ReadOutputs)?;
    let step = run.step(StepKind::Apply).ok_or(Error::NotFound("apply"))?;
    let events = SyncIoBridge::new(StreamReader::new(Log::of(run, step, Stream::Events).download(app)));
    let changes = tokio::task::spawn_blocking(|| progress::read_changes(events)).await?;
    let changes = changes.map_err(|error| Error::Unavailable(format!("The apply's events cannot be read. {error}")))?;

    let workspace = workspaces::find(app, run.actor(), run.workspace_id).await?;
    let is_ours = run.spec.state_backend != Some(furrow_model::StateBackend::Own);
    let state = if is_ours { state::current_instances(app, &workspace).await? } else { None };
    let judge =
        |change: Change| Resource { is_missing: state.as_ref().map(|state| change.is_missing_from(state)), change };
    let mut resources: Vec<_> = changes.into_iter().map(judge).collect();
    resources.sort_by_key(|resource| resource.is_missing != Some(true));
    Ok(resources)
}
