//! Crashes and outages. None may lose an acknowledged write, repeat an apply, or leave a run or a lock stuck.

use std::fs;
use std::time::Duration;

use furrow_tools::postgres::Postgres;
use rustix::process::{Signal, kill_process};

use crate::support::*;

const SHORT_LEASE: (&str, &str) = ("FURROW_LEASE", "4s");
const LONGER_THAN_A_LEASE: Duration = Duration::from_secs(6);

/// An apply that will not stop for an interrupt: its engine is frozen, and a child has left its session.
fn stubborn_code(mark: &str) -> String {
    let command = format!("setsid sleep {mark} & echo at gate frozen; sleep 0.5; kill -STOP $PPID; sleep {mark}");
    format!("resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}")
}

async fn assert_held_until_unlocked(workspace: &Workspace) {
    assert_eq!(workspace.attributes().await["held"], true);
    let next = workspace.run(json!({})).await;
    assert_has(&next.waiting_for().await, "Waiting for a person");
    workspace.act("unlock").await.json();
    assert_ne!(next.status().await, "pending");
}

#[tokio::test]
async fn an_engine_that_will_not_stop_is_killed_with_all_that_it_started() {
    for (level, grace, force, mark) in
        [("bubblewrap", "1s", false, "900.101"), ("landlock", "1s", false, "900.102"), ("none", "1h", true, "900.103")]
    {
        let server = Server::with(&[("FURROW_ISOLATION", level), ("FURROW_CANCEL_GRACE", grace)]).await;
        let workspace = server.project("app", &stubborn_code(mark), json!({})).await;
        let run = workspace.apply_until("frozen").await;
        let sleepers = || processes().into_iter().filter(|process| process.command == format!("sleep {mark}")).count();
        until("the engine to freeze", async || (sleepers() == 2).then_some(())).await;

        run.act("force-cancel").await.refused(409, "Cancel the run first");
        run.act("cancel").await.json();
        if force {
            run.act("cancel").await.refused(409, "canceled already");
            run.act("force-cancel").await.json();
        }
        let run = run.reaching("canceled").await;
        until("the job's processes to end", async || (sleepers() == 0).then_some(())).await;
        assert_eq!(run.resources().await, ["terraform_data.it in-flight missing"]);
        assert_held_until_unlocked(&workspace).await;
    }
}

#[tokio::test]
async fn each_phase_has_its_time_limit() {
    let limits =
        [("FURROW_QUEUE_TIMEOUT", "4s"), ("FURROW_PLAN_TIMEOUT", "10s"), ("FURROW_APPLY_TIMEOUT", "8s"), SHORT_LEASE];
    let server = Server::with(&limits).await;
    let slow_plan =
        format!("data \"external\" \"slow\" {{ program = [\"sh\", \"-c\", \"{}\"] }}", server.gate("never"));
    let workspaces = [
        (server.project("queue", ECHO, server.pool("empty").await.setting()).await, "No executor took the plan"),
        (server.project("plan", &slow_plan, json!({})).await, "The plan ran out of time"),
        (server.project("apply", &server.gated_code("never"), json!({})).await, "The apply ran out of time"),
    ];
    let check = async |(workspace, words): &(Workspace, &str)| {
        assert_has(&workspace.run(json!({"auto-apply": true})).await.failure("timed-out").await, words);
        assert_eq!(workspace.attributes().await["locked"], false);
    };
    futures::future::join_all(workspaces.iter().map(check)).await;
    assert_eq!(workspaces[2].0.resources().await, ["first", "second"]);
}

async fn assert_applied_once(workspace: &Workspace, run: Run) {
    let log = run.reaching("applied").await.log("apply").await;
    for line in ["first: Creating...", "): at gate", "third: Creation complete", "Apply complete!"] {
        assert_eq!(log.matches(line).count(), 1, "{line} in:\n{log}");
    }
    assert_eq!(workspace.resources().await, ["first", "second", "third"]);
    assert_eq!(workspace.attributes().await["locked"], false);
}

#[tokio::test]
async fn an_apply_outlives_its_server() {
    let mut server = Server::with(&[SHORT_LEASE]).await;
    let pool = server.pool("edge").await;
    let _executor = server.executor(&pool, "one", &[]).await;
    let mut applies = Vec::new();
    for (name, settings) in [("local", json!({"engine": "terraform"})), ("pooled", pool.setting())] {
        let workspace = server.project(name, &server.gated_code("go"), settings).await;
        applies.push((workspace.apply_until("go").await, workspace));
    }
    server.restart(Signal::KILL).await;
    // Both engines finish while no server is there to take their state or their log.
    server.process.stop(Signal::KILL).await;
    server.open("go");
    tokio::time::sleep(LONGER_THAN_A_LEASE).await;
    server.resume().await;
    for (run, workspace) in applies {
        assert_applied_once(&workspace, run).await;
    }
}

#[tokio::test]
async fn an_apply_outlives_the_database() {
    let folder = scratch();
    let start = async || Postgres::start(&toolbox(), &folder.path().join("postgres")).await.unwrap();
    let postgres = start().await;
    let server = Server::with(&[SHORT_LEASE, ("FURROW_DATABASE_URL", &postgres.url())]).await;
    let [waiting, finishing] = ["waiting", "finishing"].map(async |name| {
        let workspace = server.project(name, &server.gated_code(name), json!({})).await;
        (workspace.apply_until(name).await, workspace)
    });
    let applies = [waiting.await, finishing.await];

    // Postgres crashes and its supervisor restarts it. Then it is down for a long time.
    kill_postgres(&folder.path().join("postgres"));
    postgres.stop().await;
    server.open("finishing");
    tokio::time::sleep(LONGER_THAN_A_LEASE).await;
    let _postgres = start().await;
    until("the database", async || (Reply::to(server.anonymous("GET", "/readyz")).await.status == 200).then_some(()))
        .await;
    tokio::time::sleep(LONGER_THAN_A_LEASE).await;
    server.open("waiting");
    for (run, workspace) in applies {
        assert_applied_once(&workspace, run).await;
    }
}

#[tokio::test]
async fn a_plan_whose_executor_is_killed_runs_again() {
    let server = Server::with(&[SHORT_LEASE]).await;
    let pool = server.pool("edge").await;
    let code = format!(
        "{ECHO}data \"external\" \"slow\" {{ program = [\"sh\", \"-c\", \"({}) >&2; echo {{}}\"] }}",
        server.gate("go")
    );
    let workspace = server.project("app", &code, pool.setting()).await;
    let mut first = server.executor(&pool, "one", &[("FURROW_ISOLATION", "landlock")]).await;
    let run = workspace.run(json!({"auto-apply": true})).await;
    run.logs("plan", "data.external.slow: Re").await;
    first.stop(Signal::KILL).await;

    let _second = server.executor(&pool, "two", &[("FURROW_ISOLATION", "landlock")]).await;
    run.logs("plan", "Executor two").await;
    server.open("go");
    assert_has(&run.reaching("applied").await.log("plan").await, "the plan starts again");
    assert_eq!(workspace.outputs().await["text"], "one");

    let _cleaner = server.executor(&pool, "one", &[]).await;
    until("the first attempt's files to go", async || {
        fs::read_dir(server.path("one/jobs")).unwrap().next().is_none().then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_apply_whose_machine_dies_is_held_with_a_list_of_what_it_did() {
    let server = Server::with(&[SHORT_LEASE]).await;
    let pool = server.pool("edge").await;
    for engine in ENGINES {
        let workspace = server
            .project(engine, &server.gated_code("never"), json!({"engine": engine, "agent-pool-id": pool.id}))
            .await;
        let executor = server.executor(&pool, engine, &[]).await;
        let run = workspace.apply_until("never").await;
        until("the events", async || (run.resources().await.len() == 2).then_some(())).await;
        executor.kill_with_descendants();

        let _another = server.executor(&pool, "another", &[]).await;
        assert_has(&run.failure("executor-lost").await, "The apply is not repeated");
        assert_eq!(
            run.resources().await,
            ["terraform_data.first finished missing", "terraform_data.second in-flight missing"]
        );
        assert_eq!(run.log("apply").await.matches("first: Creating...").count(), 1);
        assert_held_until_unlocked(&workspace).await;
    }
}

#[tokio::test]
async fn an_engine_outlives_its_executor_long_enough_to_save_its_state() {
    let server = Server::start().await;
    let pool = server.pool("edge").await;
    let workspace = server.project("app", &server.gated_code("never"), pool.setting()).await;
    let mut executor = server.executor(&pool, "one", &[]).await;
    let run = workspace.apply_until("never").await;
    executor.stop(Signal::KILL).await;

    // The next executor in the same folder uploads the rest of the log.
    let _successor = server.executor(&pool, "one", &[]).await;
    run.failure("executor-lost").await;
    assert_has(&run.log("apply").await, "Interrupt received");
    assert_eq!(run.log("apply").await.matches("first: Creating...").count(), 1);
    assert_eq!(workspace.resources().await, ["first", "second"]);
    assert_eq!(run.resources().await, ["terraform_data.first finished", "terraform_data.second failed"]);
    assert_held_until_unlocked(&workspace).await;
}

#[tokio::test]
async fn the_plans_sensitive_values_are_masked_in_the_apply_and_in_a_log_that_is_uploaded_later() {
    let server = Server::start().await;
    let pool = server.pool("edge").await;
    let command =
        format!("echo before hush-marked; {}; echo after hush-marked; {}", server.gate("go"), server.gate("never"));
    let code = format!(
        r#"resource "terraform_data" "secret" {{ input = sensitive("hush-marked") }}
           resource "terraform_data" "talker" {{
             provisioner "local-exec" {{ command = "{command}" }}
           }}"#
    );
    let workspace = server.project("app", &code, pool.setting()).await;
    let mut executor = server.executor(&pool, "one", &[]).await;
    let run = workspace.apply_until("go").await;
    executor.signal(Signal::STOP);
    server.open("go");
    let job = fs::read_dir(server.path("one/jobs"))
        .unwrap()
        .flatten()
        .map(|it| it.path().join("apply.out"))
        .find(|it| it.exists());
    let raw = job.unwrap();
    until("the engine's output", async || fs::read_to_string(&raw).unwrap().contains("): at gate never").then_some(()))
        .await;
    executor.stop(Signal::KILL).await;

    let _successor = server.executor(&pool, "one", &[]).await;
    run.failure("executor-lost").await;
    let log = run.log("apply").await;
    assert_has(&log, "): before ***");
    assert_has(&log, "): after ***");
    assert_lacks(&log, "hush");
}

async fn promote_the_newest_candidate(workspace: &Workspace) {
    let newest = until("a recovery candidate", async || workspace.candidates().await.first().cloned()).await;
    let candidate = format!("/recovery-candidates/{}", newest["id"].as_str().unwrap());
    assert_has(
        &workspace.client.get(&format!("{candidate}/difference")).await["attributes"]["added"].to_string(),
        "terraform_data.third",
    );
    workspace.client.post(&format!("{candidate}/actions/promote")).await.json();
    workspace.client.post(&format!("{candidate}/actions/promote")).await.refused(409, "promoted already");
    workspace.act("unlock").await.json();
    workspace.run(json!({})).await.reaching("planned_and_finished").await;
}

#[tokio::test]
async fn a_write_after_the_lease_becomes_a_candidate() {
    let server = Server::with(&[SHORT_LEASE]).await;
    let pool = server.pool("edge").await;
    let executor = server.executor(&pool, "one", &[]).await;
    for engine in ENGINES {
        let workspace = server
            .project(engine, &server.gated_code(engine), json!({"engine": engine, "agent-pool-id": pool.id}))
            .await;
        // Without an earlier state, an engine asks for one again before it writes.
        if engine == "tofu" {
            workspace.upload(&state("ours", 1, ""), false).await.json();
        }
        let before = workspace.state().await;
        let run = workspace.apply_until(engine).await;
        executor.signal(Signal::STOP);
        run.failure("executor-lost").await;
        server.open(engine);
        let is_whole = |candidate: &Value| candidate["attributes"]["resource-count"] == 3;
        let late = until("the late write", async || workspace.candidates().await.into_iter().find(is_whole)).await;
        assert_has(late["attributes"]["reason"].as_str().unwrap(), "after its apply was given up");
        assert_eq!(workspace.state().await, before);

        executor.signal(Signal::CONT);
        until("the rest of the log", async || {
            run.log("apply").await.contains("third: Creation complete").then_some(())
        })
        .await;
        promote_the_newest_candidate(&workspace).await;
        assert_lacks(&run.resources().await.concat(), "missing");
    }
}

#[tokio::test]
async fn state_that_a_failing_store_refuses_is_kept_until_the_store_works() {
    let server = Server::start().await;
    let repo = server.repo("infra", &[("main.tf", ECHO)]);
    let workspace = server.workspace("app", &repo, json!({})).await;
    workspace.apply().await;
    let before = workspace.state().await;
    repo.commit(&[("more.tf", &server.gated_code("go"))]);
    let run = workspace.apply_until("go").await;

    let (blobs, aside) = (server.path("data/storage/blobs"), server.path("data/storage/aside"));
    fs::rename(&blobs, &aside).unwrap();
    fs::write(&blobs, "").unwrap();
    server.open("go");
    assert_has(&run.failure("state-not-saved").await, "blob store");
    workspace.upload(&state("other", 1, ""), true).await.refused(507, "cannot write to its blob store");
    assert_eq!(workspace.attributes().await["held"], true);

    fs::remove_file(&blobs).unwrap();
    fs::rename(&aside, &blobs).unwrap();
    assert_eq!(workspace.state().await, before);
    let candidate = until("errored.tfstate", async || workspace.candidates().await.pop()).await;
    assert_has(candidate["attributes"]["reason"].as_str().unwrap(), "errored.tfstate");
    promote_the_newest_candidate(&workspace).await;
}

#[tokio::test]
async fn the_end_of_a_successful_apply_is_logged_once_a_failing_store_works_again() {
    let server = Server::start().await;
    let script = format!("{}; echo the last line", server.gate("go"));
    let source = json!({"steps": [{"type": "plan"}, {"type": "apply", "after": script}]}).to_string();
    let workflow = json!({"name": "gated", "source": source});
    let workflow = server.create(&format!("/organizations/{ORG}/workflows"), workflow).await;
    let workspace = server.project("app", ECHO, json!({"workflow-id": workflow})).await;
    let run = workspace.run(json!({"auto-apply": true})).await;
    run.logs("apply", "\nat gate go").await;

    let (blobs, aside) = (server.path("data/storage/blobs"), server.path("data/storage/aside"));
    fs::rename(&blobs, &aside).unwrap();
    fs::write(&blobs, "").unwrap();
    server.open("go");
    // After ten seconds, the server stops asking the executor to try again.
    tokio::time::sleep(std::time::Duration::from_secs(20)).await;
    fs::remove_file(&blobs).unwrap();
    fs::rename(&aside, &blobs).unwrap();
    assert_has(&run.reaching("applied").await.log("apply").await, "\nthe last line");
}

#[tokio::test]
async fn a_full_disk_is_named_and_the_state_stays_whole() {
    let mut server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    server.process.stop(Signal::TERM).await;
    let disk = SmallDisk::mount(&server.path("data/storage/blobs"), 1).await;
    server.launch = server.launch.clone().on(&disk);
    server.resume().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let before = state("ours", 1, "small");
    workspace.upload(&before, false).await.json();

    let reply = workspace.upload(&state("ours", 2, &"x".repeat(2 << 20)), false).await;
    reply.refused(503, "No space left on device");
    assert_eq!(workspace.state().await, before);
    workspace.upload(&state("ours", 2, "small again"), false).await.json();
}

#[tokio::test]
async fn a_state_whose_blob_is_missing_is_not_blamed_on_the_code() {
    let server = Server::start().await;
    for engine in ENGINES {
        let workspace = server.project(engine, ECHO, json!({"engine": engine})).await;
        workspace.upload(&state("ours", 1, "kept"), false).await.json();
        fs::remove_dir_all(server.path("data/storage/blobs")).unwrap();
        let error = workspace.run(json!({})).await.failure("state-not-read").await;
        assert_has(&error, "could not read the state from its blob store");
    }
    assert_has(&server.process.output(), "is missing from the server's blob store");
}

#[tokio::test]
async fn a_signal_to_the_sandbox_does_not_take_the_checkout_from_the_engine() {
    for level in ["landlock", "bubblewrap"] {
        let server = Server::with(&[("FURROW_ISOLATION", level)]).await;
        let workspace = server.project("app", &server.gated_code("go"), json!({})).await;
        let run = workspace.apply_until("go").await;
        let all = processes();
        let engine =
            all.iter().find(|it| it.command.contains("tofu apply") && it.command.contains(&workspace.id)).unwrap();
        let above = std::iter::successors(Some(engine), |child| all.iter().find(|it| Some(it.pid) == child.parent));
        above.filter(|it| it.command.ends_with("job-shim")).for_each(|it| kill_process(it.pid, Signal::TERM).unwrap());
        server.open("go");
        // The signal kills bubblewrap, and the engine's exit code is lost with it.
        run.reaching(if level == "landlock" { "applied" } else { "errored" }).await;
        assert_eq!(workspace.resources().await, ["first", "second", "third"]);
    }
}
