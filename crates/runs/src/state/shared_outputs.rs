//! Gives a run the outputs of a workspace that shares them with the run's own, for the data source `tfe_outputs`.

use furrow_model::ids::{OutputId, WorkspaceId};
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result};

use super::backend::BY_ID;
use super::outputs::{self, Output};
use super::{load_one, sharing};
use crate::Runs;
use crate::dependencies::{planned, reads};
use crate::jobs::JobAccess;

/// Returns the workspace's id and its current outputs. Sensitive values are left out.
pub async fn list(app: &Runs, job: JobAccess, organization: &str, name: &str) -> Result<(WorkspaceId, Vec<Output>)> {
    job.require_running()?;
    let id = sharing::producer(app, job.workspace_id, organization, name).await?.id;
    reads::record(app, job, id, false).await?;
    if let Some(input) = planned::inputs(app, job, Some(id)).await?.pop() {
        let values = outputs::mark_secrets(app, id, input.read(app, job).await?).await?.into_iter();
        return Ok((id, values.map(|(name, (id, output))| Output::new(id, name, output, false)).collect()));
    }
    let current = sqlx::query_scalar!("SELECT state_version_id FROM workspaces WHERE id = $1", id.uuid());
    let current = current.fetch_one(&app.db).await?;
    let Some(version) = load_one(&mut *app.db.acquire().await?, current).await? else { return Ok((id, Vec::new())) };
    if version.resources.is_none() {
        return Err(Error::Conflict("The engine has encrypted that state, so Furrow cannot read its outputs.".into()));
    }
    let entry = AuditEntry::by_run(job.run_id, id, "output.read");
    entry.on(version.id, &format!("serial {}", version.serial)).record_alone(app).await?;
    Ok((id, outputs::read(app, id, Some(version.id), false).await?))
}

/// Returns one output with its value. It may be of a state that has been replaced since the job began, but of none that
/// was replaced before.
pub async fn reveal(app: &Runs, job: JobAccess, id: OutputId) -> Result<Output> {
    job.require_running()?;
    let has_it = |input: &planned::Input| input.values.values().any(|it| it.0 == id);
    if let Some(input) = planned::inputs(app, job, None).await?.into_iter().find(has_it) {
        let source = sharing::producer(app, job.workspace_id, BY_ID, &input.source.to_string()).await?.id;
        let mut values = outputs::mark_secrets(app, source, input.read(app, job).await?).await?.into_iter();
        let (name, (_, output)) = values.find(|(_, it)| it.0 == id).ok_or(Error::NotFound("output"))?;
        return Ok(Output::new(id, name, output, true));
    }
    let found = sqlx::query!(
        "SELECT s.id, s.workspace_id FROM outputs o JOIN state_versions s ON s.id = o.state_version_id
         JOIN workspaces w ON w.id = s.workspace_id JOIN jobs j ON j.id = $2
         WHERE o.id = $1 AND NOT s.is_copy AND (s.id = w.state_version_id OR NOT EXISTS (
             SELECT FROM state_versions WHERE workspace_id = w.id AND position > s.position AND created_at < j.claimed_at))",
        id.uuid(),
        job.id.uuid(),
    );
    let found = found.fetch_optional(&app.db).await?.ok_or(Error::NotFound("output"))?;
    match sharing::producer(app, job.workspace_id, BY_ID, &found.workspace_id.to_string()).await {
        Err(Error::Forbidden(_)) => return Err(Error::NotFound("output")),
        shared => shared?,
    };
    let all = outputs::read(app, found.workspace_id, Some(found.id), true).await?;
    let output = all.into_iter().find(|it| it.id == id).ok_or(Error::NotFound("output"))?;
    AuditEntry::by_run(job.run_id, found.workspace_id, "output.read").on(id, &output.name).record_alone(app).await?;
    Ok(output)
}
