//! Each tutorial, followed from its first step to its last.

use std::fs;

use super::reader::Reader;
use crate::support::*;

/// Moves the server's defaults to a folder and an address of the test's own.
fn use_own_server(reader: &mut Reader, host: &str) {
    let (address, data) = (free_address(host), reader.home.path().join("data"));
    reader.set_variable("FURROW_LISTEN", address);
    reader.set_variable("FURROW_DATA_DIR", data.display());
    reader.replace("127.0.0.1:8080", address);
    reader.replace("~/.local/share/furrow", data.display());
}

#[tokio::test]
async fn the_first_run() {
    let mut reader = Reader::of("first-run").await;
    use_own_server(&mut reader, "127.0.0.41");
    reader.follow_to_the_end().await;
}

#[tokio::test]
async fn your_own_repository_with_pull_requests() {
    let (mut reader, gitea) = tokio::join!(Reader::of("pull-requests"), Gitea::start());
    use_own_server(&mut reader, "127.0.0.42");
    gitea.call("POST", "/orgs", json!({"username": "acme"})).await;
    gitea.call("POST", "/orgs/acme/repos", json!({"name": "infra", "auto_init": true, "default_branch": "main"})).await;
    let with_token = gitea.url.replace("//", &format!("//root:{}@", gitea.client.token));
    reader.replace("git clone https://git.example.com", format!("git clone {with_token}"));
    reader.replace("https://git.example.com", &gitea.url);
    reader.replace("YOUR_TOKEN", &gitea.client.token);
    for title in ["Start", "Push", "Connect", "Create a workspace", "Apply", "Open a pull request"] {
        reader.follow(title).await;
    }

    let pull = json!({"head": "add-web2", "base": "main", "title": "Add a second web server"});
    gitea.call("POST", "/repos/acme/infra/pulls", pull).await;
    let shows = async |path: &str, words: &str| {
        let has_them = async || gitea.call("GET", path, Value::Null).await.to_string().contains(words).then_some(());
        until(words, has_them).await
    };
    shows("/repos/acme/infra/issues/1/comments", "web2").await;
    shows("/repos/acme/infra/commits/add-web2/status", r#""state":"success""#).await;
    shows("/repos/acme/infra/commits/add-web2/status", "furrow/acme/plan").await;
    let in_furrow = reader.browser.evaluate("location.href").await;
    reader.browser.go(&format!("{}/acme/infra/pulls/1", gitea.url)).await;
    reader.follow("Read the plan on the pull request").await;
    reader.browser.go(text_of(&in_furrow)).await;
    reader.follow("Review it in Furrow").await;

    let merge = async || {
        let request = gitea.client.request("POST", "/api/v1/repos/acme/infra/pulls/1/merge");
        (Reply::to(request.json(&json!({"Do": "squash"}))).await.status == 200).then_some(())
    };
    until("the merge", merge).await;
    shows("/repos/acme/infra/commits/main/status", "furrow/acme/apply").await;
    reader.follow_to_the_end().await;
    shows("/repos/acme/infra/commits/main/status", r#""state":"success""#).await;
}

#[tokio::test]
async fn a_production_install() {
    let (mut reader, outside) = tokio::join!(Reader::of("production"), Outside::start());
    let (address, root) = (free_address("127.0.0.43"), reader.home.path().to_owned());
    reader.replace("/var/lib/furrow/tools", tools_dir().display());
    for folder in ["/etc/furrow", "/etc/systemd/system", "/var/lib/furrow", "/var/backups"] {
        let moved = root.join(&folder[1..]);
        fs::create_dir_all(&moved).unwrap();
        reader.replace(folder, moved.display());
    }
    let (certificate, key) =
        furrow::serve::tls::self_signed(&root.join("tls"), vec![address.ip().to_string()]).unwrap();
    fs::copy(&certificate, root.join("fullchain.pem")).unwrap();
    fs::copy(key, root.join("privkey.pem")).unwrap();
    for (name, value) in outside.env() {
        match name {
            "FURROW_DATABASE_URL" => {
                reader.replace("postgres://furrow:PASSWORD@db.example.com/furrow?sslmode=verify-full", value)
            }
            "FURROW_STORAGE_URL" => reader.replace("s3://example-furrow/main", value),
            "AWS_ACCESS_KEY_ID" => reader.replace("=YOUR_KEY_ID", format!("={value}")),
            "AWS_SECRET_ACCESS_KEY" => reader.replace("YOUR_SECRET_KEY", value),
            _ => reader.set_variable(name, value),
        }
    }
    reader.set_variable("SSL_CERT_FILE", certificate.display());
    reader.set_variable("FURROW_CA_FILE", certificate.display());
    reader.set_variable("FURROW_NAME", "executor-1");
    reader.replace("furrow.example.com", address);
    reader.replace("0.0.0.0:443", address);
    reader.replace("/usr/local/bin/furrow", FURROW);
    reader.replace("YOUR_PASSWORD", PASSWORD);
    let repo = GitHost::start(root.join("git")).repo("infra", &[("main.tf", ECHO)]);
    reader.replace("https://git.example.com/acme/infra.git", &repo.url);
    for title in ["Write the server's settings", "Check", "Start the server", "Sign in"] {
        reader.follow(title).await;
    }
    let settings = fs::read_to_string(root.join("etc/furrow/server.env")).unwrap();
    let token = settings.lines().find_map(|line| line.strip_prefix("FURROW_SHARED_EXECUTOR_TOKEN=")).unwrap();
    reader.replace("THE_SHARED_TOKEN", token);
    reader.follow_to_the_end().await;
}
