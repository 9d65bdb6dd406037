//! Gives a Terragrunt unit the outputs of a unit that it depends on, if Furrow keeps that unit's state.

use std::collections::BTreeMap;

use furrow_model::ids::WorkspaceId;
use furrow_model::protocol::DependencyOutputs;
use furrow_model::state::Output;
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result};

use super::{load_one, outputs};
use crate::Runs;
use crate::dependencies::{planned, reads};
use crate::jobs::JobAccess;

/// A workspace that runs the unit.
struct Candidate {
    id: WorkspaceId,
    is_kept_by_furrow: bool,
    is_shared: bool,
    /// Whether it is a shadow that nobody follows, and the asking workspace is none.
    is_unfollowed: bool,
    /// 2 if the asking workspace depends on it, else 1 if it follows the same branch, else 0.
    closeness: i32,
}

/// Finds the closest workspaces for `folder`. Uploaded code has no repository, so it matches any.
async fn candidates(app: &Runs, consumer: WorkspaceId, folder: &str) -> Result<Vec<Candidate>> {
    let all = sqlx::query_as!(
        Candidate,
        r#"SELECT w.id,
                  coalesce(w.state_backend = 'furrow', s.created_at > coalesce(w.own_backend_applied_at, '-infinity'), false)
                      AS "is_kept_by_furrow!",
                  EXISTS (SELECT FROM workspaces_with_shared_state WHERE workspace_id = w.id AND consumer_id = c.id) AS "is_shared!",
                  is_unfollowed(w.id, c.id) AS "is_unfollowed!",
                  CASE WHEN w.id IN (SELECT upstream_of(c.id)) THEN 2 WHEN w.reference = c.reference THEN 1 ELSE 0 END AS "closeness!"
           FROM workspaces c JOIN workspaces w ON w.organization_id = c.organization_id
           LEFT JOIN state_versions s ON s.id = w.state_version_id
           LEFT JOIN repositories c_repository ON c_repository.id = c.repository_id
           LEFT JOIN repositories w_repository ON w_repository.id = w.repository_id
           WHERE c.id = $1 AND w.working_directory = $2 AND w.deleted_at IS NULL AND w.module IS NULL
             AND coalesce(w_repository.address = c_repository.address, w.terragrunt)"#,
        consumer.uuid(),
        folder
    );
    let mut all = all.fetch_all(&app.db).await?;
    let closest = all.iter().map(|it| it.closeness).max();
    all.retain(|it| Some(it.closeness) == closest);
    Ok(all)
}

/// `folder` is the unit's, from the repository's root.
pub async fn of_unit(app: &Runs, job: JobAccess, folder: &str) -> Result<DependencyOutputs> {
    job.require_running()?;
    let refused = |why: &str| Ok(DependencyOutputs::Refused { why: why.into() });
    let given = |outputs: &BTreeMap<String, Output>| {
        let json =
            serde_json::to_string(outputs).map_err(|error| Error::internal("Cannot write the outputs", error))?;
        Ok(DependencyOutputs::Given { json })
    };
    let candidates = candidates(app, job.workspace_id, folder).await?;
    if let [only] = &candidates[..]
        && (only.is_shared || !only.is_kept_by_furrow)
    {
        reads::record(app, job, only.id, !only.is_kept_by_furrow).await?;
        if let Some(input) = planned::inputs(app, job, Some(only.id)).await?.pop().filter(|_| only.is_shared) {
            return given(&planned::without_ids(
                outputs::mark_secrets(app, only.id, input.read(app, job).await?).await?,
            ));
        }
    }
    let producer = match &candidates[..] {
        all if !all.iter().any(|it| it.is_kept_by_furrow) => return Ok(DependencyOutputs::InOwnBackend),
        [Candidate { is_shared: false, .. }] => {
            return refused(
                "Furrow keeps that unit's state, and its workspace does not share it with this one. \
                 Add this workspace to its readers, on its State page.",
            );
        }
        [Candidate { is_unfollowed: true, .. }] => {
            return refused(&format!("That unit's workspace {}", super::sharing::UNFOLLOWED));
        }
        [only] => only.id,
        _ => {
            return refused(
                "Several workspaces run that folder. Add a run trigger from the one that this unit depends on.",
            );
        }
    };
    let mut by_name = BTreeMap::new();
    let current = sqlx::query_scalar!("SELECT state_version_id FROM workspaces WHERE id = $1", producer.uuid());
    let current = current.fetch_one(&app.db).await?;
    if let Some(version) = load_one(&mut *app.db.acquire().await?, current).await? {
        if version.resources.is_none() {
            return refused("The engine has encrypted that unit's state, so Furrow cannot read its outputs.");
        }
        let read = AuditEntry::by_run(job.run_id, producer, "output.read");
        read.on(version.id, &format!("serial {}", version.serial)).record_alone(app).await?;
        for it in outputs::read(app, producer, Some(version.id), true).await? {
            let output =
                it.value.map(|value| Output { value, detailed_type: it.detailed_type, sensitive: it.sensitive });
            by_name.extend(output.map(|output| (it.name, output)));
        }
    }
    given(&by_name)
}
