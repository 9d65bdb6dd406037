//! Real executors in agent pools.

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_pool_runs_its_own_workspaces_and_no_others() {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let pool = server.pool("edge").await;
    let repo = server.repo("infra", &[("main.tf", ECHO)]);
    server.create("/organizations", json!({"name": "other"})).await;
    let foreign = server.workspace_in("other", "app", &repo, json!({})).await;
    let refusal = server.send("PATCH", &foreign.path(""), pool.setting()).await;
    assert_eq!(refusal.refused(422, "has no such pool"), "/data/attributes/agent-pool-id");
    let unpooled = server.workspace("unpooled", &repo, json!({})).await;
    let unserved = [foreign.run(json!({})).await, unpooled.run(json!({})).await];

    let workspace = server.workspace("app", &repo, pool.setting()).await;
    let (run, behind) = (workspace.run(json!({"auto-apply": true})).await, workspace.run(json!({})).await);
    assert_has(&run.waiting_for().await, "the pool edge has none");
    assert_has(&behind.waiting_for().await, &run.id);

    let mut executor = server.executor(&pool, "one", &[]).await;
    assert_has(&run.reaching("applied").await.log("apply").await, "Executor one");
    behind.reaching("planned_and_finished").await;
    for run in unserved {
        assert_has(&run.waiting_for().await, "the server runs none");
    }

    let path = format!("/agent-pools/{}", pool.id);
    assert_eq!(server.get(&path).await["attributes"]["agent-count"], 1);
    server.call("DELETE", &path, Value::Null).await.refused(409, "use the pool, or have a run that does: app");
    let token = server.list(&format!("{path}/authentication-tokens")).await[0]["id"].take();
    server.call("DELETE", &format!("/authentication-tokens/{}", token.as_str().unwrap()), Value::Null).await.json();
    let late = workspace.run(json!({})).await;
    assert!(!executor.ended().await.success());
    assert_has(&executor.output(), "wrong or was revoked");
    assert_eq!(late.status().await, "plan_queued");

    late.act("cancel").await.json();
    workspace.update(json!({"execution-mode": "remote"})).await;
    server.call("DELETE", &path, Value::Null).await.json();
}

#[tokio::test]
async fn sigterm_finishes_the_jobs_in_hand_and_takes_no_more() {
    let server = Server::start().await;
    let pool = server.pool("edge").await;
    let mut executor = server.executor(&pool, "one", &[("FURROW_SLOTS", "2")]).await;
    let mut running = Vec::new();
    for name in ["a", "b"] {
        running.push(server.project(name, &server.gated_code(name), pool.setting()).await.apply_until(name).await);
    }
    let queued = server.project("c", ECHO, pool.setting()).await.run(json!({})).await;
    assert_has(&queued.waiting_for().await, "2 of 2 are busy");
    let agent = async || server.list(&format!("/agent-pools/{}/agents", pool.id)).await.remove(0);
    assert_eq!(agent().await["attributes"]["status"], "busy");
    assert_eq!(agent().await["relationships"]["runs"]["data"][1]["id"], running[1].id);

    executor.signal(Signal::TERM);
    until("the drain", async || (agent().await["attributes"]["draining"] == true).then_some(())).await;
    for (name, run) in ["a", "b"].into_iter().zip(running) {
        server.open(name);
        run.reaching("applied").await;
    }
    assert!(executor.ended().await.success());
    assert_eq!(agent().await["attributes"]["status"], "exited");
    assert_eq!(queued.status().await, "plan_queued");
}

#[tokio::test]
async fn an_executor_says_why_it_cannot_join() {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let launch = server.launch.clone().env("FURROW_ADDRESS", &server.url).env("FURROW_WORK_DIR", server.path("work"));
    assert_has(&launch.refusal("executor").await, "--token-file or FURROW_EXECUTOR_TOKEN");
    assert_has(
        &launch.clone().env("FURROW_EXECUTOR_TOKEN", TOKEN).refusal("executor").await,
        "refused the pool's token",
    );
    assert_has(&launch.env("FURROW_TOKEN_FILE", server.path("missing")).refusal("executor").await, "Cannot read");
}

#[tokio::test]
async fn a_shared_executor_serves_every_organization_until_its_token_is_replaced() {
    let [first, second] = ["first", "second"].map(|word| Pool { id: String::new(), token: word.repeat(8) });
    let mut server = Server::with(&[("FURROW_LOCAL_SLOTS", "0"), ("FURROW_SHARED_EXECUTOR_TOKEN", &first.token)]).await;
    let mut executor = server.executor(&first, "shared", &[]).await;
    server.project("app", ECHO, json!({})).await.apply().await;
    server.create("/organizations", json!({"name": "other"})).await;
    assert_eq!(server.list("/organizations/other/local-agents").await[0]["attributes"]["name"], "shared");

    let of_pool = server.pool("edge").await.token;
    server.process.stop(Signal::TERM).await;
    for (token, cause) in [("short", "at least 32 characters"), (&of_pool, "that of an organization's pool")] {
        assert_has(&server.launch.clone().env("FURROW_SHARED_EXECUTOR_TOKEN", token).refusal("serve").await, cause);
    }
    server.launch = server.launch.clone().env("FURROW_SHARED_EXECUTOR_TOKEN", &second.token);
    server.resume().await;
    assert_has(&server.process.output(), "The former token for shared executors is revoked");
    assert!(!executor.ended().await.success());
    server.executor(&second, "renewed", &[]).await;
}
