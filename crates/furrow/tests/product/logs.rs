//! The logs and events of the real engines.

use crate::support::*;

#[tokio::test]
async fn a_log_grows_while_the_engine_runs_and_has_events_beside_it() {
    let server = Server::start().await;
    for engine in ENGINES {
        let workspace = server.project(engine, &server.gated_code(engine), json!({"engine": engine})).await;
        let run = workspace.apply_until(engine).await;
        let live = run.log("apply").await;
        assert!(live.starts_with('\x02') && !live.ends_with('\x03'), "{live:?}");
        server.open(engine);
        let run = run.reaching("applied").await;
        let whole = run.log("apply").await;
        assert!(whole.starts_with(&live) && whole.ends_with('\x03'), "{whole:?}");
        assert_has(&whole, "Apply complete! Resources: 3 added");
        assert_has(&run.log("plan").await, "terraform_data.third");
        assert_lacks(&whole, "@level");

        let state = workspace.state().await;
        let finished: Vec<_> =
            run.events("apply").await.into_iter().filter(|event| event["type"] == "apply_complete").collect();
        assert_eq!(finished.len(), 3);
        assert_eq!(finished[0]["hook"]["resource"]["addr"], "terraform_data.first");
        assert_has(&state, finished[0]["hook"]["id_value"].as_str().unwrap());
    }
}

#[tokio::test]
async fn any_window_of_a_log_is_the_same_bytes() {
    let server = Server::start().await;
    let code = r#"
        resource "terraform_data" "many" { count = 100 }
        output "long" { value = join("", [for n in range(1000) : format("%01500d", n)]) }
    "#;
    let run = server.project("app", code, json!({})).await.plan().await;
    let (whole, url) = (run.log("plan").await, run.step("plan").await["log-read-url"].take());
    assert!(whole.lines().any(|line| line.len() > 1_500_000));
    for (offset, limit) in
        [(0, 1), (0, 100), (1, 7), (999, 65536), (1_000_000, 200_000), (whole.len() - 3, 100), (whole.len(), 1)]
    {
        let window =
            Reply::to(server.anonymous("GET", &format!("{}?offset={offset}&limit={limit}", url.as_str().unwrap())))
                .await;
        assert!(
            window.text.as_bytes() == &whole.as_bytes()[offset..whole.len().min(offset + limit)],
            "{offset}+{limit}"
        );
    }
    let plan = server.get(&format!("/runs/{}", run.id)).await["relationships"]["plan"]["data"]["id"].take();
    let json = server.call("GET", &format!("/plans/{}/json-output", plan.as_str().unwrap()), Value::Null).await.json();
    assert_eq!(json["resource_changes"].as_array().unwrap().len(), 100);
}
