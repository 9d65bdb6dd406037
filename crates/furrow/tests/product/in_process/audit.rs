//! The audit log.

use crate::support::*;

fn actions(entries: &[Value]) -> Vec<String> {
    let actor = |entry: &Value| {
        if entry["via"] == "job" { "a run".into() } else { entry["actor"].as_str().unwrap().to_owned() }
    };
    let mut lines: Vec<_> =
        entries.iter().map(|entry| format!("{} by {}", entry["action"].as_str().unwrap(), actor(entry))).collect();
    lines.dedup();
    lines
}

#[tokio::test]
async fn every_way_to_read_state_or_a_secret_is_recorded_and_no_secret_is() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"global-remote-state": true})).await;
    workspace.variable(json!({"key": "text", "value": "hush-hush"})).await;
    let run = server.plan(&workspace.run(json!({})).await).await;
    run.act("apply").await.json();
    let apply = server.job_of(&run).await;
    apply.save_state(state("ours", 1, "hush-hush").replace(r#""type""#, r#""sensitive":true,"type""#)).await;
    apply.end_apply().await;
    assert_eq!(
        actions(&server.audit("filter[workspace]=APP").await),
        [
            "workspace.create by admin",
            "variable.create by admin",
            "run.create by admin",
            "run.apply by admin",
            "state.write by a run",
            "run.finish by a run"
        ]
    );
    workspace.upload(&state("other", 1, "refused"), false).await;

    let (reader, _) = server.member_of("reader", &workspace, json!({"access": "read"})).await;
    let id = |value: &Value| value["id"].as_str().unwrap().to_owned();
    let (version, candidate) =
        (id(&server.get(&workspace.path("/current-state-version")).await), id(&workspace.candidates().await[0]));
    let outputs = server.list(&workspace.path("/current-state-version-outputs")).await;
    let plan = run.related("plan").await;
    let page = format!("/app/{ORG}/workspaces/app");
    for (path, action) in [
        (format!("/state/{ORG}/app"), "state.read"),
        (format!("/api/v2/state-versions/{version}/download"), "state.read"),
        (format!("{page}/state/{version}"), "state.read"),
        (format!("/api/v2/state-version-outputs/{}", id(&outputs[0])), "output.read"),
        (format!("{page}/outputs/{}", id(&outputs[0])), "output.read"),
        (format!("/api/v2/plans/{plan}/json-output"), "plan.read"),
        (format!("/api/v2/recovery-candidates/{candidate}/download"), "candidate.read"),
        (format!("{page}/recovery/{candidate}/download"), "candidate.read"),
    ] {
        let before = server.audit("filter[actor]=reader").await.len();
        assert_eq!(Reply::to(reader.request("GET", &path)).await.status, 200, "{path}");
        let entry = server.audit("filter[actor]=reader").await.split_off(before);
        assert_eq!(actions(&entry), [format!("{action} by reader")], "{path}");
        assert_eq!([&entry[0]["workspace"], &entry[0]["address"]], ["app", "127.0.0.1"]);
    }

    // These are the requests that `terraform_remote_state` makes.
    let consumer = server.project("consumer", ECHO, json!({})).await.run(json!({"plan-only": true})).await;
    let engine = server.job_of(&consumer).await.engine();
    let current = engine.get(&engine.find("app").await.path("/current-state-version")).await;
    Reply::to(engine.request("GET", text_of(&current["attributes"]["hosted-state-download-url"]))).await.json();
    assert_eq!(
        actions(&server.audit(&format!("filter[workspace]=app&filter[actor]={}", consumer.id)).await),
        ["state.read by a run"]
    );
    let all = Reply::to(server.request("GET", "/api/v2/admin/audit-entries/export")).await.text;
    ["hush-hush", &reader.token, PASSWORD].iter().for_each(|secret| assert_lacks(&all, secret));
}

#[tokio::test]
async fn the_log_is_filtered_exported_and_outlives_what_it_is_about() {
    let server = TestApp::start().await;
    server.create("/organizations", json!({"name": "rival"})).await;
    let workspace = server.empty_workspace(ORG, "app").await;
    workspace.update(json!({"auto-apply": true, "name": "app"})).await;
    server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "=SUM(1,\"<b>\")"})).await;

    assert_eq!(
        server.audit("filter[action]=workspace.update").await[0]["details"],
        json!({"auto-apply": {"from": false, "to": true}})
    );
    for (filter, count) in [
        ("", 4),
        ("filter[action]=Workspace", 2),
        ("filter[actor]=nobody", 0),
        ("filter[target]=app", 2),
        ("filter[until]=2001-01-01", 0),
        ("filter[since]=2001-01-01T00:00:00Z", 4),
    ] {
        assert_eq!(server.audit(filter).await.len(), count, "{filter}");
    }
    server
        .call("GET", &format!("/organizations/{ORG}/audit-entries?filter[since]=May"), Value::Null)
        .await
        .refused(422, "give a day");
    let export = async |query: &str| {
        Reply::to(server.request("GET", &format!("/api/v2/organizations/{ORG}/audit-entries/export?{query}")))
            .await
            .text
    };
    let table = export("format=csv&filter[action]=project").await;
    assert_eq!(table.lines().count(), 2, "{table}");
    assert_has(&table, r#","'=SUM(1,""<b>"")","#);
    let lines: Vec<Value> = export("").await.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((lines.len(), &lines[0]["action"]), (6, &json!("audit.export")));
    let (auditor, _) = server.member("auditor", &["read-audit-log"]).await;
    let page = auditor.page(&format!("/app/{ORG}/audit")).await.text;
    assert!(page.contains("=SUM(1,") && !page.contains("<b>") && !page.contains("rival"), "{page}");

    server.call("DELETE", &format!("/organizations/{ORG}"), Value::Null).await.json();
    server.create("/organizations", json!({"name": ORG})).await;
    assert_eq!(server.audit("").await.len(), 1, "a new organization of the same name starts empty");
    assert_eq!(server.list("/admin/audit-entries?filter[workspace]=app").await.len(), 2);
}

#[tokio::test]
async fn only_retention_removes_entries() {
    let server = TestApp::with(&["--audit-retention=2d"]).await;
    for statement in ["UPDATE audit_entries SET actor = ''", "DELETE FROM audit_entries", "TRUNCATE audit_entries"] {
        server.sql(statement).await.exits(1, "the audit log is append-only");
    }
    for left in [1, 0] {
        server.advance(DAY + HOUR).await;
        server.discard_old().await;
        assert_eq!(server.audit("").await.len(), left);
    }
}
