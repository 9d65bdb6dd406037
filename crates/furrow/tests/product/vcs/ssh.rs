//! Plain git over SSH, against a real sshd, and over HTTPS.

use super::*;
use crate::support::*;

#[tokio::test]
async fn ssh_uses_managed_keys_and_pinned_host_keys() {
    let server = Server::start().await;
    let sshd = Sshd::start(server.path("sshd"), &server.path("git")).await;
    let lib = server.repo("lib", &[("main.tf", &code("from lib"))]);
    let source = format!("git::{}/srv/lib", sshd.url);
    let infra = server.repo(
        "infra",
        &[("main.tf", &calling("./vendor")), ("more.tf", &format!("module \"m\" {{ source = {source:?} }}"))],
    );
    // As after a squash merge, the submodule's commit is on no branch.
    let pinned = lib.commit_on("merged", &[]);
    lib.git(&["update-ref", "refs/pull/1/head", &pinned]);
    lib.git(&["branch", "-D", "merged"]);
    infra.add_submodule("vendor", "../lib", &pinned);
    let (keys, hosts) = (format!("/organizations/{ORG}/ssh-keys"), format!("/organizations/{ORG}/ssh-host-keys"));
    let made = server.send("POST", &keys, json!({"name": "made"})).await;
    assert_lacks(&made.text, "PRIVATE");
    server
        .send("POST", &keys, json!({"name": "public", "value": made.attribute("public-key")}))
        .await
        .refused(422, "whole private key");
    server
        .try_follow("app", "", &format!("{}/srv/infra", sshd.url), json!({}))
        .await
        .refused(422, "needs a connection");

    let settings = json!({
        "service-provider": "git", "http-url": format!("{}/srv", sshd.url), "ssh-key-id": made.id(), "allowed-repositories": ["infra", "l*"],
    });
    server.try_connect(settings.clone()).await.refused(422, "Permission denied");
    sshd.authorize(&made.attribute("public-key"));
    let token = server.connect(settings).await;
    let pinned = server.list(&hosts).await;
    assert!(
        pinned.len() == 1 && sshd.known_host.contains(pinned[0]["attributes"]["key"].as_str().unwrap()),
        "{pinned:?}"
    );
    server.call("DELETE", &format!("/ssh-keys/{}", made.id()), Value::Null).await.refused(409, "uses the key");

    let workspace = server.follow("app", &token, "infra", json!({"auto-apply": true})).await;
    let refused = workspace.run(json!({})).await;
    assert_has(&refused.failure("checkout-failed").await, "does not let runs fetch lib");
    assert_has(&refused.log("plan").await, "does not let runs fetch lib");
    server.furrow(&["run", "allow-fetch", &refused.id, "lib"], "").await.exits(0, "");
    workspace.run(json!({})).await.reaching("applied").await;
    assert_eq!(workspace.outputs().await["text"], "from lib");
    let commit = infra.commit(&[("notes.txt", "")]);
    workspace.refresh().await;
    workspace.run_of(&commit).await.reaching("planned_and_finished").await;

    // A host key of another type must not be accepted as the host's first key either.
    let (host, _) = sshd.known_host.split_once(' ').unwrap();
    server
        .send("POST", &hosts, json!({"known-hosts": format!("{host} {}", made.attribute("public-key"))}))
        .await
        .json();
    assert_has(
        &workspace.run(json!({})).await.failure("repository-unreachable").await,
        "other than the one that is pinned",
    );
    server.send("POST", &hosts, json!({"known-hosts": sshd.known_host.replace('\n', "\r\n")})).await.json();

    // A workspace's own key needs no connection.
    let own =
        server.ssh_key("own", &format!("  {}", new_key(&server.path("key")).replace('\n', "\r\n").trim_end())).await;
    sshd.authorize(&std::fs::read_to_string(server.path("key.pub")).unwrap());
    let caller = server.project("caller", &calling(&format!("git::{}/v3/acme/project/lib", sshd.url)), json!({})).await;
    let (keeper, _) = server.member_of("keeper", &caller, json!({"access": "admin"})).await;
    keeper
        .send("PATCH", &caller.path("/relationships/ssh-key"), json!({"id": made.id()}))
        .await
        .refused(403, "version control");
    keeper.send("PATCH", &caller.path("/relationships/ssh-key"), json!({"id": own})).await.json();
    caller.apply().await;
    assert_eq!(caller.outputs().await["text"], "from lib");
}

#[tokio::test]
async fn plain_https_and_a_remote_executor_behind_tls_and_a_closed_guard() {
    let server = Server::with_tls().await;
    let host = StandIn::start(Dialect::Gitlab, server.path("host")).await;
    let lib = host.repo("lib", &[("main.tf", &code("from lib"))]);
    host.repo("infra", &[("main.tf", &calling(&format!("git::{}?ref={}", lib.url, lib.head())))]);
    let mut settings = host.settings.clone();
    settings["service-provider"] = "git".into();
    server.try_connect(settings.clone()).await.refused(422, "Name at least one");
    settings["allowed-repositories"] = json!(["acme/infra.git", "acme/lib"]);
    server.try_connect(settings.clone()).await.refused(422, "refused those that it was given");
    settings["username"] = "oauth2".into();
    settings["fetchable-repositories"] = json!(["acme/lib"]);
    let (token, pool) = (server.connect(settings).await, server.pool("far").await);

    let (address, authority) = (server.url.replace("http:", "https:"), server.path("data/tls/cert.pem"));
    let env = [
        ("FURROW_ADDRESS", &*address),
        ("FURROW_CA_FILE", authority.to_str().unwrap()),
        ("FURROW_OUTBOUND_DENY", "all"),
    ];
    let _executor = server.executor(&pool, "far", &env).await;
    let workspace = server.follow("app", &token, "acme/infra.git", pool.setting()).await;
    workspace.apply().await;
    assert_eq!(workspace.outputs().await["text"], "from lib");
}
