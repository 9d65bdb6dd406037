use super::text;
use crate::support::*;

/// Objects to a resource whose input is `word`.
fn against(word: &str) -> String {
    format!(
        "package terraform\n\ndeny contains message if {{\n some it in input.plan.resource_changes\n it.change.after.input == {word:?}\n \
         message := sprintf(\"%s in %s is {word}\", [it.address, input.run.workspace.name])\n}}\n"
    )
}

async fn try_policy(server: &Server, name: &str, level: &str, source: &str) -> Reply {
    server
        .send(
            "POST",
            &format!("/organizations/{ORG}/policies"),
            json!({"name": name, "enforcement-level": level, "source": source}),
        )
        .await
}

async fn set_of(server: &Server, policies: &[&str]) -> String {
    let data = json!({"attributes": {"name": "house", "global": true}, "relationships": {"policies": links(policies)}});
    server.call("POST", &format!("/organizations/{ORG}/policy-sets"), json!({"data": data})).await.id()
}

async fn check_of(run: &Run) -> Value {
    run.client.list(&format!("/runs/{}/policy-checks", run.id)).await.remove(0)
}

async fn with_text(workspace: &Workspace, word: &str, mut more: Value) -> Run {
    more["variables"] = json!([{"key": "text", "value": format!("{word:?}")}]);
    workspace.run(more).await
}

#[tokio::test]
async fn each_level_warns_waits_or_blocks_and_a_policy_that_cannot_answer_blocks() {
    let server = Server::with(&[("FURROW_POLICY_TIMEOUT", "10s")]).await;
    let refuse = async |source: &str, words| try_policy(&server, "bad", "advisory", source).await.refused(422, words);
    refuse("package terraform\n\ndeny contains if {", "Line 3").await;
    refuse("package terraform\ndeny contains http.send({})", "neither the network nor the server").await;
    refuse(&against("x").replace("input.plan.", "input."), "write input.plan.resource_changes").await;
    refuse("package main\nviolation contains 1", "has no rule deny").await;
    let of_old = "package terraform\r\ndeny[message] {\r\n input.plan.variables.text.value == \"odd\"\r\n message := \"it is odd\"\r\n}";
    let advisory = try_policy(&server, "taste", "Advisory", of_old).await.id();
    let soft = try_policy(&server, "budget", "soft-mandatory", &against("costly")).await.id();
    let hard = try_policy(&server, "safety", "mandatory", &against("unsafe")).await.id();
    let set = set_of(&server, &[&advisory, &soft, &hard]).await;
    let app = server.project("app", ECHO, json!({"auto-apply": true})).await;

    let check = check_of(&with_text(&app, "odd", json!({})).await.reaching("applied").await).await["attributes"].take();
    assert_eq!(
        json!([check["status"], check["result"]["passed"], check["evaluations"][2]["messages"]]),
        json!(["passed", 2, ["it is odd"]])
    );

    let run = with_text(&app, "unsafe", json!({})).await;
    assert_has(&run.failure("policy-failed").await, "house/safety");
    let overriding = async |who: &Client, run: &Run, reason: &str| {
        who.call(
            "POST",
            &format!("/policy-checks/{}/actions/override", text(&check_of(run).await["id"])),
            json!({"comment": reason}),
        )
        .await
    };
    overriding(&server, &run, "Please").await.refused(409, "It has ended");
    with_text(&app, "costly", json!({"plan-only": true})).await.reaching("policy_soft_failed").await;

    let run = with_text(&app, "costly", json!({})).await.reaching("policy_override").await;
    let ((writer, _), (judge, _)) = (
        server.member_of("writer", &app, json!({"access": "write"})).await,
        server.member("judge", &["manage-policy-overrides"]).await,
    );
    run.act("apply").await.refused(409, "must be overridden first");
    overriding(&writer, &run, "Mine").await.refused(403, "override a failed policy");
    overriding(&judge, &run, "  ").await.refused(422, "needs a reason");
    assert_has(&judge.page("/").await.text, "Needs an override");
    server.furrow(&["run", "logs", &run.id], "").await.exits(4, "terraform_data.echo in app is costly");
    assert_eq!(overriding(&judge, &run, "Agreed for the launch").await.attribute("status"), "overridden");
    run.reaching("applied").await;
    assert_eq!(server.audit("filter[action]=run.override").await[0]["details"]["reason"], "Agreed for the launch");

    let nosy = "package terraform\ndeny contains sprintf(\"%v\", [input.plan.variables])";
    server.send("PATCH", &format!("/policies/{advisory}"), json!({"source": nosy})).await.json();
    app.variable(json!({"key": "text", "value": "hush \"secret\"", "sensitive": true})).await;
    let check = check_of(&app.run(json!({"plan-only": true})).await.reaching("planned_and_finished").await).await;
    assert_eq!(check["attributes"]["evaluations"][2]["messages"][0], r#"{"text": {"value": "***"}}"#);

    // Even an advisory one: nobody knows what it would have said.
    let policy = format!("/policies/{advisory}");
    for (change, words) in [
        (
            json!({"source": "package terraform\ndeny contains 1 / count(input.run.target_addrs)"}),
            "Line 2: div: divide by zero",
        ),
        (json!({"query": "data.terraform.denny"}), "is undefined"),
    ] {
        server.send("PATCH", &policy, change).await.json();
        let run = with_text(&app, "harmless", json!({})).await;
        run.failure("policy-errored").await;
        assert_has(text(&check_of(&run).await["attributes"]["evaluations"][2]["messages"][0]), words);
    }
    server
        .call("POST", &format!("/policy-sets/{set}/relationships/workspace-exclusions"), links(&[&app.id]))
        .await
        .json();
    let run = with_text(&app, "unsafe", json!({})).await.reaching("applied").await;
    assert_eq!(server.list(&format!("/runs/{}/policy-checks", run.id)).await.len(), 0);
}

#[tokio::test]
async fn the_engines_print_the_results_and_never_override_by_themselves() {
    let server = Server::start().await;
    set_of(&server, &[&try_policy(&server, "budget", "soft-mandatory", &against("costly")).await.id()]).await;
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
async fn a_set_follows_its_repository_and_a_pull_request_is_told_names_but_no_values() {
    let server = Server::start().await;
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let restless = format!("{ECHO}resource \"terraform_data\" \"clock\" {{ input = timestamp() }}");
    let infra = host.repo("infra", &[("main.tf", &restless)]);
    let manifest =
        "policy \"safety\" {\r\n  query = \"data.terraform.deny\"\r\n  enforcement_level = \"mandatory\"\r\n}\r\n";
    let rules = host.repo(
        "rules",
        &[("opa/policies.hcl", manifest), ("opa/lib/a.rego", &against("other")), ("opa/a_test.rego", "not Rego")],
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
    let by_data = against("WORD").replace("\"WORD\"", "data.lists.word");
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
