//! Which pushes start runs. The repository has no connection, so they are found by polling.

use super::code;
use crate::support::*;

#[tokio::test]
async fn a_push_starts_runs_where_it_matters_and_supersedes_older_plans() {
    let server = Server::with(&[("FURROW_VCS_POLL_INTERVAL", "1s")]).await;
    let files = [("a/main.tf", &*code("a")), ("a/moving.tf", ""), ("b/main.tf", &code("b")), ("data/x.yaml", "")];
    let repo = GitHost::start(server.path("git")).repo("infra", &files);
    let a = json!({"working-directory": "a", "trigger-prefixes": ["/data"], "observed-paths-enabled": false});
    let a = server.workspace("a", &repo, a).await;
    let b = json!({"working-directory": "b", "auto-apply": true, "observed-paths-enabled": false});
    let b = server.workspace("b", &repo, b).await;
    let by_hand = a.plan().await;
    a.repository_has("/polled-at").await;

    let commit = repo.commit(&[("b/main.tf", &code("early"))]);
    b.skipped("It has had no run yet").await;
    a.skipped("(b/main.tf) is outside").await;
    b.run(json!({})).await.reaching("applied").await;
    assert_eq!((by_hand.status().await.as_str(), b.runs_of(&commit).await.len()), ("planned", 1));

    repo.git(&["mv", "a/moving.tf", "b/moving.tf"]);
    let renamed = repo.commit(&[]);
    let waiting = a.run_of(&renamed).await.reaching("planned").await;
    assert_eq!(waiting.attributes().await["cause"], "a/moving.tf has changed.");
    assert_eq!(b.run_of(&renamed).await.reaching("planned_and_finished").await.attributes().await["source"], "vcs");
    assert_eq!(by_hand.attributes().await["error"]["code"], "superseded");
    by_hand.act("apply").await.refused(409, "discarded");

    // No file differs, but the planned commit is gone.
    repo.git(&["commit", "--quiet", "--amend", "--message=Reworded"]);
    let waiting_again = a.run_of(&repo.head()).await.reaching("planned").await;
    assert_eq!(waiting.status().await, "discarded");
    waiting_again.act("apply").await.json();
    waiting_again.reaching("applied").await;

    let data = repo.commit(&[("data/x.yaml", "new")]);
    a.run_of(&data).await.reaching("planned_and_finished").await;
    let delivery = b.skipped("(data/x.yaml) is outside").await;
    server
        .send("PATCH", &b.path(""), json!({"trigger-patterns": ["data/["]}))
        .await
        .refused(422, "data/[ cannot be read");
    b.update(json!({"trigger-patterns": ["/data/*.yaml"]})).await;
    server.post(&format!("/deliveries/{delivery}/actions/replay")).await.json();
    b.run_of(&data).await.reaching("planned_and_finished").await;
    a.skipped("has its run already").await;

    let (reader, _) = server.member_of("reader", &a, json!({"access": "read"})).await;
    let seen = reader.get(&format!("{}/deliveries", a.repository().await)).await.to_string();
    assert!(seen.contains(&a.id) && !seen.contains(&b.id), "{seen}");

    b.update(json!({"vcs-repo": {"tags-regex": "^v[0-9]"}})).await;
    let released = repo.commit(&[("b/main.tf", &code("released"))]);
    repo.git(&["tag", "nightly"]);
    b.skipped("no new one matches").await;
    repo.commit(&[("b/main.tf", &code("unreleased"))]);
    repo.git(&["tag", "--annotate", "--message=Release", "v1", &released]);
    b.run_of(&released).await.reaching("applied").await;
    assert_eq!(b.outputs().await["text"], "released");
    assert_eq!(
        b.run(json!({})).await.reaching("planned_and_finished").await.attributes().await["commit-sha"],
        released
    );
}

#[tokio::test]
async fn a_push_is_judged_by_settings_that_were_saved_while_it_was_fetched() {
    let server = Server::with(&[("FURROW_VCS_POLL_INTERVAL", "1s")]).await;
    let host = GitHost::start(server.path("git"));
    let repo = host.repo("infra", &[("app/main.tf", &code("one"))]);
    let settings = json!({"working-directory": "app", "auto-apply": true, "observed-paths-enabled": false});
    let app = server.workspace("app", &repo, settings).await;
    app.run(json!({})).await.reaching("applied").await;
    app.repository_has("/polled-at").await;

    let data = host.during_a_fetch(async {
        app.update(json!({"trigger-prefixes": ["/data"]})).await;
        repo.commit(&[("data/x.yaml", "")])
    });
    app.run_of(&data.await).await.reaching("planned_and_finished").await;

    let released = host.during_a_fetch(async {
        app.update(json!({"vcs-repo": {"tags-regex": "^v"}})).await;
        let commit = repo.commit(&[("app/main.tf", &code("two"))]);
        repo.git(&["tag", "v1"]);
        commit
    });
    let run = app.run_of(&released.await).await.reaching("applied").await;
    assert_eq!(run.attributes().await["cause"], "The tag v1 is new to it.");
}

#[tokio::test]
async fn nothing_old_or_borrowed_is_run() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("main.tf", &code("one"))]);
    let app = server.workspace("app", &repo, json!({"auto-apply": true, "vcs-repo": {"branch": "main"}})).await;
    app.run(json!({})).await.reaching("applied").await;

    // A push waits behind a run by hand, which then takes a later commit.
    app.act("lock").await.json();
    let by_hand = app.run(json!({})).await;
    let older = repo.commit(&[("main.tf", &code("two"))]);
    app.refresh().await;
    let older = app.run_of(&older).await;
    repo.commit(&[("main.tf", &code("three"))]);
    app.act("unlock").await.json();
    by_hand.reaching("applied").await;
    assert_eq!((older.status().await.as_str(), &app.outputs().await["text"]), ("discarded", &json!("three")));

    // The same repository under another name is caught up with.
    repo.git(&["clone", "--quiet", ".", "../renamed"]);
    let renamed = Repo { path: server.path("git/renamed"), url: server.path("git/renamed").display().to_string() };
    let missed = renamed.commit(&[("notes.txt", "")]);
    app.update(json!({"vcs-repo": {"identifier": renamed.url}})).await;
    app.run_of(&missed).await.reaching("planned_and_finished").await;
    app.update(json!({"vcs-repo": {"identifier": repo.url}})).await;
    // The first look at a repository finds nothing moved, and so leaves no delivery.
    app.repository_has("/polled-at").await;

    repo.git(&["tag", "main", &repo.commit_on("unreviewed", &[("main.tf", &code("four"))])]);
    app.refresh().await;
    app.skipped("is both a branch and a tag").await;
    assert_has(&app.run(json!({})).await.failure("ref-not-found").await, "refs/heads/main");

    // A tag that was there before is what its first run takes.
    repo.git(&["tag", "v1", "HEAD~"]);
    let settings = json!({"queue-all-runs": true, "auto-apply": true, "vcs-repo": {"tags-regex": "^v"}});
    let released = server.workspace("released", &repo, settings).await;
    released.run_of(&repo.git(&["rev-parse", "v1"])).await.reaching("applied").await;
}
