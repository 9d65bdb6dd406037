//! A state's outputs. They are stored separately, so that reading one does not require reading the state.

use std::collections::BTreeMap;

use furrow_model::diff::Value;
use furrow_model::ids::{OutputId, StateVersionId, WorkspaceId};
use furrow_model::state;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::workspaces::Workspace;
use serde_json::value::RawValue;

use super::StateVersion;
use super::browse::Secrets;
use crate::Runs;
use crate::dependencies::planned;

pub struct Output {
    pub id: OutputId,
    pub name: String,
    pub sensitive: bool,
    pub kind: &'static str,
    pub detailed_type: Box<RawValue>,
    /// This is `None` for a sensitive output, unless it comes from [`reveal`].
    pub value: Option<Box<RawValue>>,
}

impl Output {
    /// `reveal` includes a sensitive value.
    pub(super) fn new(id: OutputId, name: String, output: state::Output, reveal: bool) -> Self {
        let (sensitive, kind) = (output.sensitive, output.kind());
        let value = (reveal || !sensitive).then_some(output.value);
        Self { id, name, sensitive, kind, detailed_type: output.detailed_type, value }
    }
}

pub(super) async fn store(
    app: &Runs,
    tx: &mut Tx,
    version: StateVersionId,
    outputs: &BTreeMap<String, state::Output>,
) -> Result<()> {
    let ids: Vec<_> = outputs.keys().map(|_| OutputId::generate().uuid()).collect();
    let sealed: Vec<_> = ids.iter().zip(outputs.values()).map(|(&id, output)| app.keys.seal_json(id, output)).collect();
    sqlx::query!(
        "INSERT INTO outputs (state_version_id, id, name, sealed_output)
         SELECT $1, * FROM unnest($2::uuid[], $3::text[], $4::bytea[])",
        version.uuid(),
        &ids,
        &outputs.keys().cloned().collect::<Vec<_>>(),
        &sealed,
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// An output that contains a secret of the workspace is sensitive, even if the code does not mark it so.
fn is_sensitive(output: &state::Output, secrets: &Secrets) -> bool {
    let has_secret = || {
        let plain = Value::start_of_json(output.value.get());
        let mut hidden = plain.clone();
        hidden.hide_where(&|text| secrets.are_in(text));
        let is_in_omitted_part = plain.omitted_part().is_some() && secrets.are_in(output.value.get());
        hidden != plain || is_in_omitted_part || matches!(plain, Value::Secret(_))
    };
    output.sensitive || !secrets.is_empty() && has_secret()
}

/// Marks planned outputs as sensitive where those of a state would be.
pub(super) async fn mark_secrets(
    app: &Runs,
    workspace: WorkspaceId,
    mut values: planned::Values,
) -> Result<planned::Values> {
    let secrets = Secrets::of(app, workspace).await?;
    values.values_mut().for_each(|(_, output)| output.sensitive = is_sensitive(output, &secrets));
    Ok(values)
}

fn open(app: &Runs, secrets: &Secrets, id: OutputId, name: String, sealed: &[u8], reveal: bool) -> Result<Output> {
    let stored: state::Output = app.keys.unseal_json(id.uuid(), sealed)?;
    Ok(Output::new(id, name, state::Output { sensitive: is_sensitive(&stored, secrets), ..stored }, reveal))
}

async fn load(app: &Runs, workspace: WorkspaceId, version: Option<StateVersionId>) -> Result<Vec<Output>> {
    read(app, workspace, version, false).await
}

/// Reads a version's outputs without checking any right. `reveal` includes the sensitive values.
pub(super) async fn read(
    app: &Runs,
    workspace: WorkspaceId,
    version: Option<StateVersionId>,
    reveal: bool,
) -> Result<Vec<Output>> {
    let rows = sqlx::query!(
        "SELECT id, name, sealed_output FROM outputs WHERE state_version_id = $1 ORDER BY name",
        version.map(StateVersionId::uuid)
    );
    let rows = rows.fetch_all(&app.db).await?;
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let secrets = Secrets::of(app, workspace).await?;
    rows.into_iter().map(|row| open(app, &secrets, row.id, row.name, &row.sealed_output, reveal)).collect()
}

pub async fn current(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Vec<Output>> {
    workspace.require(Action::ReadOutputs)?;
    load(app, workspace.id, workspace.shown_state()).await
}

pub async fn of_version(app: &Runs, version: &Permitted<StateVersion>) -> Result<Vec<Output>> {
    version.require(Action::ReadOutputs)?;
    load(app, version.workspace_id, Some(version.id)).await
}

/// Returns the outputs of the last state that the run wrote. It has none if it wrote no state.
pub async fn of_run(app: &Runs, run: &Permitted<crate::runs::Run>) -> Result<Vec<Output>> {
    run.require(Action::ReadOutputs)?;
    let version = sqlx::query_scalar!(
        "SELECT id FROM state_versions WHERE run_id = $1 ORDER BY position DESC LIMIT 1",
        run.id.uuid()
    );
    load(app, run.workspace_id, version.fetch_optional(&app.db).await?).await
}

/// Returns an output with its value. Apart from reading the state, this is the only way to get a sensitive value.
pub async fn reveal(app: &Runs, actor: &Actor, id: OutputId) -> Result<Output> {
    let row = sqlx::query!("SELECT state_version_id, name, sealed_output FROM outputs WHERE id = $1", id.uuid());
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("output"))?;
    let version = super::find(app, actor, row.state_version_id).await.map_err(Error::as_missing("output"))?;
    let output = open(app, &Secrets::of(app, version.workspace_id).await?, id, row.name, &row.sealed_output, true)?;
    if output.sensitive {
        version.require(version.action_for_secrets())?;
        version.audit("output.read").on(id, &output.name).record_alone(app).await?;
    }
    Ok(output)
}
