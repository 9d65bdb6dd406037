//! Records which outputs a new state changes, which makes their readers outdated.
//!
//! Invariant: this writes no row of a reader, so that saving a state never waits for another workspace.

use std::collections::BTreeMap;

use furrow_model::dependencies::Names;
use furrow_model::ids::{StateVersionId, WorkspaceId};
use furrow_model::state::Output;
use furrow_platform::{Result, Tx};
use serde_json::Value;

use crate::Runs;

fn is_same(a: &Output, b: &Output) -> bool {
    let without_layout =
        |it: &Output| serde_json::from_str::<(Value, Value)>(&format!("[{},{}]", it.value, it.detailed_type)).ok();
    let without_spaces = |it: &Output| it.value.get().replace(char::is_whitespace, "");
    // Parsing alone would round long numbers, and dropping the spaces alone would miss those in a text.
    without_spaces(a) == without_spaces(b) && without_layout(a) == without_layout(b)
}

/// Returns the outputs that differ between a stored state and a new one, or none if nobody reads the workspace.
pub(crate) async fn find(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceId,
    before: Option<StateVersionId>,
    after: &BTreeMap<String, Output>,
) -> Result<Names> {
    let rows = sqlx::query!(
        r#"SELECT o.id AS "id?", o.name AS "name?", o.sealed_output AS "sealed?" FROM (SELECT) one LEFT JOIN outputs o ON o.state_version_id = $2
           WHERE EXISTS (SELECT FROM observed_dependencies WHERE source_id = $1) OR EXISTS (SELECT FROM output_reads WHERE source_id = $1)"#,
        workspace.uuid(),
        before.map(StateVersionId::uuid)
    );
    let rows = rows.fetch_all(tx).await?;
    let mut changed = if rows.is_empty() { Names::new() } else { after.keys().cloned().collect() };
    for (id, name, sealed) in rows.into_iter().filter_map(|row| Some((row.id?, row.name?, row.sealed?))) {
        let before = app.keys.unseal_json(id.uuid(), &sealed)?;
        _ = match after.get(&name).is_some_and(|after| is_same(&before, after)) {
            true => changed.remove(&name),
            false => changed.insert(name),
        };
    }
    Ok(changed)
}

/// Call it once the new state is stored.
pub(crate) async fn record(tx: &mut Tx, workspace: WorkspaceId, changed: &Names) -> Result<()> {
    if !changed.is_empty() {
        // A longer name would not fit the index. Cut short, it still makes a reader of all outputs outdated.
        sqlx::query!(
            "INSERT INTO output_changes (workspace_id, name, position)
             SELECT DISTINCT $1::uuid, left(name, 500), (SELECT max(position) FROM state_versions WHERE workspace_id = $1) FROM unnest($2::text[]) name
             ON CONFLICT (workspace_id, name) DO UPDATE SET position = excluded.position",
            workspace.uuid(),
            &Vec::from_iter(changed.iter().cloned())
        )
        .execute(tx)
        .await?;
    }
    Ok(())
}
