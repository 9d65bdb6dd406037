//! Deletes ended runs and their logs, plans and uploads once they are past their retention. State is never deleted by
//! age.

use furrow_model::ids::RunId;
use furrow_model::protocol::Artifact;
use furrow_platform::{Error, Result};

use crate::Runs;
use crate::context::Retention;

pub(crate) const LOG_NOTICE: &str = "This log was older than the server's --log-retention, and has been deleted.\n";

pub async fn require_plan(app: &Runs, run: RunId) -> Result<()> {
    let gone = sqlx::query!("SELECT id FROM runs WHERE id = $1 AND is_plan_deleted", run.uuid())
        .fetch_optional(&app.db)
        .await?;
    let why = "The plan was older than the server's --plan-retention, and has been deleted. The run's page still lists its changes.";
    gone.map_or(Ok(()), |_| Err(Error::Conflict(why.into())))
}

/// Deletes expired data in batches, so that no transaction is long. A run whose hold still locks its workspace keeps
/// everything.
pub async fn enforce(app: &Runs) -> Result<()> {
    let Retention { runs, logs, plans, uploads } = app.run_settings.retention;
    let [runs, logs, plans, uploads] = [runs, logs, plans, uploads].map(|age| age.map(|age| age.as_secs_f64()));
    let batches = || {
        let runs = runs.map(|age| {
            sqlx::query!(
                "DELETE FROM runs WHERE id IN (
                     SELECT id FROM runs r WHERE finished_at < now() - make_interval(secs => $1)
                     AND NOT EXISTS (SELECT FROM workspaces WHERE current_run_id = r.id)
                     AND NOT EXISTS (SELECT FROM workspaces WHERE baseline_run_id = r.id)
                     AND NOT EXISTS (SELECT FROM locks WHERE run_id = r.id) LIMIT 500)",
                age
            )
        });
        let logs = logs.map(|age| {
            sqlx::query!(
                "WITH old AS (
                     SELECT s.id FROM steps s JOIN runs r ON r.id = s.run_id WHERE r.finished_at < now() - make_interval(secs => $1)
                     AND s.id IN (SELECT step_id FROM segments) AND NOT EXISTS (SELECT FROM locks WHERE run_id = r.id) LIMIT 200
                 ), gone AS (DELETE FROM segments WHERE step_id IN (SELECT id FROM old))
                 UPDATE steps SET is_log_deleted = true WHERE id IN (SELECT id FROM old)",
                age
            )
        });
        let plans = plans.map(|age| {
            sqlx::query!(
                "WITH old AS (
                     SELECT id FROM runs r WHERE finished_at < now() - make_interval(secs => $1)
                     AND id IN (SELECT run_id FROM artifacts WHERE kind <> $2) AND NOT EXISTS (SELECT FROM locks WHERE run_id = r.id) LIMIT 500
                 ), gone AS (DELETE FROM artifacts WHERE run_id IN (SELECT id FROM old) AND kind <> $2)
                 UPDATE runs SET is_plan_deleted = true WHERE id IN (SELECT id FROM old)",
                age,
                Artifact::Review.as_str()
            )
        });
        // The baseline run's upload is kept, because drift checks run its code.
        let uploads = uploads.map(|age| {
            sqlx::query!(
                "UPDATE configurations SET blob_id = NULL WHERE id IN (
                     SELECT c.id FROM configurations c JOIN workspaces w ON w.id = c.workspace_id
                     WHERE c.blob_id IS NOT NULL AND c.created_at < now() - make_interval(secs => $1) AND w.configuration_id IS DISTINCT FROM c.id
                     AND NOT EXISTS (SELECT FROM runs r WHERE configuration_id = c.id AND (
                         id = w.baseline_run_id OR coalesce(finished_at >= now() - make_interval(secs => $1), true)
                         OR EXISTS (SELECT FROM locks WHERE run_id = r.id)))
                     LIMIT 500)",
                age
            )
        });
        [runs, logs, plans, uploads].into_iter().flatten()
    };
    loop {
        let mut deleted = 0;
        for batch in batches() {
            deleted += batch.execute(&app.db).await?.rows_affected();
        }
        if deleted == 0 {
            return Ok(());
        }
    }
}
