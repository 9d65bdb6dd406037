//! Clients that send too many requests, or states that are too large to show.

use crate::support::*;

/// Sends a request 150 times at once, and returns the first answer that refuses it for its rate.
async fn flood(request: impl Fn() -> reqwest::RequestBuilder) -> Option<Reply> {
    futures::future::join_all((0..150).map(|_| Reply::to(request()))).await.into_iter().find(|it| it.status == 429)
}

#[tokio::test]
async fn a_flood_is_refused_and_other_callers_are_not() {
    let mut server = TestApp::start().await;
    let (other, pool) = (server.person("other").await, server.pool("edge").await);
    let run = server.project("app", ECHO, json!({})).await.run(json!({})).await;
    let (log, job) = (run.step("plan").await["log-read-url"].take(), server.job_of(&run).await.job);
    server.restart(&["--rate-limit=1"]).await;

    let refusal = flood(|| server.request("GET", "/api/v2/account/details")).await.unwrap();
    refusal.refused(429, "which is 1 a second");
    assert_eq!(refusal.headers["retry-after"], "1");
    assert!(flood(|| server.anonymous("GET", "/login")).await.is_some());
    let made_up = || server.anonymous("GET", "/api/v2/account/details").bearer_auth(uuid::Uuid::new_v4());
    assert!(flood(made_up).await.is_some());
    for path in ["/", "/assets/icon.svg"] {
        let cookie = || format!("{}={}", furrow_web::SESSION_COOKIE, uuid::Uuid::new_v4());
        assert!(flood(|| server.anonymous("GET", path).header("cookie", cookie())).await.is_some(), "{path}");
    }
    assert!(flood(|| server.anonymous("GET", "/api/v2/logs/forged")).await.is_some());

    assert_eq!(other.client.page("/healthz").await.status, 200);
    other.client.get("/account/details").await;
    assert!(flood(|| server.anonymous("GET", "/readyz")).await.is_none());
    assert!(flood(|| server.anonymous("GET", text_of(&log)).query(&[("limit", 1)])).await.is_none());
    assert!(
        flood(|| server.anonymous("GET", "/state/-/own").basic_auth("", Some(text_of(&job["state_token"]))))
            .await
            .is_none()
    );
    assert!(flood(|| server.anonymous("PUT", "/api/executor/v1/presence").bearer_auth(&pool.token)).await.is_none());
}

#[tokio::test]
async fn a_state_with_a_million_values_is_stored_whole_and_shown_cut() {
    let server = TestApp::start().await;
    let (workspace, admin) = (server.empty_workspace(ORG, "app").await, server.admin_session().await);
    let attributes = format!(r#"{{"cells": [{}0], "id": "the-id"}}"#, "0,".repeat(1_000_000));
    let resource =
        format!(r#"{{"mode": "managed", "type": "a", "name": "b", "instances": [{{"attributes": {attributes}}}]}}"#);
    let state = format!(r#"{{"version": 4, "serial": 1, "lineage": "l", "resources": [{resource}]}}"#);
    Reply::to(server.request("POST", &format!("/state/{ORG}/app")).body(state.clone())).await.json();
    assert!(workspace.state().await == state);

    assert_has(&admin.page(&format!("/app/{ORG}/workspaces/app/resources")).await.text, "the-id");
    let page = admin.page(&format!("/app/{ORG}/workspaces/app/resource?address=a.b")).await.text;
    let listed = server.call("GET", &workspace.path("/resources"), Value::Null).await.text;
    for text in [page, listed] {
        assert!(text.len() < 6_000_000 && text.contains("too large to show"), "{} bytes", text.len());
    }
}
