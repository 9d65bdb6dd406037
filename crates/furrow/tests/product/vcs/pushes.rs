//! Which commit a run checks out when branches and tags move.

use super::code;
use crate::support::*;

#[tokio::test]
async fn a_run_never_takes_a_superseded_commit_or_a_tag_named_like_its_branch() {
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

    // When the workspace moves to a copy of the repository, it runs the commits that it has missed.
    repo.git(&["clone", "--quiet", ".", "../renamed"]);
    let renamed = Repo { path: server.path("git/renamed"), url: server.path("git/renamed").display().to_string() };
    let missed = renamed.commit(&[("notes.txt", "")]);
    app.update(json!({"vcs-repo": {"identifier": renamed.url}})).await;
    app.run_of(&missed).await.reaching("planned_and_finished").await;
    app.update(json!({"vcs-repo": {"identifier": repo.url}})).await;
    // The first poll of a repository finds no moved ref, and so leaves no delivery.
    app.repository_has("/polled-at").await;

    repo.git(&["tag", "main", &repo.commit_on("unreviewed", &[("main.tf", &code("four"))])]);
    app.refresh().await;
    app.skipped("is both a branch and a tag").await;
    assert_has(&app.run(json!({})).await.failure("ref-not-found").await, "refs/heads/main");

    // A new workspace's first run takes a tag that existed before.
    repo.git(&["tag", "v1", "HEAD~"]);
    let settings = json!({"queue-all-runs": true, "auto-apply": true, "vcs-repo": {"tags-regex": "^v"}});
    let released = server.workspace("released", &repo, settings).await;
    released.run_of(&repo.git(&["rev-parse", "v1"])).await.reaching("applied").await;
}
