//! The files that a workspace reads decide which pushes concern it.

use super::pushed;
use crate::support::*;

const READER: &str = r#"
variable "path" {}
output "text" { value = file(var.path) }
"#;

const APP: &str = r#"
locals { data = "../${lower("DATA")}" }
module "reader" {
  source = "SOURCE"
  path   = "${local.data}/read.txt"
}
module "shared" { source = "../modules/shared" }
resource "terraform_data" "once" {
  provisioner "local-exec" { command = "cat ${local.data}/apply.txt" }
}
output "all" {
  value = [module.reader.text, fileset("${local.data}/listed", "*"), fileexists("../flags/absent"), file("link")]
}
"#;

async fn record(workspace: &Workspace) -> Vec<String> {
    let all = workspace.client.list(&workspace.path("/observed-paths")).await;
    all.iter().map(|it| it["attributes"]["path"].as_str().unwrap().to_owned()).collect()
}

async fn what_a_run_reads_starts_the_next(engine: &str) {
    let (server, names) = (Server::start().await, ["read.txt", "apply.txt", "linked.txt", "other.txt", "listed/a"]);
    let host = GitHost::start(server.path("host"));
    let app = APP.replace("SOURCE", &format!("git::{}", host.repo("reader", &[("main.tf", READER)]).url));
    let repo = server.repo("infra", &[("app/main.tf", &app), ("modules/shared/main.tf", ""), ("docs/a.md", "")]);
    repo.link("app/link", "../data/linked.txt");
    let data = names.map(|name| format!("data/{name}"));
    repo.commit(&data.each_ref().map(|path| (path.as_str(), "one")));
    let settings = json!({"working-directory": "app", "auto-apply": true, "engine": engine});
    let workspace = server.workspace("app", &repo, settings).await;
    workspace.run(json!({})).await.reaching("applied").await;
    workspace.refresh().await;
    workspace.repository_has("/polled-at").await;
    assert_eq!(workspace.attributes().await["observed-paths-complete"], true);

    let question = format!("{}/affected-workspaces?path=", workspace.repository().await);
    for path in ["data/read.txt", "data/apply.txt", "data/linked.txt", "flags/absent", "modules/shared/new.tf"] {
        assert_eq!(server.list(&format!("{question}{path}")).await.len(), 1, "{path}: {:?}", record(&workspace).await);
    }
    assert!(!record(&workspace).await.contains(&"data/other.txt".into()), "{:?}", record(&workspace).await);
    server.furrow(&["workspace", "affected", ORG, "./data/read.txt"], "").await.exits(0, "data/read.txt has changed");
    server.furrow(&["workspace", "affected", ORG, "docs/new.md"], "").await.exits(0, "may look for any file");

    repo.commit(&[("data/other.txt", "two"), ("docs/a.md", "two")]);
    workspace.refresh().await;
    workspace.skipped("(data/other.txt and 1 more) is outside").await;
    for path in ["data/read.txt", "data/listed/b"] {
        let run = pushed(&workspace, &repo.commit(&[(path, "two")])).await.reaching("applied").await;
        assert_has(run.attributes().await["cause"].as_str().unwrap(), path);
    }
    if engine == "terraform" {
        return;
    }

    let whole = record(&workspace).await;
    let keeps_all = async || {
        let now = record(&workspace).await;
        assert!(whole.iter().all(|path| now.contains(path)), "{whole:?} became {now:?}");
    };
    workspace.run(json!({"target-addrs": ["module.shared"]})).await.reaching("planned_and_finished").await;
    keeps_all().await;
    pushed(&workspace, &repo.commit(&[("app/main.tf", "broken {")])).await.reaching("errored").await;
    keeps_all().await;
    let run = pushed(&workspace, &repo.commit(&[("docs/a.md", "three")])).await.reaching("errored").await;
    assert_has(run.attributes().await["cause"].as_str().unwrap(), "not fully known");

    pushed(&workspace, &repo.commit(&[("app/main.tf", "")])).await.reaching("applied").await;
    let left = record(&workspace).await;
    assert!(!left.contains(&"data/read.txt".into()) && left.contains(&"data/apply.txt".into()), "{left:?}");
    server.furrow(&["workspace", "affected", ORG, "docs/new.md"], "").await.exits(0, "o workspace");
}

#[tokio::test]
async fn what_tofu_reads_starts_the_next_run() {
    what_a_run_reads_starts_the_next("tofu").await;
}

#[tokio::test]
async fn what_terraform_reads_starts_the_next_run() {
    what_a_run_reads_starts_the_next("terraform").await;
}

#[tokio::test]
async fn where_a_path_is_computed_a_file_that_comes_or_goes_starts_a_run_and_an_unread_edit_does_not() {
    let server = Server::start().await;
    let code = "variable \"flag\" { default = \"../flags/on\" }\noutput \"on\" { value = fileexists(var.flag) }";
    let repo = server.repo("infra", &[("envs/app/main.tf", &code.replace("../", "../../")), ("docs/a.md", "one")]);
    let workspace = server.workspace("app", &repo, json!({"working-directory": "envs/app", "auto-apply": true})).await;
    workspace.run(json!({})).await.reaching("applied").await;
    workspace.refresh().await;
    workspace.repository_has("/polled-at").await;

    repo.commit(&[("docs/a.md", "two")]);
    workspace.refresh().await;
    workspace.skipped("(docs/a.md) is outside").await;
    pushed(&workspace, &repo.commit(&[("flags/on", "")])).await.reaching("applied").await;
    assert_eq!(workspace.outputs().await["on"], true);
    repo.git(&["rm", "--quiet", "flags/on"]);
    pushed(&workspace, &repo.commit(&[])).await.reaching("applied").await;
    assert_eq!(workspace.outputs().await["on"], false);
}

#[tokio::test]
async fn version_files_and_what_only_a_script_reads_are_observed() {
    let server = Server::start().await;
    let source = "steps: [{type: plan, after: 'cat ../../after-plan'}, {type: apply, after: 'cat ../../after-apply'}]";
    let workflow = server.create("/organizations/acme/workflows", json!({"name": "reads", "source": source})).await;
    let repo =
        server.repo("infra", &[("envs/app/main.tf", ECHO), ("after-plan", ""), ("after-apply", ""), ("unread", "")]);
    let settings = json!({"working-directory": "envs/app", "workflow-id": workflow});
    let workspace = server.workspace("app", &repo, settings).await;
    workspace.apply().await;
    let record = record(&workspace).await;
    let has = |path: &str| record.iter().any(|it| it == path);
    let paths = ["envs/.opentofu-version", ".opentofu-version", "after-plan", "after-apply", "unread"];
    assert_eq!(paths.map(has), [true, true, true, true, false], "{record:?}");
}
