//! Lists with many workspaces. The times are printed, and not judged.

use std::time::Instant;

use crate::support::*;

/// Each new workspace gets a copy of the one real run, with its steps. One in fifty has failed.
const MULTIPLY: &str = "
    CREATE TEMP TABLE new AS
        SELECT gen_random_uuid() AS workspace, gen_random_uuid() AS run, 'ws-' || lpad(n::text, 5, '0') AS name,
               jsonb_build_object('shard', (n % 10)::text) AS tags, CASE n % 50 WHEN 0 THEN 'errored' ELSE 'applied' END AS status
        FROM generate_series(FIRST, LAST) n;
    CREATE TEMP TABLE model AS SELECT * FROM runs ORDER BY position LIMIT 1;
    INSERT INTO workspaces (id, organization_id, project_id, name, tags, identifier, repository_id)
        SELECT n.workspace, w.organization_id, w.project_id, n.name, n.tags, w.identifier, w.repository_id FROM new n, workspaces w WHERE w.name = 'app';
    INSERT INTO runs (id, workspace_id, status, message, origin, plan_only, save_plan, auto_apply, spec, pool_id, binding, finished_at, wave)
        SELECT run, workspace, n.status, '', origin, false, false, true, spec, pool_id, binding, now(), run FROM new n, model;
    INSERT INTO steps (id, run_id, position, kind, status)
        SELECT gen_random_uuid(), run, s.position, kind, s.status FROM new, steps s WHERE s.run_id = (SELECT id FROM model);
    UPDATE workspaces w SET current_run_id = r.id, run_status = r.status, last_run_position = r.position
        FROM new n JOIN runs r ON r.id = n.run WHERE w.id = n.workspace;
    ANALYZE";

#[tokio::test]
async fn lists_page_and_filter_10000_workspaces() {
    let server = Server::with(&[("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    server.project("app", ECHO, json!({})).await.apply().await;
    let session = server.signed_in(&server.sign_in("admin", PASSWORD).await);
    for (first, last) in [(1, 100), (101, 10_000)] {
        server
            .sql(&MULTIPLY.replace("FIRST", &first.to_string()).replace("LAST", &last.to_string()))
            .await
            .exits(0, "");

        let pages = [
            ("/app/acme/workspaces", "ws-00029", "ws-00030"),
            ("/app/acme/workspaces?page=2", "ws-00030", "ws-00029"),
            ("/app/acme/workspaces?status=succeeded", "ws-00001", "Errored</a>"),
            ("/app/acme/workspaces?tags=shard=3", "ws-00093", "ws-00094"),
            ("/app/acme/workspaces?search=00077", "ws-00077", "ws-00078"),
            ("/", &format!("acme / ws-{last:05}"), "acme / ws-00001"),
        ];
        for (path, shown, absent) in pages {
            let mut times = Vec::new();
            for _ in 0..15 {
                let start = Instant::now();
                let page = session.page(path).await.text;
                times.push(start.elapsed());
                assert_has(&page, shown);
                assert_lacks(&page, absent);
            }
            times.sort();
            println!("{last:6} workspaces: {:5.1} ms for {path}", times[7].as_secs_f64() * 1000.0);
        }
    }
}
