//! How values reach a real engine, and how sensitive ones are masked.

use crate::support::*;

#[tokio::test]
async fn values_arrive_exactly_and_beat_the_repositorys_files() {
    let server = Server::start().await;
    let code = r#"
        variable "plain" {}
        variable "list" {}
        variable "huge" {}
        variable "port" { type = number }
        variable "contested" {}
        variable "from_file" {}
        variable "from_env" {}
        variable "passing" { ephemeral = true }
        resource "terraform_data" "it" {
          provisioner "local-exec" {
            command     = "test \"$PASSING\" = here"
            environment = { PASSING = var.passing }
          }
        }
        output "all" { value = [var.plain, var.list, tostring(var.huge), var.port, var.contested, var.from_file, var.from_env] }
    "#;
    let repo = server
        .repo("infra", &[("sub/main.tf", code), ("sub/z.auto.tfvars", "contested = \"file\"\nfrom_file = \"file\"")]);
    let plain = "two\r\nlines \"quoted\" \\ ${var.x} %{if} é\n";
    for engine in ENGINES {
        let workspace = server.workspace(engine, &repo, json!({"engine": engine, "working-directory": "sub"})).await;
        for variable in [
            json!({"key": "plain", "value": plain}),
            json!({"key": "list", "value": "\r\n# both\r\n[\r\n  \"a\", # first\r\n  {b = 2},\r\n]\r\n", "hcl": true}),
            json!({"key": "huge", "value": "123456789012345678901234567890", "hcl": true}),
            json!({"key": " port ", "value": "443"}),
            json!({"key": "contested", "value": "workspace"}),
            json!({"key": "passing", "value": "here"}),
            json!({"key": "undeclared", "value": "only a warning"}),
            json!({"key": "TF_VAR_from_env", "value": "env", "category": "env"}),
        ] {
            workspace.variable(variable).await;
        }
        workspace.apply().await;
        let wanted = json!([plain, ["a", {"b": 2}], "123456789012345678901234567890", 443, "workspace", "file", "env"]);
        assert_eq!(workspace.outputs().await["all"], wanted);
    }
}

#[tokio::test]
async fn a_sensitive_value_is_never_shown() {
    let server = Server::start().await;
    let code = r#"
        variable "careless" {}
        variable "keys" {}
        variable "account" {}
        output "parts" { value = { (var.keys.inner) = var.keys.pin, key = urlencode(jsondecode(var.account).key) } }
        resource "terraform_data" "leak" {
          input = [var.careless, var.keys]
          provisioner "local-exec" { command = "env; echo '${var.careless}' ${var.keys.inner}; exit 1" }
        }
    "#;
    for engine in ENGINES {
        let workspace = server.project(engine, code, json!({"engine": engine})).await;
        let id =
            workspace.variable(json!({"key": "careless", "value": "hush-one\nhush-<two>", "sensitive": true})).await;
        workspace
            .variable(json!({"key": "keys", "value": "{inner = \"hush-three\", pin = 98765432}", "hcl": true, "sensitive": true}))
            .await;
        workspace.variable(json!({"key": "API_KEY", "value": "hush-four", "category": "env", "sensitive": true})).await;
        workspace.variable(json!({"key": "account", "value": "{\"key\": \"hush five/5\"}", "sensitive": true})).await;
        let run = workspace.run(json!({"auto-apply": true})).await;
        let told = [
            run.failure("engine-failed").await,
            run.log("plan").await,
            run.log("apply").await,
            json!([run.events("plan").await, run.events("apply").await, server.list(&workspace.path("/vars")).await])
                .to_string(),
        ];
        assert_has(&told[2], "API_KEY=***");
        assert_has(&told[2], "/engine/***/state");
        assert_lacks(&told.concat(), "hush");
        assert_lacks(&told.concat(), "98765432");
        server
            .send("PATCH", &workspace.path(&format!("/vars/{id}")), json!({"sensitive": false}))
            .await
            .refused(422, "cannot be revealed");
    }
}
