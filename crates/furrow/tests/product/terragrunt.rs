//! Runs through the real Terragrunt.

use crate::support::*;

const ROOT: &str = r#"
remote_state {
  backend = "http"
  config  = { address = "http://127.0.0.1:1/${path_relative_to_include()}" }
}
generate "versions" {
  path      = "generated.tf"
  if_exists = "overwrite"
  contents  = "terraform {\n  backend \"http\" {}\n}\noutput \"generated\" { value = true }\n"
}
inputs = {
  region = yamldecode(file(find_in_parent_folders("site.yaml"))).region
  size   = "from-terragrunt"
}
"#;

const UNIT: &str = r#"
include "root" { path = find_in_parent_folders("root.hcl") }
terraform {
  source = "../../../modules//app"
  after_hook "announce" {
    commands = ["apply"]
    execute  = ["echo", "the hook ran"]
  }
}
"#;

fn repo(server: &Server, module: &str) -> Repo {
    let files = [
        ("live/root.hcl", ROOT),
        ("live/site.yaml", "region: eu-1"),
        ("live/prod/app/terragrunt.hcl", UNIT),
        ("modules/app/main.tf", module),
    ];
    server.repo("infra", &files)
}

#[tokio::test]
async fn a_unit_runs_with_its_includes_inputs_and_hooks() {
    let server = Server::start().await;
    let module = r#"
        variable "region" {}
        variable "size" {}
        resource "random_id" "it" { byte_length = 2 }
        output "chosen" { value = [var.region, var.size] }
    "#;
    let repo = repo(&server, module);
    for engine in ENGINES {
        let workspace =
            server.workspace(engine, &repo, json!({"engine": engine, "working-directory": "live/prod/app"})).await;
        assert_has(&workspace.run(json!({})).await.failure("working-directory").await, "has Terragrunt off");
        workspace.update(json!({"terragrunt": true})).await;
        assert_has(
            &workspace.run(json!({})).await.failure("state-elsewhere").await,
            "generated.tf declares the http backend",
        );

        workspace.update(json!({"state-backend": "furrow"})).await;
        workspace.variable(json!({"key": "size", "value": "from-workspace"})).await;
        let run = workspace.apply().await;
        assert_has(&run.log("apply").await, "the hook ran");
        assert_eq!(run.counts("apply").await, [1, 0, 0]);
        assert_eq!(workspace.outputs().await, json!({"chosen": ["eu-1", "from-workspace"], "generated": true}));
        workspace.run(json!({})).await.reaching("planned_and_finished").await;
        workspace.run(json!({"is-destroy": true, "auto-apply": true})).await.reaching("applied").await;
        assert_eq!(workspace.resources().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_cancel_reaches_the_engine_behind_terragrunt() {
    // The grace is shorter than the 15 seconds for which Terragrunt would delay the signal.
    let server = Server::with(&[("FURROW_CANCEL_GRACE", "12s")]).await;
    let settings = json!({"terragrunt": true, "working-directory": "live/prod/app", "state-backend": "furrow"});
    let workspace = server.workspace("app", &repo(&server, &server.gated_code("never")), settings).await;
    let run = workspace.apply_until("never").await;
    run.act("cancel").await.json();
    run.reaching("canceled").await;
    assert_eq!(workspace.resources().await, ["first", "second"]);
    assert_eq!(workspace.attributes().await["held"], false);
}

#[tokio::test]
async fn an_engine_that_is_killed_behind_terragrunt_holds_the_workspace() {
    let server = Server::start().await;
    let module = "resource \"terraform_data\" \"it\" {\n  provisioner \"local-exec\" { command = \"sleep 0.2; kill -9 $PPID\" }\n}";
    let settings = json!({"terragrunt": true, "working-directory": "live/prod/app", "state-backend": "furrow"});
    let workspace = server.workspace("app", &repo(&server, module), settings).await;
    workspace.run(json!({"auto-apply": true})).await.reaching("errored").await;
    assert_eq!(workspace.attributes().await["held"], true);
}

#[tokio::test]
async fn a_dependency_is_read_from_where_its_state_is_kept_and_mocks_are_never_applied() {
    let server = Server::start().await;
    for name in ["vpc-state", "app-state"] {
        server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": name})).await;
    }
    let root = format!(
        "generate \"backend\" {{\n path = \"backend.tf\"\n if_exists = \"overwrite\"\n contents = <<EOT\nterraform {{\n backend \"http\" {{\n \
         address = \"{}/state/{ORG}/${{path_relative_to_include()}}-state\"\n username = \"me\"\n password = \"{TOKEN}\"\n }}\n}}\nEOT\n}}",
        server.url
    );
    let include = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\n";
    let app = include.to_owned()
        + r#"
        dependency "vpc" {
          config_path                             = "../vpc"
          mock_outputs                            = { text = "mock" }
          mock_outputs_allowed_terraform_commands = ["init", "validate", "plan"]
        }
        inputs = { text = dependency.vpc.outputs.text }"#;
    let skipped = "exclude {\n if = true\n no_run = true\n actions = [\"apply\"]\n}";
    let units = [
        ("root.hcl", &*root),
        ("vpc/terragrunt.hcl", include),
        ("app/terragrunt.hcl", &app),
        ("skipped/terragrunt.hcl", skipped),
    ];
    let repo = server.repo(
        "infra",
        &[&units[..], &[("vpc/main.tf", ECHO), ("app/main.tf", ECHO), ("skipped/main.tf", ECHO)]].concat(),
    );
    let unit = async |name: &str, folder, backend| {
        server
            .workspace(name, &repo, json!({"terragrunt": true, "working-directory": folder, "state-backend": backend}))
            .await
    };

    let kept = unit("kept", "app", "furrow").await;
    kept.run(json!({"plan-only": true})).await.reaching("planned_and_finished").await;
    let own = unit("app", "app", "own").await;
    for workspace in [&kept, &own] {
        assert_has(&workspace.run(json!({})).await.failure("backend-override").await, "dependency.vpc.outputs.text");
    }
    let vpc = unit("vpc", "vpc", "own").await;
    vpc.apply().await;
    kept.apply().await;
    assert_eq!(kept.outputs().await["text"], "one");
    own.apply().await;
    assert_eq!(server.find("app-state").await.outputs().await["text"], "one");

    // Terragrunt merges these mocks in without a warning.
    let merging = app.replace(
        "{ text = \"mock\" }",
        "{ text = \"mock\", new = \"mock\" }\nmock_outputs_merge_strategy_with_state = \"shallow\"",
    );
    repo.commit(&[("app/terragrunt.hcl", &merging.replace("outputs.text", "outputs.new"))]);
    let why = own.run(json!({})).await.failure("backend-override").await;
    assert_has(&why, "\ndependency.vpc.outputs.new would come from mock_outputs");

    // From here on, the backend of vpc has outdated outputs.
    repo.commit(&[("app/terragrunt.hcl", &app)]);
    vpc.update(json!({"state-backend": "furrow"})).await;
    vpc.upload(&state("a", 1, "two"), false).await.json();
    assert_has(&own.run(json!({})).await.failure("dependency-unavailable").await, "does not share it");
    vpc.update(json!({"global-remote-state": true})).await;
    let run = own.plan().await;
    vpc.upload(&state("a", 2, "three"), false).await.json();
    run.act("apply").await.json();
    run.reaching("applied").await;
    assert_eq!(own.outputs().await["text"], "two");

    let run = unit("skipped", "skipped", "furrow").await.run(json!({"auto-apply": true})).await;
    assert_has(&run.failure("engine-failed").await, "never began the apply");
}

#[tokio::test]
async fn extra_arguments_reach_the_plan_the_apply_and_a_state_operation() {
    let server = Server::start().await;
    let unit = r#"
        terraform {
          extra_arguments "text" {
            commands  = get_terraform_commands_that_need_vars()
            arguments = ["-var", "text=large"]
          }
        }"#;
    let repo = server.repo("infra", &[("terragrunt.hcl", unit), ("main.tf", ECHO)]);
    for engine in ENGINES {
        let workspace = server.workspace(engine, &repo, json!({"engine": engine, "terragrunt": true})).await;
        workspace.apply().await;
        assert_eq!(workspace.outputs().await["text"], "large");
        let taint =
            json!({"state-operation": {"command": "taint", "args": ["terraform_data.echo"]}, "auto-apply": true});
        workspace.run(taint).await.reaching("applied").await;
        assert_has(&workspace.state().await, "tainted");
    }
}

/// A unit that appends `name` to the output of the unit at `after`. Both are expressions.
fn appending_unit(name: &str, after: &str) -> String {
    format!(
        "terraform {{ source = \"${{get_repo_root()}}/modules//echo\" }}\ndependency \"up\" {{ config_path = {after} }}\n\
         inputs = {{ text = \"${{dependency.up.outputs.text}}>${{{name}}}\" }}"
    )
}

#[tokio::test]
async fn a_chain_of_units_and_a_stack_is_discovered_and_applies_from_empty_in_order_on_one_push() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("README.md", "")]);
    let rule = json!({"vcs-repo": {"identifier": repo.url}, "state-backend": "furrow", "queue-all-runs": true, "auto-apply": true, "auto-apply-run-trigger": true});
    server.create(&format!("/organizations/{ORG}/discovery-rules"), rule).await;
    let vpc =
        |text: &str| format!("terraform {{ source = \"../../modules//echo\" }}\ninputs = {{ text = \"{text}\" }}");
    let stack = "unit \"app\" {\n source = \"${get_repo_root()}/units/app\"\n path = \"app\"\n values = { name = \"app\", after = \"../../../db\" }\n}";
    let pushed = repo.commit(&[
        ("modules/echo/main.tf", ECHO),
        ("live/vpc/terragrunt.hcl", &vpc("vpc")),
        ("live/db/terragrunt.hcl", &appending_unit("\"db\"", "\"../vpc\"")),
        ("units/app/terragrunt.hcl", &appending_unit("values.name", "values.after")),
        ("live/apps/terragrunt.stack.hcl", stack),
    ]);
    let repository = server.list(&format!("/organizations/{ORG}/repositories")).await[0]["id"].take();
    server.post(&format!("/repositories/{}/actions/refresh", text_of(&repository))).await.json();
    let all = format!("/organizations/{ORG}/workspaces");
    until("three workspaces", async || (server.list(&all).await.len() == 3).then_some(())).await;
    let app = server.find("live-apps-app").await;
    app.run_of(&pushed).await.reaching("applied").await;
    assert_eq!(app.outputs().await["text"], "vpc>db>app");

    let pushed = repo.commit(&[("live/vpc/terragrunt.hcl", &vpc("net"))]);
    app.refresh().await;
    app.run_of(&pushed).await.reaching("applied").await;
    assert_eq!(app.outputs().await["text"], "net>db>app");
    assert_eq!(server.list(&app.path("/runs")).await.len(), 2);
}
