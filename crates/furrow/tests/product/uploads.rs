//! Configuration uploads through the API, and the limits on large bodies.

use crate::support::*;

fn pack(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        tar.append(&header, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

async fn upload_url(workspace: &Workspace) -> String {
    let created = workspace.client.send("POST", &workspace.path("/configuration-versions"), json!({})).await.data();
    created["attributes"]["upload-url"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_upload_starts_one_run_and_cannot_leave_its_folder() {
    let server = Server::start().await;
    server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": "app"})).await;
    let workspace = server.find("app").await;
    let url = upload_url(&workspace).await;
    let put = async |bytes: Vec<u8>| Reply::to(server.anonymous("PUT", &url).body(bytes)).await;
    put(pack(&[("main.tf", ECHO), ("../../escaped", "")])).await.refused(422, "leads outside the upload");
    put(b"main.tf".to_vec()).await.refused(422, "not a whole .tar.gz");

    put(pack(&[("./main.tf", ECHO)])).await.json();
    put(pack(&[("./main.tf", ECHO)])).await.json();
    put(pack(&[("main.tf", "")])).await.refused(409, "has been used");
    assert_eq!(server.list(&workspace.path("/runs")).await.len(), 1);
    workspace.latest_run().await.reaching("planned").await;

    let other = server.project("other", ECHO, json!({})).await;
    let borrowed = server.list(&workspace.path("/configuration-versions")).await[0]["id"].take();
    let relationships =
        json!({"workspace": {"data": {"id": other.id}}, "configuration-version": {"data": {"id": borrowed}}});
    server
        .call("POST", "/runs", json!({"data": {"relationships": relationships}}))
        .await
        .refused(404, "in this workspace");
}

#[tokio::test]
async fn a_state_of_200_mb_is_stored_and_served_in_under_150_mb() {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let resource = json!({"mode": "managed", "type": "a", "name": "b", "instances": [{"attributes": {"text": "x".repeat(10_000)}}]});
    let large = state("ours", 1, "x").replace("[]", &format!("[{}]", vec![resource.to_string(); 21_000].join(",")));
    assert!(large.len() > 200 << 20);
    Reply::to(server.request("POST", &format!("/state/{ORG}/app")).body(large.clone())).await.json();
    assert!(workspace.state().await == large);
    assert_eq!(workspace.attributes().await["resource-count"], 21_000);

    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.pid())).unwrap();
    let kilobytes = |name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        value.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    // The program's own code is left out, since a debug build has several times as much as a release.
    let megabytes = (kilobytes("VmHWM:") - kilobytes("RssFile:")) >> 10;
    println!("The server's peak memory was {megabytes} MB, and {} MB of code", kilobytes("RssFile:") >> 10);
    assert!(megabytes < 150, "{megabytes} MB");
}
