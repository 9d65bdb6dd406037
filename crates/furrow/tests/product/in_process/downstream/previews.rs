use super::*;

/// Claims the next job, which must be the preview of this workspace.
async fn preview_in(server: &TestApp, name: &str) -> (Played, Run) {
    let job = server.next_job().await;
    assert_eq!(json!([job.job["workspace_name"], job.job["plan_only"]]), json!([name, true]));
    let run = Run { client: Client::clone(server), id: text_of(&job.job["run"]).into() };
    (job, run)
}

#[tokio::test]
async fn readers_are_planned_in_turn_against_planned_values_and_only_with_their_consent() {
    let server = TestApp::start().await;
    let net = applied(&server, "net", &[], json!({})).await;
    let db = applied(&server, "db", &[("net", "a")], previewed()).await;
    applied(&server, "app", &[("net", "a"), ("db", "a")], previewed()).await;
    let closed = applied(&server, "closed", &[("net", "a")], json!({})).await;
    applied(&server, "ids", &[("net", "b")], previewed()).await;

    let run = planning(&server, &net, json!({}), json!({"a": "new", "b": UNKNOWN})).await;
    // A real run goes first, and reads the real state.
    let real = closed.run(json!({"plan-only": true})).await;
    let job = server.next_job().await;
    assert_eq!(json!([job.job["run"], job.read_outputs(&[("net", "a")]).await["a"]]), json!([real.id, "1"]));
    job.plan_no_changes().await;

    let (job, preview) = preview_in(&server, "db").await;
    assert_eq!(job.read_outputs(&[("net", "a")]).await, json!({"a": "new"}));
    assert_eq!(db.attributes().await["locked"], false);
    Reply::to(job.engine().request("POST", &format!("/state/-/{}", db.id)).body(state_with(5, json!({}))))
        .await
        .refused(403, "cannot write");
    job.plan_outputs(json!({"a": "from db"}), 3).await;
    server.run_tasks().await;
    preview.act("apply").await.refused(409, "has ended");

    let (job, _) = preview_in(&server, "app").await;
    assert_eq!(job.read_outputs(&[("net", "a"), ("db", "a")]).await["a"], "from db");
    job.fail().await;
    server.run_tasks().await;
    assert_eq!(run.settled_effects().await, ["app failed", "db planned", "closed not-previewed", "ids unknown"]);
    let effects = run.effects().await;
    assert_eq!(json!([effects[1]["resource-destructions"], effects[3]["unknown-outputs"]]), json!([3, ["b"]]));
    assert_has(text_of(&effects[2]["reason"]), "upstream-previews");
    server.furrow(&["run", "effects", &run.id], "").await.exits(0, "This replaces 3 resources in db.");
    assert_eq!((count_runs(&closed).await, db.attributes().await["outdated"].clone()), (2, json!(false)));
    server.sql("SELECT count(sealed_values) || ' kept' FROM planned_outputs").await.exits(0, "0 kept");

    let (outsider, _) = server.member_of("outsider", &net, json!({"access": "admin"})).await;
    let seen = outsider.list(&format!("/runs/{}/downstream-effects", run.id)).await;
    assert_eq!((seen.len(), &seen[0]["attributes"]), (4, &seen[3]["attributes"]));
    let page = server
        .signed_in(&server.sign_in("outsider", PASSWORD).await)
        .page(&format!("/app/acme/net/runs/{}", run.id))
        .await
        .text;
    assert_has(&page, "This affects 4 workspaces that you cannot see.");
    let all = json!([seen, outsider.list(&net.path("/observed-dependents")).await, page]).to_string();
    for hidden in [&db.id, &preview.id, "replaces", "not-previewed", "ids<"] {
        assert_lacks(&all, hidden);
    }
}

#[tokio::test]
async fn the_end_of_a_preview_hands_the_next_to_an_executor_that_waits() {
    let server = TestApp::start().await;
    let net = applied(&server, "net", &[], json!({})).await;
    for name in ["one", "two"] {
        applied(&server, name, &[("net", "a")], previewed()).await;
    }
    planning(&server, &net, json!({}), json!({"a": "new"})).await;
    let first = server.next_job().await;
    let end_first = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        first.plan_no_changes().await
    };
    // A claim that nothing wakes ends without a job.
    let (second, ()) = tokio::join!(server.next_job(), end_first);
    assert_ne!(first.job["workspace_name"], second.job["workspace_name"]);
}

#[tokio::test]
async fn a_preview_that_needed_an_unknown_value_or_came_too_late_gives_no_result() {
    let server = TestApp::start().await;
    let net = applied(&server, "net", &[], json!({})).await;
    let db = applied(&server, "db", &[("net", "a")], previewed()).await;

    let unrelated = planning(&server, &net, json!({"plan-only": true}), json!({"b": "new"})).await;
    assert_eq!((unrelated.effects().await.len(), count_runs(&db).await), (0, 1));

    let run = planning(&server, &net, json!({"plan-only": true}), json!({"a": "new", "b": UNKNOWN})).await;
    let (job, _) = preview_in(&server, "db").await;
    job.read_outputs(&[("net", "b")]).await;
    job.plan_no_changes().await;
    server.run_tasks().await;
    assert_eq!(run.settled_effects().await, ["db unknown"]);
    assert_eq!(db.dependencies().await, [r#"net ["a"]"#]);

    let run = planning(&server, &net, json!({}), json!({"a": "new"})).await;
    run.act("discard").await.json();
    server.run_tasks().await;
    assert_eq!(run.settled_effects().await, ["db not-previewed"]);
    db.latest_run().await.is("canceled").await;
}

#[tokio::test]
async fn only_a_policy_that_asks_for_the_effects_waits_for_them_and_not_past_its_deadline() {
    let server = TestApp::start().await;
    let net = applied(&server, "net", &[], json!({})).await;
    applied(&server, "billing", &[("net", "a")], previewed()).await;
    let other = server.try_policy("other", "mandatory", &deny_input("never")).await.id();
    let set = server.global_policy_set(&[&other]).await;
    planning(&server, &net, json!({}), json!({"a": "new"})).await.is("planned").await.act("discard").await.json();
    server.run_tasks().await;

    let guide = include_str!("../../../../../../docs/how-to/downstream.md");
    let source = guide.split("```rego\n").nth(1).unwrap().split("```").next().unwrap();
    let careful = server.try_policy("careful", "mandatory", source).await.id();
    server.call("POST", &format!("/policy-sets/{set}/relationships/policies"), links(&[&careful])).await.json();
    let output =
        async |client: &Client, run: &Run| client.list(&format!("/runs/{}/policy-checks", run.id)).await[0].to_string();

    let run = planning(&server, &net, json!({}), json!({"a": "new"})).await.is("policy_checking").await;
    preview_in(&server, "billing").await.0.plan_outputs(json!({}), 2).await;
    server.run_tasks().await;
    run.failure("policy-failed").await;
    assert_has(&output(&server, &run).await, "destroys 2 resources in billing");
    let (outsider, _) = server.member_of("outsider", &net, json!({"access": "write"})).await;
    server.find("billing").await.update(json!({"name": "renamed"})).await;
    assert_has(&output(&outsider, &run).await, "about a workspace that you cannot see");
    assert_lacks(&output(&outsider, &run).await, "destroys 2");
    server.find("renamed").await.update(json!({"name": "billing"})).await;

    let run = planning(&server, &net, json!({}), json!({"a": "new"})).await;
    server.advance(9 * MINUTE).await;
    server.run_tasks().await;
    let run = run.is("policy_checking").await;
    server.advance(2 * MINUTE).await;
    server.run_tasks().await;
    assert_has(&output(&server, &run).await, "billing is pending");
}
