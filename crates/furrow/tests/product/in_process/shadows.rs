//! What a shadow cannot do.

use crate::support::*;

async fn set_status(workspace: &Workspace, status: &str) -> Reply {
    let attributes = json!({"source": "tfe", "source-url": "https://old.invalid", "source-id": "ws-1", "status": status, "followed": true});
    workspace.client.send("PUT", &workspace.path("/import"), attributes).await
}

#[tokio::test]
async fn a_shadow_only_plans_and_tells_nobody() {
    let it = Following::start(Dialect::BitbucketServer, json!({"auto-apply": true})).await;
    let Following { server, host, infra, app, .. } = &it;
    let open = server.plan(&app.run(json!({"auto-apply": false})).await).await;
    set_status(app, "shadow").await.refused(409, "has a run that has not ended");
    open.act("discard").await.json();
    set_status(app, "shadow").await.json();
    app.try_notification("slack", &["run:created", "run:completed"], json!({"url": "http://127.0.0.1:1"})).await.json();
    server.run_tasks().await;
    assert!(host.world().hooks.is_empty());

    for attributes in [json!({}), json!({"save-plan": true}), json!({"is-destroy": true}), json!({"is-test": true})] {
        app.try_run(attributes).await.refused(422, "is a shadow");
    }
    let scripts = json!({"name": "deploy", "source": "flow:\n  - type: customScripts\n    step: 100\n    commands:\n      - runtime: BASH\n        priority: 100\n        before: true\n        script: echo"});
    let scripts = server.create("/organizations/acme/workflows", scripts).await;
    app.try_run(json!({"workflow-id": scripts})).await.refused(422, "is a shadow");
    let (writer, _) = server.member_of("writer", app, json!({"access": "admin"})).await;
    let forged = json!({"state": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, state("other", 1, "")), "force": true,
        "source-id": "sv-1", "source-created-at": "2099-01-01T00:00:00Z"});
    writer.send("POST", &app.path("/state-versions"), forged).await.refused(403, "");
    let secret = app.variable(json!({"key": "token", "sensitive": true, "value-missing": true})).await;
    let secret = app.path(&format!("/vars/{secret}"));
    server.send("PATCH", &secret, json!({"value": ""})).await.refused(422, "Give its value");
    server.send("PATCH", &secret, json!({"value": "given"})).await.json();
    let scanner = Scanner::start().await;
    app.attach(
        &scanner.register(server, "scan").await,
        json!({"stages": ["pre_plan"], "enforcement-level": "mandatory"}),
    )
    .await;
    app.act("lock").await.refused(403, "is a shadow");
    app.upload(&state("other", 1, ""), true).await.refused(409, "is a shadow");
    let statuses = host.world().statuses.len();
    let runs = server.list(&app.path("/runs")).await.len();
    infra.commit(&[("app/main.tf", "# pushed")]);
    let (number, _) = host.propose(infra, "topic", &[("app/main.tf", "# proposed")]);
    host.write(number, "stranger", "furrow help");
    app.refresh().await;
    server.poll_repositories().await;
    assert_eq!(server.list(&app.path("/runs")).await.len(), runs);
    server.plan(&app.run(json!({"plan-only": true})).await).await;
    assert_eq!(host.world().statuses.len(), statuses);
    assert!(host.world().reactions.is_empty());
    server.sql("SELECT 'notices: ' || count(*) FROM notices").await.exits(0, "notices: 0");

    set_status(app, "switched").await.json();
    server.run_tasks().await;
    assert_eq!(host.world().hooks.len(), 1);
    app.try_run(json!({"plan-only": true, "commit-sha": infra.head()})).await.refused(422, "Only a shadow");
}

#[tokio::test]
async fn a_workspace_that_applies_cannot_read_a_shadow_that_nobody_follows() {
    let server = TestApp::start().await;
    let (shadow, reader) = (
        server.project("network", ECHO, json!({"global-remote-state": true})).await,
        server.project("app", ECHO, json!({})).await,
    );
    shadow.upload(&state("a", 1, "one"), false).await.json();
    set_status(&shadow, "shadow").await.json();
    server.advance(16 * MINUTE).await;
    let engine = server.job_of(&reader.run(json!({})).await).await.engine();
    let read = async || engine.call("GET", "/organizations/acme/workspaces/network", Value::Null).await;
    read().await.refused(403, "has not been checked for 15 minutes");
    set_status(&shadow, "shadow").await.json();
    read().await.json();
}
