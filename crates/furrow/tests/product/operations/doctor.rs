//! `furrow doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::*;

struct Examined {
    code: i32,
    text: String,
}

async fn doctor(launch: &Launch, env: &[(&str, &str)]) -> Examined {
    let mut process = env.iter().fold(launch.clone(), |launch, (name, value)| launch.env(name, value)).spawn("doctor");
    let examined = Examined { code: process.ended().await.code().unwrap(), text: process.output() };
    let count = |start: &str| examined.text.lines().filter(|line| line.trim_start().starts_with(start)).count();
    assert_eq!([count("Cause:"), count("Fix:")], [count("warning ") + count("failed "); 2], "{}", examined.text);
    assert_eq!(examined.code, i32::from(count("failed ") > 0), "{}", examined.text);
    assert_lacks(&examined.text, "hush");
    examined
}

impl Examined {
    /// Asserts the check's verdict, and that `words` are in its line, its cause or its fix.
    #[track_caller]
    fn says(&self, verdict: &str, check: &str, words: &str) -> &Self {
        let start = format!("{verdict:<9}{check} ");
        let mut lines = self.text.lines().skip_while(|line| !line.starts_with(&start));
        let found = String::from_iter(lines.next().into_iter().chain(lines.take_while(|it| it.starts_with(' '))));
        assert!(!found.is_empty() && found.contains(words), "no {start:?} with {words:?} in:\n{}", self.text);
        self
    }
}

/// Without a local executor, the doctor skips its slowest check, which runs the engines.
const NO_JOBS: (&str, &str) = ("FURROW_LOCAL_SLOTS", "0");

#[tokio::test]
async fn an_installation_is_examined_running_or_stopped_and_left_as_it_was() {
    let mut server = Server::with(&[("FURROW_TLS_SELF_SIGNED", "true"), NO_JOBS]).await;
    let (launch, certificate) = (server.launch.clone(), server.path("data/tls/cert.pem"));
    let trusted = ("SSL_CERT_FILE", certificate.to_str().unwrap());
    let well = doctor(&launch, &[trusted, ("FURROW_LOCAL_SLOTS", "1")]).await;
    assert!(well.text.lines().all(|line| line.starts_with("ok ")), "{}", well.text);
    well.says("ok", "Sandbox", "bubblewrap").says("ok", "Engines", "terraform 1.").says("ok", "HTTPS", "trusts");

    let (wrong, elsewhere) = ("ab".repeat(32), format!("file://{}", server.path("elsewhere").display()));
    let mixed = doctor(&launch, &[("FURROW_MASTER_KEY", &wrong), ("FURROW_STORAGE_URL", &elsewhere)]).await;
    mixed.says("failed", "Master key", "does not open").says("failed", "Storage", "does not hold this database's");
    mixed.says("warning", "HTTPS", "SSL_CERT_FILE").says("ok", "Public address", "answers as Furrow");
    assert_lacks(&mixed.text, &wrong);
    assert!(!server.path("elsewhere").exists());
    let alias = format!("https://{}", server.host().replace("127.0.0.1", "localhost"));
    let env = [("FURROW_TLS_SELF_SIGNED", "false"), ("FURROW_PUBLIC_URL", &alias), ("FURROW_MASTER_KEY", "hush")];
    let other = doctor(&launch, &env).await;
    other.says("failed", "HTTPS", "not trusted").says("warning", "Public address", server.host());
    other.says("failed", "Master key", "32 bytes");

    // Use the same Postgres as if it were an external one.
    let users = "SET scram_iterations = 1; CREATE USER guest PASSWORD 'hush-right'";
    server.sql(users).await.exits(0, "");
    let closed = format!("127.0.0.1:{}", free_address("127.0.0.1").port());
    let as_guest = |password, name| {
        let mut url: url::Url = server.database().parse().unwrap();
        _ = (url.set_username("guest"), url.set_password(Some(password)), url.set_path(name));
        url.to_string()
    };
    for (url, words, store) in [
        (as_guest("hush-wrong", "furrow"), "refuses the user or the password", "warning"),
        (as_guest("hush-right", "absent"), "has no such database", "warning"),
        (as_guest("hush-right", "postgres"), "does not let this user create tables", "failed"),
        (format!("postgres://me:hush@{closed}/furrow"), "cannot be reached", "warning"),
        (format!("postgres://me:hush/hush@{closed}/furrow"), "percent-encoded", "warning"),
        (format!("mysql://me:hush@{closed}/furrow"), "does not begin with postgres://", "warning"),
    ] {
        let examined = doctor(&launch, &[("FURROW_DATABASE_URL", &url)]).await;
        examined.says("failed", "Database", words).says(store, "Storage", "another database").says("ok", "Git", "git");
    }

    let later = "INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)";
    server.sql(later).await.exits(0, "");
    let unanswered = doctor(&launch, &[("FURROW_PUBLIC_URL", &format!("http://{closed}"))]).await;
    unanswered.says("failed", "Database", "newer than this binary").says("failed", "Public address", "does not answer");
    // Running that migration again would fail, since its columns are there.
    server.sql("DELETE FROM _sqlx_migrations WHERE version >= 6").await.exits(0, "");
    server.process.stop(Signal::TERM).await;
    fs::remove_file(server.path("data/master.key")).unwrap();
    let stopped = doctor(&launch, &[]).await;
    stopped.says("warning", "Database", "furrow backup").says("failed", "Master key", "is missing");
    stopped.says("ok", "Storage", "belongs to the database").says("warning", "Public address", "no server runs");
    assert!(!server.path("data/master.key").exists() && !server.path("data/postgres/cluster/postmaster.pid").exists());
    let stored = server.path("data/storage").read_dir().unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(Vec::from_iter(stored), ["installation"]);
}

#[tokio::test]
async fn what_a_new_machine_lacks_is_named_and_no_installation_is_made() {
    let folder = scratch();
    let (launch, bin) = (Launch::new(folder.path()).await, folder.path().join("bin"));
    fs::create_dir(&bin).unwrap();
    for (name, said) in [("bwrap", "No permissions to create new namespace"), ("terraform", "no version is selected")] {
        fs::write(bin.join(name), format!("#!/bin/sh\necho {said} >&2; exit 1\n")).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let (site, tools) = (Site::start(folder.path().join("site")).await, folder.path().join("tools"));
    let bare = launch.clone().env("PATH", &bin).env("FURROW_TOOLS_DIR", &tools);
    let lacking = doctor(&bare, &[("FURROW_LISTEN", &site.host)]).await;
    lacking.says("ok", "Database", "downloads Postgres").says("ok", "Master key", "generates");
    lacking.says("failed", "Git", "Install git").says("warning", "Sandbox", "No permissions to create new namespace");
    lacking.says("failed", "Engines", "no version is selected").says("failed", "Listening", "is taken");
    lacking.says("failed", "Public address", "not as Furrow").says("warning", "HTTPS", "cloud {}");

    // The name is too long for DNS, so no query is sent.
    let nameless = format!("https://{}.invalid", "a".repeat(70));
    let env = [("FURROW_ISOLATION", "bubblewrap"), ("FURROW_PUBLIC_URL", &nameless), ("FURROW_ADMIN_TOKEN", "hush")];
    let insisting = doctor(&bare, &env).await;
    insisting.says("failed", "Sandbox", "No job can start").says("failed", "Public address", "does not resolve");
    insisting.says("failed", "Settings", "FURROW_ADMIN_TOKEN");

    fs::remove_file(bin.join("terraform")).unwrap();
    let closed = format!("http://{}", free_address("127.0.0.1"));
    let env = [
        ("FURROW_ISOLATION", "none"),
        ("FURROW_LISTEN", "0.0.0.0:0"),
        ("FURROW_PUBLIC_URL", &closed),
        ("FURROW_STORAGE_URL", "ftp://me:hush@127.0.0.1/store"),
    ];
    let open = doctor(&bare, &env).await;
    open.says("warning", "Sandbox", "NOT ISOLATED").says("warning", "Engines", "downloads OpenTofu");
    open.says("warning", "Public address", "is loopback").says("failed", "Storage", "cannot be used");

    assert_eq!(doctor(&launch, &[NO_JOBS]).await.says("ok", "Data folder", "will be created").code, 0);
    assert!(!folder.path().join("data").exists() && !tools.exists());

    fs::write(folder.path().join("data"), "").unwrap();
    let blocked = doctor(&launch, &[NO_JOBS]).await;
    blocked.says("failed", "Data folder", "is not a folder");
    ["Database", "Master key", "Storage"].iter().for_each(|check| _ = blocked.says("warning", check, "was not tried"));
}
