//! HashiCorp's `tfe` provider, unchanged, against the server.

use std::path::{Path, PathBuf};

use tokio::sync::OnceCell;

use crate::support::*;

const MODULE: &str = "github.com/hashicorp/terraform-provider-tfe";
const VERSION: &str = "0.79.0";
/// Go's checksum of the module, whose own go.sum covers all that it uses.
const CHECKSUM: &str = "h1:eIqX4YokdnFlNCdN+zEPhZdlZJc8+d3rMr2aKeIq6e8=";

/// Builds the provider from its source, and returns a mirror that holds it.
async fn mirror() -> &'static Path {
    static MIRROR: OnceCell<PathBuf> = OnceCell::const_new();
    let build = async || {
        let mirror = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tfe-mirror");
        let mut download = go("go", ".").await;
        download.args(["mod", "download", "-json", &format!("{MODULE}@v{VERSION}")]);
        let module: Value = serde_json::from_str(&Ran::of(download, "").await.exits(0, "").out).unwrap();
        assert_eq!(module["Sum"], CHECKSUM);
        let folder = format!("registry.terraform.io/hashicorp/tfe/{VERSION}/{}", furrow_tools::PLATFORM);
        let mut build = go("go", text_of(&module["Dir"])).await;
        build
            .args(["build", "-buildvcs=false", "-ldflags=-s -w", "-o"])
            .arg(mirror.join(folder).join("terraform-provider-tfe"));
        Ran::of(build, "").await.exits(0, "");
        mirror
    };
    MIRROR.get_or_init(build).await
}

fn provider_block(server: &Server) -> String {
    let source = r#"tfe = { source = "registry.terraform.io/hashicorp/tfe" }"#;
    format!(
        "terraform {{\n required_providers {{\n {source}\n }}\n}}\nprovider \"tfe\" {{\n hostname = \"{}\"\n}}\n",
        server.host()
    )
}

#[tokio::test]
async fn an_organization_is_created_updated_and_destroyed_and_plans_empty_in_between() {
    let (mirror, server) = (mirror().await, Server::with_tls().await);
    let scanner = host_routes(axum::Router::new().fallback(async || ())).await;
    for engine in ENGINES {
        let values = format!("name = \"{engine}\"\nscanner = \"http://{scanner}\"");
        let (code, provider) = (include_str!("../fixtures/tfe-provider/main.tf"), provider_block(&server));
        let laptop = server
            .laptop(engine, &[("main.tf", code), ("provider.tf", &provider), ("terraform.tfvars", &values)])
            .await;
        laptop.install_providers_by(&format!("filesystem_mirror {{\n path = {mirror:?}\n }}"));
        laptop.ok("init").await;
        for note in ["first", "second"] {
            laptop.ok(&format!("apply -auto-approve -var note={note}")).await;
            laptop.run(&format!("plan -detailed-exitcode -var note={note}")).await.exits(0, "No changes");
        }
        let app = server.get(&format!("/organizations/{engine}/workspaces/app")).await["attributes"].take();
        assert_eq!(
            json!([app["description"], app["execution-mode"], app["tag-names"]]),
            json!(["second", "agent", ["dev"]])
        );
        laptop.ok("destroy -auto-approve").await;
        server.call("GET", &format!("/organizations/{engine}"), Value::Null).await.refused(404, "");
    }
}

#[tokio::test]
async fn a_run_reads_shared_outputs_with_no_token_and_without_the_state() {
    let mirror = mirror().await.to_str().unwrap();
    let server = Server::with(&[("FURROW_TLS_SELF_SIGNED", "true"), ("FURROW_PROVIDER_MIRROR", mirror)]).await;
    let outputs = "variable \"key\" { default = \"hush\" }\noutput \"id\" { value = \"net-1\" }\noutput \"key\" {\n value = var.key\n sensitive = true\n}";
    let network = server.project("network", outputs, json!({"share-outputs-only": true})).await;
    network.apply().await;
    let reader = provider_block(&server)
        + r#"data "tfe_outputs" "it" {
               organization = "acme"
               workspace    = "network"
             }
             output "read" { value = [data.tfe_outputs.it.nonsensitive_values.id, nonsensitive(length(data.tfe_outputs.it.values.key))] }"#;
    let app = server.project("app", &reader, json!({})).await;
    assert_has(&app.run(json!({})).await.reaching("errored").await.log("plan").await, "does not share");

    server.call("POST", &network.path("/relationships/remote-state-consumers"), links(&[&app.id])).await.json();
    app.apply().await;
    assert_eq!(app.outputs().await["read"], json!(["net-1", 4]));
    assert_eq!(app.dependencies().await, [r#"network ["id","key"]"#]);

    app.update(json!({"upstream-previews": true})).await;
    let longer = json!({"plan-only": true, "variables": [{"key": "key", "value": "\"hush-hush\""}]});
    let run = network.run(longer).await.reaching("planned_and_finished").await;
    assert_eq!(run.settled_effects().await, ["app planned"]);
    assert_has(&app.latest_run().await.log("plan").await, " 9,\n");
}
