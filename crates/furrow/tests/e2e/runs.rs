use crate::support::*;

const PAIR: &str = r#"
resource "terraform_data" "a" {}
resource "terraform_data" "b" {}
"#;

#[tokio::test]
async fn every_kind_of_run_does_what_it_says() {
    let server = Server::start().await;
    for engine in ENGINES {
        let workspace = server.project(engine, PAIR, json!({"engine": engine, "auto-apply": true})).await;
        let run = async |attributes, status| workspace.run(attributes).await.reaching(status).await;

        let plan_only = run(json!({"plan-only": true}), "planned_and_finished").await;
        assert_eq!(plan_only.counts("plan").await, [2, 0, 0]);
        plan_only.act("apply").await.refused(409, "It has ended");
        assert_eq!(workspace.state().await, "");

        run(json!({"target-addrs": ["terraform_data.a"]}), "applied").await;
        assert_eq!(workspace.resources().await, ["a"]);
        assert_eq!(run(json!({}), "applied").await.counts("apply").await, [1, 0, 0]);
        assert_eq!(run(json!({}), "planned_and_finished").await.attributes().await["has-changes"], false);
        assert_eq!(
            run(json!({"replace-addrs": ["terraform_data.b"]}), "applied").await.counts("apply").await,
            [1, 0, 1]
        );
        assert_eq!(run(json!({"is-destroy": true}), "applied").await.counts("plan").await, [0, 0, 2]);
        assert_eq!(workspace.attributes().await["resource-count"], 0);
    }
}

#[tokio::test]
async fn a_refresh_changes_the_state_and_nothing_else() {
    let server = Server::start().await;
    // The file is made in the apply's checkout, so the next run finds it gone.
    let code = "resource \"local_file\" \"note\" {\n  filename = \"note\"\n  content = \"hi\"\n}\n";
    for engine in ENGINES {
        let workspace = server.project(engine, code, json!({"engine": engine, "auto-apply": true})).await;
        workspace.run(json!({})).await.reaching("applied").await;
        workspace.run(json!({"refresh": false})).await.reaching("planned_and_finished").await;
        let refresh = workspace.run(json!({"refresh-only": true})).await.reaching("applied").await;
        assert_eq!(refresh.counts("apply").await, [0, 0, 0]);
        assert_eq!(workspace.attributes().await["resource-count"], 0);
    }
}

#[tokio::test]
async fn runs_take_turns_but_a_plan_only_run_does_not_wait() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let first = workspace.plan().await;
    let [second, third, fourth] =
        [workspace.run(json!({})).await, workspace.run(json!({})).await, workspace.run(json!({})).await];
    workspace.run(json!({"plan-only": true})).await.reaching("planned_and_finished").await;
    assert_eq!(second.status().await, "pending");
    assert_eq!(server.get(&workspace.path("")).await["relationships"]["locked-by"]["data"]["id"], first.id);

    second.act("apply").await.refused(409, "Only a finished plan");
    second.act("cancel").await.json();
    server.call("POST", &format!("/runs/{}/actions/discard", first.id), json!({"comment": "Not today"})).await.json();
    assert_eq!([first.status().await, second.status().await], ["discarded", "canceled"]);
    assert_eq!(server.list(&format!("/runs/{}/comments", first.id)).await[0]["attributes"]["body"], "Not today");

    let third = third.reaching("planned").await;
    assert_eq!(fourth.status().await, "pending");
    let (one, other) = tokio::join!(third.act("apply"), third.act("apply"));
    assert_eq!(one.status.min(other.status)..one.status.max(other.status), 202..409, "it is confirmed once");
    fourth.reaching("planned_and_finished").await;
    assert_eq!(server.list(&workspace.path("/state-versions")).await.len(), 1);
}

#[tokio::test]
async fn runs_wait_behind_a_lock_and_force_ends_the_run_that_has_one() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    server.call("POST", &workspace.path("/actions/lock"), json!({"reason": "Moving state"})).await.json();
    workspace.act("lock").await.refused(409, "locked by User admin. Moving state");
    let run = workspace.run(json!({})).await;
    assert_eq!(run.status().await, "pending");
    workspace.act("unlock").await.json();

    let run = run.reaching("planned").await;
    workspace.act("unlock").await.refused(409, &format!("locked by Run {}", run.id));
    workspace.act("force-unlock").await.json();
    assert_eq!(run.status().await, "discarded");
    workspace.act("unlock").await.refused(409, "already unlocked");
}

#[tokio::test]
async fn a_canceled_apply_saves_what_it_has_done() {
    let server = Server::start().await;
    for engine in ENGINES {
        let workspace = server.project(engine, &server.gated_code("never"), json!({"engine": engine})).await;
        let run = workspace.apply_until("never").await;
        run.act("discard").await.refused(409, "Cancel it instead");
        run.act("cancel").await.json();
        run.reaching("canceled").await;
        assert_eq!(workspace.resources().await, ["first", "second"]);
        assert_has(&workspace.state().await, "tainted");
        assert_eq!(workspace.attributes().await["locked"], false);
    }
}

#[tokio::test]
async fn a_canceled_plan_stops_and_never_applies() {
    let server = Server::start().await;
    let code =
        format!("{ECHO}\ndata \"external\" \"slow\" {{ program = [\"sh\", \"-c\", \"{}\"] }}", server.gate("never"));
    let workspace = server.project("app", &code, json!({"auto-apply": true})).await;
    let run = workspace.run(json!({})).await;
    run.logs("plan", "data.external.slow: Re").await;
    run.act("cancel").await.json();
    assert_eq!(run.reaching("canceled").await.step("apply").await["status"], "unreachable");
}

#[tokio::test]
async fn a_run_that_cannot_work_is_refused_at_once() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({"allow-destroy-plan": false})).await;
    workspace.try_run(json!({"is-destroy": true})).await.refused(422, "does not allow destroy");
    workspace.try_run(json!({"refresh-only": true, "refresh": false})).await.refused(422, "cannot skip the refresh");
    workspace.try_run(json!({"target-addrs": ["a\nb"]})).await.refused(422, "spans lines");
    workspace.update(json!({"vcs-repo": null})).await;
    workspace.try_run(json!({})).await.refused(422, "has no repository");
}
