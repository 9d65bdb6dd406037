//! What a large repository costs. The times are printed, and not asserted. `cargo monorepo` runs these at full size.

use std::time::{Duration, Instant};

use base64::prelude::*;

use crate::support::*;

const ROUNDS: usize = 5;

/// Each new workspace gets its own folder, and the observed paths of the one real run.
const MULTIPLY: &str = "
    CREATE TEMP TABLE new AS SELECT gen_random_uuid() AS id, 'w' || n AS name FROM generate_series(1, LAST) n;
    INSERT INTO workspaces (id, organization_id, project_id, name, working_directory, identifier, repository_id, triggers, last_run_position)
        SELECT n.id, organization_id, project_id, n.name, n.name, identifier, repository_id, triggers, last_run_position FROM new n, workspaces;
    INSERT INTO observations (workspace_id, paths, observed_at, doubted_at)
        SELECT id, replace(paths::text, 'w0', name)::jsonb, observed_at, doubted_at FROM new, observations;
    ANALYZE";

fn size(small: usize, full: usize) -> usize {
    if std::env::var_os("FURROW_FULL_SIZE").is_some() { full } else { small }
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn borrowed(files: &[(String, String)]) -> Vec<(&str, &str)> {
    files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect()
}

// Git blocks its thread while the stand-in answers it.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_push_makes_one_fetch_and_no_call_for_each_workspace() {
    let (server, count) = (Server::start().await, size(50, 1000));
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let files = Vec::from_iter((0..count).map(|at| (format!("w{at}/main.tf"), ECHO.to_owned())));
    let repo = host.repo("infra", &borrowed(&files));
    let token = server.connect(host.settings.clone()).await;
    let first = server.follow("w0", &token, "acme/infra", json!({"working-directory": "w0"})).await;
    first.plan().await.act("discard").await.json();
    first.repository_has("/webhook-url").await;
    first.repository_has("/polled-at").await;
    server.sql(&MULTIPLY.replace("LAST", &(count - 1).to_string())).await.exits(0, "");

    let copy = Repo { path: server.path("copy"), url: String::new() };
    let credentials = BASE64_STANDARD.encode(format!("x-access-token:{HOST_TOKEN}"));
    let header = format!("--config=http.extraHeader=Authorization: Basic {credentials}");
    repo.git(&["clone", "--quiet", "--mirror", &header, &repo.url, copy.path.to_str().unwrap()]);
    let (mut ours, mut gits, repository) = (Vec::new(), Vec::new(), first.repository().await);
    for round in 0..ROUNDS {
        let commit = repo.commit(&[("notes.md", &round.to_string())]);
        gits.push(timed(|| {
            copy.git(&["fetch", "--quiet"]);
            assert_eq!(copy.git(&["diff", "--name-only", "main~", "main"]), "notes.md");
        }));
        server.repository_tasks_done().await;
        host.world().calls.clear();
        let start = Instant::now();
        host.tell_of_push(&commit, true).await;
        let newest = loop {
            let newest = server.get(&format!("{repository}/deliveries?page[size]=1")).await[0]["attributes"].take();
            if newest["status"] == "processed" || start.elapsed().as_secs() > 120 {
                break newest;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        ours.push(start.elapsed());
        assert_eq!(newest["outcomes"].to_string().matches("(notes.md) is outside").count(), count, "{newest}");
        let calls = Vec::from_iter(host.world().calls.iter().map(|call| call.0.clone()));
        assert_eq!(calls.iter().filter(|path| path.ends_with("/git-upload-pack")).count(), 1, "{calls:?}");
        assert!(calls.len() <= 3, "{calls:?}");
    }
    println!("{count} workspaces: {:.0} ms to decide, {:.0} ms for git's fetch and diff", median(ours), median(gits));
}

#[test]
fn observing_finds_the_one_file_that_was_read() {
    let (folder, count) = (tempfile::tempdir().unwrap(), size(200, 20_000));
    let files = Vec::from_iter((0..count).map(|at| (format!("d{}/f{at}", at / 20), at.to_string())));
    let origin = Repo::create(&folder.path().join("origin"), String::new(), &borrowed(&files));
    let (mut ours, mut gits) = (Vec::new(), Vec::new());
    for round in 0..size(1, ROUNDS) {
        let copy = Repo { path: folder.path().join(round.to_string()), url: String::new() };
        origin.git(&["clone", "--quiet", ".", copy.path.to_str().unwrap()]);
        let start = Instant::now();
        let trace = furrow_git::Trace::begin(&copy.path).unwrap();
        let began = start.elapsed();
        // An engine takes longer to start than a file system's clock takes to tick. Git trusts its index after a second.
        std::thread::sleep(Duration::from_millis(1100));
        std::fs::read(copy.path.join("d1/f20")).unwrap();
        let mut reads = Vec::new();
        ours.push(began + timed(|| reads = trace.reads()));
        assert_eq!(Vec::from_iter(reads.iter().map(|read| &read.0)), ["d1/f20"]);
        // The first `git status` reads every file.
        copy.git(&["status", "--short"]);
        gits.push(timed(|| _ = copy.git(&["status", "--short"])));
    }
    println!("{count} files: {:.0} ms to observe, {:.0} ms for one git status", median(ours), median(gits));
}
