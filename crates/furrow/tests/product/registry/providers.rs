//! Private and mirrored providers, installed by the real engines.

use furrow_tools::PLATFORM;
use furrow_tools::testing::Publisher;

use super::*;

fn requiring(source: &str, version: &str) -> String {
    format!(
        "terraform {{\n required_providers {{\n random = {{ source = \"{source}\", version = \"{version}\" }}\n }}\n}}\n\
         resource \"random_id\" \"it\" {{ byte_length = 2 }}\n"
    )
}

async fn laptop(server: &Server, engine: &str, code: &str, method: &str) -> Laptop {
    let laptop = server.laptop(engine, &[("main.tf", code)]).await;
    laptop.install_providers_by(method);
    laptop
}

#[tokio::test]
async fn a_private_provider_installs_with_its_signature_and_a_token() {
    let (server, publisher, program) = (Server::with_tls().await, Publisher::generate(), random_provider().await);
    let release = |publisher: &Publisher, folder: &str, program: &[u8]| {
        let names = [&format!("{PLATFORM}.zip"), "SHA256SUMS", "SHA256SUMS.sig"]
            .map(|end| format!("terraform-provider-random_1.0.0_{end}"));
        publisher.publish(
            &server.path(folder),
            names.each_ref().map(String::as_str),
            "terraform-provider-random_v1.0.0",
            program,
        );
        server.path(folder).join(&names[0])
    };
    let publish = async |words: &[&str]| server.furrow(&[&["publish", "provider", ORG], words].concat(), "").await;
    let zip = release(&publisher, "dist", &program);
    publish(&[]).await.exits(1, "None of the organization's signing keys");

    let keys = "/api/registry/private/v2/gpg-keys";
    let add = async |text: String| {
        Reply::to(
            server
                .request("POST", keys)
                .json(&json!({"data": {"attributes": {"namespace": ORG, "ascii-armor": text}}})),
        )
        .await
    };
    add(publisher.public_key().replace("PUBLIC", "PRIVATE")).await.refused(422, "stays with you");
    let key = add(format!("\r\n  {}", publisher.public_key().replace('\n', " \r\n"))).await.attribute("key-id");
    release(&Publisher::generate(), "forged", b"other");
    publish(&["forged", "--key-id", &key]).await.exits(1, "The signature is not that of the key");
    let other = release(&publisher, "other", b"other");
    std::fs::rename(&zip, server.path("kept")).unwrap();
    std::fs::copy(other, &zip).unwrap();
    publish(&[]).await.exits(1, "does not have the checksum that is signed");
    std::fs::rename(server.path("kept"), &zip).unwrap();
    publish(&[]).await.exits(0, "acme/random 1.0.0");
    assert_eq!(add(publisher.public_key()).await.attribute("key-id"), key);
    publish(&["other"]).await.exits(1, "never changes");
    Reply::to(server.request("DELETE", &format!("{keys}/acme/{key}"))).await.refused(409, "has signed random 1.0.0");

    let code = requiring(&format!("{}/acme/random", server.host()), "~> 1.0");
    for engine in ENGINES {
        let laptop = laptop(&server, engine, &code, "direct {}").await;
        laptop.run("init").await.exits(0, &format!("key ID {key}"));
        laptop.use_token("");
        laptop.run("init -upgrade").await.exits(1, "credentials");
        server.project(engine, &code, json!({"engine": engine})).await.apply().await;
    }
}

#[tokio::test]
async fn the_mirror_fetches_once_and_serves_while_its_registry_is_down() {
    let upstream = Upstream::start().await;
    let mirrored = format!("upstream.invalid={}", upstream.site.url());
    let server = Server::with(&[
        ("FURROW_TLS_SELF_SIGNED", "true"),
        ("FURROW_REGISTRY_MIRROR", &mirrored),
        ("FURROW_LOCAL_SLOTS", "0"),
    ])
    .await;
    let method = format!("network_mirror {{ url = \"https://{}/api/registry/v1/mirror/\" }}", server.host());
    let code = |version| requiring("upstream.invalid/acme/random", version);
    let older = code("< 1.1");
    let (tofu, terraform) =
        tokio::join!(laptop(&server, "tofu", &older, &method), laptop(&server, "terraform", &older, &method));
    for ran in <[_; 2]>::from(tokio::join!(tofu.run("init"), terraform.run("init"))) {
        ran.exits(0, "acme/random v1.0.0 (verified checksum)");
    }
    assert_eq!(upstream.site.zips_fetched(), 1);
    for laptop in [tofu, terraform] {
        laptop.use_token("");
        laptop.run("init -upgrade").await.exits(1, "credentials");
    }

    let ask =
        async |path: &str| Reply::to(server.request("GET", &format!("/api/registry/v1/mirror/{path}.json"))).await;
    ask("elsewhere.invalid/acme/random/index").await.refused(403, "--mirrored-registry");
    let link = ask("upstream.invalid/acme/random/1.1.0").await.json()["archives"][PLATFORM]["url"].take();
    upstream.site.write("1.1.0/random.zip", "swapped");
    Reply::to(server.anonymous("GET", link.as_str().unwrap())).await.refused(409, "its checksum is not the one");

    // The executor has no mirror setting for that registry, and the registry is also gone.
    std::fs::remove_dir_all(upstream.site.root.join("v1")).unwrap();
    server.sql("DELETE FROM mirrored_listings").await.exits(0, "");
    let (pool, certificate) = (server.pool("offline").await, server.path("data/tls/cert.pem"));
    let address = format!("https://{}", server.host());
    let env = [
        ("FURROW_PROVIDERS_FROM_SERVER", "true"),
        ("FURROW_ADDRESS", &address),
        ("FURROW_CA_FILE", certificate.to_str().unwrap()),
    ];
    let _executor = server.executor(&pool, "offline", &env).await;
    let workspace = server.project("app", &code(">= 1"), pool.setting()).await;
    assert_has(&workspace.apply().await.log("plan").await, "acme/random v1.0.0");
    // Only the state names the provider now, so it is the engine that asks the mirror.
    Repo { path: server.path("git/app"), url: String::new() }.commit(&[("main.tf", "")]);
    assert_eq!(workspace.apply().await.counts("apply").await, [0, 0, 1]);

    let stored = server.list("/admin/mirrored-providers").await;
    assert_eq!((stored.len(), &stored[0]["attributes"]["shasum"]), (1, &json!(upstream.checksums[0])));
    server
        .call("DELETE", &format!("/admin/mirrored-providers/{}", stored[0]["id"].as_str().unwrap()), Value::Null)
        .await
        .json();
    ask("upstream.invalid/acme/random/index").await.refused(404, "in its registry");
}
