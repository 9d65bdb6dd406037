//! How the runs of one commit are grouped by their plans.

use super::pushed;
use crate::support::*;

const TAGGED: &str = r#"resource "terraform_data" "it" { input = file("../team") }"#;
const REPLACED: &str = r#"resource "terraform_data" "db" { triggers_replace = file("../team") }"#;
const READING: &str = r#"locals { team = file("../team") }"#;

async fn applied<const N: usize>(server: &Server, repo: &Repo, names: [&str; N]) -> Vec<Workspace> {
    let mut all = Vec::new();
    for name in names {
        let workspace = server.workspace(name, repo, json!({"working-directory": name})).await;
        all.push((workspace.run(json!({"auto-apply": true})).await, workspace));
    }
    for (run, _) in &all {
        until("its end", async || ["applied", "planned_and_finished"].contains(&&*run.status().await).then_some(()))
            .await;
    }
    all[0].1.refresh().await;
    all[0].1.repository_has("/polled-at").await;
    all.into_iter().map(|it| it.1).collect()
}

#[tokio::test]
async fn equivalent_plans_are_decided_on_together_with_the_rights_of_each_workspace() {
    let server = Server::start().await;
    let files = [
        ("a/main.tf", TAGGED),
        ("b/main.tf", TAGGED),
        ("c/main.tf", REPLACED),
        ("d/main.tf", READING),
        ("team", "red"),
    ];
    let repo = server.repo("infra", &files);
    let all = applied(&server, &repo, ["a", "b", "c", "d"]).await;
    let commit = repo.commit(&[("team", "blue")]);
    let mut runs = Vec::new();
    for (workspace, status) in all.iter().zip(["planned", "planned", "planned", "planned_and_finished"]) {
        runs.push(pushed(workspace, &commit).await.reaching(status).await);
    }
    let sets = server.list(&format!("{}/change-sets", all[0].repository().await)).await;
    let set = format!("/change-sets/{}", sets[0]["id"].as_str().unwrap());
    let groups = server.get(&set).await["attributes"]["groups"].take();
    let shown = Vec::from_iter(groups.as_array().unwrap().iter().map(|it| json!([it["workspaces"], it["plan"]])));
    let expected = json!([[["c"], "replace 1 terraform_data"], [["a", "b"], "change input, output"], [["d"], null]]);
    assert_eq!((sets.len(), json!(shown)), (1, expected));

    let (ann, team) = server.member_of("ann", &all[0], json!({"access": "write"})).await;
    server.grant(&team, "workspace", &all[1].id, json!({"access": "read"})).await.json();
    assert_eq!(ann.get(&set).await["attributes"]["groups"], json!([groups[1]]));
    let decision = json!({"decision": "apply", "group": groups[1]["key"]});
    let results = ann.send("POST", &format!("{set}/decisions"), decision).await.data();
    assert_eq!([0, 1].map(|at| results[at]["attributes"]["refusal"].is_null()), [true, false], "{results}");
    runs.remove(0).reaching("applied").await;
    let gone = json!({"decision": "apply", "group": "gone"});
    ann.send("POST", &format!("{set}/decisions"), gone).await.refused(422, "No group has that key");
    assert_eq!([runs[0].status().await, runs[1].status().await], ["planned", "planned"]);
}
