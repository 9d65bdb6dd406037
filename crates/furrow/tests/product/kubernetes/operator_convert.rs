//! From a `v1alpha1` manifest to an applied run, and the life of the `Workspace` that it becomes.

use rustix::process::Signal;

use super::operator_scene::{Scene, secret};
use crate::support::*;

const SHOP: &str = "workspace/shop";

const OLD: &str = r#"
apiVersion: app.terraform.io/v1alpha1
kind: Workspace
metadata:
  name: shop
spec:
  organization: acme
  secretsMountPath: /tmp/secrets
  sshKeyID: deploy
  module:
    source: "SOURCE"
  vcs:
    token_id: ot-elsewhere
    repo_identifier: acme/lib
  outputs:
    - key: sum
      moduleOutputName: total
  variables:
    - key: sizes
      hcl: true
      sensitive: false
      environmentVariable: false
      value: |
        {
          a = 1
          b = 2
        }
    - key: CLIENT_SECRET
      sensitive: true
      environmentVariable: true
"#;

const CODE: &str = r#"
variable "sizes" { type = map(number) }
resource "terraform_data" "it" {
  input = sum(values(var.sizes))
  provisioner "local-exec" { command = "test $${#CLIENT_SECRET} = $${WANTED:-11}" }
}
output "total" { value = terraform_data.it.output }
"#;

/// The root module as the old operator generated it.
const OLD_ROOT: &str = "module \"operator\" {\n  source = \"./lib\"\n  sizes = { a = 1 }\n}";

#[tokio::test]
async fn an_old_manifest_with_a_module_and_a_repository_ends_in_an_applied_run() {
    let scene = Scene::start().await;
    let Scene { cluster, server, .. } = &scene;
    scene.define_resources().await;
    let host = StandIn::start(Dialect::Azure, server.path("host")).await;
    host.repo("lib", &[("main.tf", CODE)]);
    let sshd = Sshd::start(server.path("sshd"), &server.path("host")).await;
    sshd.authorize(
        &server.send("POST", "/organizations/acme/ssh-keys", json!({"name": "deploy"})).await.attribute("public-key"),
    );
    let token = server.connect(host.settings.clone()).await;
    let old_root = server.repo("old", &[("main.tf", OLD_ROOT), ("lib/main.tf", CODE)]);
    let shop = server.workspace("default-shop", &old_root, json!({"tag-names": ["kept"]})).await;
    shop.variable(json!({"key": "WANTED", "value": "0", "category": "env"})).await;
    shop.apply().await;

    let old = OLD.replace("SOURCE", &format!("git::{}/v3/acme/My%20Project/lib", sshd.url));
    // This workspace has only the connection. If a URL rewrite were missing, git would fail without connecting.
    let fresh =
        OLD.replace("SOURCE", "git@ssh.dev.azure.com:v3/acme/My%20Project/lib").replace("  sshKeyID: deploy\n", "");
    let fresh = fresh.replace("name: shop", "name: fresh")
        + "    - {key: GIT_ALLOW_PROTOCOL, value: http, environmentVariable: true}\n";
    let file = format!("\u{feff}{old}---{fresh}").replace('\n', "\r\n");
    let convert = ["operator", "convert", "--oauth-token-id", &token];
    let converted = server.furrow_with(&[], &convert, &file).await.exits(0, "both module and vcs");
    cluster.apply(&secret("workspacesecrets", json!({"CLIENT_SECRET": "hush-client"}))).await;
    assert_has(&converted.text, "set applyMethod: auto");
    // Following the notes gives what the old operator did.
    let asked = converted.out.replace("applyMethod: manual", "applyMethod: auto");
    cluster.apply(&asked.replace("deletionPolicy: retain", "deletionPolicy: destroy")).await;
    let mut operator = scene.operator("This operator leads").await;

    scene.reaches("workspace/fresh", "Applied", "").await;
    assert_eq!(scene.outputs("fresh-outputs").await, [Value::Null, json!({"sum": "3"})]);
    let fresh = server.find("default-fresh").await;
    assert_eq!(fresh.attributes().await["vcs-repo"]["display-identifier"], "acme/My Project/lib");

    // With existing state, no run applies without a confirmation, not even the one that replaces the first.
    scene.reaches(SHOP, "NeedsConfirmation", "had resources before").await;
    let first = shop.latest_run().await;
    scene.change(SHOP, json!({"terraformVariables": [{"name": "sizes", "hcl": true, "value": "{ a = 5 }"}]})).await;
    scene.reaches(SHOP, "NeedsConfirmation", "had resources before").await;
    let (second, settings) = (shop.latest_run().await, shop.attributes().await);
    assert_eq!((first.status().await.as_str(), second.counts("plan").await), ("discarded", [0, 1, 0]));
    assert_eq!(json!([settings["auto-apply"], settings["tag-names"]]), json!([false, ["kept"]]));
    second.act("apply").await.json();
    scene.reaches(SHOP, "Applied", &second.id).await;
    assert_eq!(scene.outputs("shop-outputs").await[1], json!({"sum": "5"}));
    assert_eq!(shop.attributes().await["auto-apply"], true);

    let prefix = "workspace.app.terraform.io/run";
    for (kind, count) in [("refresh", 4), ("apply", 5)] {
        scene.kubectl(&format!("annotate --overwrite {SHOP} {prefix}-new=true {prefix}-type={kind}")).await;
        until(kind, async || (scene.run_count(&shop).await == count).then_some(())).await;
        let run = shop.latest_run().await;
        scene.reaches(SHOP, "NoChanges", &run.id).await;
        let run = run.attributes().await;
        assert_eq!(json!([run["refresh-only"], run["plan-only"]]), json!([kind == "refresh", false]));
    }
    scene
        .kubectl(&format!(
            "annotate --overwrite {SHOP} {prefix}-type- {prefix}-new=true {prefix}-terraform-version=~>1.6"
        ))
        .await;
    until("the plan", async || (scene.run_count(&shop).await == 6).then_some(())).await;
    let plan = scene.reaches(SHOP, "NoChanges", &shop.latest_run().await.id).await["plan"]["id"].take();
    assert_eq!(cluster.get(SHOP).await["metadata"]["annotations"][format!("{prefix}-new")], "false");
    assert_eq!(shop.latest_run().await.attributes().await["plan-only"], true);

    // The operator dies before it has recorded two runs, and the workspace that it created for a third resource.
    assert!(operator.stop(Signal::TERM).await.success());
    scene.forget(SHOP, json!({"plan": null, "requestID": null})).await;
    scene.forget("workspace/fresh", json!({"ledger": null, "changeID": null, "conditions": null})).await;
    let pool = server.pool("far").await;
    let plain = |name: &str| {
        let token = json!({"secretKeyRef": {"name": "furrow-token", "key": "token"}});
        let spec = json!({"name": name, "organization": ORG, "token": token, "deletionPolicy": "force", "agentPool": {"name": "far"}});
        json!({"apiVersion": "app.terraform.io/v1alpha2", "kind": "Workspace", "metadata": {"name": name}, "spec": spec})
    };
    cluster.apply(&format!("{}\n{}", plain("half"), plain("default-shop"))).await;
    let mark = format!("kubernetes:{}", cluster.get("workspace/half").await["metadata"]["uid"].as_str().unwrap());
    let half = server.create("/organizations/acme/workspaces", json!({"name": "half", "tag-names": [mark]})).await;
    let _operator = scene.operator("This operator leads").await;
    assert_eq!(scene.reaches("workspace/half", "Synced", "").await["workspaceID"], half);
    let settings = server.find("half").await.attributes().await;
    assert_eq!(json!([settings["agent-pool-id"], settings["tag-names"]]), json!([pool.id, []]));
    scene.reaches("workspace/fresh", "Applied", "").await;
    until("the plan to be found", async || (cluster.get(SHOP).await["status"]["plan"]["id"] == plan).then_some(()))
        .await;
    assert_eq!((scene.run_count(&shop).await, scene.run_count(&fresh).await), (6, 1));

    // A resource with the same name neither takes over a workspace nor deletes it, and a paused resource stays.
    scene.reaches("workspace/default-shop", "NameTaken", "spec.adopt").await;
    scene.change(SHOP, json!({"deletionPolicy": "retain"})).await;
    scene.kubectl("annotate workspace/half app.terraform.io/paused=true").await;
    scene.kubectl("delete --wait=false workspaces --all").await;
    scene.reaches("workspace/half", "Paused", "").await;
    scene.kubectl("annotate workspace/half app.terraform.io/paused-").await;
    for name in ["default-shop", "shop", "half", "fresh"] {
        scene.goes(&format!("workspace/{name}")).await;
    }
    let left = server.list("/organizations/acme/workspaces").await;
    assert_eq!(json!([left.len(), left[0]["id"], shop.resources().await]), json!([1, shop.id, ["it"]]));
    let deleted = server.list("/organizations/acme/deleted-workspaces").await;
    assert_eq!(Vec::from_iter(deleted.iter().map(|it| &it["attributes"]["resource-count"])), [0, 0]);
    assert_lacks(&format!("{}{}", cluster.get("events").await, operator.output()), "hush");
}
