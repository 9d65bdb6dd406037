//! Publishing modules, and installing them with the real engines.

use super::*;

/// Waits until the module's versions are these, and it has refused these tags. Returns the reasons.
async fn settled(server: &Server, id: &str, versions: &str, refused: &str) -> String {
    until(&format!("the versions {versions}, without {refused}"), async || {
        let it = server.get(&format!("/registry-modules/{id}")).await["attributes"].take();
        let all = |list: &str, field: &str| {
            Vec::from_iter(it[list].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap())).join(" ")
        };
        (all("version-statuses", "version") == versions && all("refused-tags", "tag") == refused)
            .then(|| all("refused-tags", "reason"))
    })
    .await
}

#[tokio::test]
async fn tags_of_a_monorepo_become_versions_that_never_change() {
    let server = Server::start().await;
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let infra = host.repo("infra", &[("secret/main.tf", "# hush")]);
    infra.git(&["tag", "net/v0.1.0"]);
    infra.commit(&[("modules/net/main.tf", &module("first")), ("modules/net/README.md", "# Net")]);
    infra.git(&["tag", "net/0.2.0"]);
    infra.git(&["tag", "other/v9.0.0"]);
    let token = server.connect(host.settings.clone()).await;
    let repo = json!({"oauth-token-id": token, "identifier": "acme/infra", "source-directory": "/modules/net/", "tag-prefix": "net/"});
    server.send("POST", MODULES, json!({"vcs-repo": repo})).await.refused(422, "terraform-PROVIDER-NAME");
    let id = server.create(MODULES, json!({"name": "net", "provider": "null", "vcs-repo": repo})).await;
    assert_has(&settled(&server, &id, "0.2.0", "net/v0.1.0").await, "/modules/net is not there");

    // The module calls a sibling module, and has a link to a shared file.
    let wrapper =
        "module \"base\" { source = \"../base\" }\noutput \"text\" { value = \"${module.base.text}${local.word}\" }";
    infra.link("modules/net/shared.tf", "../shared.tf");
    infra.commit(&[
        ("modules/net/main.tf", wrapper),
        ("modules/base/main.tf", &module("second")),
        ("modules/shared.tf", "locals { word = file(\"${path.module}/../word.txt\") }"),
        ("modules/word.txt", " and more"),
    ]);
    infra.git(&["tag", "-a", "-m", "Release", "net/v1.2.0"]);
    infra.commit(&[("modules/net/main.tf", &module("beta"))]);
    infra.git(&["tag", "net/v2.0.0-beta.1"]);
    infra.git(&["tag", "-f", "net/0.2.0"]);
    until("its webhook", async || (!host.world().hooks.is_empty()).then_some(())).await;
    host.tell_of_push("tags", true).await;
    assert_has(
        &settled(&server, &id, "2.0.0-beta.1 1.2.0 0.2.0", "net/0.2.0 net/v0.1.0").await,
        "a version never changes",
    );

    let source = server.source("net");
    for (engine, version, text) in [
        ("tofu", ">= 0.1", "second and more"),
        ("terraform", "1.2.0", "second and more"),
        ("tofu", "0.2.0", "first"),
        ("terraform", "2.0.0-beta.1", "beta"),
    ] {
        let laptop = server.laptop(engine, &[("main.tf", &calling(&source, version))]).await;
        laptop.ok("init").await;
        laptop.run("apply -auto-approve").await.exits(0, &format!("text = \"{text}\""));
        assert!(!laptop.root.join(".terraform/modules/m/secret").exists());
    }
    let version =
        server.get(&format!("{MODULES}/private/acme/net/null/version?module_version=v0.2.0")).await["attributes"]
            .take();
    assert_eq!(
        [&version["readme"], &version["inputs"][0]["name"], &version["outputs"][0]["name"]],
        ["# Net", "text", "text"]
    );

    server.call("DELETE", &format!("{MODULES}/private/acme/net/null/1.2.0"), Value::Null).await.json();
    infra.git(&["tag", "-d", "net/0.2.0", "net/v0.1.0"]);
    server.send("PATCH", &format!("{MODULES}/private/acme/net/null"), json!({})).await.json();
    infra.git(&["tag", "net/v3.0.0"]);
    infra.commit(&[("modules/net/main.tf", "locals { any = file(\"${path.module}/../../${var.name}\") }")]);
    infra.git(&["tag", "net/v4.0.0"]);
    host.tell_of_push("more", true).await;
    assert_has(&settled(&server, &id, "3.0.0 2.0.0-beta.1 0.2.0", "net/v4.0.0").await, "may read any file in /,");
    server
        .call("DELETE", &format!("/oauth-clients/{}", token.replace("ot-", "oc-")), Value::Null)
        .await
        .refused(409, "The module net");
}

#[tokio::test]
async fn an_upload_is_for_members_and_their_runs_alone() {
    let server = Server::start().await;
    let files = [("main.tf", &*module("one")), ("terraform.tfstate", "hush"), ("prod.tfvars", "hush")];
    server.publish("net", "v1.0.0", &files).await.exits(0, &format!("Published {} 1.0.0", server.source("net")));
    server.publish("net", "1.0.0", &[("main.tf", &module("two"))]).await.exits(1, "never changes");
    server.publish("net", "1.1", &files).await.exits(1, "such as 1.2.0");
    server.publish("empty", "1.0.0", &[("README.md", "")]).await.exits(1, "no .tf");
    server.publish("net", "1.1.0", &[("main.tf", &module("two"))]).await.exits(0, "");
    let code = calling(&server.source("net"), "1.0.0");

    let (member, _) = server.member("member", &[]).await;
    let stranger = server.person("stranger").await;
    for engine in ENGINES {
        for (token, code_wanted, words) in
            [("", 1, "401"), (&stranger.client.token, 1, "not found"), (&member.client.token, 0, "1.0.0")]
        {
            let laptop = server.laptop(engine, &[("main.tf", &code)]).await;
            laptop.use_token(token);
            laptop.run("init").await.exits(code_wanted, words);
            assert_eq!(
                std::fs::read_dir(laptop.root.join(".terraform/modules/m")).map_or(0, Iterator::count),
                usize::from(code_wanted == 0)
            );
        }
    }

    let old = server.project("old", &code, json!({"engine": "terraform"})).await;
    let new = server.project("new", &calling("localterraform.com/ACME/net/null", "~> 1.0"), json!({})).await;
    tokio::join!(old.apply(), new.apply());
    assert_eq!([&old.outputs().await["text"], &new.outputs().await["text"]], ["one", "two"]);
    server.create("/organizations", json!({"name": "rival"})).await;
    let rival = server.workspace_in("rival", "spy", &server.repo("spy", &[("main.tf", &code)]), json!({})).await;
    assert_has(&rival.run(json!({})).await.failure("engine-failed").await, "not found");

    let uses = format!("/registry-modules/{}/uses", server.list(MODULES).await[0]["id"].as_str().unwrap());
    let listed = async |client: &Client| {
        let all = client.list(&uses).await;
        Vec::from_iter(all.iter().map(|it| {
            format!("{} {}", it["attributes"]["workspace-name"], it["attributes"]["version"]).replace('"', "")
        }))
    };
    assert_eq!(listed(&server).await, ["new 1.1.0", "old 1.0.0"]);
    assert!(listed(&member.client).await.is_empty());
    old.run(json!({"is-destroy": true, "auto-apply": true})).await.reaching("applied").await;
    assert_eq!(listed(&server).await, ["new 1.1.0"]);

    server.call("DELETE", &format!("{MODULES}/private/acme/net/null/1.0.0"), Value::Null).await.json();
    server.publish("net", "1.0.0", &files).await.exits(1, "was withdrawn");
}
