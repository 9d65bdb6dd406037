use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode, Uri};
use rustix::process::Signal;

use super::text;
use crate::support::*;

/// Stands in for Slack, Teams and a user's own service.
#[derive(Clone, Default)]
struct Receiver {
    url: String,
    is_down: Arc<Mutex<bool>>,
    taken: Arc<Mutex<Vec<(String, HeaderMap, String)>>>,
}

impl Receiver {
    async fn start() -> Self {
        let receiver = Self::default();
        let it = receiver.clone();
        let take = async move |uri: Uri, headers: HeaderMap, body: String| match uri.path() {
            "/gone" => (StatusCode::NOT_FOUND, "inside-words"),
            _ if *it.is_down.lock().unwrap() => (StatusCode::SERVICE_UNAVAILABLE, "inside-words"),
            path => {
                it.taken.lock().unwrap().push((path.to_owned(), headers, body));
                (StatusCode::OK, "ok")
            }
        };
        Self { url: format!("http://{}", host_routes(axum::Router::new().fallback(take)).await), ..receiver }
    }

    /// Waits until `path` has had this many, and returns their bodies.
    async fn bodies(&self, path: &str, count: usize) -> Vec<Value> {
        let all = || {
            Vec::from_iter(
                self.taken
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|it| it.0 == path)
                    .map(|it| serde_json::from_str(&it.2).unwrap()),
            )
        };
        until(path, async || Some(all()).filter(|all| all.len() >= count)).await
    }
}

async fn notify(workspace: &Workspace, kind: &str, triggers: &[&str], mut more: Value) -> Reply {
    for (name, value) in [
        ("name", json!(kind)),
        ("destination-type", json!(kind)),
        ("enabled", json!(true)),
        ("triggers", json!(triggers)),
    ] {
        more[name] = value;
    }
    workspace.client.send("POST", &workspace.path("/notification-configurations"), more).await
}

#[tokio::test]
async fn webhooks_are_signed_kept_in_order_and_outlast_an_outage_and_a_restart() {
    let (mut server, receiver) =
        (Server::with(&[("FURROW_OUTBOUND_DENY", "127.0.0.9")]).await, Receiver::start().await);
    let app = server.project("app", &ECHO.replace("var.text", "timestamp()"), json!({"convergence-check": true})).await;
    let at = |path: &str| json!({"url": format!("{}{path}", receiver.url)});
    notify(&app, "slack", &[], json!({"url": "http://127.0.0.9/"})).await.refused(422, "127.0.0.9");
    notify(&app, "slack", &["run:sneezed"], at("/slack")).await.refused(422, "run:created");
    notify(&app, "email", &[], json!({})).await.refused(422, "--smtp-url");
    let of_runs = ["run:created", "run:planning", "run:needs_attention", "run:applying", "run:completed"];
    let hook =
        notify(&app, "generic", &of_runs, json!({"url": format!("{}/hush-path", receiver.url), "token": "hush-token"}))
            .await;
    assert_lacks(&hook.text, "hush-token");
    let hook = format!("/notification-configurations/{}", hook.id());
    notify(&app, "slack", &["run:needs_attention"], at("/slack")).await.json();
    notify(&app, "microsoft-teams", &["run:needs_attention"], at("/teams")).await.json();
    notify(
        &app,
        "generic",
        &["workspace:finding", "assessment:drifted", "workspace:auto_destroy_reminder"],
        at("/health"),
    )
    .await
    .json();

    *receiver.is_down.lock().unwrap() = true;
    let run = app.run(json!({"message": "<!channel> *now*"})).await.reaching("planned").await;
    let failed =
        until("a failure", async || server.get(&hook).await["attributes"]["delivery-responses"].get(0).cloned()).await;
    assert_eq!(json!([failed["code"], failed["successful"]]), json!(["503", "false"]));
    assert_has(text(&failed["body"]), "came from a private address");
    server.restart(Signal::TERM).await;
    *receiver.is_down.lock().unwrap() = false;
    run.act("apply").await.json();
    let bodies = receiver.bodies("/hush-path", 5).await;
    assert_eq!(Vec::from_iter(bodies.iter().map(|it| text(&it["notifications"][0]["trigger"]))), of_runs);
    let last = &bodies[4];
    assert_eq!(
        json!([last["payload_version"], last["run_id"], last["run_url"], last["workspace_name"]]),
        json!([1, run.id, run.page().replace("/any/", "/app/"), "app"])
    );
    assert_eq!(
        json!([last["notifications"][0]["run_status"], last["notifications"][0]["run_updated_by"]]),
        json!(["applied", "admin"])
    );
    for (_, headers, body) in receiver.taken.lock().unwrap().iter().filter(|it| it.0 == "/hush-path") {
        let signature = hex::decode(&headers["x-tfe-notification-signature"]).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA512, b"hush-token"), body.as_bytes(), &signature).unwrap();
    }
    let slack = receiver.bodies("/slack", 1).await.remove(0);
    assert_eq!(slack["blocks"][1]["text"], json!({"type": "plain_text", "emoji": false, "text": "<!channel> *now*"}));
    assert_eq!(
        receiver.bodies("/teams", 1).await[0]["attachments"][0]["content"]["actions"][0]["url"],
        run.page().replace("/any/", "/app/")
    );

    app.run(json!({"auto-apply": true, "variables": [{"key": "text", "value": "\"two\""}]}))
        .await
        .reaching("applied")
        .await;
    app.update(json!({"auto-destroy-at": chrono::Utc::now() + chrono::TimeDelta::hours(20)})).await;
    let health = receiver.bodies("/health", 2).await;
    assert_eq!(
        [&health[0]["trigger"], &health[1]["trigger"]],
        ["workspace:finding", "workspace:auto_destroy_reminder"]
    );
    assert_has(text(&health[0]["details"]["findings"][0]), "terraform_data.echo (never-converges)");

    let tested = server.post(&format!("{hook}/actions/verify")).await.data();
    assert_eq!(tested["attributes"]["delivery-responses"][0]["trigger"], "verification");
    server.send("PATCH", &hook, at("/gone")).await.json();
    server.post(&format!("{hook}/actions/verify")).await.refused(422, "404. Its body is not shown");
    assert_lacks(&server.sql("SELECT answer FROM notices").await.exits(0, "is not shown").out, "inside-words");
    assert_lacks(&json!(server.audit("").await).to_string(), "hush-");
    assert_lacks(&server.sql("SELECT n::text FROM notifications n").await.out, "hush-");
}

#[tokio::test]
async fn email_reaches_addresses_and_those_users_who_may_still_see_the_workspace() {
    let mail = MailServer::start().await;
    let server =
        Server::with(&[("FURROW_SMTP_URL", &mail.smtp_url), ("FURROW_SMTP_FROM", "Furrow <furrow@example.invalid>")])
            .await;
    let app = server.project("app", "not code", json!({})).await;
    let (ann, team) = server.member_of("ann", &app, json!({"access": "read"})).await;
    ann.send("PATCH", "/account/update", json!({"email": "ann@example.invalid"})).await.json();
    notify(&app, "email", &[], json!({"email-addresses": ["a@example.invalid\r\nBcc: b@example.invalid"]}))
        .await
        .refused(422, "not an email address");
    let id = notify(&app, "email", &["run:errored"], json!({"email-addresses": [" ops@example.invalid "]})).await.id();
    let email = format!("/notification-configurations/{id}");
    server.call("PATCH", &email, json!({"data": {"relationships": {"users": links(&[&ann.id])}}})).await.json();
    let recipients = |message: &Value| {
        Vec::from_iter(message["To"].as_array().unwrap().iter().map(|to| text(&to["Address"]).to_owned()))
    };

    let run = app.run(json!({"message": "Größe\r\nBcc: x@example.invalid"})).await;
    let message = mail.message("[acme/app] Run Errored").await;
    assert_eq!(
        (recipients(&message), &message["Bcc"]),
        (vec!["ops@example.invalid".into(), "ann@example.invalid".into()], &json!([]))
    );
    for part in ["Größe", "tofu init failed", &run.page().replace("/any/", "/app/")] {
        assert_has(text(&message["Text"]), part);
    }

    server.call("DELETE", &format!("/teams/{team}"), Value::Null).await.json();
    server.post(&format!("{email}/actions/verify")).await.json();
    assert_eq!(recipients(&mail.message("[acme/app] Verification of email").await), ["ops@example.invalid"]);
    server.send("PATCH", &email, json!({"email-addresses": ["nobody@refused.invalid"]})).await.json();
    server
        .post(&format!("{email}/actions/verify"))
        .await
        .refused(422, "550. The mail server refused the message. Check the recipients. An administrator");
}
