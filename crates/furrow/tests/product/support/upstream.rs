//! A stand-in for a public registry, which serves the real `random` provider as `acme/random`.

use std::fs;

use furrow_tools::PLATFORM;
use furrow_tools::testing::Publisher;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{Site, engines, json, scratch};

pub async fn random_provider() -> Vec<u8> {
    let mut files = WalkDir::new(engines().await.mirror).into_iter().flatten();
    let real = files.find(|file| file.file_name().to_string_lossy().starts_with("terraform-provider-random"));
    fs::read(real.unwrap().path()).unwrap()
}

pub struct Upstream {
    pub site: Site,
    /// The checksums of the zips of 1.0.0 and 1.1.0.
    pub checksums: Vec<String>,
    _folder: TempDir,
}

impl Upstream {
    pub async fn start() -> Self {
        Self::serving(&random_provider().await).await
    }

    pub async fn serving(program: &[u8]) -> Self {
        let (folder, publisher) = (scratch(), Publisher::generate());
        let site = Site::start(folder.path().to_owned()).await;
        site.write(".well-known/terraform.json", json!({"providers.v1": "/v1/"}));
        site.write(
            "v1/acme/random/versions",
            json!({"versions": [{"version": "1.0.0"}, {"version": "1.1.0"}, {"version": "2.0.0"}]}),
        );
        let publish = |version: &str| {
            let about = json!({
                "filename": "random.zip",
                "download_url": format!("{}/{version}/random.zip", site.url()),
                "shasums_url": format!("/{version}/sums"),
                "shasums_signature_url": format!("/{version}/sums.sig"),
                "signing_keys": {"gpg_public_keys": [{"ascii_armor": publisher.public_key()}]},
            });
            site.write(&format!("v1/acme/random/{version}/download/{}", PLATFORM.replace('_', "/")), about);
            let name = format!("terraform-provider-random_v{version}");
            publisher.publish(&site.root.join(version), ["random.zip", "sums", "sums.sig"], &name, program)
        };
        Self { checksums: ["1.0.0", "1.1.0"].map(publish).into(), site, _folder: folder }
    }
}
