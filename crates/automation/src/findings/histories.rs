//! The history of each resource address: what the last applies did to it. Callers hold the workspace's row lock.

use std::collections::HashMap;

use furrow_model::automation::findings::{History, Place};
use furrow_model::ids::WorkspaceId;
use furrow_platform::{Result, Time, Tx};
use furrow_runs::Runs;

/// How many of the latest repairs of the same resource types are searched for a rival.
const MAX_RIVALS: i64 = 2000;

pub(super) async fn load(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceId,
    addresses: &[String],
) -> Result<HashMap<String, History>> {
    let rows = sqlx::query!(
        "SELECT address, has_settled, sealed_history FROM resource_histories WHERE workspace_id = $1 AND address = ANY($2)",
        workspace.uuid(),
        addresses
    );
    let rows = rows.fetch_all(tx).await?.into_iter();
    rows.map(|row| {
        Ok((
            row.address,
            History { has_settled: row.has_settled, ..app.keys.unseal_json(workspace.uuid(), &row.sealed_history)? },
        ))
    })
    .collect()
}

/// Returns the organization's resources of these types whose drift an apply has repaired at or after `since`.
pub(super) async fn repaired(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceId,
    types: &[String],
    since: Time,
) -> Result<Vec<(Place, History)>> {
    let rows = sqlx::query!(
        "SELECT h.workspace_id, h.address, h.sealed_history FROM resource_histories h JOIN workspaces w ON w.id = h.workspace_id
         WHERE h.organization_id = (SELECT organization_id FROM workspaces WHERE id = $1) AND h.repaired_type = ANY($2)
           AND h.applied_at >= $3 AND w.deleted_at IS NULL ORDER BY h.applied_at DESC LIMIT $4",
        workspace.uuid(),
        types,
        since,
        MAX_RIVALS,
    );
    let rivals = rows.fetch_all(tx).await?.into_iter().map(|row| {
        let history = app.keys.unseal_json(row.workspace_id.uuid(), &row.sealed_history)?;
        Ok((Place { workspace: row.workspace_id, address: row.address }, history))
    });
    rivals.collect()
}

pub(super) async fn save(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceId,
    gone: &[String],
    new: &[(String, History)],
) -> Result<()> {
    sqlx::query!(
        "DELETE FROM resource_histories WHERE workspace_id = $1 AND address = ANY($2)",
        workspace.uuid(),
        gone
    )
    .execute(&mut *tx)
    .await?;
    let types = new.iter().map(|(_, it)| (it.repairs > 0).then(|| it.change.kind.clone()));
    sqlx::query!(
        "INSERT INTO resource_histories (workspace_id, organization_id, address, repaired_type, applied_at, sealed_history)
         SELECT w.id, w.organization_id, new.* FROM workspaces w, unnest($2::text[], $3::text[], $4::timestamptz[], $5::bytea[]) new
         WHERE w.id = $1 ON CONFLICT (workspace_id, address) DO UPDATE
         SET has_settled = false, repaired_type = excluded.repaired_type, applied_at = excluded.applied_at, sealed_history = excluded.sealed_history",
        workspace.uuid(),
        &Vec::from_iter(new.iter().map(|it| it.0.clone())),
        &Vec::from_iter(types) as _,
        &Vec::from_iter(new.iter().map(|it| it.1.applied_at)),
        &Vec::from_iter(new.iter().map(|it| app.keys.seal_json(workspace.uuid(), &it.1))),
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Records that a plan leaves all of the workspace's resources unchanged, except for `changing`.
pub(super) async fn settle_all_but(tx: &mut Tx, workspace: WorkspaceId, changing: &[String]) -> Result<()> {
    sqlx::query!(
        "UPDATE resource_histories SET has_settled = true WHERE workspace_id = $1 AND NOT has_settled AND address <> ALL($2)",
        workspace.uuid(),
        changing
    )
    .execute(tx)
    .await?;
    Ok(())
}
