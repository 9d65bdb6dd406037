//! Rotating the master key while servers run.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

async fn master_key(server: &Server, words: &[&str]) -> Ran {
    let folder = server.path("data");
    server.furrow(&[&["master-key"], words, &["--data-dir", folder.to_str().unwrap()]].concat(), "").await
}

/// Waits until this data key is in use, a few seconds after a rotation. Signed tokens have its number in their header.
async fn until_generation(run: &Run, generation: &str) {
    use base64::prelude::*;

    until("the new key", async || {
        let url = run.step("plan").await["log-read-url"].take();
        let header = url.as_str()?.rsplit('/').next()?.split('.').next()?.to_owned();
        (serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(header).ok()?).ok()?["kid"] == generation)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_key_changes_in_the_middle_of_an_apply_and_the_old_one_stops_working() {
    let mut server = Server::start().await;
    let code = format!("{ECHO}{}", server.gated_code("rotation"));
    let workspace = server.project("app", &code, json!({})).await;
    workspace.variable(json!({"key": "text", "value": "kept"})).await;
    let run = workspace.apply_until("rotation").await;
    fs::copy(server.path("data/master.key"), server.path("old.key")).unwrap();

    master_key(&server, &["rotate"]).await.exits(0, "holds a new master key");
    until_generation(&run, "2").await;
    server.open("rotation");
    let run = run.reaching("applied").await;
    workspace.run(json!({})).await.reaching("planned_and_finished").await;

    server.process.stop(Signal::INT).await;
    let with_old = server.launch.clone().env("FURROW_MASTER_KEY_FILE", server.path("old.key"));
    assert_has(&with_old.refusal("serve").await, "or it has been retired");
    master_key(&server, &["rotate"]).await.exits(0, "holds a new master key");
    server.resume().await;
    assert_eq!(workspace.outputs().await["text"], "kept");
    assert_has(&run.log("apply").await, "Apply complete");
    assert_eq!(server.list("/admin/audit-entries?filter[action]=master-key").await.len(), 4);
}

#[tokio::test]
async fn two_servers_under_different_keys_share_their_data_during_a_rotation() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let run = workspace.apply().await;
    master_key(&server, &["rotate", "--new-key-file", "data/master.key"]).await.exits(1, "the same as the current one");
    for _ in 0..2 {
        master_key(&server, &["rotate", "--new-key-file", "new.key"]).await.exits(0, "Both keys work now");
    }
    master_key(&server, &["rotate", "--new-key-file", "third.key"]).await.exits(1, "not finished");

    let (_process, url) = server.twin().env("FURROW_MASTER_KEY_FILE", server.path("new.key")).serve().await;
    let there = Client::new(&url, TOKEN).in_workspace(&workspace);
    until_generation(&run, "2").await;
    there.variable(json!({"key": "text", "value": "new"})).await;

    master_key(&server, &["retire"]).await.exits(1, "This is the old key");
    master_key(&server, &["retire", "--master-key-file", "new.key"]).await.exits(0, "now the only master key");
    master_key(&server, &["retire"]).await.exits(1, "has been retired");
    workspace.apply().await;
    assert_eq!(there.outputs().await["text"], "new");
}
