//! Disks that a job or another program fills.

use super::running;
use crate::support::*;

#[tokio::test]
async fn a_job_cannot_fill_the_disk_of_the_embedded_postgres() {
    let mut server = Server::start().await;
    let disk = server.move_to_small_disk(300).await;
    let neighbour = server.project("neighbour", &server.gated_code("go"), json!({})).await;
    let waiting = neighbour.apply_until("go").await;
    for (name, command) in
        [("file", "cat /dev/zero > junk"), ("files", "while :; do head -c 9M /dev/zero > $(mktemp); sleep 0.1; done")]
    {
        let workspace = server.project(name, &running(command), json!({})).await;
        let run = workspace.run(json!({"auto-apply": true})).await;
        assert_has(&run.failure("disk-full").await, "stopped before it filled the executor's disk");
        assert!(disk.free_bytes() > 150_000_000, "the job has kept its files");
        assert_eq!(workspace.resources().await, ["first", "second"]);
        assert_eq!(workspace.attributes().await["locked"], false);
    }
    server.open("go");
    waiting.reaching("applied").await;
    assert_lacks(&server.process.output(), "No space left");
}

/// Starts a server, and an executor whose work folder is a disk of 40 MB.
async fn on_40_megabytes() -> (Process, Server, Pool, SmallDisk) {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let (pool, disk) = (server.pool("edge").await, SmallDisk::mount(&server.path("one"), 40).await);
    (
        server.executor_by(server.launch.clone().on(&disk), &pool, "one", &[("FURROW_ISOLATION", "bubblewrap")]).await,
        server,
        pool,
        disk,
    )
}

#[tokio::test]
async fn small_jobs_run_on_40_megabytes_and_a_fetch_that_does_not_fit_names_the_disk() {
    let (_executor, server, pool, disk) = on_40_megabytes().await;
    let small = server.project("small", ECHO, pool.setting()).await;
    small.apply().await;

    let noise = String::from_iter((0..100_000).map(|_| uuid::Uuid::new_v4().simple().to_string()));
    let host = GitHost::start(server.path("git"));
    for (name, text) in [("fetch", noise), ("checkout", "x".repeat(2 << 20))] {
        let workspace =
            server.workspace(name, &host.repo(name, &[("main.tf", ECHO), ("large", &text)]), pool.setting()).await;
        disk.fill_but(500_000);
        assert_has(&workspace.run(json!({})).await.failure("disk-full").await, "The executor's disk is full");
        disk.free();
        workspace.plan().await;
    }

    // The executor has most likely asked for a job already, which fails. It leaves the others in the queue.
    disk.fill_but(0);
    let (first, second) = (small.run(json!({"plan-only": true})).await, small.run(json!({"plan-only": true})).await);
    until("the cause", async || second.waiting_for().await.contains("Its disk is full").then_some(())).await;
    disk.free();
    second.reaching("planned_and_finished").await;
    let code = first.attributes().await["error"]["code"].take();
    assert!(code.is_null() || code == "disk-full", "{code}");
}

#[tokio::test]
async fn an_apply_goes_on_while_another_program_has_filled_the_disk() {
    let (_executor, server, pool, disk) = on_40_megabytes().await;
    let command = format!("{}; seq 3000; sleep 0.5", server.gate("go"));
    let workspace = server.project("app", &running(&command), pool.setting()).await;
    let run = workspace.apply_until("go").await;
    disk.fill_but(0);
    server.open("go");
    let run = run.reaching("applied").await;
    assert_eq!(workspace.resources().await, ["first", "second"]);
    assert_has(&run.log("apply").await, "The executor's disk was full during this job");
}
