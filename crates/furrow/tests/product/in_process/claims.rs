//! The order in which executors get jobs.

use crate::support::*;

#[tokio::test]
async fn applies_go_first_and_organizations_take_turns() {
    let server = TestApp::start().await;
    server.create("/organizations", json!({"name": "other"})).await;
    let repo = server.repo("infra", &[("main.tf", ECHO)]);
    let start = async |organization, name, attributes| {
        server.workspace_in(organization, name, &repo, json!({})).await.run(attributes).await
    };
    let confirmed = server.plan(&start(ORG, "confirmed", json!({})).await).await;
    let speculative = start(ORG, "speculative", json!({"plan-only": true})).await;
    let (first, second) = (start(ORG, "first", json!({})).await, start(ORG, "second", json!({})).await);
    let (other_first, other_second) =
        (start("other", "first", json!({})).await, start("other", "second", json!({})).await);
    confirmed.act("apply").await.json();

    // One job runs at a time, as on an executor with one slot.
    let apply = server.next_job().await;
    assert_eq!(apply.job["run"], confirmed.id);
    apply.apply().await;
    for run in [other_first, first, other_second, second, speculative] {
        let plan = server.next_job().await;
        assert_eq!(plan.job["run"], run.id);
        plan.plan_changes().await;
    }
}

#[tokio::test]
async fn a_drift_check_gets_a_slot_only_after_every_run_of_a_person() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    server.plan_and_apply(&workspace.run(json!({"auto-apply": true})).await).await;
    let check = Run { client: Client::clone(&server), id: workspace.act("assess").await.id() };
    workspace.act("assess").await.refused(409, "still under way");
    assert_eq!(workspace.attributes().await["locked"], false);
    let later = workspace.run(json!({"plan-only": true})).await;
    for run in [later, check] {
        let plan = server.next_job().await;
        assert_eq!(plan.job["run"], run.id);
        plan.plan_no_changes().await;
        run.is("planned_and_finished").await;
    }
}
