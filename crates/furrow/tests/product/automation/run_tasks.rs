//! What the CLIs show of run tasks and of cost estimates.

use crate::support::*;

const ESTIMATE: &str = r#"
steps:
  - type: plan
    after: |
      echo '{"currency": "USD", "pastTotalMonthlyCost": "100", "totalMonthlyCost": "'$PRICE'",
             "summary": {"totalDetectedResources": 2, "totalSupportedResources": 1}}' > "$FURROW_COST"
  - type: apply
"#;

const BUDGET: &str = r#"package terraform
deny contains "over the budget" if to_number(input.run.cost_estimate.delta_monthly_cost) > 50"#;

#[tokio::test]
async fn both_clis_show_each_stage_and_the_cost_and_offer_the_override() {
    let (server, scanner) = (Server::with_tls().await, Scanner::start().await);
    let (task, workflow) =
        (scanner.register(&server, "scanner").await, server.try_workflow("Costs", ESTIMATE).await.id());
    for engine in ENGINES {
        let code = server.block("cloud", &format!("name = \"{engine}\"")) + ECHO;
        let laptop = server.laptop(engine, &[("main.tf", &code)]).await;
        laptop.ok("init").await;
        let workspace = server.find(engine).await;
        workspace.update(json!({"workflow-id": workflow})).await;
        workspace.set_env(&[("PRICE", "115.5")]).await;
        let stages = ["pre_plan", "post_plan", "pre_apply"];
        workspace.attach(&task, json!({"enforcement-level": "mandatory", "stages": stages, "overridable": true})).await;
        let scans = async {
            scanner.next(&server, "pre_plan").await.pass().await;
            scanner.next(&server, "post_plan").await.fail().await;
            scanner.next(&server, "pre_apply").await.pass().await;
        };
        let (ran, ()) = tokio::join!(laptop.answer("apply -auto-approve", "override\n"), scans);
        let ran = ran.exits(0, "Apply complete");
        for words in ["Pre-plan Tasks", "Post-plan Tasks", "Pre-apply Tasks", "An open bucket", "$115.50/mo +$15.50"] {
            assert_has(&ran.text, words);
        }
        let shown =
            server.furrow(&["run", "show", &workspace.latest_run().await.id], "").await.exits(0, "An open bucket");
        assert_has(&shown.text, "115.50");
    }
}

#[tokio::test]
async fn a_policy_reads_the_estimate_and_a_wrong_file_fails_its_script() {
    let server = Server::start().await;
    let app =
        server.project("app", ECHO, json!({"workflow-id": server.try_workflow("Costs", ESTIMATE).await.id()})).await;
    server.global_policy_set(&[&server.try_policy("budget", "soft-mandatory", BUDGET).await.id()]).await;
    let price =
        app.path(&format!("/vars/{}", app.variable(json!({"key": "PRICE", "value": "151", "category": "env"})).await));
    let run = app.run(json!({})).await.reaching("policy_override").await;
    let (reader, _) = server.member_of("reader", &app, json!({"access": "read"})).await;
    assert_has(&reader.page(&run.page()).await.text, "151.00");
    run.act("discard").await.json();

    server.send("PATCH", &price, json!({"value": "dear"})).await.json();
    assert_has(&app.run(json!({})).await.failure("script-failed").await, "A monthly cost is not a number");
}
