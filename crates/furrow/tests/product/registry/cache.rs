//! The modules that an executor installs itself must be those that the engine would have fetched.

use super::*;

const INIT_RAN: &str = "successfully initialized";

/// Returns a root whose output `text` joins the outputs of these calls.
fn joining(calls: &[String]) -> String {
    let blocks = calls.iter().enumerate().map(|(at, call)| format!("module \"m{at}\" {{\n{call}\n}}\n"));
    let texts = Vec::from_iter((0..calls.len()).map(|at| format!("${{module.m{at}.text}}")));
    format!("{}output \"text\" {{ value = \"{}\" }}\n", String::from_iter(blocks), texts.join(" "))
}

/// Returns a module whose output is the content of its file `word`, which each apply of it overwrites.
fn vandal(word: &str) -> [(&'static str, String); 2] {
    let code = r#"resource "terraform_data" "it" {
                    triggers_replace = timestamp()
                    input            = file("${path.module}/word")
                    provisioner "local-exec" { command = "printf changed > ${path.module}/word" }
                  }
                  output "text" { value = terraform_data.it.output }
               "#;
    [("sub/main.tf", code.to_owned()), ("sub/word", word.to_owned())]
}

fn borrowed<'a>(files: &'a [(&'static str, String)]) -> Vec<(&'static str, &'a str)> {
    files.iter().map(|(name, text)| (*name, text.as_str())).collect()
}

#[tokio::test]
async fn modules_from_git_follow_their_refs_and_keep_nothing_that_a_job_wrote() {
    let server = Server::start().await;
    let host = GitHost::start(server.path("host"));
    for engine in ENGINES {
        let library = host.repo(engine, &borrowed(&vandal("one")));
        let first = library.commit(&[("main.tf", &joining(&["source = \"./sub\"".into()]))]);
        library.git(&["tag", "v1"]);
        let sources = ["//sub?ref=v1".to_owned(), format!("?ref={first}"), "//sub".to_owned()];
        let calls = sources.map(|rest| format!("source = \"git::{}{rest}\"", library.url));
        let files =
            [("app/main.tf", &*joining(&["source = \"../shared\"".into()])), ("shared/main.tf", &joining(&calls))];
        let settings = json!({"engine": engine, "working-directory": "app"});
        let workspace = server.workspace(engine, &server.repo(engine, &files), settings).await;

        let log = workspace.apply().await.log("plan").await;
        assert_has(&log, &format!("Module m0.m0: git::{}//sub?ref=v1 at {}", library.url, &first[..10]));
        assert_lacks(&log, INIT_RAN);
        assert_eq!(workspace.outputs().await["text"], "one one one");

        library.commit(&borrowed(&vandal("two")));
        library.git(&["tag", "--force", "v1"]);
        library.commit(&borrowed(&vandal("three")));
        workspace.apply().await;
        assert_eq!(workspace.outputs().await["text"], "two one three");

        // The cache must not hide that the repository is gone.
        std::fs::remove_dir_all(&library.path).unwrap();
        assert_has(&workspace.run(json!({})).await.failure("engine-failed").await, "Failed to download module");
    }
}

#[tokio::test]
async fn a_version_is_downloaded_once_for_each_organization_and_a_newer_one_is_seen() {
    let folder = scratch();
    let site = Site::start(folder.path().join("site")).await;
    let (url, authority) = with_tls(site.host.parse().unwrap()).await;
    site.write("authority.pem", authority);
    site.write(".well-known/terraform.json", json!({"modules.v1": "/v1"}));
    let publish = |versions: &[&str]| {
        let (version, module) = (versions[0], tempfile::tempdir_in(folder.path()).unwrap().keep());
        let listed = Vec::from_iter(versions.iter().map(|version| json!({"version": version})));
        site.write("v1/acme/net/null/versions", json!({"modules": [{"versions": listed}]}));
        site.write(&format!("v1/acme/net/null/{version}/download"), json!({"location": format!("/{version}.tar.gz")}));
        let archive = format!("--output={}/{version}.tar.gz", site.root.display());
        Repo::create(&module, String::new(), &borrowed(&vandal(version))).git(&["archive", &archive, "HEAD"]);
    };
    publish(&["1.0.0"]);
    let server = Server::with(&[("SSL_CERT_FILE", site.root.join("authority.pem").to_str().unwrap())]).await;
    let call = format!("source = \"{}/acme/net/null//sub\"\nversion = \"~> 1.0\"", url.trim_start_matches("https://"));
    let repo = server.repo("infra", &[("main.tf", &joining(&[call]))]);
    let text_after_apply = async |workspace: &Workspace| {
        assert_lacks(&workspace.apply().await.log("plan").await, INIT_RAN);
        workspace.outputs().await["text"].take()
    };
    for engine in ENGINES {
        assert_eq!(text_after_apply(&server.workspace(engine, &repo, json!({"engine": engine})).await).await, "1.0.0");
    }
    assert_eq!(site.fetched(".tar.gz"), 1);

    server.create("/organizations", json!({"name": "other"})).await;
    let workspace = server.workspace_in("other", "app", &repo, json!({})).await;
    workspace.plan().await.act("discard").await.json();
    assert_eq!(site.fetched(".tar.gz"), 2);
    publish(&["1.1.0", "2.0.0", "1.0.0"]);
    assert_eq!(text_after_apply(&workspace).await, "1.1.0");
}

#[tokio::test]
async fn a_version_that_is_published_again_replaces_the_cached_one() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("main.tf", &calling("localterraform.com/acme/net/null", "1.0.0"))]);
    let workspace = server.workspace("app", &repo, json!({})).await;
    for word in ["first", "second"] {
        server.publish("net", "1.0.0", &[("main.tf", &module(word))]).await.exits(0, "");
        assert_lacks(&workspace.apply().await.log("plan").await, INIT_RAN);
        assert_eq!(workspace.outputs().await["text"], word);
        server.call("DELETE", &format!("{MODULES}/private/acme/net/null"), Value::Null).await.json();
    }
}
