use super::*;

async fn change(server: &TestApp, source: &Workspace, outputs: Value) {
    server.apply_reading(&source.run(json!({"auto-apply": true})).await, &[], outputs).await;
}

#[tokio::test]
async fn only_a_whole_plan_of_its_own_code_drops_a_link() {
    let server = TestApp::start().await;
    let (net, dns) = (applied(&server, "net", &[], json!({})).await, applied(&server, "dns", &[], json!({})).await);
    let app = applied(&server, "app", &[("net", "a")], json!({})).await;
    let plan = async |attributes, uses: &[(&str, &str)], succeeds| {
        let job = server.job_of(&app.run(attributes).await).await;
        job.read_outputs(uses).await;
        if succeeds {
            job.plan_no_changes().await
        } else {
            job.fail().await
        }
        app.dependencies().await
    };
    let trying = json!({"plan-only": true, "variables": [{"key": "text", "value": "1"}]});
    assert_eq!(plan(trying, &[("dns", "a")], true).await, [r#"net ["a"]"#]);
    assert_eq!(plan(json!({}), &[("net", "b")], false).await, [r#"net ["a","b"]"#]);
    assert_eq!(plan(json!({"target-addrs": ["a.b"]}), &[], true).await, [r#"net ["a","b"]"#]);
    assert_eq!(plan(json!({}), &[("dns", "*"), ("app", "a")], true).await, ["dns null"]);

    // A link forbids no run trigger, even against its own direction.
    let data = json!({"data": {"relationships": {"sourceable": link(&app.id)}}});
    server.call("POST", &dns.path("/run-triggers"), data).await.json();
    dns.act("safe-delete").await.refused(409, "Other workspaces read its outputs: app.");
    let deletion = server.furrow(&["workspace", "delete", ORG, "--workspaces=dns", "--force"], "").await;
    deletion.exits(0, "read its outputs: app");
    let session = server.admin_session().await;
    assert_has(&session.page("/app/acme/workspaces/dns/settings?section=deletion").await.text, "read its outputs: app");
    net.act("safe-delete").await.json();

    dns.update(json!({"global-remote-state": false})).await;
    assert!(app.dependencies().await.is_empty());
    dns.update(json!({"global-remote-state": true})).await;
    let destroy = app.run(json!({"is-destroy": true, "auto-apply": true})).await;
    server.apply_reading(&destroy, &[("dns", "*")], json!({})).await;
    assert!(app.dependencies().await.is_empty());
}

#[tokio::test]
async fn a_changed_output_outdates_those_that_use_it_until_they_apply() {
    let server = TestApp::start().await;
    let net = applied(&server, "net", &[], json!({})).await;
    let app = applied(&server, "app", &[("net", "a")], json!({"auto-apply": true})).await;
    let follower = applied(&server, "follower", &[("net", "*")], json!({"auto-apply-run-trigger": true})).await;
    let is_outdated = async |workspace: &Workspace| workspace.attributes().await["outdated"] == true;

    change(&server, &net, json!({"a": "1", "b": "1"})).await;
    assert_eq!((count_runs(&follower).await, is_outdated(&follower).await), (1, false));
    change(&server, &net, json!({"a": "1", "b": "2"})).await;
    assert_eq!((count_runs(&app).await, is_outdated(&app).await, is_outdated(&follower).await), (1, false, true));
    server.apply_reading(&follower.latest_run().await, &[("net", "*")], json!({})).await;
    assert!(!is_outdated(&follower).await);

    // After an apply that broke off, nothing applies by itself.
    let run = server.plan(&net.run(json!({"auto-apply": true})).await).await;
    let apply = server.job_of(&run).await;
    apply.save_state(state_with(9, json!({"a": "2", "b": "2"}))).await;
    server.run_tasks().await;
    assert_eq!(count_runs(&app).await, 1);
    apply.fail().await;
    server.run_tasks().await;
    for reader in [&app, &follower] {
        let run = reader.latest_run().await;
        assert_eq!(run.attributes().await["plan-only"], true);
        let job = server.job_of(&run).await;
        job.read_outputs(&[("net", "a")]).await;
        if reader.id == app.id { job.plan_changes().await } else { job.plan_no_changes().await }
    }
    assert_eq!((is_outdated(&app).await, is_outdated(&follower).await), (true, false));

    // An engine on a laptop saves its state under the lock, and the readers wait for the end of that.
    net.act("lock").await.json();
    net.upload(&state_with(10, json!({"a": "3"})), false).await.json();
    server.run_tasks().await;
    assert_eq!(count_runs(&app).await, 2);
    net.act("unlock").await.json();
    server.advance(MINUTE).await;
    server.run_tasks().await;
    assert_eq!(
        (count_runs(&app).await, &follower.latest_run().await.attributes().await["auto-apply"]),
        (3, &json!(true))
    );
}

#[tokio::test]
async fn an_upload_applies_its_readers_in_order_and_never_one_that_was_not_applied() {
    let server = TestApp::start().await;
    let (net, following) = (applied(&server, "net", &[], json!({})).await, json!({"auto-apply-run-trigger": true}));
    let db = applied(&server, "db", &[("net", "a")], following.clone()).await;
    let app = applied(&server, "app", &[("net", "a"), ("db", "a")], following.clone()).await;
    let draft = server.project("draft", "", following).await;
    draft.update(json!({"auto-destroy-activity-duration": "9d"})).await;
    let job = server.job_of(&draft.run(json!({"plan-only": true})).await).await;
    job.read_outputs(&[("net", "a")]).await;
    job.plan_changes().await;

    let destroy_at = draft.attributes().await["auto-destroy-at"].take();
    let saved = db.run(json!({"save-plan": true})).await;
    let job = server.job_of(&saved).await;
    job.read_outputs(&[("net", "a")]).await;
    job.plan_changes().await;

    net.upload(&state_with(9, json!({"a": "2"})), false).await.json();
    server.run_tasks().await;
    assert_has(&saved.waiting_for().await, "would apply the old value");
    assert_eq!(
        (count_runs(&draft).await, &draft.latest_run().await.attributes().await["plan-only"]),
        (2, &json!(true))
    );
    assert_eq!((destroy_at.is_string(), &draft.attributes().await["auto-destroy-at"]), (true, &destroy_at));
    app.latest_run().await.is("pending").await;
    server.apply_reading(&db.latest_run().await, &[("net", "a")], json!({"a": "2"})).await;
    app.latest_run().await.is("plan_queued").await;
    assert_eq!(count_runs(&app).await, 2);
}

#[tokio::test]
async fn a_circle_is_shown_and_applies_once_in_each_workspace() {
    let server = TestApp::start().await;
    let following = json!({"auto-apply-run-trigger": true});
    let one = applied(&server, "one", &[], following.clone()).await;
    let two = applied(&server, "two", &[("one", "a")], following).await;
    server.apply_reading(&one.run(json!({"auto-apply": true})).await, &[("two", "a")], json!({"a": "2"})).await;
    server.apply_reading(&two.latest_run().await, &[("one", "a")], json!({"a": "2"})).await;
    let last = one.latest_run().await;
    assert_eq!(last.attributes().await["plan-only"], true);
    let job = server.job_of(&last).await;
    job.read_outputs(&[("two", "a")]).await;
    job.plan_outputs(json!({"a": "3"}), 0).await;
    server.run_tasks().await;
    assert_eq!((count_runs(&one).await, count_runs(&two).await), (3, 2));
    let listed = server.furrow(&["workspace", "dependencies", ORG], "").await.exits(0, "IN-CIRCLE").out;
    assert_eq!(Vec::from_iter(listed.lines().nth(1).unwrap().split_whitespace()), ["one", "two", "a", "true", "true"]);
    assert_has(&server.admin_session().await.page("/app/acme/map").await.text, "in a circle: <strong>one, two");
}

#[tokio::test]
async fn the_runs_of_a_push_wait_for_what_they_read_and_go_on_if_that_fails() {
    let server = TestApp::start().await;
    let repo = server.repo("infra", &[("net/main.tf", ""), ("app/main.tf", "")]);
    let mut all = Vec::new();
    for (name, uses) in [("net", &[][..]), ("app", &[("net", "a")])] {
        let settings = json!({"working-directory": name, "observed-paths-enabled": false, "global-remote-state": true});
        all.push(server.workspace(name, &repo, settings).await);
        server
            .apply_reading(&all.last().unwrap().run(json!({"auto-apply": true})).await, uses, json!({"a": "1"}))
            .await;
    }
    let push = async |text| {
        let commit = repo.commit(&[("net/main.tf", text), ("app/main.tf", text)]);
        server.poll_repositories().await;
        (all[0].run_of(&commit).await, all[1].run_of(&commit).await.is("pending").await)
    };
    let (first, second) = push("# one").await;
    assert_has(&second.waiting_for().await, "net");
    server.plan(&first).await.act("apply").await.json();
    server.job_of(&first).await.apply_outputs(json!({"a": "2"})).await;
    server.run_tasks().await;
    assert_eq!(count_runs(&all[1]).await, 2);
    let job = server.job_of(&second).await;
    assert_eq!(job.read_outputs(&[("net", "a")]).await["a"], "2");
    job.plan_no_changes().await;

    let (first, second) = push("# two").await;
    server.job_of(&first).await.fail().await;
    server.run_tasks().await;
    second.is("plan_queued").await;
}
