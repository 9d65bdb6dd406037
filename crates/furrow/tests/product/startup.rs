//! How the server starts, stops, and refuses to start.

use std::fs;

use furrow_tools::postgres::Postgres;
use rustix::process::Signal;
use walkdir::WalkDir;

use crate::support::*;

#[tokio::test]
async fn the_server_starts_again_after_kill_9_and_stops_cleanly_on_ctrl_c() {
    let mut server = Server::start().await;
    let workspace = server.project("app", &server.gated_code("never"), json!({})).await;
    let run = workspace.plan().await;
    server.restart(Signal::KILL).await;

    run.act("apply").await.json();
    run.logs("apply", "): at gate never").await;
    assert!(server.process.stop(Signal::INT).await.success());
    assert!(!server.path("data/postgres/cluster/postmaster.pid").exists());

    server.resume().await;
    assert_has(&run.failure("executor-lost").await, "saved what it had done");
    assert_eq!(workspace.resources().await, ["first", "second"]);
    assert_eq!(workspace.attributes().await["locked"], false);
}

#[tokio::test]
async fn a_server_that_does_not_fit_its_data_refuses_to_start() {
    let mut server = Server::start().await;
    let launch = server.launch.clone();
    assert_has(&launch.refusal("serve").await, "Another Furrow server is using");
    assert_has(&launch.clone().env("FURROW_DATA_DIR", server.path("other")).refusal("serve").await, "Cannot listen on");
    server.process.stop(Signal::TERM).await;

    let elsewhere = format!("file://{}", server.path("elsewhere").display());
    for (name, value, words) in [
        ("FURROW_MASTER_KEY", &*"ab".repeat(32), "master key"),
        ("FURROW_MASTER_KEY", "short", "32 bytes"),
        ("FURROW_STORAGE_URL", &elsewhere, "does not hold this database's states"),
        ("FURROW_ADMIN_TOKEN", "short", "at least 16 characters"),
    ] {
        assert_has(&launch.clone().env(name, value).refusal("serve").await, words);
    }
    let key = fs::read_to_string(server.path("data/master.key")).unwrap();
    fs::remove_file(server.path("data/master.key")).unwrap();
    assert_has(&launch.refusal("serve").await, "Restore that file");

    fs::write(server.path("saved.key"), format!("\u{feff}{}\r\n\r\n", key.trim())).unwrap();
    server.launch = launch.env("FURROW_MASTER_KEY_FILE", server.path("saved.key"));
    server.resume().await;
    assert_eq!(server.list("/organizations").await.len(), 1);
}

#[tokio::test]
async fn no_secret_rests_on_disk_in_the_clear() {
    let mut server = Server::start().await;
    let workspace = server.project("findable-name", ECHO, json!({})).await;
    workspace.variable(json!({"key": "text", "value": "needle-in-variable-log-plan-state-and-output"})).await;
    assert_has(&workspace.apply().await.log("plan").await, "needle-in");
    server.process.stop(Signal::TERM).await;

    let files = WalkDir::new(server.path("data")).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let files: Vec<_> =
        files.map(|file| (String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned(), file)).collect();
    let holding = |text: &str| {
        files.iter().filter(|(bytes, _)| bytes.contains(text)).map(|(_, file)| file.path()).collect::<Vec<_>>()
    };
    assert!(!holding("findable-name").is_empty(), "the search reaches the database");
    assert_eq!(holding("needle-in"), [""; 0]);
}

#[tokio::test]
async fn two_servers_on_an_outside_database_are_one_installation() {
    let shared = scratch();
    let postgres = Postgres::start(&toolbox(), &shared.path().join("postgres")).await.unwrap();
    let (database, store, key) = (postgres.url(), format!("file://{}/store", shared.path().display()), "cd".repeat(32));
    let env = [("FURROW_DATABASE_URL", &*database), ("FURROW_STORAGE_URL", &store), ("FURROW_MASTER_KEY", &key)];
    let worker = Server::with(&env).await;
    let launch =
        worker.launch.clone().env("FURROW_DATA_DIR", worker.path("second")).env("FURROW_LISTEN", "127.0.0.1:0");
    let (_process, url) = launch.env("FURROW_LOCAL_SLOTS", "0").serve().await;
    assert!(!worker.path("data/postgres").exists());

    // Every request goes to the server that has no executor.
    let workspace =
        Client::new(&url, TOKEN).workspace("app", &worker.repo("app", &[("main.tf", ECHO)]), json!({})).await;
    assert_has(&workspace.apply().await.log("apply").await, "Apply complete");
    assert_eq!(workspace.outputs().await["text"], "one");
}

#[tokio::test]
async fn a_certificate_of_ones_own_is_served_and_a_wrong_one_is_named() {
    let mut server = Server::with_tls().await;
    server.process.stop(Signal::TERM).await;
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| server.path(name));
    for (name, copy) in [("cert.pem", &certificate), ("key.pem", &key)] {
        fs::write(copy, fs::read_to_string(server.path("data/tls").join(name)).unwrap().replace('\n', "\r\n")).unwrap();
    }
    let launch = server.launch.clone().env("FURROW_TLS_CERT", &certificate);
    assert_has(&launch.clone().env("FURROW_TLS_KEY", &certificate).refusal("serve").await, "private key");
    server.launch = launch.env("FURROW_TLS_KEY", &key);
    server.resume().await;

    let address = format!("https://{}", server.host());
    let words = ["workspace", "list", ORG, "--address", &address, "--ca-file", "cert.pem"];
    server.furrow(&words, "").await.exits(0, "NAME");
    server.furrow(&words[..5], "").await.exits(1, "--ca-file");
}
