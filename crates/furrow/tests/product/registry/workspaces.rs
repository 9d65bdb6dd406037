//! Workspaces that run a module.

use super::*;

const TYPED: &str = r#"
    variable "sizes" { type = map(number) }
    variable "key" { sensitive = true }
    output "unmarked" { value = var.key }
    output "total" { value = sum(values(var.sizes)) }
    output "key" {
      value     = var.key
      sensitive = true
    }
"#;

#[tokio::test]
async fn a_workspace_runs_a_registry_module_and_no_name_or_value_becomes_code() {
    let server = Server::start().await;
    server.publish("net", "1.0.0", &[("main.tf", &module("one ")), ("typed.tf", TYPED)]).await.exits(0, "");
    let (source, odd) = (server.source("net"), "\"}\n${file(\"/etc/passwd\")} %{ if true }");
    for (field, value) in [
        ("name", json!("a\" {}")),
        ("outputs", json!([{"name": "a}${b"}])),
        ("variables", json!(["count"])),
        ("version", json!("${a}")),
        ("source", json!("../a")),
    ] {
        let mut settings = json!({"name": "bad", "module": {"source": source}});
        settings["module"][field] = value;
        assert_eq!(
            server.send("POST", "/organizations/acme/workspaces", settings).await.refused(422, ""),
            format!("/data/attributes/module/{field}")
        );
    }

    let mut made = Vec::new();
    for engine in ENGINES {
        let call = json!({"source": source, "version": "~> 1.0", "name": "operator", "outputs": [{"name": "text"}, {"name": "total", "sensitive": true}, {"name": "key"}]});
        let workspace =
            server.runs_module(engine, json!({"engine": engine, "module": call, "working-directory": "unused"})).await;
        workspace.variable(json!({"key": "text", "value": odd})).await;
        workspace.variable(json!({"key": "sizes", "value": "{ a = 1, b = 2 }", "hcl": true})).await;
        workspace
            .variable(json!({"key": "TF_VAR_key", "value": "hush-key", "category": "env", "sensitive": true}))
            .await;
        workspace.variable(json!({"key": "count", "value": "0"})).await;
        let log = workspace.apply().await.log("plan").await;
        assert_has(&log, "the module has no such variable: count.");
        assert_has(&log, "module.operator.terraform_data.it");
        assert_eq!(workspace.outputs().await, json!({"text": format!("one {odd}"), "total": 3, "key": "hush-key"}));
        let stored = serde_json::from_str::<Value>(&workspace.state().await).unwrap()["outputs"].take();
        assert_eq!(["text", "total", "key"].map(|name| stored[name]["sensitive"] == true), [false, true, true]);
        made.push(workspace);
    }

    made[1].update(json!({"module": {"outputs": [{"name": "unmarked"}]}})).await;
    assert_has(&made[1].run(json!({})).await.failure("engine-failed").await, "to expose as sensitive");
    let laptop = server.laptop("tofu", &[("main.tf", &server.block("cloud", "name = \"tofu\""))]).await;
    laptop.ok("init").await;
    laptop.run("apply -auto-approve").await.exits(1, "runs a module");

    // A newer version is what the next run takes, but it is no drift.
    server.publish("net", "1.1.0", &[("main.tf", &module("two ")), ("typed.tf", TYPED)]).await.exits(0, "");
    made[0].client.post(&made[0].path("/actions/assess")).await.json();
    let result = until("its result", async || {
        server
            .call("GET", &made[0].path("/current-assessment-result"), Value::Null)
            .await
            .text
            .contains("\"drifted\":false")
            .then_some(())
    });
    result.await;
    made[0].update(json!({"module": {"variables": ["sizes", "key"], "outputs": [{"name": "text"}]}})).await;
    made[0].apply().await;
    assert_eq!(made[0].outputs().await, json!({"text": "two "}));

    made[0].update(json!({"module": {"source": source, "variables": null}})).await;
    server.send("PATCH", "/organizations/acme", json!({"name": "renamed"})).await.json();
    let call = made[0].attributes().await["module"].take();
    assert_eq!(
        [&call["source"], &call["version"], &call["variables"]],
        [&json!(source.replace("acme", "renamed")), &json!("~> 1.0"), &Value::Null]
    );
}

#[tokio::test]
async fn a_module_from_git_comes_with_the_credentials_of_the_connection_or_the_key() {
    let server = Server::start().await;
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let lib = host.repo("lib", &[("net/main.tf", &module("tagged"))]);
    lib.git(&["tag", "v1.0.0"]);
    lib.commit(&[("net/main.tf", &module("newest"))]);
    let (infra, token) = (host.repo("infra", &[("main.tf", "broken")]), server.connect(host.settings.clone()).await);
    let call =
        |source: String, version: &str| json!({"source": source, "version": version, "outputs": [{"name": "text"}]});

    let both = server
        .follow(
            "both",
            &token,
            "acme/infra",
            json!({"queue-all-runs": true, "module": call(format!("{}//net", lib.url), "v1.0.0")}),
        )
        .await;
    let lent = json!({"engine": "terraform", "vcs-repo": {"oauth-token-id": token}, "module": call(format!("git::{}//net", lib.url), "")});
    let lent = server.runs_module("lent", lent).await;
    let sshd = Sshd::start(server.path("sshd"), &server.path("git")).await;
    let local = server.repo("own", &[("main.tf", &module("own"))]);
    let key = server.send("POST", "/organizations/acme/ssh-keys", json!({"name": "deploy"})).await;
    sshd.authorize(&key.attribute("public-key"));
    let by_key = server.runs_module("key", json!({"module": call(format!("{}/srv/own", sshd.url), "main")})).await;
    server.send("PATCH", &by_key.path("/relationships/ssh-key"), json!({"id": key.id()})).await.json();
    let on_disk = call(format!("git::file://{}", local.path.display()), "");
    let by_path = server.runs_module("path", json!({"module": on_disk})).await;
    for (workspace, text) in [(&both, "tagged"), (&lent, "newest"), (&by_key, "own"), (&by_path, "own")] {
        workspace.apply().await;
        assert_eq!(workspace.outputs().await["text"], text);
    }
    let (owner, _) = server.member("owner", &["manage-workspaces"]).await;
    owner.client.send("PATCH", &lent.path(""), json!({"module": on_disk})).await.refused(403, "executor's own disk");
    server.send("PATCH", &lent.path(""), json!({"module": null})).await.refused(422, "the module's own");
    let without = server.runs_module("without", json!({"module": call(lib.url.clone(), "")})).await;
    assert_has(&without.run(json!({})).await.failure("engine-failed").await, "Failed to download module");

    assert_eq!(both.attributes().await["code-source"], "module");
    let other = server.follow("other", &token, "acme/infra", json!({"queue-all-runs": true})).await;
    let commit = infra.commit(&[("main.tf", ECHO)]);
    both.refresh().await;
    other.run_of(&commit).await;
    assert_eq!(server.list(&both.path("/runs")).await.len(), 1);
    both.update(json!({"module": null})).await;
    assert_eq!(both.plan().await.attributes().await["commit-sha"], commit);

    // Naming a repository as the module's source does not get round the connection's allowed repositories.
    let connection = format!("/oauth-clients/{}", token.replace("ot-", "oc-"));
    server.send("PATCH", &connection, json!({"allowed-repositories": ["acme/infra"]})).await.json();
    other.update(json!({"module": call(format!("{}//net", lib.url), "v1.0.0")})).await;
    let refused = other.run(json!({"plan-only": true})).await;
    refused.failure("engine-failed").await;
    assert_has(&refused.log("plan").await, "fetch acme/lib");
}
