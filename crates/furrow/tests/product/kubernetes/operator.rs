//! Manifests as they are written for HashiCorp's operator.

use rustix::process::Signal;

use super::operator_scene::{Scene, secret};
use crate::support::*;

const MODULE: &str = "module/site";
const WORKSPACE: &str = "workspace/app";

const MANIFESTS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {text: one}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: site-module-outputs}
data: {theirs: kept}
---
apiVersion: app.terraform.io/v1alpha2
kind: Module
metadata: {name: site}
spec:
  organization: acme
  token: {secretKeyRef: {name: furrow-token, key: token}}
  workspace: {name: app}
  module: {source: "SOURCE"}
  destroyOnDeletion: true
  variables: [{name: text}, {name: sizes}, {name: password}]
  outputs: [{name: text}, {name: sizes}, {name: password, sensitive: true}]
---
apiVersion: app.terraform.io/v1alpha2
kind: Workspace
metadata: {name: app}
spec:
  organization: acme
  token: {secretKeyRef: {name: furrow-token, key: token}}
  name: app
  applyMethod: auto
  deletionPolicy: soft
  workingDirectory: envs/prod
  tags: [shop]
  project: {name: Platform}
  runTasks: [{name: scan, stage: post_plan}]
  terraformVariables:
    - {name: text, valueFrom: {configMapKeyRef: {name: settings, key: text}}}
    - {name: sizes, hcl: true, value: "{ a = "}
    - {name: password, sensitive: true, valueFrom: {secretKeyRef: {name: database, key: password}}}
  environmentVariables:
    - {name: EXTRA, valueFrom: {secretKeyRef: {name: absent, key: a, optional: true}}}
  variableSets: [{name: shared}]
  runTriggers: [{name: network}]
  remoteStateSharing: {workspaces: [{name: network}]}
  teamAccess: [{team: {name: ops}, access: custom, custom: {runs: plan, workspaceLocking: true}}]
  notifications: [{name: hook, type: generic, enabled: false, url: "HOOK", token: hush-hook, triggers: ["run:errored"]}]
"#;

fn code(gate: &str) -> String {
    format!(
        r#"
        variable "text" {{}}
        variable "sizes" {{ type = map(number) }}
        variable "password" {{ sensitive = true }}
        resource "terraform_data" "it" {{
          input = var.text
          provisioner "local-exec" {{ command = "{gate}" }}
        }}
        output "text" {{ value = terraform_data.it.output }}
        output "sizes" {{ value = var.sizes }}
        output "password" {{
          value     = var.password
          sensitive = true
        }}
        "#
    )
}

/// Counts the workspace's variable sets, run triggers, state consumers, teams and notifications.
async fn count_attachments(app: &Workspace) -> Vec<usize> {
    let teams = format!("/team-workspaces?filter[workspace][id]={}", app.id);
    let [sets, triggers, readers, notifications] =
        ["/varsets", "/run-triggers", "/relationships/remote-state-consumers", "/notification-configurations"]
            .map(|it| app.path(it));
    let mut counts = Vec::new();
    for path in [sets, triggers, readers, teams, notifications] {
        counts.push(app.client.list(&path).await.len());
    }
    counts
}

#[tokio::test]
async fn a_workspace_and_its_module_get_through_faults_and_a_new_leader_with_one_run_for_each_change() {
    let scene = Scene::start().await;
    let Scene { cluster, server, .. } = &scene;
    assert_has(&scene.launch().refusal("operator").await, "furrow operator crds");
    scene.define_resources().await;
    assert_has(&scene.launch().env("FURROW_NAMESPACE", "").refusal("operator").await, "at the cluster scope");
    let mut first = scene.operator("This operator leads").await;
    let mut second = scene.operator("stands by").await;

    let lib = GitHost::start(server.path("host")).repo("lib", &[("main.tf", &code(&server.gate("made")))]);
    server.create("/organizations/acme/workspaces", json!({"name": "network"})).await;
    server.create("/organizations/acme/varsets", json!({"name": "shared"})).await;
    let project = server.create("/organizations/acme/projects", json!({"name": "Platform"})).await;
    server.team("ops", &[]).await;
    cluster.apply(&MANIFESTS.replace("SOURCE", &format!("git::{}", lib.url)).replace("HOOK", &server.url)).await;

    // Each fault is reported, and the module waits until all are fixed.
    scene.reaches(WORKSPACE, "Unsupported", "spec.runTasks").await;
    scene.reaches(MODULE, "NotFound", "no workspace app").await;
    scene.change(WORKSPACE, json!({"runTasks": null})).await;
    scene.reaches(WORKSPACE, "NotFound", "password: This namespace has no Secret database").await;
    cluster.apply(&secret("database", json!({"password": "hush-one"}))).await;
    scene.reaches(WORKSPACE, "Refused", "sizes: Invalid HCL at line 1").await;
    scene.reaches(MODULE, "WaitingForWorkspace", "app").await;
    let mended = json!([{"op": "add", "path": "/spec/terraformVariables/1/value", "value": "{ a = 1 }"}]).to_string();
    cluster.kubectl(&["patch", WORKSPACE, "--type=json", "-p", &mended], "").await.exits(0, "");

    let run = scene.reaches(MODULE, "Running", "is applying").await["run"]["id"].take();
    let app = server.find("app").await;
    assert_eq!(server.get(&app.path("")).await["relationships"]["project"]["data"]["id"], project);
    assert_eq!(
        (app.attributes().await["tag-names"].take(), count_attachments(&app).await),
        (json!(["shop"]), vec![1; 5])
    );
    assert_lacks(&second.output(), "Module default/site");
    first.stop(Signal::KILL).await;
    scene
        .forget(MODULE, json!({"ledger": null, "run": null, "configurationVersion": null, "observedGeneration": null}))
        .await;
    server.open("made");
    second.prints("This operator leads").await;
    scene.reaches(MODULE, "OutputsConflict", "The ConfigMap site-module-outputs was not made for").await;
    assert_eq!(scene.outputs("site-module-outputs").await, [json!({"theirs": "kept"}), Value::Null]);
    scene.kubectl("delete configmap site-module-outputs").await;
    assert_eq!(scene.reaches(MODULE, "Applied", "").await["output"]["runID"], run);
    assert_eq!(scene.run_count(&app).await, 1);
    let outputs = [json!({"text": "one", "sizes": r#"{"a":1}"#}), json!({"password": "hush-one"})];
    assert_eq!(scene.outputs("site-module-outputs").await, outputs);
    let owner = cluster.get("secret/site-module-outputs").await["metadata"]["ownerReferences"][0].take();
    assert_eq!(json!([owner["kind"], owner["name"], owner["controller"]]), json!(["Module", "site", true]));
    let before = scene.reaches(WORKSPACE, "Applied", "").await;
    assert_eq!(scene.outputs("app-outputs").await, outputs);

    // A second module in the workspace would destroy what the first has made.
    let rival = MANIFESTS.split("---").nth(2).unwrap().replace("{name: site}", "{name: rival}");
    cluster.apply(&rival.replace("SOURCE", &format!("git::{}", lib.url))).await;
    scene.reaches("module/rival", "InvalidSpec", "The Module site runs in that workspace").await;
    scene.kubectl("delete module/rival").await;

    // Changes on the server are reverted, a Secret's new value arrives, and nothing else is written again.
    let [password, sizes, text] = [0, 1, 2].map(|place| &before["variables"][place]);
    server
        .send("PATCH", &app.path(&format!("/vars/{}", text["id"].as_str().unwrap())), json!({"value": "edited"}))
        .await
        .json();
    app.variable(json!({"key": "stray"})).await;
    app.update(json!({"auto-apply": false})).await;
    cluster.apply(&secret("database", json!({"password": "hush-two"}))).await;
    let after = until("the new password", async || {
        Some(scene.reaches(WORKSPACE, "Applied", "").await)
            .filter(|it| it["variables"][0]["valueID"] != password["valueID"])
    });
    assert_eq!(after.await["variables"][1], *sizes);
    let untied = json!({"variableSets": null, "runTriggers": null, "remoteStateSharing": null, "teamAccess": null, "notifications": null});
    scene.change(WORKSPACE, untied).await;
    scene.change(MODULE, json!({"restartedAt": "2030-01-01T00:00:00Z"})).await;
    assert_ne!(scene.reaches(MODULE, "Applied", "").await["run"]["id"], run);
    assert_eq!(scene.outputs("site-module-outputs").await, [outputs[0].clone(), json!({"password": "hush-two"})]);
    assert_eq!((server.list(&app.path("/vars")).await.len(), count_attachments(&app).await), (3, vec![0; 5]));

    // The engine's own message appears in the columns and the events.
    scene.change(MODULE, json!({"outputs": [{"name": "absent"}]})).await;
    scene.reaches(MODULE, "RunFailed", "Unsupported attribute").await;
    assert_has(&scene.kubectl("get modules").await, "Unsupported attribute");
    assert_has(
        &scene.kubectl("get events --field-selector=type=Warning,involvedObject.name=site").await,
        "Unsupported attribute",
    );
    let statuses = [cluster.get(MODULE).await["status"].take(), cluster.get(WORKSPACE).await["status"].take()];

    // Neither object is deleted while there are resources, and a failed destroy can be retried after a fix.
    scene.kubectl("delete --wait=false workspace/app module/site").await;
    scene.reaches(WORKSPACE, "Refused", "still manages resources (1)").await;
    scene.reaches(MODULE, "RunFailed", "The destroy run").await;
    assert_eq!(scene.run_count(&app).await, 4);
    scene.change(MODULE, json!({"outputs": null})).await;
    scene.goes(MODULE).await;
    scene.goes(WORKSPACE).await;
    let deleted = server.list("/organizations/acme/deleted-workspaces").await;
    assert_eq!(json!([deleted[0]["id"], deleted[0]["attributes"]["resource-count"]]), json!([app.id, 0]));

    assert!(second.stop(Signal::TERM).await.success());
    assert_eq!(cluster.get("lease/furrow-operator").await["spec"]["holderIdentity"], Value::Null);
    let shown = format!("{statuses:?}{}{}{}", cluster.get("events").await, first.output(), second.output());
    for hidden in ["hush", TOKEN] {
        assert_lacks(&shown, hidden);
    }
}
