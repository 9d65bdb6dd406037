//! `furrow backup` and `furrow restore`.

use std::fs;

use crate::support::*;

async fn furrow(server: &Server, line: &str, env: &[(&str, &str)]) -> Ran {
    server.furrow_with(env, &Vec::from_iter(line.split(' ')), "").await
}

#[tokio::test]
async fn a_backup_of_a_serving_laptop_moves_to_outside_postgres_and_s3_and_back() {
    let (old, outside) = tokio::join!(Server::start(), Outside::start());
    let app = old.project("app", ECHO, json!({})).await;
    app.variable(json!({"key": "text", "value": "tab\t \\N \"é\"\nline"})).await;
    let applied = app.apply().await;
    let large = old.project("large", "", json!({})).await;
    large.upload(&state("a", 1, "small"), false).await.json();
    let big = state("a", 2, "small")
        .replace("\"resources\"", &format!("\"padding\":\"{}\",\"resources\"", "x".repeat(11 << 20)));
    Reply::to(old.anonymous("POST", "/state/acme/large").basic_auth("any", Some(TOKEN)).body(big.clone())).await.json();
    let waiting = old.project("waiting", ECHO, json!({})).await.plan().await;
    let busy = old.project("busy", &old.gated_code("go"), json!({})).await.apply_until("go").await;
    let (member, _) = old.member_of("member", &app, json!({"access": "read"})).await;

    old.sql("CREATE TABLE notes (id serial); INSERT INTO notes DEFAULT VALUES").await.exits(0, "");
    furrow(&old, "backup plain.zst --data-dir data", &[]).await.exits(0, "does NOT hold the master key");
    furrow(&old, "backup plain.zst --data-dir data", &[]).await.exits(1, "plain.zst exists");
    furrow(&old, "backup other.zst --data-dir absent", &[]).await.exits(1, "holds no database");
    let entries = old.audit("").await;
    old.open("go");
    let whole = fs::read(old.path("plain.zst")).unwrap();
    fs::write(old.path("short.zst"), &whole[..whole.len() - 3]).unwrap();
    furrow(&old, "restore --check plain.zst", &[]).await.exits(0, "It is whole");
    furrow(&old, "restore --check short.zst", &[]).await.exits(1, "cut short");
    furrow(&old, "restore plain.zst --data-dir data", &[]).await.exits(1, "Another Furrow server");

    // After each refusal, the target can still be used for another try.
    let key = fs::read_to_string(old.path("data/master.key")).unwrap();
    let (keyed, wrong) = ([outside.env(), vec![("FURROW_MASTER_KEY", &key)]].concat(), "ab".repeat(32));
    let restore =
        async |file: &str, env: &[(&str, &str)]| furrow(&old, &format!("restore {file} --data-dir new"), env).await;
    restore("plain.zst", &outside.env()).await.exits(1, "does not hold the master key");
    restore("plain.zst", &[outside.env(), vec![("FURROW_MASTER_KEY", &wrong)]].concat()).await.exits(1, "not the one");
    restore("short.zst", &keyed).await.exits(1, "cut short");
    restore("plain.zst", &keyed).await.exits(0, "were left out: notes");
    restore("plain.zst", &keyed).await.exits(1, "holds an installation already");

    let new = Server::without_organization(&[&keyed[..], &[("FURROW_LEASE", "5s")]].concat()).await;
    let there = |run: &Run| Run { client: Client::clone(&new), id: run.id.clone() };
    assert_eq!(new.audit("").await[..entries.len()], entries);
    assert_eq!(there(&applied).log("apply").await, applied.log("apply").await);
    assert!(new.find("large").await.state().await == big);
    assert_eq!(Client::new(&new.url, &member.token).find("app").await.outputs().await, app.outputs().await);
    new.find("app").await.run(json!({})).await.reaching("planned_and_finished").await;
    // Either run may have been applied in the old installation since the backup.
    there(&waiting).act("apply").await.json();
    assert_has(&there(&waiting).failure("stale-plan").await, "came out of a backup");
    there(&busy).failure("executor-lost").await;
    assert_eq!(new.find("busy").await.attributes().await["locked"], true);

    furrow(&old, "backup keyed.zst --with-master-key --data-dir new", &keyed).await.exits(0, "HOLDS the master key");
    furrow(&old, "restore keyed.zst --data-dir again", &[]).await.exits(0, "It is restored");
    let again = Server::without_organization(&[("FURROW_DATA_DIR", old.path("again").to_str().unwrap())]).await;
    assert_eq!(again.find("app").await.state().await, app.state().await);
    assert_eq!(again.list("/admin/audit-entries?filter[action]=installation.restore").await.len(), 2);

    let mut blobs = walkdir::WalkDir::new(old.path("again/storage/blobs")).into_iter().flatten();
    fs::remove_file(
        blobs.find(|it| it.file_type().is_file() && it.metadata().unwrap().len() > 10 << 20).unwrap().path(),
    )
    .unwrap();
    furrow(&old, "backup lacking.zst --data-dir again", &[]).await.exits(1, "The backup has all the rest");
    furrow(&old, "restore --check lacking.zst", &[]).await.exits(1, "lacks 1 of its blobs");
}

#[tokio::test]
async fn after_a_restore_nothing_applies_by_itself_until_an_administrator_resumes() {
    let old = Server::with(&[("FURROW_LOCAL_SLOTS", "0"), ("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    let AutoApplyScene { server: old, pool, workspace } = AutoApplyScene::on(old).await;
    workspace.update(json!({"auto-destroy-at": "2099-01-01T00:00:00Z"})).await;
    old.furrow(&["backup", "all.zst", "--with-master-key", "--data-dir", "data"], "").await.exits(0, "");
    old.furrow(&["restore", "all.zst", "--data-dir", "new"], "").await.exits(0, "furrow resume");
    let data = old.path("new");
    let env = [("FURROW_DATA_DIR", data.to_str().unwrap()), ("FURROW_LOCAL_SLOTS", "0")];
    let server = Server::without_organization(&env).await;
    let scene = AutoApplyScene { workspace: server.in_workspace(&workspace), server, pool };
    let (server, workspace) = (&scene.server, &scene.workspace);
    let browser = server.signed_in(&server.sign_in("admin", PASSWORD).await);
    assert_has(&browser.page("/app/acme/workspaces/app").await.text, "no run applies by itself");
    assert_has(&browser.page("/admin/restore").await.text, "acme/app</a>, at <time datetime=\"2099");

    let database = furrow_tools::postgres::Postgres::url_in(&data.join("postgres")).unwrap();
    psql(&database, &["UPDATE workspaces SET auto_destroy_at = now()"]).await.exits(0, "");
    until("the destroy", async || server.list(&workspace.path("/runs")).await.pop()).await;
    scene.assert_waits("restored from a backup").await.act("discard").await.json();
    workspace.run(json!({})).await;
    let confirmed = scene.assert_waits("restored from a backup").await;
    confirmed.act("apply").await.json();
    scene.claim().await.put("outcome", json!({"result": "applied", "counts": {}}).to_string()).await;
    assert_eq!(confirmed.status().await, "applied");

    // A run that was started during the pause still needs a confirmation.
    workspace.run(json!({})).await;
    server.furrow(&["resume"], "").await.exits(0, "false");
    assert_eq!(server.list("/admin/audit-entries?filter[action]=installation.resume").await.len(), 1);
    scene.assert_waits("restored from a backup").await.act("discard").await.json();
    workspace.run(json!({})).await;
    scene.assert_applies().await;
}
