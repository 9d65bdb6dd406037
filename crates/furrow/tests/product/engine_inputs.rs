//! Code that applies from a clone applies here too, however its variables are set.

use crate::support::*;

const CODE: &str = r#"
variable "size" {}
variable "zone" { default = "default" }
variable "TFC_WORKSPACE_NAME" { default = "unset" }
resource "terraform_data" "it" { input = var.size }
output "seen" { value = [var.size, var.zone, var.TFC_WORKSPACE_NAME, join(",", fileset(".", "*.tf"))] }
"#;

#[tokio::test]
async fn every_command_gets_the_flags_that_it_takes_and_code_sees_only_its_own_files() {
    let server = Server::start().await;
    let files = [
        ("main.tf", CODE),
        ("terraform.tfvars", "size = \"automatic\""),
        ("envs/flag.tfvars", "size = \"flag\"\nzone = \"flag\""),
        ("envs/prod.tfvars", "size = \"prod\"\r\nzone = \"prod\"\r\n"),
    ];
    let repo = server.repo("infra", &files);
    for engine in ENGINES {
        let workspace = server.workspace(engine, &repo, json!({"engine": engine})).await;
        let flags =
            [("TF_CLI_ARGS_plan", "-var-file=envs/flag.tfvars"), ("TF_CLI_ARGS", "-input=false -lock-timeout=5m")];
        workspace.set_env(&flags).await;
        workspace.apply().await;
        assert_eq!(workspace.outputs().await["seen"], json!(["flag", "flag", engine, "main.tf"]));

        workspace.update(json!({"var-files": ["envs/prod.tfvars"]})).await;
        workspace.variable(json!({"key": "zone", "value": "workspace"})).await;
        workspace.apply().await;
        assert_eq!(workspace.outputs().await["seen"], json!(["prod", "workspace", engine, "main.tf"]));

        workspace.update(json!({"var-files": ["envs/absent.tfvars"]})).await;
        let failed = workspace.run(json!({})).await.reaching("errored").await;
        assert_has(&failed.attributes().await["error"].to_string(), "envs/absent.tfvars");
    }
}

#[tokio::test]
async fn a_provider_that_is_committed_beside_the_code_is_used() {
    let (server, store) = (Server::start().await, Store::start().await);
    let repo = server.repo(
        "infra",
        &[("main.tf", &store.code("resource \"store_setting\" \"it\" {\n name = \"a\"\n value = \"b\"\n}"))],
    );
    let plugins = repo.path.join("terraform.d/plugins");
    std::fs::create_dir_all(&plugins).unwrap();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-r").arg(format!("{}/example.invalid", store.mirror)).arg(plugins);
    Ran::of(copy, "").await.exits(0, "");
    repo.commit(&[]);
    server.workspace("app", &repo, json!({})).await.apply().await;
    assert_eq!(store.value("a"), "b");
}
