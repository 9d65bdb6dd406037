//! Runs that edit a state, through both engines.

use crate::support::*;

const CODE: &str = r#"
variable "length" {}
resource "terraform_data" "first" {}
resource "terraform_data" "second" {}
"#;
const IMPORTED: &str = "resource \"random_integer\" \"it\" {\n min = 1\n max = var.length\n}";

#[tokio::test]
async fn each_edit_shows_its_difference_and_is_written_only_when_confirmed() {
    let server = Server::start().await;
    for engine in ENGINES {
        let repo = server.repo(engine, &[("main.tf", CODE), ("prod.tfvars", "length = 9")]);
        let settings = json!({"engine": engine, "var-files": ["prod.tfvars"], "auto-apply": true});
        let workspace = server.workspace(engine, &repo, settings).await;
        workspace.run(json!({})).await.reaching("applied").await;
        let (reader, _) = server.member_of(engine, &workspace, json!({"access": "read"})).await;
        let start = async |command: &str, args: &[&str]| {
            workspace.run(json!({"state-operation": {"command": command, "args": args}})).await
        };
        let edit = async |command: &str, args: &[&str], shown: &str| {
            let (before, run) = (workspace.state().await, start(command, args).await.reaching("planned").await);
            assert_has(&run.log("plan").await, shown);
            assert_has(&reader.page(&format!("/app/{ORG}/{engine}/runs/{}", run.id)).await.text, "class=\"change ");
            assert_eq!(workspace.state().await, before);
            run.act("apply").await.json();
            run.reaching("applied").await;
        };

        edit("taint", &["terraform_data.first"], "terraform_data.first is tainted").await;
        assert_has(&workspace.state().await, "tainted");
        edit("untaint", &["terraform_data.first"], "terraform_data.first changes").await;
        assert_lacks(&workspace.state().await, "tainted");
        edit("mv", &["terraform_data.second", "terraform_data.third"], "moves from terraform_data.second").await;
        repo.commit(&[("imported.tf", IMPORTED)]);
        edit("import", &["random_integer.it", "4,1,9"], "random_integer.it joins the state").await;
        assert_eq!(workspace.resources().await, ["it", "first", "third"]);

        // The engines keep their files elsewhere for a named workspace.
        workspace.update(json!({"terraform-workspace": "prod"})).await;
        let name = format!("{ORG}/{engine}");
        server
            .furrow(&["state", "rm", &name, "terraform_data.third", "--auto-apply"], "")
            .await
            .exits(0, "leaves the state");
        assert_eq!(workspace.resources().await, ["it", "first"]);
        assert_has(
            &start("rm", &["terraform_data.absent"]).await.failure("engine-failed").await,
            "No matching objects",
        );
    }
}

#[tokio::test]
async fn an_edit_needs_the_right_to_write_state_and_passes_the_gate_of_an_apply() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    workspace.apply().await;
    workspace.update(json!({"required-approvals": 1})).await;
    let (planner, _) = server.member_of("planner", &workspace, json!({"access": "plan"})).await;
    let (writer, _) = server.member_of("writer", &workspace, json!({"access": "write"})).await;
    let removal = json!({"state-operation": {"command": "rm", "args": ["terraform_data.echo"]}});
    assert_eq!(planner.in_workspace(&workspace).try_run(removal).await.status, 403);
    assert_eq!(
        writer.in_workspace(&workspace).try_run(json!({"state-operation": {"command": "move-back"}})).await.status,
        403
    );
    workspace.try_run(json!({"state-operation": {"command": "push"}})).await.refused(422, "untaint");

    let (applier, _) = server.member_of("applier", &workspace, json!({"access": "custom", "runs": "apply"})).await;
    let import = json!({"state-operation": {"command": "import", "args": ["a.b", "hush"]}, "plan-only": true});
    let seen = Run { client: Client::clone(&applier), id: workspace.run(import).await.id };
    assert_eq!(seen.attributes().await["state-operation"]["args"], json!(["a.b", "(sensitive)"]));

    let form = [("command", "rm"), ("address", " terraform_data.echo\r\n\r\n")];
    assert_eq!(writer.submit("/app/acme/workspaces/app/state-operations", &form).await.status, 303);
    let run = writer.in_workspace(&workspace).latest_run().await.reaching("planned").await;
    run.act("apply").await.json();
    assert_has(&run.waiting_for().await, "approval");
    assert_eq!(workspace.resources().await, ["echo"]);
    workspace.latest_run().await.act("approve").await.json();
    run.reaching("applied").await;
    assert_eq!(workspace.resources().await, [""; 0]);
}

/// Declares the workspace `store` of the same server as the code's own backend.
async fn own_backend(server: &Server) -> (Workspace, String) {
    let address = format!("address = \"{}/state/{ORG}/store\"", server.url);
    let block = format!(
        "terraform {{\n backend \"http\" {{\n {address}\n username = \"me\"\n password = \"{TOKEN}\"\n }}\n}}\n"
    );
    (server.empty_workspace(ORG, "store").await, block)
}

#[tokio::test]
async fn a_state_is_not_moved_back_over_what_someone_has_written_since_or_taken_from_another_environment() {
    let server = Server::start().await;
    let (store, backend) = own_backend(&server).await;
    store.upload(&state("a", 1, "one"), false).await.json();
    let repo = server.repo("infra", &[("main.tf", ECHO), ("backend.tf", &backend), ("prod.tfvars", "")]);
    let workspace = server.workspace("app", &repo, json!({})).await;
    let moving = |command| json!({"state-operation": {"command": command}, "auto-apply": true});
    workspace.run(moving("move-here")).await.reaching("applied").await;
    let check = workspace.latest_run().await;
    check.act("cancel").await;
    check.act("discard").await;
    until("the lock", async || (workspace.attributes().await["locked"] == false).then_some(())).await;

    store.upload(&state("a", 2, "from a laptop"), false).await.json();
    workspace.upload(&state("a", 5, "from Furrow"), false).await.json();
    assert_has(&workspace.run(moving("move-back")).await.failure("backend-override").await, "since the move");
    assert_has(&store.state().await, "from a laptop");

    let other =
        server.workspace("prod", &repo, json!({"var-files": ["prod.tfvars"], "terraform-workspace": "default"})).await;
    other.try_run(moving("move-here")).await.refused(422, "the same state");
}

#[tokio::test]
async fn no_copy_is_made_of_a_state_that_the_engine_encrypts_or_that_a_planner_has_chosen() {
    let server = Server::start().await;
    let (_, backend) = own_backend(&server).await;
    let repo = server.repo("infra", &[("main.tf", ECHO), ("backend.tf", &backend)]);
    let workspace = server.workspace("app", &repo, json!({"state-backend": "own"})).await;
    let planner = server.member_of("planner", &workspace, json!({"access": "plan"})).await.0.in_workspace(&workspace);
    let run = planner.run(json!({"variables": [{"key": "text", "value": "\"two\""}]})).await.reaching("planned").await;
    run.act("discard").await.json();
    assert_eq!(workspace.attributes().await["resource-count"], Value::Null);

    let encryption = r#"
        terraform {
          encryption {
            key_provider "pbkdf2" "it" { passphrase = "a passphrase that is long enough" }
            method "aes_gcm" "it" { keys = key_provider.pbkdf2.it }
            state { method = method.aes_gcm.it }
          }
        }"#;
    repo.commit(&[("encryption.tf", encryption)]);
    assert_has(&workspace.apply().await.log("apply").await, "The engine encrypts this state");
    assert_eq!(workspace.outputs().await, json!({}));
}
