//! What the server shows of other hosts, and which it may ask. Every listener is the test's own, on loopback.

use crate::support::*;

#[tokio::test]
async fn the_body_of_a_refusal_from_a_private_address_is_not_shown() {
    let server = TestApp::start().await;
    let refuse = async || (axum::http::StatusCode::FORBIDDEN, r#"{"message": "inside-words"}"#);
    let url = format!("http://{}", host_routes(axum::Router::new().fallback(refuse)).await);
    for provider in ["gitea", "git"] {
        let settings = json!({"service-provider": provider, "http-url": url, "oauth-token-string": "any", "allowed-repositories": ["a/b"]});
        let reply = server.try_connect(settings).await;
        reply.refused(422, "403");
        assert_lacks(&reply.text, "inside-words");
    }
    let settings = json!({"name": "app", "vcs-repo": {"identifier": format!("{url}/a/b.git")}});
    let id = server.create(&format!("/organizations/{ORG}/workspaces"), settings).await;
    let workspace = Workspace { client: Client::clone(&server), id };
    workspace.refresh().await;
    server.run_tasks().await;
    let problem = workspace.repository_has("/problems/polling").await;
    assert_has(&problem, "403");
    assert_lacks(&problem, "inside-words");
}

#[tokio::test]
async fn a_repository_survey_reads_only_what_a_run_could() {
    let server = TestApp::with(&["--outbound-deny=loopback"]).await;
    let (repo, (keeper, _)) =
        (server.repo("app", &[("main.tf", "")]), server.member("keeper", &["manage-workspaces"]).await);
    let survey = async |client: &Client, address: &str| {
        client
            .send(
                "POST",
                &format!("/organizations/{ORG}/repository-surveys"),
                json!({"vcs-repo": {"identifier": address}}),
            )
            .await
    };
    survey(&keeper, &GitHost::start(server.path("hosted")).repo("app", &[("main.tf", "")]).url)
        .await
        .refused(422, "outbound-deny");
    survey(&keeper, repo.path.to_str().unwrap()).await.refused(403, "own disk");
    assert_eq!(survey(&server, repo.path.to_str().unwrap()).await.data()["attributes"]["folders"], json!([""]));
}
