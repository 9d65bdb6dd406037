//! The findings that real plans and applies raise.

use super::setting;
use crate::support::*;

const SECRET: &str = r#"
variable "value" { default = "first" }
resource "store_secret" "db" {
  name  = "password"
  scope = "prod"
  value = var.value
}"#;

#[tokio::test]
async fn an_update_that_rewrites_another_object_is_caught_at_once_and_pauses_until_acknowledged() {
    let store = Store::start().await;
    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", &store.mirror)]).await;
    for engine in ENGINES {
        store.put("other-password", json!({"name": "password", "scope": "other", "value": "theirs"}));
        let app = server.project(engine, &store.code(SECRET), json!({"engine": engine, "auto-apply": true})).await;
        app.apply_at_once().await;
        app.variable(json!({"key": "value", "value": "second"})).await;
        let flip = app.apply_at_once().await;
        assert_eq!([store.value("prod-password"), store.value("other-password")], ["first", "second"]);
        assert_eq!(app.found().await, ["id-changed store_secret.db"]);
        assert_has(text_of(&app.findings().await[0]["detail"]), r#"from "prod-password" to "other-password""#);
        assert_eq!(server.list(&format!("/runs/{}/findings", flip.id)).await.len(), 1);

        let held = app.plan().await;
        assert_has(text_of(&held.attributes().await["held-back"]), "nobody has acknowledged");
        assert_has(&held.log("plan").await, "will wait for a confirmation");
        held.act("apply").await.json();
        held.reaching("applied").await;
        // The third plan is clean, which must not make the harm disappear.
        app.run(json!({})).await.reaching("planned_and_finished").await;
        assert_eq!(app.found().await, ["contended store_secret.db", "id-changed store_secret.db"]);
        assert_eq!(app.attributes().await["auto-apply-paused"], true);

        let (planner, _) = server.member_of(&format!("planner-{engine}"), &app, json!({"access": "plan"})).await;
        for finding in app.findings().await {
            planner.answer(&finding, "acknowledge").await.refused(403, "You may not apply");
            assert_eq!(server.answer(&finding, "acknowledge").await.attribute("status"), "cleared");
        }
        assert_eq!((app.found().await, app.attributes().await["auto-apply-paused"].take()), (vec![], json!(false)));
    }
    assert_eq!(server.audit("filter[action]=finding.acknowledge").await.len(), 4);
}

#[tokio::test]
async fn what_changes_again_after_its_apply_is_named_and_can_be_muted_and_clears() {
    let store = Store::start().await;
    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", &store.mirror)]).await;
    let clock = |value: &str| format!("resource \"terraform_data\" \"clock\" {{ input = {value} }}\n");
    let code = |shout: &str, time: &str| {
        store.code(&(setting("shout", "shout", shout) + &setting("calm", "calm", "\"a\"") + &clock(time)))
    };
    let repo = server.repo("app", &[("main.tf", &code("\"LOUD\"", "timestamp()"))]);
    let checked = server.workspace("checked", &repo, json!({"convergence-check": true})).await;
    assert_has(&checked.apply_at_once().await.log("apply").await, "store_setting.shout would change again");
    let both = ["never-converges store_setting.shout", "never-converges terraform_data.clock"];
    assert_eq!(checked.found().await, both);
    let findings = checked.findings().await;
    assert_eq!(findings[0]["attribute-paths"], json!(["value"]));
    assert_has(text_of(&findings[0]["detail"]), "the service rewrites it");
    assert_has(text_of(&findings[1]["detail"]), "input");
    assert_has(text_of(&findings[1]["detail"]), "timestamp()");

    // This kind of finding does not pause auto-apply, and a muted address stays muted.
    server.answer(&findings[1], "mute").await.json();
    checked.apply_at_once().await;
    assert_eq!(checked.found().await, both[..1]);
    assert_eq!(server.list(&checked.path("/findings?filter[status]=muted")).await.len(), 1);
    server.answer(&findings[1], "unmute").await.json();

    let plain = server.project("plain", &clock("timestamp()"), json!({"engine": "terraform"})).await;
    plain.apply_at_once().await;
    assert_eq!(plain.found().await, [""; 0]);
    plain.plan().await;
    assert_eq!(plain.found().await, both[1..]);
    assert_eq!(server.list(&format!("/organizations/{ORG}/findings")).await.len(), 3);

    repo.commit(&[("main.tf", &code("\"loud\"", "1"))]);
    assert_has(&checked.apply_at_once().await.log("apply").await, "No resource would change again");
    assert_eq!(checked.found().await, [""; 0]);
}

#[tokio::test]
async fn workspaces_that_undo_each_other_are_both_paused_and_named_only_to_who_may_see_them() {
    let store = Store::start().await;
    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", &store.mirror)]).await;
    let repo = server.repo("east", &[("main.tf", &store.code(&setting("ours", "limit", "\"ten\"")))]);
    let east = server.workspace("east", &repo, json!({})).await;
    let west = server.project("west", &store.code(&setting("theirs", "limit", "\"five\"")), json!({})).await;
    for workspace in [&east, &west, &east] {
        workspace.apply_at_once().await;
    }
    assert_eq!([east.found().await, west.found().await].concat(), [""; 0], "one repair proves nothing");
    let held = west.run(json!({"auto-apply": true})).await.reaching("planned").await;
    assert_eq!(
        [east.found().await, west.found().await].concat(),
        ["contended store_setting.ours", "contended store_setting.theirs"]
    );
    assert_has(text_of(&east.findings().await[0]["detail"]), "store_setting.theirs in the workspace west");

    let (ann, _) = server.member_of("ann", &east, json!({"access": "read"})).await;
    let seen = json!(ann.list(&format!("/organizations/{ORG}/findings")).await).to_string();
    for shown in
        [seen, ann.page("/app/acme/health").await.text, ann.page("/app/acme/workspaces/east/health").await.text]
    {
        assert_has(&shown, "a workspace that you cannot see");
        for hidden in ["west", "theirs", &west.id, &held.id] {
            assert_lacks(&shown, hidden);
        }
    }

    // Another plan does not raise the finding again, and a clean plan in one workspace does not clear it.
    server.answer(&west.findings().await[0], "acknowledge").await.json();
    server.answer(&east.findings().await[0], "acknowledge").await.json();
    held.act("discard").await.json();
    east.run(json!({})).await.reaching("planned_and_finished").await;
    assert_eq!(east.found().await.len(), 1);
    west.apply_at_once().await;
    repo.commit(&[("main.tf", &store.code(&setting("ours", "limit", "\"five\"")))]);
    for workspace in [&east, &west] {
        workspace.run(json!({})).await.reaching("planned_and_finished").await;
    }
    assert_eq!([east.found().await, west.found().await].concat(), [""; 0]);
}

#[tokio::test]
async fn one_file_name_is_contended_within_a_workspace_but_not_between_sandboxes() {
    let server = Server::start().await;
    let file = |label: &str| {
        format!("resource \"local_file\" \"{label}\" {{\n filename = \"/tmp/config\"\n content = \"{label}\"\n}}\n")
    };
    let (a, b) = (server.project("a", &file("a"), json!({})).await, server.project("b", &file("b"), json!({})).await);
    for workspace in [&a, &b, &a, &b] {
        workspace.apply_at_once().await;
    }
    assert_eq!([a.found().await, b.found().await].concat(), [""; 0]);

    let both = server.project("both", &(file("a") + &file("b")), json!({"convergence-check": true})).await;
    both.apply_at_once().await;
    both.apply_at_once().await;
    assert_eq!(both.found().await, ["contended local_file.a", "contended local_file.b"]);
}

#[tokio::test]
async fn healthy_changes_replacements_moves_imports_and_equal_ids_raise_nothing() {
    let server = Server::start().await;
    let code = |label: &str, round: u32, more: &str| {
        format!(
            r#"resource "random_password" "{label}" {{ length = {} }}
               resource "random_password" "other" {{ length = 20 }}
               resource "terraform_data" "swapped" {{ triggers_replace = {} }}
               resource "terraform_data" "updated" {{ input = [{}, terraform_data.swapped.id] }}
               resource "time_offset" "moving" {{
                 base_rfc3339 = "2030-01-0{}T00:00:00Z"
                 offset_days  = 1
               }}
               {more}"#,
            10 + round,
            round % 2,
            round % 2,
            1 + round % 2,
        )
    };
    let repo = server.repo("app", &[("main.tf", &code("first", 0, ""))]);
    let app = server.workspace("app", &repo, json!({"convergence-check": true})).await;
    let twin = server.workspace("twin", &repo, json!({"engine": "terraform"})).await;
    let rename = "moved {\n from = random_password.first\n to = random_password.renamed\n}";
    let import = "import {\n to = random_integer.found\n id = \"3,1,5\"\n}\nresource \"random_integer\" \"found\" {\n min = 1\n max = 5\n}";
    for next in [code("renamed", 1, rename), code("renamed", 2, import), String::new()] {
        tokio::join!(app.apply_at_once(), twin.apply_at_once());
        if !next.is_empty() {
            repo.commit(&[("main.tf", &next)]);
        }
    }
    app.run(json!({"auto-apply": true, "replace-addrs": ["terraform_data.swapped"]})).await.reaching("applied").await;
    for status in ["open", "cleared"] {
        assert_eq!(
            server.list(&format!("/organizations/{ORG}/findings?filter[status]={status}")).await,
            [Value::Null; 0]
        );
    }
}
