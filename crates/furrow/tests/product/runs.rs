//! Each kind of run, and its cancellation, with the real engines.

use crate::support::*;

const PAIR: &str = r#"
resource "terraform_data" "a" {}
resource "terraform_data" "b" {}
"#;

#[tokio::test]
async fn every_kind_of_run_does_what_it_says() {
    let server = Server::start().await;
    for engine in ENGINES {
        let workspace = server.project(engine, PAIR, json!({"engine": engine, "auto-apply": true})).await;
        let run = async |attributes, status| workspace.run(attributes).await.reaching(status).await;

        let plan_only = run(json!({"plan-only": true}), "planned_and_finished").await;
        assert_eq!(plan_only.counts("plan").await, [2, 0, 0]);
        plan_only.act("apply").await.refused(409, "It has ended");
        assert_eq!(workspace.state().await, "");

        run(json!({"target-addrs": ["terraform_data.a"]}), "applied").await;
        assert_eq!(workspace.resources().await, ["a"]);
        assert_eq!(run(json!({}), "applied").await.counts("apply").await, [1, 0, 0]);
        assert_eq!(run(json!({}), "planned_and_finished").await.attributes().await["has-changes"], false);
        assert_eq!(
            run(json!({"replace-addrs": ["terraform_data.b"]}), "applied").await.counts("apply").await,
            [1, 0, 1]
        );
        assert_eq!(run(json!({"is-destroy": true}), "applied").await.counts("plan").await, [0, 0, 2]);
        assert_eq!(workspace.attributes().await["resource-count"], 0);
    }
}

#[tokio::test]
async fn a_refresh_changes_the_state_and_nothing_else() {
    let server = Server::start().await;
    // The file is made in the apply's checkout, so the next run finds it gone.
    let code = "resource \"local_file\" \"note\" {\n  filename = \"note\"\n  content = \"hi\"\n}\n";
    for engine in ENGINES {
        let workspace = server.project(engine, code, json!({"engine": engine, "auto-apply": true})).await;
        workspace.run(json!({})).await.reaching("applied").await;
        workspace.run(json!({"refresh": false})).await.reaching("planned_and_finished").await;
        let refresh = workspace.run(json!({"refresh-only": true})).await.reaching("applied").await;
        assert_eq!(refresh.counts("apply").await, [0, 0, 0]);
        assert_eq!(workspace.attributes().await["resource-count"], 0);
    }
}

#[tokio::test]
async fn a_canceled_apply_saves_what_it_has_done() {
    let server = Server::start().await;
    for engine in ENGINES {
        let workspace = server.project(engine, &server.gated_code("never"), json!({"engine": engine})).await;
        let run = workspace.apply_until("never").await;
        run.act("discard").await.refused(409, "Cancel it instead");
        run.act("cancel").await.json();
        run.reaching("canceled").await;
        assert_eq!(workspace.resources().await, ["first", "second"]);
        assert_has(&workspace.state().await, "tainted");
        assert_eq!(workspace.attributes().await["locked"], false);
    }
}

#[tokio::test]
async fn a_canceled_plan_stops_and_never_applies() {
    let server = Server::start().await;
    let code =
        format!("{ECHO}\ndata \"external\" \"slow\" {{ program = [\"sh\", \"-c\", \"{}\"] }}", server.gate("never"));
    let workspace = server.project("app", &code, json!({"auto-apply": true})).await;
    let run = workspace.run(json!({})).await;
    run.logs("plan", "data.external.slow: Re").await;
    run.act("cancel").await.json();
    assert_eq!(run.reaching("canceled").await.step("apply").await["status"], "unreachable");
}
