//! Drift checks and repairs, against a real provider.

use super::setting;
use crate::support::*;

/// Returns the result of a check that is started now.
async fn assess(workspace: &Workspace) -> Value {
    let run = Run { client: workspace.client.clone(), id: workspace.act("assess").await.id() };
    let result = async || {
        let latest = workspace.client.list(&workspace.path("/assessment-results")).await.into_iter().next();
        latest.filter(|it| it["relationships"]["run"]["data"]["id"] == run.id)
    };
    until("the result", result).await
}

async fn health_page(server: &Server) -> String {
    server.signed_in(&server.sign_in("admin", PASSWORD).await).page("/app/acme/health").await.text
}

/// Returns the workspace's drift status, and checks that the organization's list and Health page agree.
async fn status(server: &Server, workspace: &Workspace) -> String {
    let own = server.get(&workspace.path("/drift-status")).await["attributes"].take();
    assert_eq!(server.list(&format!("/organizations/{ORG}/drift-statuses")).await[0]["attributes"], own);
    let page = health_page(server).await;
    assert_eq!(page.contains("badge good"), own["status"] == "clean", "{page}");
    text_of(&own["status"]).to_owned()
}

fn repair_of(server: &Server, result: &Value) -> Run {
    Run { client: Client::clone(server), id: text_of(&result["relationships"]["repair-run"]["data"]["id"]).to_owned() }
}

#[tokio::test]
async fn drift_is_measured_against_what_was_applied_and_repaired_only_where_that_is_safe() {
    let store = Store::start().await;
    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", &store.mirror), ("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    let rest =
        "variable \"size\" { default = \"small\" }\nresource \"terraform_data\" \"clock\" { input = timestamp() }\n";
    let code = store.code(&(setting("size", "size", "var.size") + rest));
    let repo = server.repo("app", &[("main.tf", &code)]);
    let app = server.workspace("app", &repo, json!({"convergence-check": true})).await;
    app.act("assess").await.refused(409, "nothing to compare with");
    app.apply_at_once().await;
    assert_eq!(status(&server, &app).await, "unchecked");
    // Neither code that nobody has applied, nor what never converges, is drift. A lock stops no check.
    repo.commit(&[("main.tf", &(code.clone() + &setting("new", "new", "\"unreviewed\"")))]);
    app.act("lock").await.json();
    assert_eq!(assess(&app).await["attributes"]["drifted"], false);
    app.act("unlock").await.json();
    assert_eq!(status(&server, &app).await, "clean");

    store.put("size", json!({"name": "size", "value": "huge"}));
    app.update(json!({"assessments-enabled": true})).await;
    until("the first check", async || (app.attributes().await["drifted"] == true).then_some(())).await;
    let all = server.list(&format!("/organizations/{ORG}/assessment-results")).await;
    assert_eq!((all.len(), &all[0]["attributes"]["drifted-addresses"]), (1, &json!(["store_setting.size"])));
    assert_eq!((server.list(&app.path("/runs")).await.len(), store.value("size")), (1, json!("huge")));
    let (outsider, _) = server.member("outsider", &[]).await;
    assert_eq!(outsider.list(&format!("/organizations/{ORG}/assessment-results")).await.len(), 0);

    assert_eq!(outsider.list(&format!("/organizations/{ORG}/drift-statuses")).await.len(), 0);
    assert_eq!(status(&server, &app).await, "drifted");
    assert_has(&health_page(&server).await, "store_setting.size");

    // A check that fails has not seen the drift go away.
    let broken = app.variable(json!({"key": "TF_CLI_ARGS_init", "value": "-broken", "category": "env"})).await;
    assert_eq!(assess(&app).await["attributes"]["succeeded"], false);
    assert_eq!(
        (status(&server, &app).await.as_str(), app.attributes().await["drifted"].take()),
        ("drifted", json!(true))
    );
    server.call("DELETE", &app.path(&format!("/vars/{broken}")), Value::Null).await.json();

    app.update(json!({"drift-repair": true})).await;
    let repair = repair_of(&server, &assess(&app).await).reaching("applied").await;
    assert_eq!(repair.attributes().await["source"], "drift-repair");
    assert_eq!([store.value("size"), store.value("new")], [json!("small"), Value::Null]);
    assert_eq!(app.attributes().await["drifted"], false);
    assert_eq!(assess(&app).await["relationships"]["repair-run"]["data"], Value::Null, "the clock would loop");

    // A repair that replaces something waits, and makes way for a person's run.
    store.put("size", json!({"name": "renamed", "value": "small"}));
    let repair = repair_of(&server, &assess(&app).await).reaching("planned").await;
    assert_has(text_of(&repair.attributes().await["held-back"]), "would destroy or replace");
    app.apply_at_once().await;
    assert_eq!(repair.status().await, "discarded");

    let broken = app.variable(json!({"key": "TF_CLI_ARGS_init", "value": "-broken", "category": "env"})).await;
    assess(&app).await;
    assert_eq!(status(&server, &app).await, "failed");
    server.call("DELETE", &app.path(&format!("/vars/{broken}")), Value::Null).await.json();

    app.variable(json!({"key": "size", "value": "medium"})).await;
    assert_has(text_of(&assess(&app).await["attributes"]["note"]), "The variables differ");
    assert_eq!(store.value("size"), "small");

    // A state from elsewhere belongs to no code that Furrow knows.
    app.upload(&state("other", 1, "text"), true).await.json();
    app.act("assess").await.refused(409, "nothing to compare with");
    assert_eq!(status(&server, &app).await, "cannot-start");
}

#[tokio::test]
async fn every_change_by_hand_is_repaired_and_only_what_the_service_rewrites_becomes_a_finding() {
    let store = Store::start().await;
    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", &store.mirror), ("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    let code = store.code(&(setting("size", "size", "\"small\"") + &setting("shout", "shout", "\"LOUD\"")));
    let app = server.project("app", &code, json!({"drift-repair": true})).await;
    app.apply_at_once().await;
    for _ in 0..4 {
        store.put("size", json!({"name": "size", "value": "huge"}));
        repair_of(&server, &assess(&app).await).reaching("applied").await;
        assert_eq!(store.value("size"), "small");
        assert_eq!(app.found().await, ["never-converges store_setting.shout"]);
    }
    assert_has(text_of(&assess(&app).await["attributes"]["note"]), "would only loop");

    // A resource that never converges can be changed by hand too.
    store.put("shout", json!({"name": "shout", "value": "other"}));
    repair_of(&server, &assess(&app).await).reaching("applied").await;
    assert_eq!(store.value("shout"), "loud");

    // A scheduled check that cannot start is recorded. With another `terraform.workspace`, the last apply is no
    // baseline.
    app.update(json!({"terraform-workspace": "other", "assessments-enabled": true})).await;
    let is_refused =
        async || (server.get(&app.path("/drift-status")).await["attributes"]["status"] == "cannot-start").then_some(());
    until("the refusal", is_refused).await;
}
