//! The precedence of variable sets in a real run, and their pages.

use crate::support::*;

#[tokio::test]
async fn each_source_of_a_value_beats_the_ones_after_it() {
    let server = Server::start().await;
    let project = server.create(&format!("/organizations/{ORG}/projects"), json!({"name": "Team"})).await;
    // The variable `vN` is given by source N and all later ones.
    let sources = [
        "priority global",
        "priority project",
        "priority named",
        "run",
        "workspace",
        "A named",
        "a named 2",
        "project",
        "global",
        "file",
    ];
    let given_by = |source: usize| (0..=source).map(|key| format!("v{key}"));
    let code: String = (0..sources.len())
        .map(|key| format!("variable \"v{key}\" {{}}\noutput \"v{key}\" {{ value = var.v{key} }}\n"))
        .collect();
    let tfvars: String = given_by(9).map(|key| format!("{key} = \"file\"\n")).collect();
    let workspace = server
        .workspace("app", &server.repo("infra", &[("main.tf", &code), ("a.auto.tfvars", &tfvars)]), json!({}))
        .await;
    server
        .call("PATCH", &workspace.path(""), json!({"data": {"relationships": {"project": {"data": {"id": project}}}}}))
        .await
        .json();

    for (source, name) in sources.into_iter().enumerate().filter(|(_, name)| !["run", "file"].contains(name)) {
        let mut path = workspace.path("/vars");
        if name != "workspace" {
            let attributes =
                json!({"name": name, "global": name.contains("global"), "priority": name.contains("priority")});
            let set = format!(
                "/varsets/{}/relationships",
                server.create(&format!("/organizations/{ORG}/varsets"), attributes).await
            );
            for (word, kind, id) in [("project", "projects", &project), ("named", "workspaces", &workspace.id)] {
                if name.contains(word) {
                    server.call("POST", &format!("{set}/{kind}"), json!({"data": [{"id": id}]})).await.json();
                }
            }
            path = format!("{set}/vars");
        }
        for key in given_by(source) {
            server.create(&path, json!({"key": key, "value": name, "category": "terraform"})).await;
        }
    }
    let variables: Vec<_> = given_by(3).map(|key| json!({"key": key, "value": "\"run\""})).collect();
    workspace.run(json!({"auto-apply": true, "variables": variables})).await.reaching("applied").await;
    let wanted: Value = sources.iter().enumerate().map(|(key, name)| (format!("v{key}"), *name)).collect();
    assert_eq!(workspace.outputs().await, wanted);

    let values = async |workspace: &Workspace| {
        let all = server.list(&workspace.path("/all-vars")).await;
        all.iter().map(|it| it["attributes"]["value"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(values(&workspace).await[2..6], ["priority named", "workspace", "workspace", "A named"]);
    assert_eq!(values(&server.project("bystander", ECHO, json!({})).await).await[..2], ["priority global", "global"]);
    workspace
        .try_run(json!({"variables": [{"key": "v3", "value": "bare"}]}))
        .await
        .refused(422, "The run's variable v3");
}

#[tokio::test]
async fn the_pages_show_where_each_value_comes_from() {
    let server = Server::with(&[("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    let workspace = server.project("app", ECHO, json!({})).await;
    workspace.variable(json!({"key": "text", "value": "own"})).await;
    let browser = Browser::start().await;
    browser.sign_in(&server, PASSWORD).await;
    browser.click("Projects").await;
    browser.fill("Name", "Payments").await;
    browser.click("Create project").await;

    browser.click(ORG).await;
    browser.click("Variable sets").await;
    browser.fill("Name", "Guard rails").await;
    browser.click("Create set").await;
    browser.fill("Key", "text").await;
    browser.fill("Value", "enforced").await;
    browser.click("Save variable").await;
    browser.choose("Priority").await;
    browser.choose("Apply to the project Payments").await;
    browser.fill("Apply to these workspaces", "nope").await;
    browser.click("Save settings").await;
    browser.sees("There is no workspace nope").await;
    browser.fill("Apply to these workspaces", "").await;
    browser.click("Save settings").await;

    browser.click(ORG).await;
    browser.click("app").await;
    browser.click("Settings").await;
    browser.choose("Payments").await;
    browser.fill("Tags", "web, env = prod").await;
    browser.click("Save").await;
    browser.click("Variables").await;
    browser.sees("The priority set Guard rails").await;
    assert_has(&browser.text().await, "This workspace Edit Overridden");
    browser.click("State").await;
    browser.fill("Workspaces whose runs may read this state", "APP").await;
    browser.click("Save readers").await;
    assert_eq!(server.list(&workspace.path("/relationships/remote-state-consumers")).await.len(), 1);

    browser.click(ORG).await;
    browser.fill("Tags", "env=prod").await;
    browser.click("Search").await;
    browser.sees("app env=prod web\nPayments").await;
    browser.fill("Tags", "env=dev").await;
    browser.click("Search").await;
    browser.sees("No workspace matches").await;
}
