use crate::support::*;

/// An author who may apply, and two reviewers who may only read. Returns the reviewers' team too.
async fn cast(server: &Server, workspace: &Workspace, required: u32) -> (Person, [Person; 2], String) {
    let (author, _) = server.member_of("author", workspace, json!({"access": "write"})).await;
    let (first, team) = server.member_of("first", workspace, json!({"access": "read"})).await;
    let second = server.person("second").await;
    for person in [&author, &second] {
        server.join(ORG, person, &[&team]).await;
    }
    workspace.update(json!({"required-approvals": required, "approval-team-id": team})).await;
    (author, [first, second], team)
}

#[tokio::test]
async fn an_automatic_apply_waits_for_enough_others_from_the_named_team() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let (author, [first, second], team) = cast(&server, &workspace, 2).await;
    let run = author.in_workspace(&workspace).run(json!({})).await.reaching("planned").await;
    assert_has(&run.log("plan").await, "The apply will wait for 2 approvals from the team first");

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
    assert_eq!(run.reaching("applied").await.attributes().await["approved-by"], json!(["first", "second"]));
}

#[tokio::test]
async fn an_approval_is_no_confirmation_and_a_teams_token_hides_no_author() {
    let server = Server::start().await;
    let workspace = server.project("app", ECHO, json!({"required-approvals": 1})).await;
    let (author, team) = server.member_of("author", &workspace, json!({"access": "write"})).await;
    let (planner, _) = server.member_of("planner", &workspace, json!({"access": "plan"})).await;
    server.send("PATCH", &format!("/teams/{team}"), json!({"allow-member-token-management": true})).await.json();
    let robot =
        Client::new(&server.url, &author.post(&format!("/teams/{team}/authentication-token")).await.attribute("token"));

    let saved =
        robot.in_workspace(&workspace).run(json!({"save-plan": true})).await.reaching("planned_and_saved").await;
    author.decide(&saved, "approve").await.refused(403, "You started this run");
    planner.decide(&saved, "approve").await.refused(403, "may not apply");
    planner.in_workspace(&workspace).try_run(json!({"auto-apply": true})).await.refused(403, "without auto-apply");
    server.decide(&saved, "approve").await.json();
    assert_eq!(saved.status().await, "planned_and_saved");
    saved.act("apply").await.json();
    saved.reaching("applied").await;

    workspace.variable(json!({"key": "text", "value": "two"})).await;
    let run = planner.in_workspace(&workspace).plan().await;
    run.act("discard").await.json();
    let run = planner.in_workspace(&workspace).plan().await;
    author.decide(&run, "apply").await.json();
    assert_eq!(run.reaching("applied").await.attributes().await["approved-by"], json!(["author"]));
}

#[tokio::test]
async fn a_command_line_waits_for_the_approval_and_fails_if_it_is_refused() {
    let server = Server::with_tls().await;
    let id = server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": "app"})).await;
    let workspace = Workspace { client: server.clone(), id };
    let (author, [reviewer, _], _) = cast(&server, &workspace, 1).await;
    let cases = [
        ("tofu", "cloud", "apply"),
        ("terraform", "cloud", "apply -auto-approve"),
        ("tofu", "backend \"remote\"", "apply -auto-approve"),
    ];
    for (number, (engine, kind, line)) in cases.into_iter().enumerate() {
        let code = server.block(kind, "name = \"app\"") + &ECHO.replace("one", &format!("case {number}"));
        let laptop = server.laptop(engine, &[("main.tf", &code)]).await;
        laptop.use_token(&author.token);
        laptop.ok("init").await;
        for (decision, succeeds) in [("discard", false), ("approve", true)] {
            let mut cli = laptop.start(line);
            cli.prints("The apply will wait for 1 approval").await;
            if line == "apply" {
                cli.prints("Only 'yes' will be accepted").await;
                cli.type_in("yes\n");
            }
            let run = workspace.latest_run().await.reaching("planned").await;
            until("the confirmation", async || {
                (run.attributes().await["actions"]["is-confirmable"] == false).then_some(())
            })
            .await;
            reviewer.decide(&run, decision).await.json();
            assert_eq!(cli.ended().await.success(), succeeds, "{engine} {line}, {decision}: {}", cli.output());
            assert_eq!(cli.output().contains("Apply complete"), succeeds, "{}", cli.output());
        }
        assert_eq!(workspace.outputs().await["text"], format!("case {number}"));
    }
}
