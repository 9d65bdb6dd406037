//! The order of runs, their locks, and the requests that are refused.

use crate::support::*;

#[tokio::test]
async fn runs_take_turns_but_a_plan_only_run_does_not_wait() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let first = server.plan(&workspace.run(json!({})).await).await.is("planned").await;
    let [second, third, fourth] =
        [workspace.run(json!({})).await, workspace.run(json!({})).await, workspace.run(json!({})).await];
    server.plan(&workspace.run(json!({"plan-only": true})).await).await.is("planned_and_finished").await;
    assert_eq!(second.status().await, "pending");
    assert_eq!(server.get(&workspace.path("")).await["relationships"]["locked-by"]["data"]["id"], first.id);

    second.act("apply").await.refused(409, "Only a finished plan");
    second.act("cancel").await.json();
    server.call("POST", &format!("/runs/{}/actions/discard", first.id), json!({"comment": "Not today"})).await.json();
    assert_eq!([first.status().await, second.status().await], ["discarded", "canceled"]);
    assert_eq!(server.list(&format!("/runs/{}/comments", first.id)).await[0]["attributes"]["body"], "Not today");

    let third = server.plan(&third).await.is("planned").await;
    assert_eq!(fourth.status().await, "pending");
    let (one, other) = tokio::join!(third.act("apply"), third.act("apply"));
    assert_eq!(one.status.min(other.status)..one.status.max(other.status), 202..409, "it is confirmed once");
    server.apply(&third).await;
    server.plan_no_changes(&fourth).await;
    assert_eq!(server.list(&workspace.path("/state-versions")).await.len(), 1);
}

#[tokio::test]
async fn runs_wait_behind_a_lock_and_force_ends_the_run_that_has_one() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    server.call("POST", &workspace.path("/actions/lock"), json!({"reason": "Moving state"})).await.json();
    workspace.act("lock").await.refused(409, "locked by User admin. Moving state");
    let run = workspace.run(json!({})).await;
    assert_eq!(run.status().await, "pending");
    workspace.act("unlock").await.json();

    let run = server.plan(&run).await.is("planned").await;
    workspace.act("unlock").await.refused(409, &format!("locked by Run {}", run.id));
    workspace.act("force-unlock").await.json();
    assert_eq!(run.status().await, "discarded");
    workspace.act("unlock").await.refused(409, "already unlocked");
}

#[tokio::test]
async fn a_run_that_cannot_work_is_refused_at_once() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"allow-destroy-plan": false})).await;
    workspace.try_run(json!({"is-destroy": true})).await.refused(422, "does not allow destroy");
    workspace.try_run(json!({"refresh-only": true, "refresh": false})).await.refused(422, "cannot skip the refresh");
    workspace.try_run(json!({"target-addrs": ["a\nb"]})).await.refused(422, "spans lines");
    workspace.update(json!({"vcs-repo": null})).await;
    workspace.try_run(json!({})).await.refused(422, "has no repository");
}

#[tokio::test]
async fn runs_are_listed_by_operation() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let kinds = [
        ("plan_and_apply", "refresh"),
        ("plan_only", "plan-only"),
        ("save_plan", "save-plan"),
        ("refresh_only", "refresh-only"),
        ("destroy", "is-destroy"),
        ("empty_apply", "allow-empty-apply"),
    ];
    for (operation, switch) in kinds {
        workspace.run(json!({"message": operation, switch: true})).await;
    }
    for list in [workspace.path("/runs"), format!("/organizations/{ORG}/runs")] {
        let found = async |filter: &str| {
            let runs = server.list(&format!("{list}?filter[operation]={filter}")).await;
            Vec::from_iter(runs.iter().map(|run| run["attributes"]["message"].as_str().unwrap().to_owned()))
        };
        for (operation, _) in kinds {
            assert_eq!(found(operation).await, [operation]);
        }
        assert_eq!(found("plan_only,Destroy").await, ["destroy", "plan_only"]);
        server
            .call("GET", &format!("{list}?filter[operation]=apply"), Value::Null)
            .await
            .refused(400, "plan_and_apply");
    }
}

#[tokio::test]
async fn the_address_of_a_log_ends_with_its_readers_access() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let (reader, team) = server.member_of("reader", &workspace, json!({"access": "read"})).await;
    let run = Run { client: reader.client.clone(), id: workspace.run(json!({})).await.id };
    let address = run.step("plan").await["log-read-url"].as_str().unwrap().to_owned();
    assert_eq!(server.page(&address).await.status, 200);
    server.call("DELETE", &format!("/teams/{team}"), Value::Null).await.json();
    assert_eq!(server.page(&address).await.status, 404);
}

#[tokio::test]
async fn an_apply_is_lost_once_its_executor_has_been_silent_for_a_whole_lease() {
    let server = TestApp::with(&["--lease=60s"]).await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let run = server.plan(&workspace.run(json!({})).await).await;
    server.job_of(&run).await;
    server.watch_leases_for(MINUTE / 2).await;
    assert_eq!(run.status().await, "applying");
    server.watch_leases_for(MINUTE).await;
    assert_has(&run.failure("executor-lost").await, "lost during the apply");
    assert_eq!(workspace.attributes().await["locked"], true);
}
