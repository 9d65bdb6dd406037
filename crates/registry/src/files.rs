//! Serves the downloads and receives the uploads whose URLs [`crate::links`] has signed.

use furrow_platform::signing::Purpose;
use furrow_platform::storage::{Body, Download};
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Actor, ActorCredential};
use futures::{StreamExt, TryStreamExt, stream};

use crate::links::{File, Upload};
use crate::mirror;
use crate::modules::versions;
use crate::providers::releases;

const MAX_SUMS_BYTES: usize = 1 << 20;

pub async fn download(app: &mirror::Mirror, secret: &str) -> Result<Download> {
    let file = app.signer.verify(Purpose::RegistryFile, secret).map_err(|_| Error::NotFound("file"))?;
    let (blob, size) = match file {
        File::Blob(blob, size) => (blob, size),
        File::Mirrored(id) => mirror::package(app, id).await?,
        File::Sums(id) | File::Signature(id) => {
            let row = sqlx::query!("SELECT sums, signature FROM provider_versions WHERE id = $1", id.uuid())
                .fetch_optional(&app.db)
                .await?;
            let bytes = row.and_then(|row| if matches!(file, File::Sums(_)) { row.sums } else { row.signature });
            let bytes = bytes.ok_or(Error::NotFound("file"))?;
            return Ok(Download { size: bytes.len() as i64, body: stream::iter([Ok(bytes.into())]).boxed() });
        }
    };
    Ok(Download { size, body: app.blobs.read(blob).await? })
}

async fn read_small_body(body: Body) -> Result<Vec<u8>> {
    let broken = |error| Error::invalid("", format!("The file did not arrive whole: {error}."));
    let gather = async |mut all: Vec<u8>, piece: bytes::Bytes| {
        all.extend(piece);
        if all.len() > MAX_SUMS_BYTES {
            Err(Error::TooLarge("The file is larger than the limit of 1 MB.".into()))
        } else {
            Ok(all)
        }
    };
    body.map_err(broken).try_fold(Vec::new(), gather).await
}

pub async fn upload(app: &Runs, secret: &str, body: Body) -> Result<()> {
    let (upload, pass): (Upload, ActorCredential) =
        app.signer.verify(Purpose::RegistryUpload, secret).map_err(|_| Error::NotFound("upload"))?;
    let actor = &Actor::load(app, pass).await?;
    match upload {
        Upload::Module(id) => versions::receive(app, actor, id, body).await,
        Upload::Sums(id) => releases::receive_sums(app, actor, id, read_small_body(body).await?, false).await,
        Upload::Signature(id) => releases::receive_sums(app, actor, id, read_small_body(body).await?, true).await,
        Upload::Zip(id) => releases::receive_zip(app, actor, id, body).await,
    }
}
