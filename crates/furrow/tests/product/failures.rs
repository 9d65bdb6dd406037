//! Each failure ends the run with a message that says which, and what to do.

use crate::support::*;

#[tokio::test]
async fn a_wrong_source_is_named() {
    let server = Server::start().await;
    let host = GitHost::start(server.path("git"));
    let repo = host.repo("infra", &[("envs/prod/main.tf", ECHO), ("docs/README.md", "")]);
    repo.link("outside", "/usr");
    repo.commit(&[]);
    let missing = format!("{}/missing", host.url);
    let cases = [
        (json!({"vcs-repo": {"identifier": missing}}), "repository-unreachable", "Check the repository"),
        (
            json!({"vcs-repo": {"branch": "mian"}}),
            "ref-not-found",
            "commit mian\nChoose one in the workspace's settings. Its branches are: main.",
        ),
        (json!({"working-directory": "envs/Prod"}), "working-directory", "envs/Prod does not exist in this commit"),
        (json!({"working-directory": "docs"}), "working-directory", "These folders have code: /envs/prod."),
        (json!({"working-directory": "docs/README.md"}), "working-directory", "is a file"),
        (json!({"working-directory": "outside"}), "working-directory", "leads outside the repository"),
    ];
    for (number, (settings, code, words)) in cases.into_iter().enumerate() {
        let workspace = server.workspace(&format!("w{number}"), &repo, json!({})).await;
        workspace.update(settings).await;
        let run = workspace.run(json!({})).await;
        let message = run.failure(code).await;
        assert_has(&message, words);
        assert_has(&run.log("plan").await, message.lines().next().unwrap());
        assert_eq!(workspace.attributes().await["locked"], false);
    }

    let library = host.repo("library", &[]);
    repo.git(&["submodule", "--quiet", "add", &library.url, "vendor/library"]);
    repo.commit(&[]);
    std::fs::remove_dir_all(&library.path).unwrap();
    let workspace = server.workspace("submodule", &repo, json!({"working-directory": "envs/prod"})).await;
    assert_has(&workspace.run(json!({})).await.failure("checkout-failed").await, "vendor/library");
}

#[tokio::test]
async fn a_failing_engine_is_quoted() {
    let server = Server::start().await;
    let cases = [
        ("init", "module \"m\" { source = \"./missing\" }", "Unreadable module directory"),
        ("plan", "\noutput \"o\" { value = var.undeclared }", "on main.tf line 2"),
        ("plan", "variable \"needed\" {}", "No value for required variable"),
        (
            "apply",
            "resource \"terraform_data\" \"it\" {\n  provisioner \"local-exec\" { command = \"echo oh no; exit 3\" }\n}",
            "exit status 3",
        ),
    ];
    for engine in ENGINES {
        for (number, (command, code, words)) in cases.into_iter().enumerate() {
            let workspace = server.project(&format!("{engine}{number}"), code, json!({"engine": engine})).await;
            let message = workspace.run(json!({"auto-apply": true})).await.failure("engine-failed").await;
            assert_has(&message, &format!("{engine} {command} failed"));
            assert_has(&message, words);
            assert_eq!(
                workspace.resources().await.len(),
                usize::from(command == "apply"),
                "a failed apply saves its state"
            );
        }
    }
}
