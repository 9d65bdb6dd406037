//! Run tasks: their stages, their token, and what their verdicts do to a run.

use crate::support::*;

const ALL_STAGES: [&str; 4] = ["pre_plan", "post_plan", "pre_apply", "post_apply"];

async fn scene(attachment: Value) -> (TestApp, Scanner, Workspace) {
    let (server, scanner) = (TestApp::start().await, Scanner::start().await);
    let app = server.project("app", ECHO, json!({"auto-apply": true})).await;
    app.attach(&scanner.register(&server, "scanner").await, attachment).await;
    (server, scanner, app)
}

async fn stage_statuses(run: &Run) -> Vec<String> {
    let stages = run.client.list(&format!("/runs/{}/task-stages", run.id)).await;
    stages.iter().map(|it| text_of(&it["attributes"]["status"]).to_owned()).collect()
}

#[tokio::test]
async fn a_run_waits_at_each_stage_and_a_task_reads_only_its_own_run() {
    let (server, scanner, app) = scene(json!({"enforcement-level": "mandatory", "stages": ALL_STAGES})).await;
    let unsigned = json!({"name": "unsigned", "url": scanner.url, "hmac-key": "wrong"});
    server.send("POST", "/organizations/acme/tasks", unsigned).await.refused(422, "did not take a test request");

    app.variable(json!({"key": "text", "value": "hush-hush", "sensitive": true})).await;
    let run = app.run(json!({})).await.is("pre_plan_running").await;
    server.run_tasks().await;
    let scan = scanner.next(&server, "pre_plan").await;
    assert_eq!([&scan.payload["run_id"], &scan.payload["workspace_name"]], [&run.id, "app"]);
    let code = scan.request("GET", &scan.path("configuration_version_download_url")).send().await.unwrap();
    let code = code.error_for_status().unwrap().bytes().await.unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&code[..]));
    assert!(archive.entries().unwrap().any(|file| file.unwrap().path().unwrap().ends_with("main.tf")));
    Reply::to(scan.request("GET", &format!("/api/v2{}", app.path("/vars"))))
        .await
        .refused(403, "only for the addresses");
    assert_eq!(Reply::to(scan.request("POST", &format!("/api/v2/runs/{}/actions/cancel", run.id))).await.status, 401);
    scan.report("fine", "", &[]).await.refused(422, "running, passed or failed");
    scan.pass().await;
    assert_eq!(scan.report("failed", "", &[]).await.status, 401);

    let plan = server.job_of(&run).await;
    plan.put(
        "artifacts/plan-json",
        r#"{"planned_values": {"outputs": {"key": {"sensitive": true, "value": "hush-hush"}}}}"#,
    )
    .await;
    plan.plan_changes().await;
    server.run_tasks().await;
    let (run, scan) = (run.is("post_plan_running").await, scanner.next(&server, "post_plan").await);
    let read = Reply::to(scan.request("GET", &scan.path("plan_json_api_url"))).await;
    assert_eq!(read.status, 200, "{}", read.text);
    assert_lacks(&read.text, "hush");
    assert_eq!(run.act("apply").await.status, 409);
    scan.pass().await;

    server.run_tasks().await;
    let run = run.is("pre_apply_running").await;
    scanner.next(&server, "pre_apply").await.pass().await;
    let run = server.apply(&run).await.is("applied").await;
    scanner.next(&server, "post_apply").await.fail().await;
    assert_eq!(stage_statuses(&run.is("applied").await).await, ["passed", "passed", "passed", "failed"]);
    assert_eq!(server.audit("filter[action]=task-result.finish").await.len(), 4);
}

#[tokio::test]
async fn a_mandatory_task_that_fails_or_stays_silent_stops_the_run_and_an_advisory_one_does_not() {
    let (server, scanner, app) =
        scene(json!({"enforcement-level": "mandatory", "stages": ["post_plan", "pre_apply"]})).await;
    let run = server.plan(&app.run(json!({})).await).await;
    scanner.next(&server, "post_plan").await.fail().await;
    assert_has(&run.failure("run-task-failed").await, "scanner has failed");
    assert_eq!(stage_statuses(&run).await, ["failed", "unreachable"]);

    // A report of progress gives the task ten more minutes.
    let run = server.plan(&app.run(json!({})).await).await;
    let scan = scanner.next(&server, "post_plan").await;
    for _ in 0..2 {
        assert_eq!(scan.report("running", "Half done", &[]).await.status, 200);
        server.advance(9 * MINUTE).await;
        server.run_tasks().await;
    }
    assert_eq!(run.status().await, "post_plan_running");
    server.advance(2 * MINUTE).await;
    server.run_tasks().await;
    assert_has(&run.failure("run-task-failed").await, "no verdict in time");
    assert_eq!(scan.report("passed", "", &[]).await.status, 401);

    let run = server.plan(&app.run(json!({})).await).await;
    let scan = scanner.next(&server, "post_plan").await;
    run.act("cancel").await.json();
    assert_eq!(stage_statuses(&run.is("canceled").await).await, ["canceled", "unreachable"]);
    assert_eq!(scan.report("passed", "", &[]).await.status, 401);

    let attached = app.path(&format!("/tasks/{}", text_of(&server.list(&app.path("/tasks")).await[0]["id"])));
    server.send("PATCH", &attached, json!({"enforcement-level": "advisory", "stages": ["post_plan"]})).await.json();
    let run = server.plan(&app.run(json!({})).await).await;
    scanner.next(&server, "post_plan").await.fail().await;
    server.apply(&run).await.is("applied").await;
    assert!(scanner.is_idle());
}

#[tokio::test]
async fn outcomes_show_as_text_and_an_override_takes_the_right_to_it() {
    let (server, scanner, app) = scene(json!({"enforcement-level": "mandatory", "overridable": true})).await;
    let run = server.plan(&app.run(json!({})).await).await;
    let outcome = json!({
        "outcome-id": "S3-1", "description": HOSTILE, "body": format!("**Close it** {HOSTILE}"), "url": "javascript:pwned()",
        "tags": {"Severity": [{"label": "High", "level": "error"}]},
    });
    let scan = scanner.next(&server, "post_plan").await;
    assert_eq!(scan.report("failed", HOSTILE, &[outcome]).await.status, 200);
    let (run, browser) = (run.is("post_plan_awaiting_decision").await, server.admin_session().await);
    let page = browser.page(&run.page()).await.text;
    assert_has(&page, "S3-1");
    for text in ["<img id=pwned", "javascript:pwned"] {
        assert_lacks(&page, text);
    }

    let stage = server.list(&format!("/runs/{}/task-stages", run.id)).await.remove(0);
    let path = format!("/task-stages/{}/actions/override", text_of(&stage["id"]));
    let (writer, _) = server.member_of("writer", &app, json!({"access": "write"})).await;
    assert_eq!(writer.call("POST", &path, json!({"comment": "Mine"})).await.status, 403);
    assert_eq!(run.act("apply").await.status, 409);
    assert_eq!(
        server.call("POST", &path, json!({"comment": "It is public"})).await.attribute("overridden-by"),
        "admin"
    );
    server.apply(&run).await.is("applied").await;
}

#[tokio::test]
async fn a_workspace_cannot_soften_a_global_task() {
    let (server, scanner, app) = scene(json!({"enforcement-level": "advisory", "overridable": true})).await;
    let task = server.list("/organizations/acme/tasks").await.remove(0);
    let global =
        json!({"global-configuration": {"enabled": true, "stages": ["post_plan"], "enforcement-level": "mandatory"}});
    server.send("PATCH", &format!("/tasks/{}", text_of(&task["id"])), global).await.json();
    for workspace in [app, server.project("other", ECHO, json!({})).await] {
        let run = server.plan(&workspace.run(json!({})).await).await;
        scanner.next(&server, "post_plan").await.fail().await;
        run.failure("run-task-failed").await;
    }
}

#[tokio::test]
async fn the_client_finds_a_task_by_its_name_in_any_letter_case() {
    let (server, _scanner, _app) = scene(json!({"enforcement-level": "advisory"})).await;
    server.furrow(&["task", "detach", "acme/app", "SCANNER"], "").await.exits(0, "");
    server.furrow(&["task", "delete", "acme", " Scanner "], "").await.exits(0, "");
    server.furrow(&["task", "delete", "acme", "scanner"], "").await.exits(1, "no run task");
}
