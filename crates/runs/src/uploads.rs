//! Receives the archive of a configuration version, and starts a run if the version asks for one.

use furrow_model::RunOptions;
use furrow_model::code::archive::{self, MAX_PACKED_BYTES, Refusal};
use furrow_model::ids::ConfigurationId;
use furrow_model::run::origin;
use furrow_platform::signing::Purpose;
use furrow_platform::storage::Body;
use furrow_platform::{Error, Result};
use furrow_tenancy::access::{Actor, ActorCredential};
use furrow_tenancy::workspaces;

use crate::configurations::{find, require_uploader};
use crate::{Runs, runs};

pub async fn upload(app: &Runs, secret: &str, body: Body) -> Result<()> {
    let (id, pass): (ConfigurationId, ActorCredential) =
        app.signer.verify(Purpose::ConfigurationUpload, secret).map_err(|_| Error::NotFound("upload"))?;
    let configuration = find(app, &Actor::load(app, pass).await?, id).await?;
    let becomes_current = !configuration.speculative && !configuration.provisional;
    require_uploader(&configuration, becomes_current)?;
    let blob = app.blobs.write(body, "configuration", MAX_PACKED_BYTES).await?;
    let reader = app.blobs.blocking_reader(blob.id).await?;
    tokio::task::spawn_blocking(|| archive::check(reader)).await?.map_err(|why| match why {
        Refusal::TooLarge => Error::TooLarge(why.to_string()),
        why => Error::invalid("", why.to_string()),
    })?;

    let workspace = workspaces::find(app, configuration.actor(), configuration.workspace_id).await?;
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, workspace.id).await?;
    let earlier =
        sqlx::query_scalar!("SELECT sha256 FROM configurations WHERE id = $1", id.uuid()).fetch_one(&mut *tx).await?;
    match earlier {
        // A client repeats its upload if the response was lost.
        Some(earlier) if earlier == blob.sha256 => return Ok(()),
        Some(_) => {
            return Err(Error::Conflict(
                "This upload address has been used. Create a new configuration version.".into(),
            ));
        }
        None => {}
    }
    sqlx::query!(
        "UPDATE configurations SET blob_id = $2, size = $3, sha256 = $4 WHERE id = $1",
        id.uuid(),
        blob.id.uuid(),
        blob.size,
        blob.sha256
    )
    .execute(&mut *tx)
    .await?;
    if becomes_current {
        row.set_current_upload(&mut tx, id).await?;
    }
    let details = serde_json::json!({"sha256": hex::encode(&blob.sha256)});
    workspace.audit("configuration.upload").on(id, "").with(details).record(&mut tx).await?;
    if configuration.auto_queue_runs {
        let options = RunOptions::default();
        let request = runs::Request { configuration: Some(id), ..runs::Request::new(origin::Origin::Upload, options) };
        runs::insert(app, &mut tx, &workspace, request).await?;
    }
    Ok(tx.commit().await?)
}
