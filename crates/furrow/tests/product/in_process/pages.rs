//! What pages say about runs, variables, people and access.

use crate::support::*;

const APP: &str = "/app/acme/workspaces/app";

#[tokio::test]
async fn a_run_keeps_its_own_outputs_and_the_name_of_a_deleted_user() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let (ann, _) = server.member_of("ann", &workspace, json!({"access": "write"})).await;
    let run = server.plan(&ann.in_workspace(&workspace).run(json!({})).await).await;
    run.act("apply").await.json();
    ann.create(&format!("/runs/{}/comments", run.id), json!({"body": "Fine"})).await;
    server.apply(&run).await;
    workspace.upload(&state("played", 2, "uploaded later"), false).await.json();
    assert_eq!(server.call("DELETE", &format!("/admin/users/{}", ann.id), Value::Null).await.status, 204);

    let page = server.admin_session().await.page(&run.page()).await.text;
    assert_has(&page, "<pre>one</pre>");
    assert_lacks(&page, "uploaded later");
    assert_eq!(page.matches("ann (deleted)").count(), 3, "as its author, its confirmer and a commenter");
}

#[tokio::test]
async fn a_run_that_repeats_a_failed_one_takes_its_place_in_the_change_set() {
    let server = TestApp::start().await;
    let repo = GitHost::start(server.path("git")).repo("infra", &[("main.tf", ECHO)]);
    let workspace = server.workspace("app", &repo, json!({"auto-apply": true})).await;
    server.plan_and_apply(&workspace.run(json!({})).await).await;
    server.poll_repositories().await;
    let commit = repo.commit(&[("more.tf", "")]);
    server.poll_repositories().await;
    let failed = workspace.run_of(&commit).await;
    server.job_of(&failed).await.fail().await;
    let session = server.admin_session().await;
    assert_has(&session.page("/app/acme/change-sets").await.text, "1 failed");

    server.plan(&workspace.run(json!({"plan-only": true})).await).await;
    assert_has(&session.page("/app/acme/change-sets").await.text, "1 failed");
    assert_eq!(session.submit(&format!("{}/again", failed.page()), &[]).await.status, 303);
    let again = server.plan_and_apply(&workspace.latest_run().await).await;
    assert_eq!(again.related("change-set").await, failed.related("change-set").await);
    let page = session.page("/app/acme/change-sets").await.text;
    assert_has(&page, "1 succeeded");
    assert_lacks(&page, "1 failed");

    let bulk = json!({"operation": "plan", "filter": {}});
    server.create("/organizations/acme/bulk-actions", bulk).await;
    server.run_tasks().await;
    server.plan(&workspace.latest_run().await).await;
    assert_has(&session.page("/app/acme/change-sets").await.text, "1 succeeded");
}

#[tokio::test]
async fn forms_keep_a_typed_folder_honour_sensitive_and_save_one_section() {
    let server = TestApp::start().await;
    let files = [("a/main.tf", ""), ("b/main.tf", "variable \"key\" { sensitive = true }"), ("b/ReadMe.md", "# Of b")];
    let (repo, session) = (GitHost::start(server.path("git")).repo("infra", &files), server.admin_session().await);
    for (typed, wanted) in
        [("./b/", "<option value=\"b\" selected>"), ("typo", "value=\"typo\""), ("", "<option value=\"a\" selected>")]
    {
        let fields = [("survey", "true"), ("repository", repo.url.as_str()), ("working_directory", typed)];
        assert_has(&session.submit("/app/acme/new-workspace", &fields).await.text, wanted);
    }

    let workspace = server
        .workspace("app", &repo, json!({"working-directory": "b", "auto-apply": true, "description": "Kept"}))
        .await;
    assert_has(&session.page(&format!("{APP}/readme")).await.text, "<h3>Of b</h3>");
    for (key, category) in [("key", "terraform"), ("TF_VAR_key", "env")] {
        let fields = [("key", key), ("value", "hush"), ("category", category)];
        assert_eq!(session.submit(&format!("{APP}/variables"), &fields).await.status, 303);
    }
    let page = session.page(&format!("{APP}/variables")).await.text;
    assert_lacks(&page, "hush");
    assert_has(&page, "Overridden by the Terraform variable");

    let fields = [("has_speculative_enabled", "true"), ("trigger_patterns", "data/**")];
    assert_eq!(session.submit(&format!("{APP}/settings?section=vcs"), &fields).await.status, 303);
    let saved = workspace.attributes().await;
    assert_eq!(
        json!(
            ["speculative-enabled", "trigger-patterns", "auto-apply", "description", "working-directory"]
                .map(|name| &saved[name])
        ),
        json!([false, ["data/**"], true, "Kept", "b"])
    );
}

#[tokio::test]
async fn a_set_shows_where_it_loses_and_stays_with_a_restored_workspace() {
    let server = TestApp::start().await;
    let (app, other) = (server.project("app", ECHO, json!({})).await, server.project("other", ECHO, json!({})).await);
    let set = server.create("/organizations/acme/varsets", json!({"name": "shared"})).await;
    let workspaces = format!("/varsets/{set}/relationships/workspaces");
    server.call("POST", &workspaces, links(&[&app.id])).await.json();
    server.call("POST", &other.path("/relationships/remote-state-consumers"), links(&[&app.id])).await.json();
    for key in ["text", "region"] {
        server.create(&format!("/varsets/{set}/relationships/vars"), json!({"key": key, "value": "of the set"})).await;
    }
    app.variable(json!({"key": "text", "value": "own"})).await;
    let session = server.admin_session().await;
    assert_eq!(
        session.page(&format!("/app/acme/variable-sets/{set}")).await.text.matches("Overridden in 1 workspace").count(),
        1
    );

    server.call("DELETE", &app.path(""), Value::Null).await.json();
    server.call("POST", &workspaces, links(&[&other.id])).await.json();
    server.call("POST", &other.path("/relationships/remote-state-consumers"), links(&[&other.id])).await.json();
    assert_eq!(session.submit(&format!("/app/acme/restore/{}", app.id), &[("name", "app")]).await.status, 303);
    assert_eq!(server.job_of(&app.run(json!({})).await).await.job["set_variable_keys"], json!(["region"]));
    assert_eq!(server.list(&other.path("/relationships/remote-state-consumers")).await.len(), 2);
}

#[tokio::test]
async fn access_says_who_can_do_what_and_warns_of_approvals_that_nobody_can_give() {
    let server = TestApp::start().await;
    let (workspace, session) = (server.project("app", ECHO, json!({})).await, server.admin_session().await);
    let (ann, team) = server.member_of("ann", &workspace, json!({"access": "write"})).await;
    let project = server.get(&workspace.path("")).await["relationships"]["project"]["data"]["id"].take();
    server.grant(&team, "project", text_of(&project), json!({"access": "read"})).await.json();
    let (_, outsiders) = server.member("bob", &[]).await;

    let access = ann.list(&workspace.path("/effective-access")).await;
    assert_eq!((access.len(), &access[0]["attributes"]["members"]), (1, &json!(["ann"])));
    assert_has(&access[0].to_string(), r#""write access to this workspace","read access to the project "#);
    assert_has(&access[0].to_string(), r#""write-state","lock"]"#);
    server.furrow(&["workspace", "access", "acme/app"], "").await.exits(0, "owns the organization");

    let again = session.submit(&format!("{APP}/access"), &[("team", team.as_str()), ("access", "read")]).await;
    assert_has(&again.text, "has access here already");
    assert_eq!(ann.list(&workspace.path("/effective-access")).await, access);

    for (settings, words) in [
        (json!({"required-approvals": 3}), "No run can be approved. An apply needs 3 approvals"),
        (json!({"required-approvals": 1, "approval-team-id": outsiders}), "nobody can give one"),
        (json!({"approval-team-id": team}), "A run that an approver starts cannot be approved"),
    ] {
        workspace.update(settings).await;
        for page in [APP.to_owned(), format!("{APP}/access")] {
            assert_has(&session.page(&page).await.text, words);
        }
    }
    let run = server.plan(&ann.in_workspace(&workspace).run(json!({})).await).await;
    assert_has(&session.page(&run.page()).await.text, "This run cannot be approved");
}

#[tokio::test]
async fn members_show_their_current_address_and_invitations_that_no_longer_work() {
    let server = TestApp::start().await;
    let (manager, team) = server.member("manager", &["manage-membership"]).await;
    let link = manager.invite("old@example.invalid", &[]).await.attribute("invitation-url");
    manager.invite("late@example.invalid", &[]).await.json();
    let guest = Client::new(&server.url, "");
    let member = guest.signed_in(&guest.submit(&link, &[("username", "new"), ("password", PASSWORD)]).await);
    member.submit("/account", &[("email", "new@example.invalid")]).await;
    let session = server.admin_session().await;
    let page = session.page("/app/acme/members").await.text;
    assert_has(&page, "<td>new@example.invalid");
    assert_lacks(&page, "no longer works");
    server.call("DELETE", &format!("/teams/{team}"), Value::Null).await.json();
    assert_has(&session.page("/app/acme/members").await.text, "Invitation no longer works");
}

#[tokio::test]
async fn the_audit_log_is_searched_by_words_and_shows_before_and_after() {
    let server = TestApp::start().await;
    for name in ["app", "other"] {
        server.project(name, ECHO, json!({})).await.update(json!({"description": "Moved to Zürich"})).await;
    }
    assert_eq!(server.audit("q=z%C3%BCrich%20OTHER").await.len(), 1);
    assert_eq!(server.audit("q=%25").await.len(), 0);
    let page = server.admin_session().await.page("/app/acme/audit?search=moved+other").await.text;
    assert_eq!(page.matches("<del>none</del> → <ins>Moved to Zürich</ins>").count(), 1);
    assert_has(&page, "<option value=\"workspace.update\">");
}
