//! Metrics, logs and traces.

use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_run_shows_in_the_metrics_the_log_and_the_traces() {
    // A stand-in for a collector. Protocol buffers keep their strings as they are.
    let spans = Arc::new(Mutex::new(String::new()));
    let kept = spans.clone();
    let receive = async move |body: axum::body::Bytes| kept.lock().unwrap().push_str(&String::from_utf8_lossy(&body));
    let routes = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
    let collector = format!("http://{}", host_routes(routes).await);
    let env = [
        ("FURROW_LOG_FORMAT", "JSON "),
        ("FURROW_METRICS_TOKEN", "scrape"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector),
    ];
    let mut server = Server::with(&env).await;
    let pool = server.pool("idle").await;
    server.project("stuck", ECHO, pool.setting()).await.run(json!({})).await;
    let app = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let run = server
        .with_header("x-request-id", "from-the-proxy")
        .in_workspace(&app)
        .run(json!({}))
        .await
        .reaching("applied")
        .await;
    let log_url = run.step("plan").await["log-read-url"].take();
    run.log("plan").await;

    assert_eq!(server.page("/metrics").await.status, 401);
    let metrics =
        Reply::to(server.anonymous("GET", "/metrics").bearer_auth("scrape").header("x-request-id", "a \"b")).await;
    assert_eq!(metrics.headers["x-request-id"].len(), 32);
    for line in [
        &*format!("furrow_jobs_queued{{pool=\"{}\"}} 1", pool.id),
        "furrow_jobs_queued{pool=\"local\"} 0",
        "furrow_executor_slots{pool=\"local\"} 4",
        "furrow_queue_wait_seconds_count{phase=\"plan\"} 1",
        "furrow_phase_duration_seconds_count{phase=\"apply\"} 1",
        "furrow_runs_ended_total{status=\"applied\"} 1",
        "furrow_http_requests_total{code=\"401\"} 1",
    ] {
        assert_has(&metrics.text, line);
    }

    server.process.stop(Signal::TERM).await;
    let (output, spans) = (server.process.output(), spans.lock().unwrap().clone());
    let lines = Vec::from_iter(output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    let queued =
        lines.iter().find(|it| it["run"] == run.id && it["message"] == "The run is plan_queued").expect(&output);
    assert_eq!([&queued["span"]["request_id"], &queued["span"]["route"]], ["from-the-proxy", "/api/v2/runs"]);
    assert!(lines.iter().any(|it| it["span"]["run"] == run.id && it["span"]["phase"] == "apply"), "{output}");
    for text in ["furrow-server", "furrow-executor", "from-the-proxy", &run.id] {
        assert!(spans.contains(text), "no span has {text}");
    }
    // A log's address ends in a signed token. Check the token's start, which all such addresses share.
    let secret = &log_url.as_str().unwrap().rsplit('/').next().unwrap()[..20];
    assert!(!spans.contains(secret) && !output.contains(secret) && !spans.contains(TOKEN));
}
