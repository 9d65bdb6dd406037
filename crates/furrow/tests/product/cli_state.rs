//! State from the real CLIs: local execution, state commands, migration and `terraform_remote_state`.

use crate::support::*;

#[tokio::test]
async fn local_state_moves_in_and_the_state_commands_work() {
    let server = Server::with_tls().await;
    for engine in ENGINES {
        let laptop = server.laptop(engine, &[("main.tf", ECHO)]).await;
        laptop.ok("apply -auto-approve").await;
        laptop.write(&[("backend.tf", &server.block("cloud", &format!("name = \"{engine}\"")))]);
        laptop.answer("init", "yes\n").await.exits(0, "");
        let workspace = server.find(engine).await;
        assert_eq!(workspace.resources().await, ["echo"]);

        // `import` runs here, with the workspace's variables.
        let more = "variable \"range\" { type = list(number) }\nresource \"random_integer\" \"n\" {\n min = var.range[0]\n max = var.range[1]\n}";
        laptop.write(&[("more.tf", more)]);
        workspace.variable(json!({"key": "range", "value": "[1, 9]", "hcl": true})).await;
        laptop.ok("init").await;
        laptop.ok("import random_integer.n 5,1,9").await;
        laptop.ok("state mv terraform_data.echo terraform_data.moved").await;
        assert_eq!(workspace.resources().await, ["n", "moved"]);
        laptop.ok("state rm terraform_data.moved").await;
        assert_eq!(laptop.ok("state list").await.text, "random_integer.n");
        let pulled: Value = serde_json::from_str(&laptop.ok("state pull").await.out).unwrap();
        assert_eq!(pulled["outputs"]["text"]["value"], "one");

        laptop.write(&[("foreign", &state("foreign", 1, "pushed"))]);
        laptop.run("state push foreign").await.exits(1, "lineage");
        let before = server.list(&workspace.path("/state-versions")).await.len();
        laptop.ok("state push -force foreign").await;
        assert_eq!(workspace.outputs().await["text"], "pushed");
        let versions = server.list(&workspace.path("/state-versions")).await;
        assert_eq!(versions.len(), before + 1);
        assert_has(versions[0]["attributes"]["note"].as_str().unwrap(), "forced over serial");
        laptop.ok("state push -force foreign").await;
        laptop.ok("state push -force foreign").await;

        workspace.update(json!({"execution-mode": "local"})).await;
        workspace.try_run(json!({})).await.refused(422, "");
        workspace.act("lock").await.json();
        laptop.run("apply -auto-approve -var range=[1,9]").await.exits(1, "already locked");
        laptop.ok(&format!("force-unlock -force {ORG}/{engine}")).await;
        laptop.run("apply -auto-approve -var range=[1,9]").await.exits(0, "2 added");
        assert_eq!(workspace.resources().await, ["n", "echo"]);
        assert_eq!(server.list(&workspace.path("/runs")).await.len(), 0);
        assert_eq!(workspace.attributes().await["locked"], false);
    }
}

#[tokio::test]
async fn a_cli_whose_lock_was_broken_cannot_overwrite_a_newer_state() {
    let server = Server::with_tls().await;
    let code = format!("{}{}", server.block("cloud", "name = \"app\""), server.gated_code("slow"));
    let laptop = server.laptop("tofu", &[("main.tf", &code)]).await;
    laptop.ok("init").await;
    let workspace = server.find("app").await;
    workspace.update(json!({"execution-mode": "local"})).await;
    workspace.upload(&state("ours", 1, "old"), false).await.json();

    let mut stale = laptop.start("apply -auto-approve");
    stale.prints("): at gate slow").await;
    workspace.act("force-unlock").await.json();
    workspace.upload(&state("ours", 9, "newer"), false).await.json();
    // The same user takes the lock again, as happens when several pipelines share a token.
    workspace.act("lock").await.json();
    server.open("slow");
    assert!(!stale.ended().await.success(), "{}", stale.output());
    assert_eq!(workspace.outputs().await["text"], "newer");
    assert_eq!(workspace.candidates().await[0]["attributes"]["resource-count"], 3);
}

#[tokio::test]
async fn another_hosts_http_state_is_read_with_the_users_credentials_and_not_the_jobs() {
    let (server, other) = tokio::join!(Server::start(), Server::start());
    other.project("network", ECHO, json!({})).await.upload(&state("theirs", 1, "far"), false).await.json();
    let config = json!({"address": format!("{}/state/{ORG}/network", other.url)});
    let code = format!(
        "data \"terraform_remote_state\" \"it\" {{\n backend = \"http\"\n config = {config}\n}}\noutput \"got\" {{ value = data.terraform_remote_state.it.outputs.text }}"
    );
    let workspace = server.project("app", &code, json!({})).await;
    workspace.set_env(&[("TF_HTTP_USERNAME", "me"), ("TF_HTTP_PASSWORD", TOKEN)]).await;
    workspace.apply().await;
    assert_eq!(workspace.outputs().await["got"], "far");
}

/// Returns the backend settings that GitLab documents. Another workspace stands in for GitLab itself.
fn gitlab_style(server: &Server, workspace: &str) -> String {
    let address = format!("{}/state/{ORG}/{workspace}", server.url);
    let settings = format!("address={address} lock_address={address}/lock unlock_address={address}/lock");
    let settings = format!("{settings} lock_method=POST unlock_method=DELETE username=me password={TOKEN}");
    settings.split(' ').map(|setting| format!(" -backend-config={setting}")).collect()
}

#[tokio::test]
async fn a_state_moves_over_from_gitlabs_form_of_the_http_backend() {
    let server = Server::start().await;
    for engine in ENGINES {
        let [old, new] = ["old", "new"].map(|name| format!("{name}-{engine}"));
        for name in [&old, &new] {
            server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": name})).await;
        }
        let laptop =
            server.laptop(engine, &[("main.tf", &format!("{ECHO}terraform {{\n backend \"http\" {{}}\n}}"))]).await;
        laptop.ok(&format!("init{}", gitlab_style(&server, &old))).await;
        laptop.ok("apply -auto-approve").await;
        laptop.answer(&format!("init -migrate-state{}", gitlab_style(&server, &new)), "yes\n").await.exits(0, "");
        laptop.run("plan -detailed-exitcode").await.exits(0, "No changes");
        assert_eq!(server.find(&new).await.outputs().await["text"], "one");

        let lock = server.request("POST", &format!("/state/{ORG}/{new}/lock")).json(&json!({"ID": "crashed"}));
        Reply::to(lock).await.json();
        laptop.run("plan").await.exits(1, "crashed");
        laptop.ok("force-unlock -force crashed").await;
        laptop.ok("plan").await;
    }
}

#[tokio::test]
async fn state_that_opentofu_encrypts_is_stored_as_it_is() {
    let server = Server::start().await;
    let encryption = r#"
        variable "passphrase" { sensitive = true }
        terraform {
          backend "http" {}
          encryption {
            key_provider "pbkdf2" "key" { passphrase = var.passphrase }
            method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
            state { method = method.aes_gcm.method }
            plan { method = method.aes_gcm.method }
          }
        }"#;
    let code = format!("{ECHO}{encryption}");
    let workspace = server.project("app", &code, json!({})).await;
    let mut laptop = server.laptop("tofu", &[("main.tf", &code)]).await;
    laptop.env.push(("TF_VAR_passphrase".into(), "sixteen characters or more".into()));
    laptop.ok(&format!("init{}", gitlab_style(&server, "app"))).await;
    laptop.ok("apply -auto-approve").await;
    assert_has(&workspace.state().await, "encrypted_data");
    assert_eq!(workspace.attributes().await["resource-count"], Value::Null);

    workspace.variable(json!({"key": "passphrase", "value": "sixteen characters or more", "sensitive": true})).await;
    workspace.variable(json!({"key": "text", "value": "from a run"})).await;
    assert_eq!(workspace.apply().await.counts("apply").await, [0, 1, 0]);
    assert_lacks(&workspace.state().await, "from a run");
    assert_eq!(laptop.ok("output -raw text").await.out, "from a run");
}

#[tokio::test]
async fn a_run_reads_another_state_only_if_it_is_allowed_to() {
    let server = Server::with_tls().await;
    // Use HTTPS, so that the job's engine has to trust the server's certificate too.
    let (pool, address) = (server.pool("edge").await, format!("https://{}", server.host()));
    let certificate = server.path("data/tls/cert.pem").display().to_string();
    let _executor =
        server.executor(&pool, "one", &[("FURROW_ADDRESS", &address), ("FURROW_CA_FILE", &certificate)]).await;
    let producer = server.project("network", ECHO, json!({})).await;
    producer.upload(&state("ours", 1, "shared"), false).await.json();
    let reading = |name: &str| {
        let config = json!({"hostname": server.host(), "organization": ORG, "workspaces": {"name": name}});
        format!(
            "data \"terraform_remote_state\" \"it\" {{\n backend = \"remote\"\n config = {config}\n}}\noutput \"got\" {{ value = data.terraform_remote_state.it.outputs.text }}"
        )
    };
    let readers = producer.path("/relationships/remote-state-consumers");
    for engine in ENGINES {
        let consumer =
            server.project(engine, &reading("network"), json!({"engine": engine, "agent-pool-id": pool.id})).await;
        let refusal = consumer.run(json!({})).await.failure("engine-failed").await;
        assert_has(&refusal, "does not share its state");
        server.call("POST", &readers, json!({"data": [{"type": "workspaces", "id": consumer.id}]})).await.json();
        consumer.apply().await;
        assert_eq!(consumer.outputs().await["got"], "shared");
    }
    producer.update(json!({"global-remote-state": true})).await;
    server.project("anyone", &reading("network"), json!({})).await.plan().await;
    server.project("typo", &reading("netwrok"), json!({})).await.run(json!({})).await.failure("engine-failed").await;
    server.call("GET", &format!("/organizations/{ORG}/workspaces/netwrok"), Value::Null).await.refused(404, "");

    server.create("/organizations", json!({"name": "other"})).await;
    let foreign = server
        .workspace_in("other", "app", &server.repo("foreign", &[("main.tf", &reading("network"))]), json!({}))
        .await;
    server.call("POST", &readers, json!({"data": [{"id": foreign.id}]})).await.refused(404, "no such workspace");
    assert_has(&foreign.run(json!({})).await.failure("engine-failed").await, "does not share its state");
}

#[tokio::test]
async fn login_gives_each_cli_a_token_that_furrows_own_commands_use_too() {
    let server = Server::with(&[("FURROW_TLS_SELF_SIGNED", "true"), ("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    let (browser, address) = (Browser::start().await, format!("https://{}", server.host()));
    browser.sign_in(&Client::new(&address, ""), PASSWORD).await;
    for engine in ENGINES {
        let laptop = server.laptop(engine, &[("main.tf", &server.block("cloud", "name = \"app\""))]).await;
        let home = laptop.root.parent().unwrap();
        std::fs::write(home.join(".terraformrc"), "").unwrap();
        std::fs::create_dir(home.join(".terraform.d")).unwrap();
        laptop.run("init").await.exits(1, "login");

        let mut login = laptop.start(&format!("login {}", server.host()));
        login.type_in("yes\n");
        let query = login.prints("/oauth/authorize").await;
        // Where xdg-open is installed, its complaint comes first, and has the address in quotes.
        let query = query.trim_end_matches('\'');
        browser.go(&format!("{address}/oauth/authorize{query}")).await;
        browser.sees("Log in a command line").await;
        // The CLI may stop listening before the browser has its answer, which a click would take for a failure.
        browser.evaluate("document.querySelector('main button').click()").await;
        assert!(login.ended().await.success(), "{}", login.output());
        laptop.ok("init").await;

        let list = ["workspace", "list", ORG, "--address", &address, "--ca-file", "data/tls/cert.pem"];
        server.furrow_with(&[("HOME", home.to_str().unwrap())], &list, "").await.exits(0, "app");
    }

    // A code is of no use without the verifier, and none is sent to another host.
    let ask = |redirect| format!("{address}/oauth/authorize?code_challenge={}&redirect_uri={redirect}", "A".repeat(43));
    browser.go(&ask("http://example.invalid:10000/login")).await;
    browser.sees("did not come from").await;
    let form = [("code", TOKEN), ("code_verifier", "guess"), ("redirect_uri", "http://localhost:10000/login")];
    assert_has(&Reply::to(server.anonymous("POST", "/oauth/token").form(&form)).await.text, "invalid_grant");
}

#[tokio::test]
async fn an_engine_shows_outputs_to_someone_who_may_not_read_the_state() {
    let server = Server::with_tls().await;
    let code = format!("{ECHO}\noutput \"key\" {{\n value = \"hush\"\n sensitive = true\n}}");
    let workspace = server.project("app", &code, json!({})).await;
    workspace.apply().await;
    let (reader, _) =
        server.member_of("reader", &workspace, json!({"access": "custom", "state-versions": "read-outputs"})).await;
    for engine in ENGINES {
        let laptop = server.laptop(engine, &[("main.tf", &server.block("cloud", "name = \"app\""))]).await;
        laptop.ok("init").await;
        laptop.use_token(&reader.token);
        assert_lacks(&laptop.run("output -json").await.exits(0, "\"value\": \"one\"").text, "hush");
        laptop.run("state pull").await.exits(1, "You may not read this state");
    }
}
