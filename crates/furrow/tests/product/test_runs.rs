//! Runs of the code's tests.

use crate::support::*;

fn test_that_expects(text: &str) -> String {
    format!(
        "run \"is_{text}\" {{\n assert {{\n condition = output.text == \"{text}\"\n error_message = \"It is not {text}.\"\n }}\n}}\n"
    )
}

#[tokio::test]
async fn each_test_has_a_result_and_running_them_takes_more_than_the_right_to_plan() {
    let server = Server::start().await;
    let (passing, failing) = (test_that_expects("two"), test_that_expects("three"));
    let repo =
        server.repo("infra", &[("main.tf", ECHO), ("tests/a.tftest.hcl", &passing), ("tests/b.tftest.hcl", &failing)]);
    for engine in ENGINES {
        let workspace = server.workspace(engine, &repo, json!({"engine": engine})).await;
        workspace.variable(json!({"key": "text", "value": "two"})).await;
        let run = workspace.run(json!({"is-test": true})).await;
        assert_has(&run.failure("tests-failed").await, "1 of 2 tests failed");
        let results = server.list(&format!("/runs/{}/test-results", run.id)).await;
        let shown = results.iter().map(|it| ["file", "name", "status"].map(|name| &it["attributes"][name]));
        assert_eq!(
            json!(Vec::from_iter(shown)),
            json!([["tests/a.tftest.hcl", "is_two", "pass"], ["tests/b.tftest.hcl", "is_three", "fail"]])
        );
        let (reader, _) = server.member_of(engine, &workspace, json!({"access": "read"})).await;
        let page = reader.page(&format!("/app/{ORG}/{engine}/runs/{}", run.id)).await.text;
        assert!(page.contains("is_three") && page.contains("It is not three."), "{page}");

        let name = format!("{ORG}/{engine}");
        server.furrow(&["run", "test", &name, "--filter", "tests/a.tftest.hcl"], "").await.exits(0, "is_two");
        assert_eq!(workspace.state().await, "");
        assert_eq!(server.list(&workspace.path("/runs?filter[operation]=test")).await.len(), 2);
    }
    let workspace = server.find("tofu").await;
    let planner = server.member_of("planner", &workspace, json!({"access": "plan"})).await.0.in_workspace(&workspace);
    planner.try_run(json!({"is-test": true})).await.refused(403, "planners-may-test");
    workspace.update(json!({"planners-may-test": true})).await;
    planner.try_run(json!({"is-test": true})).await.json();
}

#[tokio::test]
async fn a_failing_test_fails_a_pull_requests_run_where_tests_are_required() {
    let server = Server::start().await;
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let repo = host.repo("infra", &[("main.tf", ECHO), ("main.tftest.hcl", &test_that_expects("one"))]);
    let token = server.connect(host.settings.clone()).await;
    let workspace = server.follow("app", &token, "acme/infra", json!({"test-pull-requests": true})).await;
    assert_eq!(workspace.apply().await.attributes().await["runs-tests"], false);
    workspace.repository_has("/webhook-url").await;
    let (number, commit) = host.propose(&repo, "change", &[("main.tf", &ECHO.replace("one", "two"))]);
    host.tell_of_pull(number).await;
    let run = workspace.run_of(&commit).await;
    assert_has(&run.failure("tests-failed").await, "1 of 1 tests failed");
}
