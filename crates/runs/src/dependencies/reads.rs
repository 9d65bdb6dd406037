//! The other workspaces that one run has read, and the outputs that its code takes from each.

use furrow_model::dependencies::uses::OutputUses;
use furrow_model::dependencies::{Names, UsedOutputs};
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_platform::{Result, Tx};
use sqlx::types::Json;

use crate::Runs;
use crate::jobs::JobAccess;

/// Call it before the source's state is read. A state that arrives in between then counts as not yet read.
pub(crate) async fn record(app: &Runs, job: JobAccess, source: WorkspaceId, is_from_own_backend: bool) -> Result<()> {
    if source != job.workspace_id {
        sqlx::query!(
            "INSERT INTO output_reads (run_id, source_id, position, is_from_own_backend)
             SELECT $1, $2, coalesce(max(position), 0), $3 FROM state_versions WHERE workspace_id = $2 ON CONFLICT DO NOTHING",
            job.run_id.uuid(),
            source.uuid(),
            is_from_own_backend
        )
        .execute(&app.db)
        .await?;
    }
    Ok(())
}

pub async fn store_uses(app: &Runs, job: JobAccess, uses: OutputUses) -> Result<()> {
    job.require_running()?;
    sqlx::query!("UPDATE runs SET output_uses = $2 WHERE id = $1", job.run_id.uuid(), Json(uses.storable()) as _)
        .execute(&app.db)
        .await?;
    Ok(())
}

/// What a run's code takes from one source.
pub struct Use {
    pub outputs: UsedOutputs,
    /// Whether the plan has left the read to the apply.
    pub is_deferred: bool,
}

/// Returns `None` if the run has not come far enough to tell, or has planned only a part of its code.
pub async fn use_of(tx: &mut Tx, run: RunId, source: WorkspaceId) -> Result<Option<Use>> {
    let row = sqlx::query!(
        r#"SELECT r.spec, r.output_uses, w.name, w.working_directory, s.status = 'finished' AS "has_planned!",
                  EXISTS (SELECT FROM output_reads WHERE run_id = r.id AND source_id = w.id) AS "has_read!"
           FROM runs r JOIN steps s ON s.run_id = r.id AND s.kind = 'plan' JOIN workspaces w ON w.id = $2 WHERE r.id = $1"#,
        run.uuid(),
        source.uuid()
    );
    let Some(row) = row.fetch_optional(tx).await?.filter(|row| row.spec.plans_all_code()) else { return Ok(None) };
    let is_deferred = !row.has_read && row.output_uses.as_ref().is_some_and(|uses| uses.is_deferred);
    let in_code = row.output_uses.map(|uses| uses.of_workspace(source, &row.name, row.working_directory.as_str()));
    let outputs = match in_code {
        _ if row.has_planned && !row.has_read && !is_deferred => Some(Names::new()),
        Some(Some(used)) => used,
        _ if row.has_read => None,
        Some(None) => Some(Names::new()),
        None => return Ok(None),
    };
    Ok(Some(Use { outputs, is_deferred }))
}
