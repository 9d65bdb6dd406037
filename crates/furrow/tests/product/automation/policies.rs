//! Policies as the real CLIs and pull requests show them.

use crate::support::*;

#[tokio::test]
async fn the_engines_print_the_results_and_never_override_by_themselves() {
    let server = Server::start().await;
    server.global_policy_set(&[&server.try_policy("budget", "soft-mandatory", &deny_input("costly")).await.id()]).await;
    for engine in ENGINES {
        let laptop = server
            .laptop(engine, &[("main.tf", &(server.block("cloud", &format!("name = \"{engine}\"")) + ECHO))])
            .await;
        laptop.ok("init").await;
        laptop.run("apply -auto-approve").await.exits(0, "passed house/budget");
        laptop
            .run("apply -auto-approve -var=text=costly")
            .await
            .exits(1, &format!("terraform_data.echo in {engine} is costly"));
        let run = server.find(engine).await.latest_run().await;
        assert_eq!(run.status().await, "policy_override");
        server
            .furrow(&["run", "override", &run.id, "--reason", "Once"], "")
            .await
            .exits(0, "Overridden by admin: Once");
        run.reaching("applied").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_set_follows_its_repository_and_a_pull_request_comment_has_names_but_no_values() {
    let server = Server::start().await;
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let restless = format!("{ECHO}resource \"terraform_data\" \"clock\" {{ input = timestamp() }}");
    let infra = host.repo("infra", &[("main.tf", &restless)]);
    let manifest =
        "policy \"safety\" {\r\n  query = \"data.terraform.deny\"\r\n  enforcement_level = \"mandatory\"\r\n}\r\n";
    let rules = host.repo(
        "rules",
        &[("opa/policies.hcl", manifest), ("opa/lib/a.rego", &deny_input("other")), ("opa/a_test.rego", "not Rego")],
    );
    let token = server.connect(host.settings.clone()).await;
    let create = async |path: &str| {
        let set = json!({"name": "git", "global": true, "policies-path": path, "vcs-repo": {"identifier": "acme/rules", "oauth-token-id": token}});
        server.send("POST", &format!("/organizations/{ORG}/policy-sets"), set).await
    };
    create("").await.refused(422, "has no policies.hcl");
    assert_eq!(create("/opa/").await.attribute("commit-sha"), rules.head());
    let connection = format!("/oauth-clients/{}", token.replacen("ot-", "oc-", 1));
    server.call("DELETE", &connection, Value::Null).await.refused(409, "The policy set git is read through");
    let app = server.follow("app", &token, "acme/infra", json!({"convergence-check": true})).await;
    app.repository_has("/webhook-url").await;
    app.apply_at_once().await;

    // The pull request's own copy of the rules counts for nothing, and its plan clears no finding.
    let by_data = deny_input("WORD").replace("\"WORD\"", "data.lists.word");
    rules.commit(&[("opa/lib/a.rego", &by_data), ("opa/lists/data.yaml", "word: hush-value")]);
    let (pull, head) = host.propose(
        &infra,
        "topic",
        &[("main.tf", &ECHO.replace("\"one\"", "\"hush-value\"")), ("opa/policies.hcl", "")],
    );
    host.tell_of_pull(pull).await;
    let comment = host.says(pull, "- git/safety (mandatory) failed in app").await;
    assert_has(&comment, "! terraform_data.clock in app, never-converges: it changes again after every apply (input");
    assert_lacks(&comment, "hush-value");
    host.shows(&head, "furrow/acme/plan", "failure").await;

    rules.git(&["rm", "--quiet", "opa/policies.hcl"]);
    rules.commit(&[]);
    app.run(json!({})).await.failure("policy-errored").await;
}
