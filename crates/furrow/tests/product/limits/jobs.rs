//! A job's limits on memory, processes and disk.

use super::running;
use crate::support::*;

async fn an_apply_that_passes_a_limit_saves_its_state(isolation: &str) {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let pool = server.pool("edge").await;
    let limits = json!({"job-memory-mb": 400, "job-processes": 100});
    server.send("PATCH", &format!("/agent-pools/{}", pool.id), limits).await.json();
    let _executor =
        server.executor(&pool, "one", &[("FURROW_ISOLATION", isolation), ("FURROW_JOB_DISK", "100MB")]).await;
    for (name, command, limit) in [
        ("memory", "(head -c 600M /dev/zero; sleep 100) | tail", "400 MB of memory"),
        ("processes", "for n in $(seq 150); do sleep 100 & done; wait", "100 processes"),
        ("file", "cat /dev/zero > junk", "100 MB of disk"),
        ("files", "for n in 1 2 3; do head -c 50M /dev/zero > $HOME/$n; done; sleep 100", "100 MB of disk"),
        ("deleted", "exec 3> junk; rm junk; head -c 150M /dev/zero >&3; sleep 100", "100 MB of disk"),
    ] {
        let workspace = server.project(name, &running(command), pool.setting()).await;
        let run = workspace.run(json!({"auto-apply": true})).await;
        assert_has(&run.failure("limit-exceeded").await, &format!("The job passed its limit of {limit}"));
        let log = run.log("apply").await;
        assert_has(&log, limit);
        assert_eq!(workspace.resources().await, ["first", "second"], "{name}: {log}");
        assert_eq!(workspace.attributes().await["locked"], false, "{name}: {log}");
    }
    let agent = server.list(&format!("/agent-pools/{}/agents", pool.id)).await.remove(0)["attributes"].take();
    assert_eq!([&agent["job-memory-mb"], &agent["job-disk-mb"], &agent["job-processes"]], [400, 100, 100]);
}

#[tokio::test]
async fn under_bubblewrap_an_apply_that_passes_a_limit_saves_its_state() {
    an_apply_that_passes_a_limit_saves_its_state("bubblewrap").await;
}

#[tokio::test]
async fn under_landlock_an_apply_that_passes_a_limit_saves_its_state() {
    an_apply_that_passes_a_limit_saves_its_state("landlock").await;
}

#[tokio::test]
async fn a_limit_counts_shared_pages_and_files_once_spares_the_engines_helpers_and_is_always_logged() {
    let server = Server::with(&[("FURROW_JOB_MEMORY", "300MB"), ("FURROW_JOB_DISK", "100MB")]).await;
    let sharing = "x=$(head -c 40M /dev/zero | tr -c x x); echo $x > file; \
                   for n in $(seq 9); do ln file $n; (sleep 3; :) & done; wait";
    server.project("sharing", &running(sharing), json!({})).await.apply().await;

    let junk = running("head -c 130M /dev/zero > junk; sleep 100");
    let script = r#"echo '{"magic":"OpenTofu-External-Encryption-Method","version":1}'; line=$(cat); sleep 0.5
        echo "$line" | sed -E 's/.*("payload": ?("[^"]*"|null)).*/{\1}/'"#;
    let encryption = r#"terraform {
        encryption {
          method "external" "slow" {
            encrypt_command = ["sh", "helper.sh"]
            decrypt_command = ["sh", "helper.sh"]
          }
          state { method = method.external.slow }
        }
      }"#;
    let repo = server.repo("encrypted", &[("main.tf", &junk), ("more.tf", encryption), ("helper.sh", script)]);
    let workspace = server.workspace("encrypted", &repo, json!({})).await;
    let run = workspace.run(json!({"auto-apply": true})).await;
    run.failure("limit-exceeded").await;
    assert_has(&run.log("apply").await, "The job's largest file is junk");
    assert_has(&workspace.state().await, "encrypted_data");
    assert_eq!(workspace.attributes().await["locked"], false);

    let heedless = junk.replace("{ command", "{\n on_failure = continue\n command").replace("100\" }", "100\"\n}");
    let run = server.project("heedless", &heedless, json!({})).await.run(json!({"auto-apply": true})).await;
    until("its end", async || ["applied", "errored"].contains(&&*run.status().await).then_some(())).await;
    assert_eq!(run.log("apply").await.matches("passed its limit of 100 MB of disk").count(), 1);
}

#[tokio::test]
async fn a_plan_whose_engine_takes_too_much_memory_ends_with_that_cause() {
    let server = Server::with(&[("FURROW_JOB_MEMORY", "150MB")]).await;
    let code = r#"output "n" { value = length([for a in range(1000) : [for b in range(1000) : [for c in range(20) : "${a}${b}${c}"]]]) }"#;
    let run = server.project("large", code, json!({})).await.run(json!({})).await;
    assert_has(&run.failure("limit-exceeded").await, "150 MB of memory");
    server.project("small", ECHO, json!({})).await.apply().await;
}

#[tokio::test]
async fn the_limits_of_a_pool_are_set_on_its_page_and_shown_for_each_executor() {
    let server = TestApp::start().await;
    let (pool, admin) = (server.pool("edge").await, server.admin_session().await);
    let own = json!({"limits": {"memory-mb": 8000, "disk-mb": 20_000, "processes": 4096}, "has_cgroups": true});
    for (name, limits) in [("new", own), ("old", Value::Null)] {
        let presence = json!({"executor": furrow_model::ids::ExecutorId::generate(), "name": name, "version": "1",
            "isolation": "landlock", "slots": 1, "engines": {}, "phase": "working", "job_limits": limits});
        Reply::to(server.anonymous("PUT", "/api/executor/v1/presence").bearer_auth(&pool.token).json(&presence))
            .await
            .json();
    }
    let form = format!("/app/{ORG}/pools/{}", pool.id);
    assert_has(&admin.submit(&form, &[("job-disk-mb", "lots")]).await.text, "Give a number of at least 100");
    assert_eq!(admin.submit(&form, &[("job-memory-mb", " 1500 "), ("job-disk-mb", "0")]).await.status, 303);

    let page = admin.page(&format!("/app/{ORG}/executors")).await.text;
    for words in ["1.5 GB of memory, 20 GB of disk, 4096 processes", "Enforced with cgroups", "Upgrade this executor"] {
        assert_has(&page, words);
    }
    let refusal = server.send("PATCH", &format!("/agent-pools/{}", pool.id), json!({"job-processes": 5})).await;
    assert_eq!(refusal.refused(422, "at least 100"), "/data/attributes/job-processes");
    assert_has(&json!(server.audit("").await).to_string(), "job-memory-mb");
}

#[tokio::test]
async fn the_client_sets_the_limits_of_a_pool_and_shows_those_of_executors() {
    let server = Server::with(&[("FURROW_JOB_MEMORY", "700MB")]).await;
    server.pool("edge").await;
    let furrow = async |line: &str| server.furrow(&Vec::from_iter(line.split(' ')), "").await;
    furrow("pool set-limits acme edge --memory-mb 1500").await.exits(0, "job-memory-mb 1500");
    furrow("pool set-limits acme edge --processes 200").await.exits(0, "job-processes 200");
    furrow("pool list acme").await.exits(0, "edge 1500 0 200");
    furrow("pool set-limits acme edge --disk-mb 5").await.exits(1, "at least 100");
    furrow("pool set-limits acme other --disk-mb 500").await.exits(1, "no pool named");
    furrow("pool set-limits acme edge").await.exits(2, "--memory-mb");
    let has_joined = async || furrow("pool executors acme").await.text.contains("700 20000 4096").then_some(());
    until("the local executor", has_joined).await;
}
