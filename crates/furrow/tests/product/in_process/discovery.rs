//! Workspaces from the folders of a repository.

use crate::support::*;

const ROOT: &str = "module \"net\" { source = \"../../modules/net\" }";

const ATLANTIS: &str = "\
version: 3
projects:
- name: first
  dir: envs/dev
  workflow: custom
- name: second
  dir: ./envs/prod/
  depends_on: [ghost, first, phantom]
";

fn names(proposals: &Value) -> Vec<&str> {
    proposals.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn root_modules_become_workspaces_and_a_removed_one_is_flagged() {
    let server = TestApp::start().await;
    let files = [("envs/dev/main.tf", ROOT), ("envs/prod/main.tf", ROOT), ("modules/net/main.tf", ECHO)];
    let repo = server.repo("infra", &files);
    let (organization, source) = (format!("/organizations/{ORG}"), json!({"identifier": repo.url}));
    let send = async |path: &str, attributes| server.send("POST", &format!("{organization}/{path}"), attributes).await;

    let found = send("workspace-proposals", json!({"vcs-repo": source})).await.data()["attributes"].take();
    assert_eq!(names(&found["proposals"]), ["envs-dev", "envs-prod"]);
    assert_eq!(found["other-folders"][0]["path"], "modules/net");

    let rule = json!({"vcs-repo": source, "patterns": ["envs/*"], "name-pattern": "app-{folder}", "queue-all-runs": true, "auto-apply": true});
    send("discovery-rules", rule).await.json();
    let repositories = format!("{organization}/repositories");
    server.run_tasks().await;
    assert!(server.list(&repositories).await[0]["attributes"]["polled-at"].is_string());
    let added = repo.commit(&[("envs/new/main.tf", ROOT), ("other/main.tf", ECHO)]);
    let repository = server.list(&repositories).await[0]["id"].take();
    server.post(&format!("/repositories/{}/actions/refresh", repository.as_str().unwrap())).await.json();
    server.run_tasks().await;
    let new = server.find("app-new").await;
    server.plan_and_apply(&new.run_of(&added).await).await;
    assert_eq!(server.list(&format!("{organization}/workspaces")).await.len(), 1);

    repo.git(&["rm", "--quiet", "-r", "envs/new"]);
    let removed = repo.commit(&[]);
    new.refresh().await;
    server.run_tasks().await;
    new.skipped("nothing is destroyed").await;
    assert_eq!(new.attributes().await["folder-missing"], true);
    assert_eq!((new.runs_of(&removed).await.len(), new.resources().await.len()), (0, 1));

    for text in [ATLANTIS.to_owned(), format!("\u{feff}\r\n{}\r\n", ATLANTIS.replace('\n', " \r\n"))] {
        repo.commit(&[("atlantis.yaml", &text)]);
        let found = send("workspace-proposals", json!({"vcs-repo": source})).await.data()["attributes"].take();
        assert_eq!(names(&found["proposals"]), ["first", "second"]);
        assert_has(&found["not-carried-over"].to_string(), "workflow");
    }
    let accepted = send("workspace-proposals/actions/accept", json!({"vcs-repo": source})).await.data();
    for absent in ["ghost", "phantom"] {
        assert_has(&accepted[1]["attributes"]["problem"].to_string(), absent);
    }
    let second = server.find("second").await;
    assert_eq!(second.attributes().await["working-directory"], "envs/prod");
    assert_eq!(server.list(&second.path("/run-triggers")).await[0]["attributes"]["sourceable-name"], "first");

    repo.commit(&[("atlantis.yaml", "projects: [")]);
    assert_has(&send("workspace-proposals", json!({"vcs-repo": source})).await.text, "atlantis.yaml cannot be read");
}

#[tokio::test]
async fn only_the_chosen_folder_is_created_with_all_of_its_settings_and_one_action_starts_the_first_runs() {
    let server = TestApp::start().await;
    let repo = server.repo("infra", &[("prod/vpc/main.tf", ECHO), ("test/vpc/main.tf", ECHO), ("dns/main.tf", ECHO)]);
    let accept = async |mut attributes: Value| {
        (attributes["vcs-repo"], attributes["name-pattern"]) = (json!({"identifier": repo.url}), json!("{folder}"));
        server.send("POST", "/organizations/acme/workspace-proposals/actions/accept", attributes).await
    };
    accept(json!({"names": ["vpc"]})).await.refused(422, "vpc is not among the proposals");
    accept(json!({"working-directory": "dns"})).await.refused(422, "working-directory");
    let chosen = json!({"ids": ["default:/test/vpc", "default:/dns"], "state-backend": "own", "auto-apply": true});
    let name = accept(chosen).await.data()[1]["attributes"]["name"].take();
    let (vpc, dns) = (server.find(text_of(&name)).await, server.find("dns").await);
    let settings = vpc.attributes().await;
    let shown = ["working-directory", "state-backend", "awaits-first-run"].map(|name| &settings[name]);
    assert_eq!(json!(shown), json!(["test/vpc", "own", true]));

    let (planner, _) = server.member_of("planner", &vpc, json!({"access": "plan"})).await;
    assert_has(&planner.page("/app/acme/workspaces").await.text, "Never run: ignores pushes");
    assert_eq!(planner.submit("/app/acme/first-runs", &[("workspace", &vpc.id)]).await.status, 303);
    assert_eq!(dns.attributes().await["awaits-first-run"], true);
    server.furrow(&["workspace", "first-runs", ORG], "").await.exits(0, "dns");
    for workspace in [vpc, dns] {
        let runs = server.list(&workspace.path("/runs")).await;
        assert_eq!((runs.len(), &runs[0]["attributes"]["auto-apply"]), (1, &json!(false)));
    }
}

#[tokio::test]
async fn each_environment_gets_a_workspace_and_no_two_may_share_a_state() {
    let server = TestApp::start().await;
    let files = [
        ("app/main.tf", ECHO),
        ("app/terraform.tfvars", ""),
        ("app/envs/common.tfvars", ""),
        ("app/envs/dev.tfvars", ""),
        ("app/envs/prod.tfvars", ""),
        ("app/envs/dev.tfbackend", "key = \"app\" # for now"),
        ("app/envs/prod.tfbackend", "key=\"app\"\r\n"),
        ("日本/main.tf", ECHO),
        ("日本/extra.auto.tfvars", ""),
    ];
    let repo = server.repo("infra", &files);
    let send = async |path: &str, mut attributes: Value| {
        attributes["vcs-repo"] = json!({"identifier": repo.url});
        server.send("POST", &format!("/organizations/{ORG}/{path}"), attributes).await
    };
    let proposals = send("workspace-proposals", json!({})).await.data()["attributes"]["proposals"].take();
    assert!(
        matches!(names(&proposals)[..], ["app-dev", "app-prod", other] if other.starts_with("workspace-")),
        "{proposals}"
    );
    assert_eq!(proposals[1]["var-files"], json!(["envs/common.tfvars", "envs/prod.tfvars"]));

    let (accept, chosen) = ("workspace-proposals/actions/accept", json!(["app-dev", "app-prod"]));
    for refused in send(accept, json!({"names": chosen, "state-backend": "own"})).await.data().as_array().unwrap() {
        assert_has(text_of(&refused["attributes"]["problem"]), "share its state");
    }
    let settings = json!({"names": chosen, "state-backend": "own", "backend-config": ["key={path}/{environment}"]});
    send(accept, settings).await.json();
    let (dev, prod) = (server.find("app-dev").await, server.find("app-prod").await);
    assert_eq!(prod.attributes().await["backend-config"], json!(["envs/prod.tfbackend", "key=app/prod"]));
    let same = json!({"backend-config": dev.attributes().await["backend-config"]});
    server.send("PATCH", &prod.path(""), same).await.refused(422, "the same state");

    send("discovery-rules", json!({})).await.json();
    repo.commit(&[("app/envs/test.tfvars", "")]);
    dev.refresh().await;
    server.run_tasks().await;
    assert_eq!(server.find("app-test").await.attributes().await["var-files"][1], "envs/test.tfvars");
    assert_eq!(server.list(&format!("/organizations/{ORG}/workspaces")).await.len(), 3);
}
