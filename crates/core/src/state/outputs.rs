//! A state's outputs, kept beside it so that reading one does not mean reading the state.

use std::collections::BTreeMap;

use furrow_model::ids::{OutputId, StateVersionId};
use furrow_model::state;
use serde_json::value::RawValue;

use super::StateVersion;
use super::browse::Secrets;
use crate::access::{Action, Actor, Permitted};
use crate::workspaces::Workspace;
use crate::{App, Error, Result, Tx};
use furrow_model::diff::Value;

pub struct Output {
    pub id: OutputId,
    pub name: String,
    pub sensitive: bool,
    pub kind: &'static str,
    pub detailed_type: Box<RawValue>,
    /// `None` for a sensitive output in a list.
    pub value: Option<Box<RawValue>>,
}

pub(super) async fn store(
    app: &App,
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

fn open(app: &App, id: OutputId, name: String, sealed: &[u8], reveal: bool) -> Result<Output> {
    let stored: state::Output = app.keys.unseal_json(id.uuid(), sealed)?;
    let (sensitive, kind) = (stored.sensitive, stored.kind());
    let value = (reveal || !sensitive).then_some(stored.value);
    Ok(Output { id, name, sensitive, kind, detailed_type: stored.detailed_type, value })
}

async fn load(app: &App, version: Option<StateVersionId>) -> Result<Vec<Output>> {
    let rows = sqlx::query!(
        "SELECT id, name, sealed_output FROM outputs WHERE state_version_id = $1 ORDER BY name",
        version.map(StateVersionId::uuid)
    );
    rows.fetch_all(&app.db)
        .await?
        .into_iter()
        .map(|row| open(app, row.id, row.name, &row.sealed_output, false))
        .collect()
}

pub async fn current(app: &App, workspace: &Permitted<Workspace>) -> Result<Vec<Output>> {
    workspace.require(Action::ReadOutputs)?;
    load(app, workspace.state_version).await
}

pub async fn of_version(app: &App, version: &Permitted<StateVersion>) -> Result<Vec<Output>> {
    version.require(Action::ReadOutputs)?;
    load(app, Some(version.id)).await
}

/// Those of `version`, or the current ones. One that holds a sensitive variable counts as sensitive here.
pub async fn for_page(
    app: &App,
    workspace: &Permitted<Workspace>,
    version: Option<&Permitted<StateVersion>>,
) -> Result<Vec<Output>> {
    let mut outputs = match version {
        Some(version) => of_version(app, version).await?,
        None => current(app, workspace).await?,
    };
    if outputs.iter().all(|output| output.sensitive) {
        return Ok(outputs);
    }
    let secrets = Secrets::of(app, workspace.id).await?;
    for output in &mut outputs {
        let mut value = Value::of_json(output.value.as_ref().map_or("null", |json| json.get()));
        let plain = value.clone();
        value.hide_where(&|text| secrets.are_in(text));
        if value != plain {
            (output.sensitive, output.value) = (true, None);
        }
    }
    Ok(outputs)
}

/// The only way to a sensitive value, short of reading the state.
pub async fn reveal(app: &App, actor: &Actor, id: OutputId) -> Result<Output> {
    let row = sqlx::query!("SELECT state_version_id, name, sealed_output FROM outputs WHERE id = $1", id.uuid());
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("output"))?;
    let version = super::find(app, actor, row.state_version_id).await.map_err(Error::as_missing("output"))?;
    let output = open(app, id, row.name, &row.sealed_output, true)?;
    if output.sensitive {
        version.require(Action::ReadState)?;
        version.did("output.read").on(id, &output.name).record_alone(app).await?;
    }
    Ok(output)
}
