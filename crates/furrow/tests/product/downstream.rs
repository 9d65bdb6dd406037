//! Observed dependencies and previews, through the real engines.

use crate::support::*;

const NETWORK: &str = r#"
variable "zone" { default = "a" }
variable "generation" { default = 1 }
resource "terraform_data" "vpc" { triggers_replace = var.generation }
output "id" { value = terraform_data.vpc.id }
output "zones" { value = toset([var.zone, "z"]) }
output "key" {
  value     = "hush-${var.zone}"
  sensitive = true
}"#;

fn remote_state(workspace: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"it\" {{\r\n backend = \"remote\"\r\n config = {{ hostname = \"localterraform.com\", \
         organization = \"{ORG}\", workspaces = {{ name = \"{workspace}\" }} }}\r\n}}\r\nlocals {{ net = data.terraform_remote_state.it.outputs }}\r\n"
    )
}

async fn plan_with(workspace: &Workspace, key: &str, value: &str) -> Run {
    let attributes = json!({"plan-only": true, "variables": [{"key": key, "value": value}]});
    workspace.run(attributes).await.reaching("planned_and_finished").await
}

#[tokio::test]
async fn both_engines_preview_a_reader_in_a_module_and_never_guess() {
    let server = Server::start().await;
    for engine in ENGINES {
        let name = format!("net-{engine}");
        let network = server.project(&name, NETWORK, json!({"engine": engine, "global-remote-state": true})).await;
        network.apply().await;
        let settings = json!({"engine": engine, "upstream-previews": true});
        // `for_each` takes a set and no list, so this also shows that the planned value keeps its type.
        let module = remote_state(&name)
            + "resource \"terraform_data\" \"db\" {\n for_each = local.net.zones\n triggers_replace = local.net.zones\n input = local.net.key\n}";
        let repo = server.repo(engine, &[("main.tf", "module \"db\" { source = \"./db\" }"), ("db/main.tf", &module)]);
        let db = server.workspace(&format!("db-{engine}"), &repo, settings.clone()).await;
        let code = remote_state(&name) + "resource \"terraform_data\" \"it\" { input = local.net.id }";
        let ids = server.project(&format!("ids-{engine}"), &code, settings).await;
        tokio::join!(db.apply(), ids.apply());
        assert_eq!(db.dependencies().await, [format!("{name} [\"key\",\"zones\"]")]);

        let run = plan_with(&network, "zone", "\"b\"").await;
        assert_eq!(run.settled_effects().await, [format!("db-{engine} planned")]);
        assert_has(&run.log("plan").await, "See what this plan does to them");
        assert_lacks(&db.latest_run().await.log("plan").await, "hush-b");
        assert_has(text_of(&run.effects().await[0]["summary"]), "replaces 1 resource, destroys 1 and adds 1");
        assert_eq!(
            plan_with(&network, "generation", "2").await.settled_effects().await,
            [format!("ids-{engine} unknown")]
        );

        let destroy = server.furrow(&["run", "start", &format!("{ORG}/{name}"), "--destroy"], "").await;
        let destroy = destroy.exits(4, "Workspaces that read this one's outputs: 2.");
        assert_has(
            &destroy.out,
            &format!("This fails the preview in db-{engine}. Removed, and still read there: key, zones."),
        );
    }
}

#[tokio::test]
async fn a_terragrunt_dependency_is_observed_and_previewed() {
    let server = Server::start().await;
    let common = "dependency \"net\" { config_path = \"${get_terragrunt_dir()}/../net\" }\ninputs = { text = dependency.net.outputs.key }";
    let files = [
        ("net/terragrunt.hcl", ""),
        ("net/main.tf", NETWORK),
        ("common.hcl", common),
        ("app/terragrunt.hcl", "include \"common\" { path = find_in_parent_folders(\"common.hcl\") }"),
        ("app/main.tf", ECHO),
    ];
    let repo = server.repo("infra", &files);
    let mut units = Vec::new();
    for name in ["net", "app"] {
        let settings = json!({"terragrunt": true, "working-directory": name, "state-backend": "furrow", "global-remote-state": true, "upstream-previews": true});
        units.push(server.workspace(name, &repo, settings).await);
        units.last().unwrap().apply().await;
    }
    assert_eq!(units[1].dependencies().await, [r#"net ["key"]"#]);
    let run = plan_with(&units[0], "zone", "\"b\"").await;
    assert_eq!(run.settled_effects().await, ["app planned"]);
    assert_eq!(run.effects().await[0]["resource-changes"], 1);
    assert_lacks(&units[1].latest_run().await.log("plan").await, "hush-b");

    // Without any outputs, Terragrunt would plan with the mock.
    repo.commit(&[(
        "common.hcl",
        &common
            .replace("net\" }", "net\"\n mock_outputs = { key = \"mock\" }\n}")
            .replace("{ config_path", "{\n config_path"),
    )]);
    units[1].run(json!({})).await.reaching("planned_and_finished").await;
    let destroy =
        units[0].run(json!({"is-destroy": true, "plan-only": true})).await.reaching("planned_and_finished").await;
    assert_eq!(destroy.settled_effects().await, ["app failed"]);
    assert_has(&units[1].latest_run().await.failure("backend-override").await, "mock_outputs");
}
