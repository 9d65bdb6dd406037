//! Signed addresses for the registry's files, since the engines and HCP Terraform's clients send no token to those.

use std::time::Duration;

use furrow_model::ids::{BlobId, MirroredId, ModuleVersionId, PlatformId, ProviderVersionId};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{mirror, releases, versions};
use crate::access::{Actor, Pass, Permitted};
use crate::signing::Purpose;
use crate::storage::{Body, Download};
use crate::{App, Error, Result};

pub const PATH: &str = "/api/registry/v1/files";
const DOWNLOAD_LIFETIME: Duration = Duration::from_secs(900);
const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_SUMS_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum File {
    Blob(BlobId, i64),
    Sums(ProviderVersionId),
    Signature(ProviderVersionId),
    Mirrored(MirroredId),
}

impl File {
    /// From the root, so that it holds at whichever address the server was asked. The engines go by the name's ending.
    pub(super) fn link(self, app: &App, name: &str) -> String {
        format!("{PATH}/{}/{name}", app.signer.sign(Purpose::RegistryFile, self, DOWNLOAD_LIFETIME))
    }
}

pub async fn download(app: &App, secret: &str) -> Result<Download> {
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

#[derive(Serialize, Deserialize)]
pub enum Upload {
    Module(ModuleVersionId),
    Sums(ProviderVersionId),
    Signature(ProviderVersionId),
    Zip(PlatformId),
}

impl Upload {
    /// It acts as the one who asked for it, with the rights that they have when it is used.
    pub fn link<T>(self, app: &App, place: &Permitted<T>) -> String {
        let secret = app.signer.sign(Purpose::RegistryUpload, (self, place.actor().pass), UPLOAD_LIFETIME);
        app.url(&format!("/api/v2/registry-uploads/{secret}"))
    }
}

async fn small(body: Body) -> Result<Vec<u8>> {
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

pub async fn upload(app: &App, secret: &str, body: Body) -> Result<()> {
    let (upload, pass): (Upload, Pass) =
        app.signer.verify(Purpose::RegistryUpload, secret).map_err(|_| Error::NotFound("upload"))?;
    let actor = &Actor::load(app, pass).await?;
    match upload {
        Upload::Module(id) => versions::receive(app, actor, id, body).await,
        Upload::Sums(id) => releases::receive_sums(app, actor, id, small(body).await?, false).await,
        Upload::Signature(id) => releases::receive_sums(app, actor, id, small(body).await?, true).await,
        Upload::Zip(id) => releases::receive_zip(app, actor, id, body).await,
    }
}
