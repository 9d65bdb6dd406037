//! The files that a plan leaves behind, and who may read how much of them.

use furrow_model::ids::RunId;
use furrow_model::plan_json::Sensitive;
use furrow_model::protocol::Artifact;
use furrow_model::review;
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::Run;
use crate::access::{Action, Permitted};
use crate::storage::{Body, Download};
use crate::variables::secrets;
use crate::{App, Error, Page, Result, retention};

/// Searching a large plan keeps a core busy for seconds.
static SEARCHING: Semaphore = Semaphore::const_new(2);

pub(crate) async fn artifact(app: &App, run: RunId, kind: Artifact) -> Result<Option<Download>> {
    let row =
        sqlx::query!("SELECT blob_id, size FROM artifacts WHERE run_id = $1 AND kind = $2", run.uuid(), kind.as_str());
    let Some(row) = row.fetch_optional(&app.db).await? else { return Ok(None) };
    Ok(Some(Download { size: row.size, body: app.blobs.read(row.blob_id).await? }))
}

/// The workspace's secrets, and all that the run's plan marks as sensitive.
pub(crate) async fn sensitive_values(app: &App, run: &Run) -> Result<Sensitive> {
    let known = secrets::in_plans(app, run.workspace_id).await?;
    let turn = SEARCHING.acquire().await;
    let Some(plan) = artifact(app, run.id, Artifact::PlanJson).await? else { return Ok(known) };
    let plan = SyncIoBridge::new(StreamReader::new(plan.body));
    let found = tokio::task::spawn_blocking(move || (known.find_in(plan), turn).0).await?;
    found.map_err(|error| Error::Unavailable(format!("The plan cannot be read: {error}.")))
}

/// The engine's `show -json` of the plan. It is whole for the workspace's admins, and lacks its sensitive values for
/// everyone else.
pub async fn plan_json(app: &App, run: &Permitted<Run>) -> Result<Option<Body>> {
    run.require(Action::ReadState)?;
    let is_whole = run.allows(Action::ManageWorkspace);
    run.did("plan.read").on(run.id, "").with(serde_json::json!({"redacted": !is_whole})).record_alone(app).await?;
    retention::require_plan(app, run.id).await?;
    // Opened before it is searched, so that a plan which arrives in between is never sent unsearched.
    let Some(plan) = artifact(app, run.id, Artifact::PlanJson).await? else { return Ok(None) };
    if is_whole {
        return Ok(Some(plan.body));
    }
    let sensitive = sensitive_values(app, run).await?;
    let (writer, redacted) = tokio::io::duplex(64 << 10);
    let writer = std::io::BufWriter::with_capacity(64 << 10, SyncIoBridge::new(writer));
    let plan = SyncIoBridge::new(StreamReader::new(plan.body));
    let copying = tokio::task::spawn_blocking(move || sensitive.remove_from(plan, writer));
    // A failure breaks the download off, so that a part of the plan is not taken for all of it.
    let outcome = futures::stream::once(async { copying.await?.map(|()| bytes::Bytes::new()) });
    Ok(Some(ReaderStream::new(redacted).chain(outcome).boxed()))
}

/// Only a plan that was saved, or that generated code, has one. It shows the resources that do not change too.
pub async fn redacted_plan(app: &App, run: &Permitted<Run>) -> Result<Option<Download>> {
    run.require(Action::ReadState)?;
    run.did("plan.read").on(run.id, "").record_alone(app).await?;
    retention::require_plan(app, run.id).await?;
    artifact(app, run.id, Artifact::RedactedPlan).await
}

/// A page of the plan's changes, which hold no sensitive value. `None` until there is a plan.
pub async fn review(
    app: &App,
    run: &Permitted<Run>,
    filter: &review::Filter,
    page: Page,
) -> Result<Option<review::Excerpt>> {
    excerpt(app, run.id, filter, page.range()).await
}

pub(crate) async fn excerpt(
    app: &App,
    run: RunId,
    filter: &review::Filter,
    range: std::ops::Range<usize>,
) -> Result<Option<review::Excerpt>> {
    let Some(download) = artifact(app, run, Artifact::Review).await? else { return Ok(None) };
    let (reader, filter) = (SyncIoBridge::new(StreamReader::new(download.body)), filter.clone());
    let read = tokio::task::spawn_blocking(move || review::read(reader, &filter, range)).await?;
    read.map(Some).map_err(|error| Error::Unavailable(format!("The plan's changes cannot be read: {error}.")))
}
