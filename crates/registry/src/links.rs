//! Signed URLs for the registry's files. The engines and HCP Terraform's clients send no token when they transfer a
//! file.

use std::time::Duration;

use furrow_model::ids::{BlobId, MirroredId, ModuleVersionId, PlatformId, ProviderVersionId};
use furrow_platform::signing::Purpose;
use furrow_runs::Runs;
use furrow_tenancy::access::Permitted;
use serde::{Deserialize, Serialize};

pub const PATH: &str = "/api/registry/v1/files";

pub(crate) const DOWNLOAD_LIFETIME: Duration = Duration::from_secs(900);

pub(crate) const UPLOAD_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub enum File {
    Blob(BlobId, i64),
    Sums(ProviderVersionId),
    Signature(ProviderVersionId),
    Mirrored(MirroredId),
}

impl File {
    /// Returns a signed download URL. It has no host, so it works at whichever address the client reached the server.
    /// It ends in `name` because the engines detect the file type from the extension.
    pub fn link(self, app: &Runs, name: &str) -> String {
        format!("{PATH}/{}/{name}", app.signer.sign(Purpose::RegistryFile, self, DOWNLOAD_LIFETIME))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Upload {
    Module(ModuleVersionId),
    Sums(ProviderVersionId),
    Signature(ProviderVersionId),
    Zip(PlatformId),
}

impl Upload {
    /// Returns a signed upload URL. The upload acts as the actor who asked for the URL, with the rights that they have
    /// at the time of the upload.
    pub fn link<T>(self, app: &Runs, place: &Permitted<T>) -> String {
        let secret = app.signer.sign(Purpose::RegistryUpload, (self, place.actor().credential), UPLOAD_LIFETIME);
        app.url(&format!("/api/v2/registry-uploads/{secret}"))
    }
}
