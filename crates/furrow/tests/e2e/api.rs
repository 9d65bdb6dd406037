use crate::support::*;

#[tokio::test]
async fn a_token_works_from_its_creation_to_its_revocation() {
    let server = Server::start().await;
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
    let server = Server::start().await;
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
    let server = Server::start().await;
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
        (json!({"name": "a", "project-remote-state": true}), "project-remote-state", "does not support"),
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
