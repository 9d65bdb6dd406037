use crate::support::*;

fn http_backend(server: &Server, workspace: &str) -> String {
    let address = format!("{}/state/{ORG}/{workspace}", server.url);
    format!(
        "terraform {{\n  backend \"http\" {{\n    address = \"{address}\"\n    lock_address = \"{address}/lock\"\n    unlock_address = \"{address}/lock\"\n  }}\n}}\n"
    )
}

#[tokio::test]
async fn code_with_a_backend_of_its_own_stops_and_offers_three_ways_on() {
    let server = Server::start().await;
    for engine in ENGINES {
        // Another workspace stands where the code's own backend points.
        let old_name = format!("old-{engine}");
        let old = server.project(&old_name, ECHO, json!({"engine": engine})).await;
        old.apply().await;
        let repo = server.repo(engine, &[("main.tf", ECHO), ("backend.tf", &http_backend(&server, &old_name))]);
        let stopped = async |way: &str| {
            let workspace = server.workspace(&format!("{way}-{engine}"), &repo, json!({"engine": engine})).await;
            assert_has(
                &workspace.run(json!({})).await.failure("state-elsewhere").await,
                "backend.tf declares the http backend",
            );
            workspace
        };

        let uploaded = stopped("upload").await;
        uploaded.upload(&old.state().await, false).await.json();
        let run = uploaded.run(json!({})).await.reaching("planned_and_finished").await;
        assert_has(&run.log("plan").await, "The http backend of backend.tf is not used");

        let (empty, before) = (stopped("empty").await, old.state().await);
        empty.update(json!({"state-backend": "furrow"})).await;
        assert_eq!(empty.apply().await.counts("apply").await, [1, 0, 0]);
        assert_eq!(old.state().await, before);

        let kept = stopped("keep").await;
        kept.update(json!({"state-backend": "own"})).await;
        kept.set_env(&[("TF_HTTP_USERNAME", "any"), ("TF_HTTP_PASSWORD", TOKEN), ("TF_VAR_text", "two")]).await;
        assert_eq!(kept.apply().await.counts("apply").await, [0, 1, 0]);
        assert_eq!(old.outputs().await["text"], "two");
        assert_eq!(kept.state().await, "");

        // Back from the code's own backend, the state that Furrow had before is not trusted.
        kept.upload(&before, false).await.refused(409, "would never read this state");
        kept.update(json!({"state-backend": null})).await;
        kept.upload(&before, false).await.json();
        kept.update(json!({"state-backend": "own"})).await;
        kept.run(json!({"replace-addrs": ["terraform_data.echo"], "auto-apply": true})).await.reaching("applied").await;
        kept.update(json!({"state-backend": null})).await;
        assert_has(&kept.run(json!({})).await.failure("state-elsewhere").await, "out of date");
    }
}

#[tokio::test]
async fn a_workspace_with_its_own_backend_is_deleted_safely_only_once_that_is_empty() {
    let server = Server::start().await;
    server.project("backend", "", json!({})).await;
    let code = format!("{ECHO}resource \"terraform_data\" \"other\" {{}}\n{}", http_backend(&server, "backend"));
    let workspace = server.project("app", &code, json!({"state-backend": "own", "auto-apply": true})).await;
    workspace.set_env(&[("TF_HTTP_USERNAME", "any"), ("TF_HTTP_PASSWORD", TOKEN)]).await;
    workspace.act("safe-delete").await.refused(409, "may still manage resources");
    for (options, left) in [(json!({}), 2), (json!({"is-destroy": true, "exclude-addrs": ["terraform_data.other"]}), 1)]
    {
        workspace.run(options).await.reaching("applied").await;
        workspace.act("safe-delete").await.refused(409, &format!("still manages resources ({left})"));
    }
    workspace.run(json!({"is-destroy": true})).await.reaching("applied").await;
    workspace.act("safe-delete").await.json();
}

#[tokio::test]
async fn nothing_in_the_repository_can_send_the_state_elsewhere() {
    let server = Server::start().await;
    let local = "terraform {\n  backend \"local\" {}\n}\n";
    let committed = state("laptop", 9, "stale");
    let files = [
        ("main.tf", ECHO),
        ("~~é_override.tf", local),
        ("~furrow_override.tofu", local),
        ("terraform.tfstate", &committed),
        (".terraform/environment", "staging"),
    ];
    let repo = server.repo("infra", &files);
    for engine in ENGINES {
        let workspace = server.workspace(engine, &repo, json!({"engine": engine, "state-backend": "furrow"})).await;
        assert_has(
            &workspace.apply().await.log("plan").await,
            "The terraform.tfstate that came with the code is not used",
        );
        assert_eq!(workspace.outputs().await["text"], "one");

        let flag = format!("-backend-config=address={}/state/{ORG}/{engine}", server.url);
        workspace.variable(json!({"key": "TF_CLI_ARGS_init", "value": "-backend=false", "category": "env"})).await;
        assert_has(&workspace.run(json!({})).await.failure("backend-override").await, "TF_CLI_ARGS_init");
        let variable = server.list(&workspace.path("/vars")).await[0]["id"].take();
        workspace.set_env(&[("TF_HTTP_USERNAME", "me"), ("TF_HTTP_PASSWORD", TOKEN)]).await;
        let by_id = flag.replace(&format!("{ORG}/{engine}"), &format!("-/{}", workspace.id));
        server
            .send("PATCH", &workspace.path(&format!("/vars/{}", variable.as_str().unwrap())), json!({"value": by_id}))
            .await
            .json();
        workspace.run(json!({})).await.failure("backend-override").await;
    }
    let workspace = server.workspace("own", &repo, json!({"state-backend": "own"})).await;
    assert_has(&workspace.run(json!({})).await.failure("backend-override").await, "declares no remote backend");
}

#[tokio::test]
async fn the_history_only_grows_and_a_refused_write_is_kept() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let first = state("ours", 5, "first").replace(',', ",\r\n");
    let first_id = workspace.upload(&first, false).await.data()["id"].take();
    assert_eq!(workspace.upload(&first, false).await.data()["id"], first_id, "an identical retry succeeds");
    workspace.upload(&first.replace("1.5.0", "1.6.0"), false).await.refused(409, "already has serial 5");
    workspace.upload(&state("theirs", 9, "foreign"), false).await.refused(409, "Its lineage is theirs");
    workspace.upload("{\"serial\": 6", false).await.refused(422, "not a state file");
    assert_eq!(workspace.state().await, first);
    assert_eq!(workspace.candidates().await.len(), 2);

    workspace.upload(&state("theirs", 9, "foreign"), true).await.json();
    let rollback = json!({"data": {"relationships": {"rollback-state-version": {"data": {"id": first_id}}}}});
    assert_eq!(
        server.call("PATCH", &workspace.path("/state-versions"), rollback).await.data()["attributes"]["serial"],
        10
    );
    assert_eq!(workspace.outputs().await["text"], "first");

    let history = server.list(&workspace.path("/state-versions")).await;
    assert_eq!(history.iter().map(|version| version["attributes"]["serial"].clone()).collect::<Vec<_>>(), [10, 9, 5]);
    let oldest =
        Reply::to(server.request("GET", history[2]["attributes"]["hosted-state-download-url"].as_str().unwrap())).await;
    assert_eq!(oldest.text, first);
}

#[tokio::test]
async fn a_state_larger_than_any_other_body_is_streamed() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let large = state("ours", 1, "x")
        .replace("\"resources\"", &format!("\"padding\":\"{}\",\"resources\"", "a".repeat(12 << 20)));
    // Just over, since a client that is still sending may not get to read the refusal.
    workspace.upload(&large[..3 << 20], false).await.refused(413, "4 MB");
    let prepared = server.send("POST", &workspace.path("/state-versions"), json!({"serial": 1})).await.data();
    let target = prepared["attributes"]["hosted-state-upload-url"].as_str().unwrap();
    Reply::to(server.anonymous("PUT", target).body(large.clone())).await.json();
    assert!(workspace.state().await == large);
}

#[tokio::test]
async fn the_backend_never_says_not_found_and_obeys_the_lock() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let call = async |method, path: &str, body: String| {
        Reply::to(server.anonymous(method, &format!("/state/{ORG}/{path}")).basic_auth("me", Some(TOKEN)).body(body))
            .await
    };
    assert_eq!(call("GET", "app", String::new()).await.status, 204);
    assert_eq!(call("GET", "missing", String::new()).await.status, 403);
    assert_eq!(Reply::to(server.anonymous("GET", &format!("/state/{ORG}/app"))).await.status, 401);

    let run = workspace.plan().await;
    assert_eq!(call("LOCK", "app/lock", json!({"ID": "mine"}).to_string()).await.status, 423);
    call("POST", "app", state("outside", 1, "sneaked in")).await.refused(409, &run.id);
    run.act("discard").await.json();
    call("LOCK", "app/lock", json!({"ID": "mine"}).to_string()).await.json();
    call("POST", "app?ID=mine", state("outside", 1, "locked")).await.json();
    call("UNLOCK", "app/lock", json!({"ID": "mine"}).to_string()).await.json();
    assert_eq!(workspace.outputs().await["text"], "locked");
}

#[tokio::test]
async fn a_workspace_with_resources_goes_only_by_force_and_can_come_back() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    workspace.apply().await;
    let before = workspace.state().await;
    workspace.act("safe-delete").await.refused(409, "still manages resources (1)");
    server.call("DELETE", &workspace.path(""), Value::Null).await.json();
    server.call("GET", &workspace.path(""), Value::Null).await.refused(404, "no such workspace");
    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.refused(409, "have resources: app");

    server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": "app"})).await;
    assert_eq!(server.list(&format!("/organizations/{ORG}/deleted-workspaces")).await[0]["id"], workspace.id);
    workspace.act("restore").await.refused(422, "already been taken");
    server.call("POST", &workspace.path("/actions/restore"), json!({"name": "app-old"})).await.json();
    assert_eq!(workspace.state().await, before);
    workspace.run(json!({})).await.reaching("planned_and_finished").await;
}

#[tokio::test]
async fn every_sign_of_another_state_stops_the_run() {
    let server = Server::start().await;
    let committed = state("laptop", 3, "live");
    let latin = server.repo("latin", &[]);
    std::fs::write(latin.path.join("main.tf"), b"# Zust\xe4nde\nterraform {\n  backend \"s3\" {}\n}\n").unwrap();
    latin.commit(&[]);
    let selected =
        server.repo("selected", &[("main.tf", ECHO), ("terraform.tfstate.d/prod/terraform.tfstate", &committed)]);
    let linked = server.repo("linked", &[("main.tf", ECHO)]);
    std::fs::write(server.path("gates/backend.tf"), "").unwrap();
    linked.link("backend.tf", server.path("gates/backend.tf"));
    linked.commit(&[]);
    for (name, repo, words) in [
        ("latin", latin, "main.tf declares the s3 backend"),
        ("selected", selected, "comes with terraform.tfstate.d/prod/terraform.tfstate"),
        ("linked", linked, "backend.tf is a link out of the repository"),
    ] {
        assert_has(
            &server.workspace(name, &repo, json!({})).await.run(json!({})).await.failure("state-elsewhere").await,
            words,
        );
    }
}

#[tokio::test]
async fn a_recovery_candidate_with_resources_is_not_deleted_by_accident() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    workspace.upload(&state("ours", 1, "empty"), false).await.json();
    let foreign = state("theirs", 1, "x").replace("[]", r#"[{"mode": "managed", "instances": [{}]}]"#);
    workspace.upload(&foreign, false).await.refused(409, "recovery candidate");
    workspace.act("safe-delete").await.refused(409, "recovery candidate");
    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.refused(409, "app");

    let candidate = workspace.candidates().await[0]["id"].take();
    server.call("DELETE", &format!("/recovery-candidates/{}", candidate.as_str().unwrap()), Value::Null).await.json();
    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.json();
}
