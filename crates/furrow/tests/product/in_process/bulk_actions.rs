//! One operation on many workspaces, and the statuses by which they are selected.

use crate::support::*;

async fn request(client: &Client, attributes: Value) -> Reply {
    client.send("POST", "/organizations/acme/bulk-actions", attributes).await
}

/// Returns each workspace's result as `NAME STATUS`.
fn results(action: &Value) -> Vec<String> {
    let results = action["attributes"]["results"].as_array().unwrap().iter();
    results.map(|it| format!("{} {}", text_of(&it["workspace"]), text_of(&it["status"]))).collect()
}

async fn carry_out(server: &TestApp, client: &Client, attributes: Value) -> Value {
    let id = request(client, attributes).await.id();
    server.run_tasks().await;
    let action = client.get(&format!("/bulk-actions/{id}")).await;
    assert_eq!(action["attributes"]["status"], "finished");
    action
}

#[tokio::test]
async fn each_workspace_is_handled_with_the_rights_there_and_a_refusal_stops_no_other() {
    let server = TestApp::start().await;
    let mut all = Vec::new();
    for name in ["a", "b", "c", "hidden"] {
        all.push(server.project(name, ECHO, json!({"auto-apply": true, "tag-names": ["app"]})).await);
    }
    let (ann, team) = server.member_of("ann", &all[0], json!({"access": "admin"})).await;
    server.grant(&team, "workspace", &all[1].id, json!({"access": "read"})).await.json();
    server.grant(&team, "workspace", &all[2].id, json!({"access": "admin"})).await.json();
    all[2].act("lock").await.json();

    let lock = json!({"operation": "lock", "message": "Freeze", "filter": {"tags": "app"}});
    let mut dry_run = lock.clone();
    dry_run["dry-run"] = true.into();
    assert_eq!(results(&request(&ann, dry_run).await.data()), ["a pending", "b refused", "c skipped"]);
    assert_eq!(all[0].attributes().await["locked"], false);
    assert_eq!(results(&carry_out(&server, &ann, lock).await), ["a done", "b refused", "c skipped"]);
    assert_eq!(all[0].attributes().await["locked-reason"], "Freeze");
    let unlocked = carry_out(&server, &ann, json!({"operation": "unlock", "filter": {"status": "locked"}})).await;
    assert_eq!(results(&unlocked), ["a done", "c refused"], "someone else's lock stays");

    let only_a = |mut attributes: Value| {
        attributes["workspace-ids"] = json!([all[0].id]);
        attributes
    };
    let planned = carry_out(&server, &ann, only_a(json!({"operation": "plan"}))).await;
    let run =
        Run { client: Client::clone(&server), id: text_of(&planned["attributes"]["results"][0]["run-id"]).into() };
    server.plan(&run).await.is("planned").await;

    carry_out(&server, &ann, only_a(json!({"operation": "add-tags", "tags": "env=prod, x"}))).await;
    carry_out(&server, &ann, only_a(json!({"operation": "remove-tags", "tags": "app, env=staging"}))).await;
    let settings = json!({"auto-apply": false, "terraform-version": "~> 1.9"});
    let updated = carry_out(&server, &ann, only_a(json!({"operation": "update", "settings": settings}))).await;
    assert_has(text_of(&updated["attributes"]["results"][0]["detail"]), "auto-apply: true → false");
    let project = server.create("/organizations/acme/projects", json!({"name": "Payments"})).await;
    carry_out(&server, &server, only_a(json!({"operation": "move", "project": "payments"}))).await;
    let a = server.get(&all[0].path("")).await;
    assert_eq!(server.list(&all[0].path("/tag-bindings")).await[0]["attributes"]["value"], "prod");
    assert_eq!(
        json!([
            a["attributes"]["tag-names"],
            a["attributes"]["auto-apply"],
            a["relationships"]["project"]["data"]["id"]
        ]),
        json!([["x"], false, project])
    );
    assert_eq!(server.audit("filter[actor]=ann&filter[action]=workspace.update").await.len(), 3);

    request(&ann, json!({"operation": "lock", "workspace-ids": [all[1].id]})).await.refused(403, "lock or unlock");
    request(&ann, json!({"operation": "lock", "workspace-ids": [all[3].id]})).await.refused(404, "workspace");
    for (attributes, words) in [
        (json!({"operation": "lock"}), "either workspace-ids or a filter"),
        (json!({"operation": "lock", "filter": {"tag": "app"}}), "expected one of"),
        (json!({"operation": "lock", "filter": {"status": "broken"}}), "is not one of"),
        (json!({"operation": "lock", "filter": {"search": "absent"}}), "No workspace matches"),
        (json!({"operation": "lock", "filter": {"tags": " ,"}}), "The filter tags is blank"),
        (json!({"operation": "lock", "tags": "app", "filter": {}}), "takes no tags"),
        (json!({"operation": "destroy", "filter": {}}), "is one of"),
        (
            json!({"operation": "update", "settings": {"auto-aply": true}, "filter": {}}),
            "There is no setting \"auto-aply\"",
        ),
        (json!({"operation": "update", "settings": {"auto-apply": "yes"}, "filter": {}}), "wrong type"),
    ] {
        request(&ann, attributes).await.refused(422, words);
    }

    // Rights are read when a workspace's turn comes.
    let id = request(&ann, only_a(json!({"operation": "add-tags", "tags": "late"}))).await.id();
    server.post(&format!("/admin/users/{}/actions/suspend", ann.id)).await.json();
    server.run_tasks().await;
    assert_eq!(results(&server.get(&format!("/bulk-actions/{id}")).await), ["a refused"]);

    let command = ["workspace", "bulk", ORG, "--workspaces", "b,c", "set", "auto-apply", "false"];
    server.furrow(&command, "").await.exits(0, "auto-apply: true → false");
    assert_eq!(all[1].attributes().await["auto-apply"], true);
    server.furrow(&["workspace", "bulk", ORG, "--tags", "", "lock", "--yes"], "").await.exits(1, "is blank");
}

#[tokio::test]
async fn the_list_counts_filters_and_sorts_by_status() {
    let server = TestApp::start().await;
    let mut all = Vec::new();
    for name in ["applied", "errored", "idle", "saved", "waiting"] {
        all.push(server.project(name, ECHO, json!({"auto-apply": name == "applied", "tag-names": [&name[..1]]})).await);
    }
    server.plan_and_apply(&all[0].run(json!({})).await).await;
    server.plan(&all[4].run(json!({})).await).await;
    server.plan(&all[3].run(json!({"save-plan": true})).await).await;
    server.job_of(&all[1].run(json!({})).await).await.fail().await;
    all[2].act("lock").await.json();

    for (query, wanted) in [
        ("filter[status]=attention", &["errored", "saved", "waiting"][..]),
        ("filter[status]=Locked,%20succeeded", &["applied", "idle"]),
        ("filter[status]=attention&search[tags]=s", &["saved"]),
    ] {
        let found = server.list(&format!("/organizations/acme/workspaces?{query}")).await;
        assert_eq!(Vec::from_iter(found.iter().map(|it| text_of(&it["attributes"]["name"]))), wanted, "{query}");
    }
    let session = server.admin_session().await;
    let page = session.page("/app/acme/workspaces?status=errored").await.text;
    for count in ["All <strong>5", "Needs attention <strong>3", "Saved plan <strong>1", "No run yet <strong>2"] {
        assert_has(&page, count);
    }
    for (sort, first) in [("", "applied"), ("status", "errored"), ("latest-run", "errored"), ("resources", "applied")] {
        let page = session.page(&format!("/app/acme/workspaces?sort={sort}")).await.text;
        assert!(
            page.split_once("aria-label=\"Select ").unwrap().1.split_once("\"Select ").unwrap().1.starts_with(first),
            "{sort}"
        );
    }
    let (reader, _) = server.member_of("reader", &all[1], json!({"access": "read"})).await;
    let page = reader.page("/app/acme/workspaces").await.text;
    assert_has(&page, "All <strong>1");
    assert_lacks(&page, "Bulk action");
}
