//! Hosts that fail, throttle, and lose what they are to deliver.

use rustix::process::Signal;

use super::*;
use crate::support::*;

#[tokio::test]
async fn a_hosts_outage_fails_no_run_and_loses_no_report() {
    let mut server = Server::with(&[("FURROW_LEASE", "4s")]).await;
    let mut host = StandIn::start(Dialect::Github, server.path("host")).await;
    host.settings["fetchable-repositories"] = json!(["acme/lib"]);
    let lib = host.repo("lib", &[("main.tf", &code("from lib"))]);
    let infra = host.repo("infra", &[("main.tf", &calling(&format!("git::{}", lib.url)))]);
    let token = server.connect(host.settings.clone()).await;
    host.world().lost_answers = 1;
    let workspace = server.follow("app", &token, "acme/infra", json!({"queue-all-runs": true})).await;
    workspace.run_of(&infra.head()).await.reaching("planned").await;
    workspace.repository_has("/webhook-url").await;
    assert_eq!(host.world().hooks.len(), 1);

    workspace.latest_run().await.act("discard").await.json();
    workspace.act("lock").await.json();
    let commit = infra.commit(&[("notes.txt", "")]);
    host.tell_of_push("one", true).await;
    let run = workspace.run_of(&commit).await;
    host.world().outage = Some(503);
    workspace.act("unlock").await.json();
    run.clone().reaching("planned").await.act("apply").await.json();
    let run = run.reaching("applied").await;
    assert_has(
        &server.get(&format!("/runs/{}/comments", run.id)).await.to_string(),
        "lib.git was not available, so the copy from",
    );
    workspace.run(json!({})).await.reaching("planned_and_finished").await;
    assert_has(&workspace.repository_has("/problems/statuses").await, "503");

    server.restart(Signal::KILL).await;
    host.world().outage = None;
    workspace.refresh().await;
    host.shows(&commit, APPLY, "success").await;
    // A refresh also replaces the webhook, and for a moment there is none.
    server.repository_tasks_done().await;

    // When the host asks the server to wait, the server makes no call until then.
    let (number, head) = host.propose(&infra, "topic", &[("more.tf", "resource \"terraform_data\" \"more\" {}")]);
    host.tell_of_pull(number).await;
    host.says(number, "+ create terraform_data.more").await;
    host.shows(&head, PLAN, "success").await;
    server.repository_tasks_done().await;
    let asked = {
        let mut world = host.world();
        (world.throttle, world.lost_answers) = (Some(2), 1);
        world.comments.clear();
        world.calls.len()
    };
    host.comment(number, "ann", "furrow frobnicate").await;
    host.says(number, "That is no command").await;
    let calls = Vec::from_iter(
        host.world().calls[asked..].iter().filter(|call| call.0.starts_with("/api/")).map(|call| call.1),
    );
    assert!((calls[1] - calls[0]).num_seconds() >= 2, "{calls:?}");
}

#[tokio::test]
async fn polling_serves_a_host_without_webhooks_and_a_comment_fits() {
    let server = Server::with(&[("FURROW_VCS_POLL_INTERVAL", "1s")]).await;
    let mut host = StandIn::start(Dialect::BitbucketServer, server.path("host")).await;
    let infra = host.repo("infra", &[("main.tf", &code("one"))]);
    let (_, old) = host.propose(&infra, "old", &[("main.tf", &code("old"))]);
    host.settings["webhooks"] = false.into();
    let token = server.connect(host.settings.clone()).await;
    let settings = json!({"queue-all-runs": true, "auto-apply": true, "apply-before-merge": true});
    let workspace = server.follow("app", &token, "acme/infra", settings).await;
    host.shows(&infra.head(), APPLY, "success").await;

    let many = r#"resource "terraform_data" "many" { for_each = toset([for n in range(150) : format("```\n/merge %0250d", n)]) }"#;
    let (number, head) = host.propose(&infra, "topic", &[("many.tf", many)]);
    let comment = host.says(number, "There is more than fits here").await;
    assert!(comment.len() > 30_000 && !comment.contains("\n/merge"), "{comment}");
    host.write(number, "ann", "furrow apply");
    host.says(number, "Link your account").await;

    // The saved plan is confirmed, but still waits for the workspace when the target branch moves on.
    workspace.act("lock").await.json();
    let saved = workspace.run_of(&head).await;
    saved.act("apply").await.json();
    infra.commit(&[("main.tf", &code("two"))]);
    saved.reaching("discarded").await;
    host.says(number, "This branch is behind its target").await;

    host.close(number);
    let pulls = format!("{}/pull-requests", workspace.repository().await);
    until("it to close", async || server.list(&pulls).await.is_empty().then_some(())).await;
    assert!(host.world().hooks.is_empty() && workspace.runs_of(&old).await.is_empty());
}
