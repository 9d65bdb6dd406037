//! Who must approve a run, and how long an approval counts.

use furrow_model::access::{Level, Privilege};

use crate::support::*;

#[tokio::test]
async fn an_automatic_apply_waits_for_enough_others_from_the_named_team() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let (author, [first, second], team) = server.require_reviewers(&workspace, 2).await;
    let run = author.in_workspace(&workspace).run(json!({})).await;
    let plan = server.job_of(&run).await;
    plan.plan_changes().await;
    let run = run.is("planned").await;
    assert_has(text_of(&plan.job["approval_notice"]), "The apply will wait for 2 approvals from the team first");

    run.act("approve").await.refused(403, "You started this run");
    run.act("apply").await.json();
    server.decide(&run, "approve").await.refused(403, "Only members of the team first");
    server.decide(&run, "apply").await.json();
    let robot =
        Client::new(&server.url, &server.post(&format!("/teams/{team}/authentication-token")).await.attribute("token"));
    robot.decide(&run, "approve").await.refused(403, "a person's own token");
    for _ in 0..2 {
        first.decide(&run, "approve").await.json();
    }
    assert_has(&run.waiting_for().await, "Waiting for 1 approval from");

    let members = format!("/teams/{team}/relationships/users");
    server.call("DELETE", &members, links(&["first"])).await.json();
    second.decide(&run, "approve").await.json();
    assert_eq!(
        (run.status().await, run.attributes().await["approved-by"].take()),
        ("planned".into(), json!(["second"]))
    );
    server.call("POST", &members, links(&["first"])).await.json();
    first.decide(&run, "approve").await.json();
    assert_eq!(server.apply(&run).await.attributes().await["approved-by"], json!(["first", "second"]));
}

#[tokio::test]
async fn an_approval_is_no_confirmation_and_a_teams_token_hides_no_author() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"required-approvals": 1})).await;
    let (author, team) = server.member_of("author", &workspace, json!({"access": "write"})).await;
    let (planner, _) = server.member_of("planner", &workspace, json!({"access": "plan"})).await;
    server.send("PATCH", &format!("/teams/{team}"), json!({"allow-member-token-management": true})).await.json();
    let robot =
        Client::new(&server.url, &author.post(&format!("/teams/{team}/authentication-token")).await.attribute("token"));

    let saved = robot.in_workspace(&workspace).run(json!({"save-plan": true})).await;
    server.plan(&saved).await.is("planned_and_saved").await;
    author.decide(&saved, "approve").await.refused(403, "You started this run");
    planner.decide(&saved, "approve").await.refused(403, "may not apply");
    planner.in_workspace(&workspace).try_run(json!({"auto-apply": true})).await.refused(403, "without auto-apply");
    server.decide(&saved, "approve").await.json();
    assert_eq!(saved.status().await, "planned_and_saved");
    saved.act("apply").await.json();
    server.apply(&saved).await;

    workspace.variable(json!({"key": "text", "value": "two"})).await;
    let run = server.plan(&planner.in_workspace(&workspace).run(json!({})).await).await.is("planned").await;
    run.act("discard").await.json();
    let run = server.plan(&planner.in_workspace(&workspace).run(json!({})).await).await.is("planned").await;
    author.decide(&run, "apply").await.json();
    assert_eq!(server.apply(&run).await.attributes().await["approved-by"], json!(["author"]));
}

#[tokio::test]
async fn an_approval_and_a_confirmation_lapse_with_their_givers_access_until_the_apply_starts() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({"required-approvals": 1})).await;
    let (author, _) = server.member_of("author", &workspace, json!({"access": "write"})).await;
    let (ann, team) = server.member("ann", &[]).await;
    let (bob, _) = server.member_of("bob", &workspace, json!({"access": "write"})).await;
    let project = server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "ann"})).await;
    let other = server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "other"})).await;
    server.grant(&team, "project", &project, json!({"access": "write"})).await.json();
    let move_to = async |project: &str| {
        let data = json!({"data": {"relationships": {"project": link(project)}}});
        server.call("PATCH", &workspace.path(""), data).await.json();
    };

    for (save_plan, waiting) in [(false, "planned"), (true, "planned_and_saved")] {
        move_to(&project).await;
        let run = author.in_workspace(&workspace).run(json!({"save-plan": save_plan})).await;
        server.plan(&run).await.is(waiting).await;
        ann.decide(&run, "apply").await.json();
        assert_eq!(
            (run.status().await, run.attributes().await["approved-by"].take()),
            ("apply_queued".into(), json!(["ann"]))
        );

        move_to(&other).await;
        assert_eq!(run.attributes().await["approved-by"], json!([]));
        // The next claim looks at the apply first, and then passes on to this plan.
        server.plan_no_changes(&workspace.run(json!({"plan-only": true})).await).await;
        let run = run.is(waiting).await;
        assert_has(&run.waiting_for().await, "Waiting for 1 approval");
        assert_lacks(&author.page(&run.page()).await.text, "by ann");
        assert_eq!(workspace.attributes().await["locked"], !save_plan);

        // Ann's confirmation has lapsed too, so an approval alone does not start the apply.
        bob.decide(&run, "approve").await.json();
        assert_eq!(run.status().await, waiting);
        run.act("apply").await.json();
        server.apply(&run).await;
        move_to(&project).await;
        assert_eq!(run.attributes().await["approved-by"], json!(["bob"]));
    }
}

/// The SQL function `has_access` repeats the rules of `model::access`.
#[tokio::test]
async fn the_database_agrees_with_the_api_on_who_sees_and_who_applies() {
    let server = TestApp::start().await;
    let workspace = server.project("app", ECHO, json!({})).await;
    let (ann, team) = server.member("ann", &[]).await;
    let project = server.get(&workspace.path("")).await["relationships"]["project"]["data"]["id"].take();
    let compare = async |case: &str| {
        let seen = ann.call("GET", &workspace.path(""), Value::Null).await;
        let applies = seen.status == 200 && seen.data()["attributes"]["permissions"]["can-queue-apply"] == true;
        let query = "SELECT json_build_array(has_access(u.id, w.id, false), has_access(u.id, w.id, true))
                     FROM users u, workspaces w WHERE username = 'ann' AND kind = 'person'";
        let stored: Value = serde_json::from_str(&server.sql(query).await.out).unwrap();
        assert_eq!(stored, json!([seen.status == 200, applies]), "{case}");
    };
    for privilege in Privilege::ALL {
        server.sql(&format!("UPDATE teams SET privileges = '{{{privilege}}}' WHERE name = 'ann'")).await.exits(0, "");
        compare(privilege.as_str()).await;
    }
    server.sql("UPDATE teams SET privileges = '{}'").await.exits(0, "");
    let places = [
        ("workspace", workspace.id.as_str(), Level::FOR_WORKSPACES),
        ("project", project.as_str().unwrap(), Level::FOR_PROJECTS),
    ];
    for (kind, id, levels) in places {
        let custom = json!({"access": "custom", "runs": "apply", "workspace-access": {"runs": "apply"}});
        for access in levels.iter().map(|level| json!({"access": level})).chain([custom]) {
            let grant = server.grant(&team, kind, id, access.clone()).await.id();
            compare(&format!("{access} on the {kind}")).await;
            server.call("DELETE", &format!("/team-{kind}s/{grant}"), Value::Null).await.json();
        }
    }
    compare("no access").await;
    server.join(ORG, &ann, &[&server.owners(ORG).await]).await;
    compare("an owner").await;
    server.post(&format!("/admin/users/{}/actions/suspend", ann.id)).await.json();
    compare("suspended").await;
}
