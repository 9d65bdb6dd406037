//! Git hosts that accept a connection and never answer.

use crate::support::*;

#[tokio::test]
async fn a_fetch_from_a_silent_host_ends_over_each_transport() {
    let server = Server::with(&[("FURROW_GIT_TIMEOUT", "1s"), ("FURROW_LEASE", "4s")]).await;
    let host = GitHost::start(server.path("git"));
    host.pause();
    let key = server.ssh_key("key", &new_key(&server.path("key"))).await;
    let fail = async |scheme: &str| {
        let repo = Repo { path: Default::default(), url: host.url.replace("git:", &format!("{scheme}:")) + "/infra" };
        let workspace = server.workspace(scheme, &repo, json!({})).await;
        let error = workspace.run(json!({})).await.failure("repository-unreachable").await;
        assert_has(&error, "timed out after 1 s without an answer");
    };
    futures::future::join_all(["git", "http", "https"].map(fail)).await;
    let caller =
        server.project("caller", &format!("module \"m\" {{ source = \"git::{}/lib\" }}", host.url), json!({})).await;
    let error = caller.run(json!({})).await.failure("repository-unreachable").await;
    assert!(error.contains("The module m cannot be fetched") && error.contains("timed out after 1 s"), "{error}");
    let url = host.url.replace("git:", "ssh:");
    let settings =
        json!({"service-provider": "git", "http-url": url, "ssh-key-id": key, "allowed-repositories": ["infra"]});
    server.try_connect(settings).await.refused(422, "timed out after 1 s without an answer");
}

#[tokio::test]
async fn repositories_on_a_silent_host_do_not_stop_the_polling_of_others() {
    let server = Server::with(&[("FURROW_VCS_POLL_INTERVAL", "1s"), ("FURROW_LOCAL_SLOTS", "0")]).await;
    let (silent, healthy) = (GitHost::start(server.path("silent")), GitHost::start(server.path("git")));
    silent.pause();
    for number in 0..6 {
        let repo = Repo { path: Default::default(), url: format!("{}/r{number}", silent.url) };
        server.workspace(&format!("w{number}"), &repo, json!({})).await;
    }
    until("four polls to hang", async || (silent.waiting_connections() >= 4).then_some(())).await;

    let repo = healthy.repo("infra", &[("main.tf", ECHO)]);
    let workspace = server.workspace("healthy", &repo, json!({"queue-all-runs": true})).await;
    workspace.repository_has("/polled-at").await;
    workspace.run_of(&repo.commit(&[("more.tf", "")])).await;
    let hung = server
        .sql(
            "SELECT count(*) FROM tasks WHERE lease IS NOT NULL AND attempts = 1 GROUP BY host ORDER BY 1 DESC LIMIT 1",
        )
        .await;
    assert_eq!(hung.out.trim(), "4");
}
