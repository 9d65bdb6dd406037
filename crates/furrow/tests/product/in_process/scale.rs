//! Many workspaces, executors and viewers. `cargo xtask bench` measures the times.

use std::collections::BTreeSet;

use furrow_model::ids::ExecutorId;
use futures::future::join_all;

use crate::support::*;

/// Each new workspace gets a copy of the first run, with its steps. One in fifty has failed.
const MULTIPLY: &str = "
    CREATE TEMP TABLE new AS
        SELECT gen_random_uuid() AS workspace, gen_random_uuid() AS run, 'ws-' || lpad(n::text, 5, '0') AS name,
               jsonb_build_object('shard', (n % 10)::text) AS tags, CASE n % 50 WHEN 0 THEN 'errored' ELSE 'applied' END AS status
        FROM generate_series(1, 500) n;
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
async fn lists_page_and_filter_many_workspaces() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    server.plan_and_apply(&workspace.run(json!({})).await).await;
    let session = server.admin_session().await;
    server.sql(MULTIPLY).await.exits(0, "");
    for (path, shown, absent) in [
        ("/app/acme/workspaces", "ws-00029", "ws-00030"),
        ("/app/acme/workspaces?page=2", "ws-00030", "ws-00029"),
        ("/app/acme/workspaces?status=succeeded", "ws-00001", "Errored</a>"),
        ("/app/acme/workspaces?tags=shard=3", "ws-00093", "ws-00094"),
        ("/app/acme/workspaces?search=00077", "ws-00077", "ws-00078"),
        ("/", "acme / ws-00500", "acme / ws-00001"),
    ] {
        let page = session.page(path).await.text;
        assert_has(&page, shown);
        assert_lacks(&page, absent);
    }
}

#[tokio::test]
async fn executors_that_wait_get_one_job_each() {
    let server = TestApp::start().await;
    let pool = server.pool("edge").await;
    let (workspace, member) =
        (server.project("app", ECHO, pool.setting()).await, Client::new(&server.url, &pool.token));
    let claim = async |_| {
        let (executor, ticket) = (ExecutorId::generate(), uuid::Uuid::new_v4());
        let claim = json!({"executor": executor, "ticket": ticket, "address": server.url, "is_last": false});
        let ask = async || Reply::to(member.request("POST", "/api/executor/v1/claim").json(&claim)).await.json();
        until("a job", async || ask().await["run"].as_str().map(str::to_owned)).await
    };
    let start = async |_| workspace.run(json!({"plan-only": true})).await.id;
    let (claimed, started) = tokio::join!(join_all((0..30).map(claim)), join_all((0..30).map(start)));
    assert_eq!(BTreeSet::from_iter(claimed), BTreeSet::from_iter(started));
}

/// The viewers outnumber the pool's connections. If each held one, the request would get none.
#[tokio::test]
async fn a_request_is_answered_while_fifty_viewers_follow_a_log() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let run = server.plan(&workspace.run(json!({})).await).await;
    let mut apply = server.job_of(&run).await;
    apply.say("Creating...\n").await;
    let (session, url) = (server.admin_session().await, format!("{}/live", run.page()));
    let follow = async |_| {
        let mut events = session.anonymous("GET", &url).send().await.unwrap();
        events.chunk().await.unwrap().unwrap();
        events
    };
    let viewers = join_all((0..50).map(follow)).await;
    assert_eq!(run.status().await, "applying");
    apply.say("Apply complete!\n").await;
    apply.apply().await;
    for events in join_all(viewers.into_iter().map(reqwest::Response::text)).await {
        assert_has(&events.unwrap(), "Apply complete!");
    }
}

#[tokio::test]
async fn viewers_who_share_a_log_each_get_every_line_once_while_they_have_access() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let run = server.plan(&workspace.run(json!({})).await).await;
    let mut apply = server.job_of(&run).await;
    let (leaver, team) = server.member_of("leaver", &workspace, json!({"access": "read"})).await;
    let (admin, url) = (server.admin_session().await, format!("{}/live", run.page()));
    let mut viewers = Vec::new();
    for (session, line) in [(&admin, "first"), (&*leaver, "second"), (&admin, "third")] {
        let (mut events, mut text) = (session.anonymous("GET", &url).send().await.unwrap(), String::new());
        apply.say(&format!("{line} line\n")).await;
        while !text.contains(&format!("{line} line")) {
            text += &String::from_utf8_lossy(&events.chunk().await.unwrap().unwrap());
        }
        viewers.push((text, events));
    }
    server.call("DELETE", &format!("/teams/{team}"), Value::Null).await.json();
    apply.say("last line\n").await;
    apply.apply().await;
    let mut counts = Vec::new();
    for (start, events) in viewers {
        let text = start + &events.text().await.unwrap();
        counts.push(["first line", "second line", "last line"].map(|line| text.matches(line).count()));
    }
    assert_eq!(counts, [[1, 1, 1], [1, 1, 0], [1, 1, 1]]);
}
