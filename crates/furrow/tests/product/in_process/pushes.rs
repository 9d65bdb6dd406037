//! Which pushes start runs. The repositories have no connection, so pushes are found by polling.

use crate::support::*;

/// Returns code that differs for each `text`. No engine reads it.
fn code(text: &str) -> String {
    format!("# {text}\n")
}

#[tokio::test]
async fn a_push_starts_runs_where_it_matters_and_supersedes_older_plans() {
    let server = TestApp::start().await;
    let files = [("a/main.tf", &*code("a")), ("a/moving.tf", ""), ("b/main.tf", &code("b")), ("data/x.yaml", "")];
    let repo = GitHost::start(server.path("git")).repo("infra", &files);
    let a = json!({"working-directory": "a", "trigger-prefixes": ["/data"], "observed-paths-enabled": false});
    let a = server.workspace("a", &repo, a).await;
    let b = json!({"working-directory": "b", "auto-apply": true, "observed-paths-enabled": false});
    let b = server.workspace("b", &repo, b).await;
    let by_hand = server.plan(&a.run(json!({})).await).await;
    server.poll_repositories().await;
    a.repository_has("/polled-at").await;

    let commit = repo.commit(&[("b/main.tf", &code("early"))]);
    server.poll_repositories().await;
    b.skipped("It has had no run yet").await;
    a.skipped("(b/main.tf) is outside").await;
    server.plan_and_apply(&b.run(json!({})).await).await;
    assert_eq!((by_hand.status().await.as_str(), b.runs_of(&commit).await.len()), ("planned", 1));

    repo.git(&["mv", "a/moving.tf", "b/moving.tf"]);
    let renamed = repo.commit(&[]);
    server.poll_repositories().await;
    let waiting = server.plan(&a.run_of(&renamed).await).await.is("planned").await;
    assert_eq!(waiting.attributes().await["cause"], "a/moving.tf has changed.");
    assert_eq!(server.plan_no_changes(&b.run_of(&renamed).await).await.attributes().await["source"], "vcs");
    assert_eq!(by_hand.attributes().await["error"]["code"], "superseded");
    by_hand.act("apply").await.refused(409, "discarded");

    // No file differs, but the planned commit is gone.
    repo.git(&["commit", "--quiet", "--amend", "--message=Reworded"]);
    server.poll_repositories().await;
    let waiting_again = server.plan(&a.run_of(&repo.head()).await).await.is("planned").await;
    assert_eq!(waiting.status().await, "discarded");
    waiting_again.act("apply").await.json();
    server.apply(&waiting_again).await;

    let data = repo.commit(&[("data/x.yaml", "new")]);
    server.poll_repositories().await;
    server.plan_no_changes(&a.run_of(&data).await).await;
    let delivery = b.skipped("(data/x.yaml) is outside").await;
    server
        .send("PATCH", &b.path(""), json!({"trigger-patterns": ["data/["]}))
        .await
        .refused(422, "data/[ cannot be read");
    b.update(json!({"trigger-patterns": ["/data/*.yaml"]})).await;
    server.post(&format!("/deliveries/{delivery}/actions/replay")).await.json();
    server.run_tasks().await;
    server.plan_no_changes(&b.run_of(&data).await).await;
    a.skipped("has its run already").await;

    let (reader, _) = server.member_of("reader", &a, json!({"access": "read"})).await;
    let seen = reader.get(&format!("{}/deliveries", a.repository().await)).await.to_string();
    assert!(seen.contains(&a.id) && !seen.contains(&b.id), "{seen}");

    b.update(json!({"vcs-repo": {"tags-regex": "^v[0-9]"}})).await;
    let released = repo.commit(&[("b/main.tf", &code("released"))]);
    repo.git(&["tag", "nightly"]);
    server.poll_repositories().await;
    b.skipped("no new one matches").await;
    repo.commit(&[("b/main.tf", &code("unreleased"))]);
    repo.git(&["tag", "--annotate", "--message=Release", "v1", &released]);
    server.poll_repositories().await;
    let applied = server.plan_and_apply(&b.run_of(&released).await).await;
    assert_eq!(applied.attributes().await["commit-sha"], released);

    assert_eq!(server.plan_no_changes(&b.run(json!({})).await).await.attributes().await["commit-sha"], released);
}

#[tokio::test]
async fn a_push_follows_the_settings_that_were_saved_while_it_was_fetched() {
    let server = TestApp::start().await;
    let host = GitHost::start(server.path("git"));
    let repo = host.repo("infra", &[("app/main.tf", &code("one"))]);
    let settings = json!({"working-directory": "app", "auto-apply": true, "observed-paths-enabled": false});
    let app = server.workspace("app", &repo, settings).await;
    server.plan_and_apply(&app.run(json!({})).await).await;
    server.poll_repositories().await;
    app.repository_has("/polled-at").await;

    let data = host.during_a_fetch(async {
        app.update(json!({"trigger-prefixes": ["/data"]})).await;
        repo.commit(&[("data/x.yaml", "")])
    });
    let (data, ()) = tokio::join!(data, server.poll_repositories());
    server.plan_no_changes(&app.run_of(&data).await).await;

    let released = host.during_a_fetch(async {
        app.update(json!({"vcs-repo": {"tags-regex": "^v"}})).await;
        let commit = repo.commit(&[("app/main.tf", &code("two"))]);
        repo.git(&["tag", "v1"]);
        commit
    });
    let (released, ()) = tokio::join!(released, server.poll_repositories());
    let run = server.plan_and_apply(&app.run_of(&released).await).await;
    assert_eq!(run.attributes().await["cause"], "The tag v1 is new to it.");
}

#[tokio::test]
async fn a_run_by_hand_handles_a_commit_only_once_it_has_applied() {
    let server = TestApp::start().await;
    let repo = server.repo("infra", &[("main.tf", &code("one"))]);
    let app = server.workspace("app", &repo, json!({"auto-apply": true})).await;
    let poll = async || {
        app.refresh().await;
        server.run_tasks().await;
    };
    server.plan_and_apply(&app.run(json!({})).await).await;
    poll().await;

    let commit = repo.commit(&[("main.tf", &code("two"))]);
    let by_hand = server.plan(&app.run(json!({"auto-apply": false})).await).await.is("planned").await;
    poll().await;
    by_hand.act("discard").await.json();
    server.run_tasks().await;
    assert_eq!(app.runs_of(&commit).await.len(), 1, "neither the poll nor the discard starts a run");

    poll().await;
    let second = server.plan(&app.nth_run_of(&commit, 2).await).await.is("planned").await;
    assert_has(&second.attributes().await["held-back"].to_string(), "started by hand was discarded");
    second.act("discard").await.json();
    poll().await;
    assert_eq!(app.runs_of(&commit).await.len(), 2, "a person has declined the push itself");

    let commit = repo.commit(&[("main.tf", &code("three"))]);
    server.plan_and_apply(&app.run(json!({})).await).await;
    poll().await;
    assert_eq!(app.runs_of(&commit).await.len(), 1);
}
