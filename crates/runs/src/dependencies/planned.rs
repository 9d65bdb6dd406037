//! The outputs that a plan would leave. Previews of its readers get them in place of the workspace's state.
//!
//! Invariant: planned values reach only a run that lists them among its inputs, and such a run is plan-only.

use std::collections::BTreeMap;

use furrow_model::dependencies::planned::PlannedOutputs;
use furrow_model::diff::Value;
use furrow_model::ids::{JobId, OutputId, RunId, WorkspaceId};
use furrow_model::protocol::Artifact;
use furrow_model::state::Output;
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result, Tx};
use sqlx::types::Json;

use crate::Runs;
use crate::jobs::JobAccess;

/// The outputs by name. Each has an id, because `tfe_outputs` asks for a sensitive one by its id.
pub(crate) type Values = BTreeMap<String, (OutputId, Output)>;

/// Stores the outputs of the job's plan, if it changes any and its workspace has readers.
pub(crate) async fn store(app: &Runs, job: JobId) -> Result<()> {
    let plan = sqlx::query!(
        "SELECT r.id, a.blob_id FROM jobs j JOIN runs r ON r.id = j.run_id JOIN artifacts a ON a.run_id = r.id AND a.kind = $2
         WHERE j.id = $1 AND j.status = 'running' AND EXISTS (SELECT FROM current_dependencies WHERE source_id = j.workspace_id)
           AND r.origin <> 'drift-check' AND (r.origin <> 'preview' OR EXISTS (SELECT FROM preview_inputs WHERE run_id = r.id))",
        job.uuid(),
        Artifact::PlanJson.as_str()
    );
    let Some(plan) = plan.fetch_optional(&app.db).await? else { return Ok(()) };
    let reader = app.blobs.blocking_reader(plan.blob_id).await?;
    let read = tokio::task::spawn_blocking(|| PlannedOutputs::read(reader)).await?;
    // The parser's own message is dropped, because it could quote a value.
    let PlannedOutputs { changes, values } = read.map_err(|error| match error.is_io() {
        true => Error::Unavailable("The plan cannot be read back.".into()),
        false => Error::invalid("", "The plan's outputs are not in the engine's JSON format."),
    })?;
    if changes.changed.is_empty() {
        return Ok(());
    }
    let values = Values::from_iter(values.into_iter().map(|(name, output)| (name, (OutputId::generate(), output))));
    sqlx::query!(
        "INSERT INTO planned_outputs (run_id, changes, sealed_values) VALUES ($1, $2, $3)
         ON CONFLICT (run_id) DO UPDATE SET changes = $2, sealed_values = $3",
        plan.id.uuid(),
        Json(&changes) as _,
        app.keys.seal_json(plan.id.uuid(), &values)
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// Deletes the runs' planned values, and keeps the names of the outputs that change.
pub async fn discard_values(tx: &mut Tx, runs: &[RunId]) -> Result<()> {
    sqlx::query!(
        "UPDATE planned_outputs SET sealed_values = NULL WHERE run_id = ANY($1) AND sealed_values IS NOT NULL",
        &Vec::from_iter(runs.iter().map(|run| run.uuid()))
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Makes a preview read, for each of these workspaces, the outputs that the given run has planned.
pub(crate) async fn set_inputs(tx: &mut Tx, preview: RunId, inputs: &[(WorkspaceId, RunId)]) -> Result<()> {
    let (sources, runs): (Vec<_>, Vec<_>) = inputs.iter().map(|(source, run)| (source.uuid(), run.uuid())).unzip();
    sqlx::query!(
        "INSERT INTO preview_inputs (run_id, source_id, source_run_id) SELECT $1, * FROM unnest($2::uuid[], $3::uuid[])",
        preview.uuid(),
        &sources,
        &runs
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// One workspace's planned outputs, as a preview reads them.
pub(crate) struct Input {
    pub source: WorkspaceId,
    pub planned_by: RunId,
    pub values: Values,
}

/// Returns the inputs of the job's run, or only the one for `source`. The caller checks that the job may read them.
pub(crate) async fn inputs(app: &Runs, job: JobAccess, source: Option<WorkspaceId>) -> Result<Vec<Input>> {
    let rows = sqlx::query!(
        r#"SELECT i.source_id, i.source_run_id, p.sealed_values AS "sealed?" FROM preview_inputs i
           LEFT JOIN planned_outputs p ON p.run_id = i.source_run_id WHERE i.run_id = $1 AND coalesce(i.source_id = $2, true)"#,
        job.run_id.uuid(),
        source.map(WorkspaceId::uuid)
    );
    let open = |row_source, planned_by: RunId, sealed: Option<Vec<u8>>| {
        let sealed = sealed.ok_or_else(|| Error::Forbidden("The plan that this run previews is gone.".into()))?;
        Ok(Input { source: row_source, planned_by, values: app.keys.unseal_json(planned_by.uuid(), &sealed)? })
    };
    rows.fetch_all(&app.db).await?.into_iter().map(|row| open(row.source_id, row.source_run_id, row.sealed)).collect()
}

/// Returns the sensitive planned values that a preview gets, to be masked in its log and its plan. `terraform_remote_state`
/// drops their marks, and they may never be applied.
pub(crate) async fn secrets_in_inputs(app: &Runs, tx: &mut Tx, preview: RunId) -> Result<Vec<String>> {
    let rows = sqlx::query!(
        r#"SELECT i.source_run_id, p.sealed_values AS "sealed!" FROM preview_inputs i JOIN planned_outputs p ON p.run_id = i.source_run_id
           WHERE i.run_id = $1 AND p.sealed_values IS NOT NULL"#,
        preview.uuid()
    );
    let mut secrets = Vec::new();
    for row in rows.fetch_all(tx).await? {
        let values: Values = app.keys.unseal_json(row.source_run_id.uuid(), &row.sealed)?;
        let sensitive = values.values().filter(|(_, output)| output.sensitive);
        secrets.extend(
            sensitive.flat_map(|(_, output)| Value::Secret(Value::of_json(output.value.get()).into()).secrets()),
        );
    }
    Ok(secrets)
}

impl Input {
    /// Records the read in the audit log, and returns the outputs.
    pub(crate) async fn read(self, app: &Runs, job: JobAccess) -> Result<Values> {
        let entry = AuditEntry::by_run(job.run_id, self.source, "output.read");
        entry.on(self.planned_by, "planned outputs").record_alone(app).await?;
        Ok(self.values)
    }
}

/// Leaves the ids out, which gives the form that a state and `output -json` have.
pub(crate) fn without_ids(values: Values) -> BTreeMap<String, Output> {
    values.into_iter().map(|(name, (_, output))| (name, output)).collect()
}
