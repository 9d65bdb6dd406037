//! The whole loop against each stand-in.

use super::*;
use crate::support::*;

async fn go_round(server: &Server, dialect: Dialect) {
    let name = format!("{dialect:?}");
    let host = StandIn::start(dialect, server.path(&name)).await;
    let infra = host.repo("infra", &[("main.tf", &code("one")), ("idle/main.tf", "")]);
    for name in ["a", "b"] {
        host.repo(name, &[]);
    }

    let mut wrong = host.settings.clone();
    wrong[if dialect == Dialect::GithubApp { "github-app-id" } else { "oauth-token-string" }] = "expired".into();
    let refusal = server.try_connect(wrong).await;
    refusal.refused(
        422,
        if dialect == Dialect::Azure { "credentials: it answered with a sign-in page" } else { "credentials: 401" },
    );
    assert_lacks(&refusal.text, "Bearer e");
    let token = server.connect(host.settings.clone()).await;
    let listed = server.list(&format!("/oauth-tokens/{token}/repositories")).await;
    assert_eq!(listed.len(), 3);
    let identifier = listed[2]["id"].as_str().unwrap();
    server
        .try_follow(&name, &token, &identifier.replace("infra", "absent"), json!({}))
        .await
        .refused(422, "The host has no repository");

    let workspace = server.follow(&name, &token, identifier, json!({"queue-all-runs": true})).await;
    let first = workspace.run_of(&infra.head()).await.reaching("planned").await;
    let second = server.follow(&format!("{name}-idle"), &token, &infra.url, json!({"working-directory": "idle"})).await;
    workspace.repository_has("/webhook-url").await;
    host.shows(&infra.head(), APPLY, "pending").await;

    let (number, head) = host.propose(&infra, "topic", &[("main.tf", &code("hush-value"))]);
    host.tell_of_pull(number).await;
    assert_lacks(&host.says(number, "+ create terraform_data.echo").await, "hush");
    host.shows(&head, PLAN, "success").await;
    host.write(number, "ann", "Looks good");
    host.comment(number, "ann", "Furrow plan\r\n").await;
    workspace.nth_run_of(&head, 2).await.reaching("planned_and_finished").await;
    host.says(number, "One plan was started").await;

    let (number, head) = host.propose(&infra, "fork", &[("main.tf", "broken")]);
    host.tell_of_pull(number).await;
    host.says(number, "This comes from a fork").await;
    assert!(workspace.runs_of(&head).await.is_empty());
    server.call("POST", &workspace.fork_waiting(&head).await, json!({"commit-sha": head})).await.json();
    host.shows(&head, PLAN, "failure").await;

    let commit = infra.commit(&[("main.tf", &code("two"))]);
    assert_eq!(host.tell_of_push("same", false).await, 403);
    let mut answers = <[_; 2]>::from(tokio::join!(host.tell_of_push("same", true), host.tell_of_push("same", true)));
    answers.sort();
    assert_eq!(answers, [200, 202]);
    assert_eq!(host.tell_of_push("other", true).await, 202);
    workspace.run_of(&commit).await.reaching("planned").await.act("apply").await.json();
    host.shows(&commit, APPLY, "success").await;
    assert_eq!((first.status().await.as_str(), workspace.runs_of(&commit).await.len()), ("discarded", 1));

    assert_eq!(host.world().hooks.len(), if dialect == Dialect::Azure { 4 } else { 1 });
    assert_eq!(server.get(&workspace.repository().await).await["attributes"]["problems"], json!({}));
    server.call("DELETE", &format!("/oauth-tokens/{token}"), Value::Null).await.refused(409, &name);
    for workspace in [workspace, second] {
        server.call("DELETE", &workspace.path(""), Value::Null).await.json();
    }
    until("the webhook to go", async || host.world().hooks.is_empty().then_some(())).await;
    let issued = host.world().calls.iter().filter(|call| call.0.ends_with("/access_tokens")).count();
    assert_eq!(
        issued,
        if dialect == Dialect::GithubApp { 2 } else { 0 },
        "one for the list, and one for the repository"
    );
}

#[tokio::test]
async fn pushes_and_pull_requests_drive_runs_on_every_host() {
    let server = Server::start().await;
    let all = [
        Dialect::Github,
        Dialect::GithubApp,
        Dialect::Gitlab,
        Dialect::BitbucketCloud,
        Dialect::BitbucketServer,
        Dialect::Azure,
    ];
    futures::future::join_all(all.map(|dialect| go_round(&server, dialect))).await;
    assert_lacks(&format!("{}{:?}", server.process.output(), server.audit("").await), "hush");

    let mut untrusted = StandIn::start(Dialect::Gitlab, server.path("untrusted")).await.settings;
    untrusted["ca-certificates"] = Value::Null;
    server.try_connect(untrusted).await.refused(422, "certificate");
}
