//! The outbound guard, tested on loopback addresses only. A unit test checks that it refuses metadata ranges.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::Redirect;

use crate::support::*;

const CLOSED: &str = "127.0.0.1 is in a range that an administrator has closed";

#[tokio::test]
async fn nothing_that_users_name_reaches_a_closed_address() {
    let server = Server::with(&[("FURROW_OUTBOUND_DENY", "loopback"), ("FURROW_OUTBOUND_ALLOW", "127.0.0.2")]).await;
    let (closed, knocks) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (port, heard) = (closed.local_addr().unwrap().port(), knocks.clone());
    std::thread::spawn(move || closed.incoming().for_each(|_| _ = heard.fetch_add(1, Ordering::SeqCst)));
    let open = tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap();
    let redirecting = format!("http://{}", open.local_addr().unwrap());
    let redirect = async move |uri: axum::http::Uri| Redirect::temporary(&format!("http://127.0.0.1:{port}{uri}"));
    tokio::spawn(axum::serve(open, axum::Router::new().fallback(redirect)).into_future());

    let workspace = server.project("app", ECHO, json!({})).await;
    let addresses = [
        format!("http://127.0.0.1:{port}"),
        format!("git://127.0.0.1:{port}"),
        format!("http://localhost:{port}"),
        redirecting.clone(),
    ];
    for address in addresses {
        workspace.update(json!({"vcs-repo": {"identifier": format!("{address}/repo.git")}})).await;
        assert_has(
            &workspace.run(json!({})).await.failure("repository-unreachable").await,
            "that an administrator has closed",
        );
    }

    let repo = server.repo("submodule", &[("main.tf", ECHO)]);
    repo.add_submodule("a", &format!("{redirecting}/a.git"), &"1".repeat(40));
    assert_has(
        &server.workspace("submodule", &repo, json!({})).await.run(json!({})).await.failure("checkout-failed").await,
        CLOSED,
    );

    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 1\n", "1".repeat(64));
    for (name, url) in [
        ("lfs", format!("http://127.0.0.1:{port}")),
        ("lfs-by-name", format!("http://localhost:{port}")),
        ("lfs-ssh", format!("ssh://git@127.0.0.1:{port}")),
        ("lfs-redirect", redirecting.clone()),
    ] {
        let files = [
            ("main.tf", ECHO),
            ("big", &pointer),
            (".gitattributes", "big filter=lfs\n"),
            (".lfsconfig", &format!("[lfs]\nurl = {url}/lfs\n")),
        ];
        let workspace = server.workspace(name, &server.repo(name, &files), json!({})).await;
        workspace.run(json!({})).await.failure("checkout-failed").await;
        assert_eq!(knocks.load(Ordering::SeqCst), 0, "{name}");
    }

    let key = server.ssh_key("any", &new_key(&server.path("key"))).await;
    for (provider, url) in
        [("gitea", format!("http://127.0.0.1:{port}")), ("git", format!("ssh://git@127.0.0.1:{port}"))]
    {
        let attributes = json!({
            "service-provider": provider, "http-url": url, "oauth-token-string": "any", "ssh-key-id": key, "allowed-repositories": ["a/b"],
        });
        server.try_connect(attributes).await.refused(422, CLOSED);
    }

    let workspace = server.project("vault", ECHO, json!({})).await;
    workspace
        .set_env(&[
            ("TFC_VAULT_PROVIDER_AUTH", "true"),
            ("TFC_VAULT_RUN_ROLE", "any"),
            ("TFC_VAULT_ADDR", &redirecting),
        ])
        .await;
    assert_has(&workspace.run(json!({})).await.failure("identity-failed").await, CLOSED);
    assert_eq!(knocks.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_link_local_repository_cannot_be_saved() {
    // With no executor, nothing here can connect anywhere.
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let attributes = json!({"name": "app", "vcs-repo": {"identifier": "http://[fe80::1]/repo.git"}});
    server.send("POST", &format!("/organizations/{ORG}/workspaces"), attributes).await.refused(422, "never connects");
}
