//! Which backend a real engine uses, and how Furrow notices state that is kept elsewhere.

use crate::support::*;

fn http_backend(server: &Server, workspace: &str) -> String {
    let address = format!("{}/state/{ORG}/{workspace}", server.url);
    format!(
        "terraform {{\n  backend \"http\" {{\n    address = \"{address}\"\n    lock_address = \"{address}/lock\"\n    unlock_address = \"{address}/lock\"\n  }}\n}}\n"
    )
}

#[tokio::test]
async fn code_with_a_backend_of_its_own_stops_and_offers_three_choices() {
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

        workspace.variable(json!({"key": "TF_CLI_ARGS_init", "value": "-backend=false", "category": "env"})).await;
        assert_has(&workspace.run(json!({})).await.failure("backend-override").await, "TF_CLI_ARGS_init");
        let variable = server.list(&workspace.path("/vars")).await[0]["id"].take();
        workspace.set_env(&[("TF_HTTP_USERNAME", "me"), ("TF_HTTP_PASSWORD", TOKEN)]).await;
        let elsewhere = server.empty_workspace(ORG, &format!("{engine}-elsewhere")).await;
        let flag = format!("-backend-config=address={}/state/-/{}", server.url, elsewhere.id);
        server
            .send("PATCH", &workspace.path(&format!("/vars/{}", variable.as_str().unwrap())), json!({"value": flag}))
            .await
            .json();
        // The plan is empty only if the flag is dropped, since the state at that address has no resources.
        workspace.run(json!({})).await.reaching("planned_and_finished").await;
    }
    let workspace = server.workspace("own", &repo, json!({"state-backend": "own"})).await;
    assert_has(&workspace.run(json!({})).await.failure("backend-override").await, "declares no remote backend");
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
