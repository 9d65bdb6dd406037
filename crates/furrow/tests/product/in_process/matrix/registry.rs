//! The objects of the registry and of the mirror.

use furrow_tools::PLATFORM;
use furrow_tools::testing::Publisher;

use super::objects::Objects;
use crate::support::*;

pub const HOST: &str = "upstream.invalid";

pub fn archive() -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none()));
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    tar.append_data(&mut header, "main.tf", std::io::empty()).unwrap();
    tar.into_inner().unwrap().finish().unwrap()
}

impl Objects<'_> {
    async fn add_key(&mut self, publisher: &Publisher) -> String {
        let key = json!({"data": {"attributes": {"namespace": ORG, "ascii-armor": publisher.public_key()}}});
        Reply::to(self.server.request("POST", "/api/registry/private/v2/gpg-keys").json(&key)).await.attribute("key-id")
    }

    pub(super) async fn in_registry(&mut self, name: &str, fresh: &str) -> Option<String> {
        let server = self.server;
        Some(match name {
            "namespace" => ORG.into(),
            "module_provider" | "file" => "a".into(),
            "module_version" | "provider_version" => "1.0.0".into(),
            "os" => "linux".into(),
            "arch" => "amd64".into(),
            "checksum" => "0".repeat(64),
            "host" => HOST.into(),
            "document" => "index.json".into(),
            "json_key" => Publisher::generate().public_key().replace('\n', "\\n"),
            "form_key" => url::form_urlencoded::byte_serialize(Publisher::generate().public_key().as_bytes()).collect(),
            "key_id" => self.add_key(&Publisher::generate()).await,
            "module_id" => {
                let id = server
                    .create("/organizations/acme/registry-modules", json!({"name": fresh, "provider": "a"}))
                    .await;
                let version = server
                    .send("POST", &format!("/registry-modules/acme/{fresh}/a/versions"), json!({"version": "1.0.0"}))
                    .await;
                Reply::to(server.anonymous("PUT", version.data()["links"]["upload"].as_str()?).body(archive()))
                    .await
                    .json();
                id
            }
            "module_name" => self.read("/registry-modules/{module_id}", "/attributes/name").await,
            "provider_name" if self.route.contains("/mirror/") => "random".into(),
            "provider_name" => {
                let publisher = Publisher::generate();
                let names = ["linux_amd64.zip", "SHA256SUMS", "SHA256SUMS.sig"]
                    .map(|end| format!("terraform-provider-{fresh}_1.0.0_{end}"));
                publisher.publish(&server.path(fresh), names.each_ref().map(String::as_str), "a", b"");
                server
                    .furrow(&["publish", "provider", ORG, fresh, "--key-id", &self.add_key(&publisher).await], "")
                    .await
                    .exits(0, "");
                fresh.into()
            }
            "provider_id" => {
                self.read("/organizations/acme/registry-providers/private/acme/{provider_name}", "/id").await
            }
            "mirrored_provider_id" => {
                let listing =
                    Reply::to(server.request("GET", &format!("/api/registry/v1/mirror/{HOST}/acme/random/1.0.0.json")))
                        .await;
                server.anonymous("GET", listing.json()["archives"][PLATFORM]["url"].as_str()?).send().await.unwrap();
                self.read("/admin/mirrored-providers", "/0/id").await
            }
            _ => return None,
        })
    }
}
