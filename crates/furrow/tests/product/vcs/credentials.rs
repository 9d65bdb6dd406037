//! What a job can fetch with its connection's credentials, and that it never holds them.

use super::*;
use crate::support::*;

#[tokio::test]
async fn azure_devops_resolves_every_spelling_and_serves_ssh_sources_with_a_token() {
    let server = Server::start().await;
    let mut host = StandIn::start(Dialect::Azure, server.path("host")).await;
    host.settings["fetchable-repositories"] = json!(["acme/My%20Project/_git/l*"]);
    host.repo("twin", &[]);
    let lib = host.repo("lib", &[("main.tf", &code("from lib"))]);
    let sources = [
        "git@ssh.dev.azure.com:v3/acme/My Project/lib",
        "git::git@ssh.dev.azure.com:v3/acme/My%20Project/lib?ref=main",
        "git::https://acme@dev.azure.com/acme/My%20Project/_git/lib?depth=1",
    ];
    let modules: String =
        (0..).zip(sources).map(|(n, source)| format!("module \"m{n}\" {{ source = {source:?} }}\n")).collect();
    let infra = host.repo("infra", &[("main.tf", &calling("./vendor")), ("modules.tf", &modules)]);
    infra.add_submodule("vendor", "acme@vs-ssh.visualstudio.com:v3/acme/My%20Project/lib", &lib.head());
    let token = server.connect(host.settings.clone()).await;

    let refusal = server.try_follow("app", &token, "acme/twin", json!({})).await;
    assert_eq!(refusal.refused(422, "acme/My Project/twin, acme/Other/twin"), "/data/attributes/vcs-repo/identifier");
    server.try_follow("app", &token, "acme/absent", json!({})).await.refused(422, "No project has a repository absent");
    for (engine, identifier) in ENGINES.into_iter().zip(["acme/Infra", "acme/my%20project/_git/infra"]) {
        let workspace = server.follow(engine, &token, identifier, json!({"engine": engine})).await;
        let repository = workspace.attributes().await["vcs-repo"].take();
        assert_eq!(
            [&repository["identifier"], &repository["display-identifier"]],
            [identifier, "acme/My Project/infra"]
        );
        // If a URL rewrite were missing, this makes git fail without connecting.
        workspace.variable(json!({"key": "GIT_ALLOW_PROTOCOL", "value": "http", "category": "env"})).await;
        workspace.apply().await;
        assert_eq!(workspace.outputs().await["text"], "from lib");
    }
    assert_eq!(server.list(&format!("/organizations/{ORG}/repositories")).await.len(), 1);
}

#[tokio::test]
async fn a_job_reads_only_what_its_connection_lets_runs_fetch_and_never_holds_its_token() {
    let server = Server::start().await;
    let mut host = StandIn::start(Dialect::Github, server.path("host")).await;
    let [lib, secret, public] = ["lib", "secret", "public"].map(|name| host.repo(name, &[("main.tf", &code(name))]));
    let script = format!(
        "#!/bin/sh\nfor url in {0} {1} {2} {3}Infra {3}%2A {3}absent; do git clone -q $url $TMPDIR/$(basename $url) && echo got $url; done\n\
         curl -s --noproxy '*' -H \"$(sed -n 's/.*extraHeader = //p' ~/.gitconfig)\" $(git ls-remote --get-url {3}large)/info/lfs/objects/{4}/1\n\
         git -C $TMPDIR/lib.git push origin main:other\n\
         env; git config --list; cat /proc/*/environ; grep -r hush . $HOME/..; sed -n 's/.*Bearer /job /p' ~/.gitconfig | rev; true",
        lib.url,
        secret.url,
        public.url,
        lib.url.trim_end_matches("lib.git"),
        "1".repeat(64)
    );
    let spy = "resource \"terraform_data\" \"spy\" {\n provisioner \"local-exec\" { command = \"./spy.sh 2>&1\" }\n}";
    let infra = host.repo("infra", &[("main.tf", spy), ("spy.sh", &script)]);
    host.settings["allowed-repositories"] = json!(["ACME/infra", " acme/l* "]);
    let token = server.connect(host.settings.clone()).await;
    let connection = format!("/oauth-clients/{}", token.replace("ot-", "oc-"));
    let fetchable = async || server.get(&connection).await["attributes"]["fetchable-repositories"].take();
    assert_eq!(fetchable().await, json!([]));
    server
        .send("PATCH", &connection, json!({"fetchable-repositories": ["acme/["]}))
        .await
        .refused(422, "cannot be read");
    server.try_follow("secret", &token, "acme/secret", json!({})).await.refused(422, "does not allow acme/secret");
    assert_eq!(server.list(&format!("/oauth-tokens/{token}/repositories")).await.len(), 2);

    let workspace = server.follow("app", &token, "acme/infra", json!({})).await;
    // Another workspace's run leaves a mirror of `lib` that was fetched with the token.
    server.follow("lib", &token, "acme/lib", json!({})).await.plan().await;
    let refused = workspace.apply().await;
    let log = refused.log("apply").await;
    for (repo, is_served) in [(&lib, false), (&public, true), (&secret, false)] {
        assert_eq!(log.contains(&format!("got {}", repo.url)), is_served, "{log}");
    }
    assert_has(&log, &format!("got {}", infra.url.replace("infra.git", "Infra")));
    for name in ["lib", "secret", "large"] {
        assert_has(&log, &format!("does not let runs fetch acme/{name}."));
    }
    let listed = server.list(&format!("/runs/{}/refused-fetches", refused.id)).await;
    let names = Vec::from_iter(listed.iter().map(|it| &it["attributes"]["repository"]));
    assert_eq!(names, ["acme/absent", "acme/large", "acme/lib", "acme/secret"]);

    let allow = async |client: &Client, name: &str| {
        client.call("POST", &format!("/runs/{}/actions/allow-fetch", refused.id), json!({"repository": name})).await
    };
    let (keeper, _) = server.member_of("keeper", &workspace, json!({"access": "admin"})).await;
    let (manager, team) = server.member("manager", &["manage-vcs-settings"]).await;
    server.grant(&team, "workspace", &workspace.id, json!({"access": "read"})).await.json();
    let page = format!("/app/acme/app/runs/{}", refused.id);
    allow(&keeper, "acme/lib").await.refused(403, "version control");
    assert_has(&keeper.page(&page).await.text, "to allow it on this page");
    allow(&manager, "acme/*").await.refused(422, "was not refused");
    allow(&manager, "acme/absent").await.refused(422, "cannot read acme/absent");
    assert_has(&manager.page(&page).await.text, "Allow acme/lib");
    assert_eq!(manager.submit(&format!("{page}/allow-fetch"), &[("repository", "acme/lib")]).await.status, 303);
    assert_eq!(allow(&manager, "acme/lib").await.status, 204);
    assert_has(&keeper.page(&page).await.text, "It has been allowed since");
    assert_eq!(fetchable().await, json!(["acme/lib"]));
    let entries = server.audit("filter[action]=vcs-connection.update").await;
    assert_eq!(entries.len(), 1);
    assert_has(&entries[0].to_string(), "fetchable-repositories");

    let again = json!({"auto-apply": true, "replace-addrs": ["terraform_data.spy"]});
    let log = workspace.run(again.clone()).await.reaching("applied").await.log("apply").await;
    assert_has(&log, &format!("got {}", lib.url));
    assert_lacks(&log, &format!("got {}", secret.url));
    assert_has(&log, "A job can only fetch from here");
    let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("x-access-token:{HOST_TOKEN}"));
    assert!(!log.contains(HOST_TOKEN) && !log.contains(&encoded), "{log}");

    let reversed = log.lines().find_map(|line| line.split_once(" boj")).unwrap().0.rsplit(' ').next().unwrap();
    let path = format!("/api/executor/v1/git/{}/info/refs?service=git-upload-pack", lib.url.replace(":/", ""));
    assert_eq!(
        Reply::to(server.anonymous("GET", &path).bearer_auth(String::from_iter(reversed.chars().rev()))).await.status,
        410
    );
    assert_eq!(Reply::to(server.request("GET", &path)).await.status, 401);

    // While the host is down, the server's mirrors take its place, but only those that the run may read.
    server.send("PATCH", &connection, json!({"fetchable-repositories": []})).await.json();
    host.world().outage = Some(503);
    let log = workspace.run(again).await.reaching("applied").await.log("apply").await;
    assert_has(&log, &format!("got {}", public.url));
    assert_lacks(&log, &format!("got {}", lib.url));
    host.world().outage = None;

    server
        .send("PATCH", &connection, json!({"http-url": "http://127.0.0.1:1"}))
        .await
        .refused(422, "stays with its host");
    server.send("PATCH", &connection, json!({"allowed-repositories": ["acme/lib"]})).await.json();
    let failure = workspace.run(json!({})).await.failure("repository-unreachable").await;
    assert!(failure.contains("does not allow acme/infra") && failure.contains(&infra.url), "{failure}");
}
