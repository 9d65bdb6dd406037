//! Measures lists on a server with 10,000 workspaces and 1,000,000 runs. The baseline has a hundredth of both.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use crate::bare::Repository;
use crate::context::Bench;
use crate::figures::{Samples, Target, timed};
use crate::server::{Server, send};

/// Fills the database. Each workspace gets 100 copies of the one real run, interleaved with those of the other
/// workspaces. One run in fifty has failed, and ten wait for confirmation.
const SEED_SQL: &str = "
    SET session_replication_role = replica;
    CREATE TEMP TABLE model AS SELECT * FROM runs;
    CREATE TEMP TABLE new AS SELECT uuidv7() AS id, n FROM generate_series(1, WORKSPACES) n;
    INSERT INTO workspaces (id, organization_id, project_id, name, tags, identifier, repository_id)
        SELECT new.id, organization_id, project_id, 'ws-' || lpad(n::text, 5, '0'), jsonb_build_object('shard', (n % 10)::text),
               identifier, repository_id FROM new, workspaces;
    INSERT INTO runs (id, workspace_id, status, timestamps, message, origin, created_by, plan_only, save_plan, auto_apply, spec,
                      pool_id, binding, has_changes, outline, finished_at, wave)
        SELECT uuidv7(), new.id, CASE WHEN round = 100 AND n <= 10 THEN 'planned' WHEN (n + round) % 50 = 0 THEN 'errored' ELSE 'applied' END,
               timestamps, message, origin,
               created_by, false, false, true, spec, pool_id, binding, true, outline, now(), uuidv7()
        FROM model, (SELECT * FROM generate_series(1, 100) round, new ORDER BY round, n) new;
    INSERT INTO steps (id, run_id, position, kind, status, counts, started_at, finished_at)
        SELECT uuidv7(), r.id, s.position, kind, s.status, counts, started_at, s.finished_at FROM runs r, steps s
        WHERE r.id <> s.run_id;
    UPDATE workspaces w SET (current_run_id, run_status, last_run_position) =
        (SELECT id, status, position FROM runs WHERE workspace_id = w.id ORDER BY position DESC LIMIT 1)";

/// Each list's name, its path, and text that its response must contain.
const LISTS: [(&str, &str, &str); 7] = [
    ("Workspace list", "/app/acme/workspaces", "ws-00019"),
    ("Workspace list, by status", "/app/acme/workspaces?status=succeeded", "ws-00019"),
    ("Workspace list, a search that finds one", "/app/acme/workspaces?search=00077", "ws-00077"),
    ("Run list", "/app/acme/workspaces/ws-00077", "/runs/run-"),
    ("Home page", "/", "acme / ws-"),
    ("Workspace list of the API", "/api/v2/organizations/acme/workspaces", "ws-00019"),
    ("Run list of the API", "/api/v2/workspaces/ID/runs", "applied"),
];

const MEMBERS_LISTS: [(&str, &str, &str); 2] = [
    ("Workspace list of a member who sees one", "/app/acme/workspaces", "ws-00077"),
    ("Home page of that member", "/", "acme / ws-00077"),
];

struct SeededServer<'a> {
    server: Server<'a>,
    /// The session cookies of an administrator and of a member.
    cookies: [String; 2],
    workspace: String,
}

impl<'a> SeededServer<'a> {
    async fn start(bench: &'a Bench, workspaces: usize) -> Result<Self> {
        let server = Server::start(bench, &[]).await?;
        let repository = Repository::create(bench, server.path("origin")).await?;
        repository.commit([("main.tf".into(), r#"resource "terraform_data" "app" {}"#.into())]).await?;
        let workspace = server.create_workspace("app", &repository.path, json!({"auto-apply": true})).await?;
        server.wait(&server.start_run(&workspace, json!({})).await?, "applied").await?;
        for statements in [&SEED_SQL.replace("WORKSPACES", &workspaces.to_string()), "VACUUM ANALYZE", "CHECKPOINT"] {
            server.sql(statements).await?;
        }
        let workspace = crate::server::text(&server.get("/organizations/acme/workspaces/ws-00077").await?["id"])?;
        Ok(Self { cookies: [server.sign_in().await?, server.create_member(&workspace).await?], server, workspace })
    }

    async fn time(&self, person: usize, path: &str, words: &str) -> Result<f64> {
        let path = path.replace("ID", &self.workspace);
        let request = if path.starts_with("/api/") {
            self.server.request(Method::GET, &path)
        } else {
            self.server.http.get(format!("{}{path}", self.server.url)).header("cookie", &self.cookies[person])
        };
        let (time, answer) = timed(async { Ok(send(request).await?.text().await?) }).await?;
        ensure!(answer.contains(words), "{path} lacks {words}");
        Ok(time)
    }
}

pub async fn measure(bench: &Bench) -> Result<()> {
    let (large, small) = (SeededServer::start(bench, 10_000).await?, SeededServer::start(bench, 100).await?);
    for (person, (name, path, words)) in LISTS.map(|it| (0, it)).into_iter().chain(MEMBERS_LISTS.map(|it| (1, it))) {
        let mut times = Samples::default();
        for _ in 0..101 {
            times.add(large.time(person, path, words).await?, small.time(person, path, words).await?);
        }
        times.print(
            &format!("1,000,000 runs: {name}"),
            "ms",
            Target::AtMost(if path.contains("search=") { 1.5 } else { 2.0 }),
        );
    }
    Ok(())
}
