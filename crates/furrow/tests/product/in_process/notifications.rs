//! Notifications to webhooks.

use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode, Uri};

use crate::support::*;

/// Stands in for Slack, Teams and a user's own service.
#[derive(Clone, Default)]
struct Receiver {
    url: String,
    is_down: Arc<Mutex<bool>>,
    requests: Arc<Mutex<Vec<(String, HeaderMap, String)>>>,
}

impl Receiver {
    async fn start() -> Self {
        let receiver = Self::default();
        let it = receiver.clone();
        let take = async move |uri: Uri, headers: HeaderMap, body: String| match uri.path() {
            "/gone" => (StatusCode::NOT_FOUND, "inside-words"),
            _ if *it.is_down.lock().unwrap() => (StatusCode::SERVICE_UNAVAILABLE, "inside-words"),
            path => {
                it.requests.lock().unwrap().push((path.to_owned(), headers, body));
                (StatusCode::OK, "ok")
            }
        };
        Self { url: format!("http://{}", host_routes(axum::Router::new().fallback(take)).await), ..receiver }
    }

    /// Returns the bodies that `path` has received, oldest first.
    fn bodies(&self, path: &str) -> Vec<Value> {
        let received = self.requests.lock().unwrap();
        received.iter().filter(|it| it.0 == path).map(|it| serde_json::from_str(&it.2).unwrap()).collect()
    }
}

async fn plan_update(server: &TestApp, run: &Run) {
    let plan = server.job_of(run).await;
    plan.put("intents", planned_update("terraform_data.echo").to_string()).await;
    plan.plan_changes().await;
    server.run_tasks().await;
}

/// Plays an apply after which the convergence check plans the same update again.
async fn apply_without_converging(server: &TestApp, run: &Run) {
    let apply = server.job_of(run).await;
    let report = json!({"is_complete": true, "id_changes": [], "recheck": planned_update("terraform_data.echo")});
    apply.put("aftermath", report.to_string()).await;
    apply.apply().await;
    server.run_tasks().await;
}

#[tokio::test]
async fn webhooks_are_signed_kept_in_order_and_outlast_an_outage_and_a_restart() {
    let flags = ["--outbound-deny=127.0.0.9"];
    let (mut server, receiver) = (TestApp::with(&flags).await, Receiver::start().await);
    let app = server.project("app", ECHO, json!({"convergence-check": true})).await;
    let denied = std::net::TcpListener::bind("127.0.0.9:0").unwrap();
    let denied = json!({"url": format!("http://{}/", denied.local_addr().unwrap())});
    let at = |path: &str| json!({"url": format!("{}{path}", receiver.url)});
    app.try_notification("slack", &[], denied).await.refused(422, "127.0.0.9");
    app.try_notification("slack", &["run:sneezed"], at("/slack")).await.refused(422, "run:created");
    app.try_notification("email", &[], json!({})).await.refused(422, "--smtp-url");
    let run_triggers = ["run:created", "run:planning", "run:needs_attention", "run:applying", "run:completed"];
    let hook = app
        .try_notification(
            "generic",
            &run_triggers,
            json!({"url": format!("{}/hush-path", receiver.url), "token": "hush-token"}),
        )
        .await;
    assert_lacks(&hook.text, "hush-token");
    let hook = format!("/notification-configurations/{}", hook.id());
    app.try_notification("slack", &["run:needs_attention"], at("/slack")).await.json();
    app.try_notification("microsoft-teams", &["run:needs_attention"], at("/teams")).await.json();
    app.try_notification(
        "generic",
        &["workspace:finding", "assessment:drifted", "workspace:auto_destroy_reminder"],
        at("/health"),
    )
    .await
    .json();

    *receiver.is_down.lock().unwrap() = true;
    let run = app.run(json!({"message": "<!channel> *now*"})).await;
    plan_update(&server, &run).await;
    let failed = server.get(&hook).await["attributes"]["delivery-responses"][0].take();
    assert_eq!(json!([failed["code"], failed["successful"]]), json!(["503", "false"]));
    assert_has(text_of(&failed["body"]), "came from a private address");
    server.restart(&flags).await;
    *receiver.is_down.lock().unwrap() = false;
    run.act("apply").await.json();
    server.advance(5 * MINUTE).await;
    apply_without_converging(&server, &run).await;
    let bodies = receiver.bodies("/hush-path");
    assert_eq!(Vec::from_iter(bodies.iter().map(|it| text_of(&it["notifications"][0]["trigger"]))), run_triggers);
    let last = &bodies[4];
    assert_eq!(
        json!([last["payload_version"], last["run_id"], last["run_url"], last["workspace_name"]]),
        json!([1, run.id, run.page().replace("/any/", "/app/"), "app"])
    );
    assert_eq!(
        json!([last["notifications"][0]["run_status"], last["notifications"][0]["run_updated_by"]]),
        json!(["applied", "admin"])
    );
    for (_, headers, body) in receiver.requests.lock().unwrap().iter().filter(|it| it.0 == "/hush-path") {
        let signature = hex::decode(&headers["x-tfe-notification-signature"]).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA512, b"hush-token"), body.as_bytes(), &signature).unwrap();
    }
    let slack = receiver.bodies("/slack").remove(0);
    assert_eq!(slack["blocks"][1]["text"], json!({"type": "plain_text", "emoji": false, "text": "<!channel> *now*"}));
    assert_eq!(
        receiver.bodies("/teams")[0]["attachments"][0]["content"]["actions"][0]["url"],
        run.page().replace("/any/", "/app/")
    );

    let second = app.run(json!({"auto-apply": true})).await;
    plan_update(&server, &second).await;
    apply_without_converging(&server, &second).await;
    app.update(json!({"auto-destroy-at": server.now() + 20 * HOUR})).await;
    server.tick().await;
    server.run_tasks().await;
    let health = receiver.bodies("/health");
    assert_eq!(
        [&health[0]["trigger"], &health[1]["trigger"]],
        ["workspace:finding", "workspace:auto_destroy_reminder"]
    );
    assert_has(text_of(&health[0]["details"]["findings"][0]), "terraform_data.echo (never-converges)");

    let tested = server.post(&format!("{hook}/actions/verify")).await.data();
    assert_eq!(tested["attributes"]["delivery-responses"][0]["trigger"], "verification");
    server.send("PATCH", &hook, at("/gone")).await.json();
    server.post(&format!("{hook}/actions/verify")).await.refused(422, "404. Its body is not shown");
    assert_lacks(&server.sql("SELECT answer FROM notices").await.exits(0, "is not shown").out, "inside-words");
    assert_lacks(&json!(server.audit("").await).to_string(), "hush-");
    assert_lacks(&server.sql("SELECT n::text FROM notifications n").await.out, "hush-");
}
