//! Reads the files that a plan produces, and redacts them according to the reader's rights.

use furrow_model::ids::RunId;
use furrow_model::plan::json::Sensitive;
use furrow_model::plan::review;
use furrow_model::protocol::Artifact;
use furrow_platform::storage::{Body, Download};
use furrow_platform::{Error, Page, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::variables::secrets;
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::Run;
use crate::{Runs, retention};

/// Limits concurrent searches for sensitive values, since searching a large plan keeps a core busy for seconds.
static SEARCHING: Semaphore = Semaphore::const_new(2);

pub async fn artifact(app: &Runs, run: RunId, kind: Artifact) -> Result<Option<Download>> {
    let row =
        sqlx::query!("SELECT blob_id, size FROM artifacts WHERE run_id = $1 AND kind = $2", run.uuid(), kind.as_str());
    let Some(row) = row.fetch_optional(&app.db).await? else { return Ok(None) };
    Ok(Some(Download { size: row.size, body: app.blobs.read(row.blob_id).await? }))
}

/// Returns the workspace's secrets, and all values that the run's plan marks as sensitive.
pub async fn sensitive_values(app: &Runs, run: &Run) -> Result<Sensitive> {
    let known = secrets::in_plans(app, run.workspace_id).await?;
    let turn = SEARCHING.acquire().await;
    let Some(plan) = artifact(app, run.id, Artifact::PlanJson).await? else { return Ok(known) };
    let plan = SyncIoBridge::new(StreamReader::new(plan.body));
    let found = tokio::task::spawn_blocking(move || (known.find_in(plan), turn).0).await?;
    found.map_err(|error| Error::Unavailable(format!("The plan cannot be read: {error}.")))
}

/// Returns the engine's `show -json` output for the plan. The workspace's admins get all of it, and everyone else gets
/// it without the sensitive values.
pub async fn plan_json(app: &Runs, run: &Permitted<Run>) -> Result<Option<Body>> {
    run.require(Action::ReadState)?;
    let is_whole = run.allows(Action::ManageWorkspace);
    run.audit("plan.read").on(run.id, "").with(serde_json::json!({"redacted": !is_whole})).record_alone(app).await?;
    if !is_whole {
        return plan_json_without_secrets(app, run).await;
    }
    retention::require_plan(app, run.id).await?;
    Ok(artifact(app, run.id, Artifact::PlanJson).await?.map(|plan| plan.body))
}

/// The caller checks the reader's rights.
pub async fn plan_json_without_secrets(app: &Runs, run: &Run) -> Result<Option<Body>> {
    retention::require_plan(app, run.id).await?;
    // The plan is opened before it is searched, so that a plan that arrives in between is never sent unredacted.
    let Some(plan) = artifact(app, run.id, Artifact::PlanJson).await? else { return Ok(None) };
    let sensitive = sensitive_values(app, run).await?;
    let (writer, redacted) = tokio::io::duplex(64 << 10);
    let writer = std::io::BufWriter::with_capacity(64 << 10, SyncIoBridge::new(writer));
    let plan = SyncIoBridge::new(StreamReader::new(plan.body));
    let copying = tokio::task::spawn_blocking(move || sensitive.remove_from(plan, writer));
    // An error aborts the download, so that a client does not mistake part of the plan for all of it.
    let outcome = futures::stream::once(async { copying.await?.map(|()| bytes::Bytes::new()) });
    Ok(Some(ReaderStream::new(redacted).chain(outcome).boxed()))
}

/// Returns the redacted plan, which also lists the resources that do not change. It exists only if the plan was saved
/// or generated code.
pub async fn redacted_plan(app: &Runs, run: &Permitted<Run>) -> Result<Option<Download>> {
    run.require(Action::ReadState)?;
    run.audit("plan.read").on(run.id, "").record_alone(app).await?;
    retention::require_plan(app, run.id).await?;
    artifact(app, run.id, Artifact::RedactedPlan).await
}

/// Returns a page of the plan's changes, or `None` until there is a plan. The changes hold no sensitive values.
pub async fn review(
    app: &Runs,
    run: &Permitted<Run>,
    filter: &review::Filter,
    page: Page,
) -> Result<Option<review::Excerpt>> {
    excerpt(app, run.id, filter, page.range()).await
}

pub async fn excerpt(
    app: &Runs,
    run: RunId,
    filter: &review::Filter,
    range: std::ops::Range<usize>,
) -> Result<Option<review::Excerpt>> {
    let Some(download) = artifact(app, run, Artifact::Review).await? else { return Ok(None) };
    let (reader, filter) = (SyncIoBridge::new(StreamReader::new(download.body)), filter.clone());
    let read = tokio::task::spawn_blocking(move || review::read(reader, &filter, range)).await?;
    read.map(Some).map_err(|error| Error::Unavailable(format!("The plan's changes cannot be read: {error}.")))
}
