//! A run applies by itself only if it is what was last asked for. The tests play the executor.

use crate::support::*;

struct Scene {
    server: Server,
    pool: Pool,
    workspace: Workspace,
}

impl Scene {
    /// A workspace with auto-apply, a state that has a resource, and uploaded code.
    async fn start() -> Self {
        let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0"), ("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
        let pool = server.pool("edge").await;
        let settings = json!({"name": "app", "auto-apply": true, "agent-pool-id": pool.id});
        let id = server.create(&format!("/organizations/{ORG}/workspaces"), settings).await;
        let workspace = Workspace { client: Client::clone(&server), id };
        let resources = r#""resources":[{"mode": "managed", "type": "a", "name": "b", "instances": [{}]}]"#;
        workspace.upload(&state("a", 1, "").replace(r#""resources":[]"#, resources), false).await.json();
        let scene = Self { server, pool, workspace };
        scene.upload_code().await;
        scene
    }

    async fn upload_code(&self) {
        let path = self.workspace.path("/configuration-versions");
        let version = self.server.send("POST", &path, json!({"auto-queue-runs": false})).await;
        let archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        let archive = archive.into_inner().unwrap().finish().unwrap();
        Reply::to(self.server.anonymous("PUT", &version.attribute("upload-url")).body(archive)).await.json();
    }

    async fn claim(&self) -> Played {
        Played::claim(Client::clone(&self.server), &self.pool.token).await
    }

    /// Plans the run that is next, and returns its status and why it was held back.
    async fn plan(&self) -> (Run, String) {
        self.claim().await.plan_changes().await;
        let current =
            self.server.get(&self.workspace.path("")).await["relationships"]["current-run"]["data"]["id"].take();
        let run = Run { client: Client::clone(&self.server), id: current.as_str().unwrap().to_owned() };
        let attributes = run.attributes().await;
        (run, format!("{} {}", attributes["status"], attributes["held-back"]))
    }

    async fn assert_applies(&self) {
        let (run, outcome) = self.plan().await;
        assert_eq!(outcome, r#""apply_queued" null"#);
        run.act("cancel").await.json();
    }

    async fn assert_waits(&self, why: &str) -> Run {
        let (run, outcome) = self.plan().await;
        assert!(outcome.starts_with("\"planned\"") && outcome.contains(why), "{outcome}");
        run
    }
}

#[tokio::test]
async fn a_run_from_before_a_change_of_auto_apply_or_of_the_code_waits_for_confirmation() {
    let scene = Scene::start().await;
    let workspace = &scene.workspace;
    for change in [json!({"auto-apply": false}), json!({"working-directory": "other"})] {
        workspace.run(json!({})).await;
        workspace.update(change).await;
        scene.assert_waits("Since the run was started").await.act("discard").await.json();
        workspace.update(json!({"auto-apply": true})).await;
    }
    workspace.run(json!({})).await;
    workspace.update(json!({"description": "Changes no run"})).await;
    let (queued, outcome) = scene.plan().await;
    assert_eq!(outcome, r#""apply_queued" null"#);

    // It also stops an apply that waits for an executor.
    workspace.update(json!({"auto-apply": false})).await;
    workspace.run(json!({"plan-only": true})).await;
    scene.claim().await.plan_changes().await;
    assert_eq!(queued.status().await, "planned");
}

#[tokio::test]
async fn a_module_that_is_cleared_and_set_again_under_another_label_keeps_its_resources() {
    let scene = Scene::start().await;
    let module = |name: &str| json!({"source": "git::https://git.invalid/net.git", "name": name});
    for module in [module("old"), Value::Null, module("new")] {
        scene.workspace.update(json!({"module": module})).await;
    }
    scene.workspace.run(json!({})).await;
    assert_has(&scene.claim().await.job["spec"]["code"].to_string(), r#"["old"]"#);
}

#[tokio::test]
async fn run_again_on_an_old_upload_waits_for_confirmation() {
    let scene = Scene::start().await;
    let browser = scene.server.signed_in(&scene.server.sign_in("admin", PASSWORD).await);
    let again = format!("{}/again", scene.workspace.run(json!({})).await.page());
    scene.assert_applies().await;
    assert_eq!(browser.submit(&again, &[]).await.status, 303);
    scene.assert_applies().await;

    scene.upload_code().await;
    assert_eq!(browser.submit(&again, &[]).await.status, 303);
    scene.assert_waits("not the workspace's current code").await;
}

#[tokio::test]
async fn runs_behind_a_lost_apply_wait_for_confirmation_and_those_behind_a_persons_lock_do_not() {
    let scene = Scene::start().await;
    let workspace = &scene.workspace;
    workspace.act("lock").await.json();
    workspace.run(json!({})).await;
    workspace.act("unlock").await.json();
    scene.assert_applies().await;

    let saved = workspace.run(json!({"save-plan": true})).await;
    scene.claim().await.plan_changes().await;
    workspace.run(json!({})).await;
    scene.plan().await;
    let apply = scene.claim().await;
    saved.act("apply").await.json();
    workspace.run(json!({})).await;
    let problem = json!({"code": "executor-lost", "summary": "Lost", "detail": ""});
    apply.put("outcome", json!({"result": "incomplete", "problem": problem, "counts": {}}).to_string()).await;
    workspace.run(json!({"auto-apply": true})).await;
    workspace.act("unlock").await.json();
    assert_eq!(saved.attributes().await["error"]["code"], "stale-plan");
    for _ in 0..2 {
        scene.assert_waits("behind an apply that was lost").await.act("discard").await.json();
    }
    workspace.run(json!({})).await;
    scene.assert_applies().await;
}

#[tokio::test]
async fn a_destroy_that_is_over_an_hour_late_waits_for_confirmation() {
    let scene = Scene::start().await;
    let (server, workspace) = (&scene.server, &scene.workspace);
    let sql = async |statement: &str| server.sql(statement).await.exits(0, "");
    let fired = async || {
        // Saving a schedule wakes the clock.
        server.create(&workspace.path("/schedules"), json!({"cron": "@yearly"})).await;
        let is_due = async || sql("SELECT auto_destroy_at <= now() FROM workspaces").await.out.trim() == "t";
        until("the clock", async || (!is_due().await).then_some(())).await;
    };
    sql("UPDATE workspaces SET auto_destroy_at = now() - interval '50 minutes'").await;
    fired().await;
    scene.assert_applies().await;

    sql("UPDATE workspaces SET auto_destroy_at = now() - interval '70 minutes'").await;
    fired().await;
    scene.assert_waits("more than an hour late").await.act("discard").await.json();

    // It started on time, and then waited for an executor.
    sql("UPDATE workspaces SET auto_destroy_at = now()").await;
    fired().await;
    sql("UPDATE runs SET due_at = due_at - interval '2 hours'").await;
    scene.assert_waits("more than an hour late").await.act("discard").await.json();

    // It was planned on time, and its apply waited for an executor.
    sql("UPDATE workspaces SET auto_destroy_at = now()").await;
    fired().await;
    let (queued, _) = scene.plan().await;
    sql("UPDATE runs SET due_at = due_at - interval '2 hours'").await;
    let other = workspace.run(json!({"plan-only": true})).await;
    scene.claim().await.plan_changes().await;
    assert_eq!([queued.status().await, other.status().await], ["planned", "planned_and_finished"]);
    queued.act("discard").await.json();

    // It was put off while the workspace was locked.
    workspace.act("lock").await.json();
    sql("UPDATE workspaces SET auto_destroy_at = now() - interval '2 hours'").await;
    fired().await;
    workspace.act("unlock").await.json();
    sql("UPDATE workspaces SET auto_destroy_at = now(), destroy_put_off_to = now()").await;
    fired().await;
    scene.assert_waits("more than an hour late").await;
}

#[tokio::test]
async fn after_a_restore_nothing_applies_by_itself_until_an_administrator_resumes() {
    let Scene { server: old, pool, workspace } = Scene::start().await;
    workspace.update(json!({"auto-destroy-at": "2099-01-01T00:00:00Z"})).await;
    old.furrow(&["backup", "all.zst", "--with-master-key", "--data-dir", "data"], "").await.exits(0, "");
    old.furrow(&["restore", "all.zst", "--data-dir", "new"], "").await.exits(0, "furrow resume");
    let data = old.path("new");
    let env = [("FURROW_DATA_DIR", data.to_str().unwrap()), ("FURROW_LOCAL_SLOTS", "0")];
    let server = Server::without_organization(&env).await;
    let scene = Scene { workspace: server.in_workspace(&workspace), server, pool };
    let (server, workspace) = (&scene.server, &scene.workspace);
    let browser = server.signed_in(&server.sign_in("admin", PASSWORD).await);
    assert_has(&browser.page("/app/acme/workspaces/app").await.text, "no run applies by itself");
    assert_has(&browser.page("/admin/restore").await.text, "acme/app</a>, at 2099");

    let database = furrow_tools::postgres::Postgres::url_in(&data.join("postgres")).unwrap();
    psql(&database, &["UPDATE workspaces SET auto_destroy_at = now()"]).await.exits(0, "");
    until("the destroy", async || server.list(&workspace.path("/runs")).await.pop()).await;
    scene.assert_waits("restored from a backup").await.act("discard").await.json();
    workspace.run(json!({})).await;
    let confirmed = scene.assert_waits("restored from a backup").await;
    confirmed.act("apply").await.json();
    scene.claim().await.put("outcome", json!({"result": "applied", "counts": {}}).to_string()).await;
    assert_eq!(confirmed.status().await, "applied");

    // One that was started during the pause stays held back.
    workspace.run(json!({})).await;
    server.furrow(&["resume"], "").await.exits(0, "false");
    assert_eq!(server.list("/admin/audit-entries?filter[action]=installation.resume").await.len(), 1);
    scene.assert_waits("restored from a backup").await.act("discard").await.json();
    workspace.run(json!({})).await;
    scene.assert_applies().await;
}

#[tokio::test]
async fn a_waiting_plan_says_when_its_variables_have_changed() {
    let scene = Scene::start().await;
    let (server, workspace) = (&scene.server, &scene.workspace);
    let (blind, _) = server.member_of("blind", workspace, json!({"access": "custom"})).await;
    let (reader, _) = server.member_of("reader", workspace, json!({"access": "read"})).await;
    let size = workspace.path(&format!("/vars/{}", workspace.variable(json!({"key": "size", "value": "1"})).await));
    let run = workspace.run(json!({"auto-apply": false, "variables": [{"key": "own", "value": "1"}]})).await;
    scene.plan().await;
    let has_changed = async || run.attributes().await["variables-changed"] == true;
    workspace.variable(json!({"key": "own", "value": "overridden by the run's"})).await;
    server.send("PATCH", &size, json!({"description": "No new value"})).await.json();
    assert!(!has_changed().await);
    server.send("PATCH", &size, json!({"value": "2"})).await.json();
    assert!(has_changed().await);
    server.send("PATCH", &size, json!({"value": "1"})).await.json();
    assert!(!has_changed().await);

    let set = server.create(&format!("/organizations/{ORG}/varsets"), json!({"name": "all", "global": true})).await;
    server.create(&format!("/varsets/{set}/relationships/vars"), json!({"key": "REGION", "category": "env"})).await;
    assert_has(&reader.page(&run.page()).await.text, "since this run was started: <code>REGION</code>");
    assert_has(&blind.page(&run.page()).await.text, "since this run was started.");
    server.furrow(&["run", "show", &run.id], "").await.exits(0, "Variables have changed");
}
