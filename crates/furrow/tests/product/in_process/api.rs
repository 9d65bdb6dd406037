//! What all routes of the API share: tokens, paging, search and refusals.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_token_works_from_its_creation_to_its_revocation() {
    let server = TestApp::start().await;
    let tokens =
        format!("/users/{}/authentication-tokens", server.get("/account/details").await["id"].as_str().unwrap());
    let created = server.send("POST", &tokens, json!({"description": "CI"})).await.data();
    let secret = created["attributes"]["token"].as_str().unwrap();
    let client = Client::new(&server.url, secret);
    assert_lacks(&client.get(&tokens).await.to_string(), secret);
    client
        .call("DELETE", &format!("/authentication-tokens/{}", created["id"].as_str().unwrap()), Value::Null)
        .await
        .json();
    client.call("GET", "/organizations", Value::Null).await.refused(401, "missing, wrong or expired");
    server.send("POST", &tokens, json!({"expired-at": "2001-01-01T00:00:00Z"})).await.refused(422, "in the past");
}

#[tokio::test]
async fn lists_are_paged_and_searched() {
    let server = TestApp::start().await;
    let path = format!("/organizations/{ORG}/workspaces");
    for name in ["e", "Ab", "c", "B", "d_1"] {
        server.create(&path, json!({"name": name})).await;
    }
    let names = |page: &Value| {
        page["data"].as_array().unwrap().iter().map(|one| one["attributes"]["name"].clone()).collect::<Vec<_>>()
    };
    let page = server.call("GET", &format!("{path}?page[size]=2&page[number]=2"), Value::Null).await.json();
    assert_eq!(names(&page), ["c", "d_1"]);
    let wanted =
        json!({"current-page": 2, "page-size": 2, "prev-page": 1, "next-page": 3, "total-pages": 3, "total-count": 5});
    assert_eq!(page["meta"]["pagination"], wanted);
    for (search, found) in [("b", vec!["Ab", "B"]), ("_", vec!["d_1"]), ("%25", vec![])] {
        assert_eq!(
            names(&server.call("GET", &format!("{path}?search[name]={search}"), Value::Null).await.json()),
            found
        );
    }
    assert_eq!(server.get("/organizations/ACME/workspaces/aB").await["attributes"]["name"], "Ab");
}

#[tokio::test]
async fn bad_settings_are_refused_and_harmless_ones_pass() {
    let server = TestApp::start().await;
    let path = format!("/organizations/{ORG}/workspaces");
    server.create(&path, json!({"name": "app", "vcs-repo": {}, "of-the-future": 1, "engine": " Terraform"})).await;
    for (attributes, field, words) in [
        (json!({"name": "APP"}), "name", "already been taken"),
        (json!({"name": "a/b"}), "name", "letters, digits"),
        (json!({"name": "a", "engine": "pulumi"}), "engine", "tofu, terraform"),
        (json!({"name": "a", "working-directory": "a/../../b"}), "working-directory", "outside the repository"),
        (json!({"name": "a", "auto-apply": "yes"}), "auto-apply", "expected a boolean"),
        (
            json!({"name": "a", "vcs-repo": {"identifier": "https://me:hush@git.example/a"}}),
            "vcs-repo/identifier",
            "Remove it",
        ),
        (json!({"name": "a", "auto-destroy-at": "tomorrow"}), "auto-destroy-at", "Give a time"),
        (json!({"name": "a", "hyok-enabled": true}), "hyok-enabled", "does not support"),
    ] {
        let reply = server.send("POST", &path, attributes).await;
        assert_eq!(reply.refused(422, words), format!("/data/attributes/{field}"));
        assert_eq!(reply.headers["content-type"], "application/vnd.api+json");
        assert_lacks(&reply.text, "hush");
    }
    Reply::to(server.request("POST", &format!("/api/v2{path}")).body("{")).await.refused(400, "Invalid JSON");
    server.call("GET", "/runs/nonsense", Value::Null).await.refused(404, "no such run");
    assert_eq!(server.list(&path).await.len(), 1);
}

#[tokio::test]
async fn a_body_over_its_limit_is_refused_before_it_is_sent() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let state_url =
        server.send("POST", &workspace.path("/state-versions"), json!({})).await.attribute("hosted-state-upload-url");
    let code_url =
        server.send("POST", &workspace.path("/configuration-versions"), json!({})).await.attribute("upload-url");
    let path = |url: &str| url.trim_start_matches(&server.url).to_owned();
    for (path, bytes, limit) in [
        (path(&code_url), (1 << 30) + 1, "1024 MB"),
        (path(&state_url), (512 << 20) + 1, "512 MB"),
        (format!("/state/{ORG}/app"), (512 << 20) + 1, "512 MB"),
    ] {
        let mut connection = tokio::net::TcpStream::connect(server.host()).await.unwrap();
        let head =
            format!("PUT {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {bytes}");
        connection.write_all(format!("{head}\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        connection.read_to_string(&mut answer).await.unwrap();
        assert_has(&answer, "HTTP/1.1 413");
        assert_has(&answer, limit);
    }
}

#[tokio::test]
async fn without_a_token_only_a_direct_request_from_loopback_gets_the_metrics() {
    let server = TestApp::start().await;
    assert_has(&server.page("/metrics").await.text, "furrow_jobs_queued");
    for (header, value) in [("x-forwarded-for", "192.0.2.7"), ("host", "furrow.example")] {
        server.with_header(header, value).page("/metrics").await.refused(403, "FURROW_METRICS_TOKEN");
    }
}
