//! What `/metrics` tells. It names no organization or workspace.

use std::sync::atomic::AtomicU64;

use furrow_model::ids::PoolId;
use furrow_model::lifecycle::{RunStatus, StepKind};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::accounts::sha256;
use crate::{App, Error, Result};

const BUCKETS: [f64; 13] = [0.1, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900., 3600., 14400.];

type Label = [(&'static str, String); 1];

/// What this process has seen since it started.
pub struct Metrics {
    waits: Family<Label, Histogram>,
    phases: Family<Label, Histogram>,
    runs: Family<Label, Counter>,
    requests: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let times = || Family::<Label, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        Self { waits: times(), phases: times(), runs: Family::default(), requests: Family::default() }
    }
}

impl Metrics {
    pub(crate) fn job_claimed(&self, phase: StepKind, waited_seconds: f64) {
        self.waits.get_or_create(&[("phase", phase.to_string())]).observe(waited_seconds);
    }

    pub(crate) fn job_ended(&self, phase: StepKind, seconds: f64) {
        self.phases.get_or_create(&[("phase", phase.to_string())]).observe(seconds);
    }

    pub(crate) fn run_ended(&self, status: RunStatus) {
        self.runs.get_or_create(&[("status", status.to_string())]).inc();
    }

    pub fn answered(&self, status: u16) {
        self.requests.get_or_create(&[("code", status.to_string())]).inc();
    }
}

/// In the OpenMetrics text format. The gauges come from the database, so every server gives the same.
///
/// If the server has a token for metrics, every request needs it. Otherwise only its own machine is answered.
pub async fn render(app: &App, token: Option<&str>, is_local: bool) -> Result<String> {
    match &app.settings.metrics_token {
        Some(wanted) if token.map(sha256) != Some(sha256(wanted)) => return Err(Error::Unauthenticated),
        None if !is_local => {
            return Err(Error::Forbidden(
                "Metrics are open only on loopback, and only on a server without a proxy in front. \
                 Set FURROW_METRICS_TOKEN on the server, and send it as a bearer token."
                    .into(),
            ));
        }
        _ => {}
    }
    let pools = sqlx::query!(
        r#"SELECT p.id AS "id!", j.queued AS "queued!", j.running AS "running!", j.oldest AS "oldest!", e.count AS "executors!", e.slots AS "slots!"
           FROM (SELECT id FROM pools UNION ALL SELECT $1) p,
           LATERAL (SELECT count(*) FILTER (WHERE status = 'queued') AS queued, count(*) FILTER (WHERE status = 'running') AS running,
                           coalesce(extract(epoch FROM now() - min(created_at) FILTER (WHERE status = 'queued')), 0)::float8 AS oldest
                    FROM jobs WHERE pool_id = p.id AND ended_at IS NULL) j,
           LATERAL (SELECT count(*), coalesce(sum(slots) FILTER (WHERE phase = 'working'), 0) AS slots
                    FROM connected_executors WHERE pool_id = p.id) e"#,
        crate::pools::LOCAL
    );
    let (mut registry, own) = (Registry::with_prefix("furrow"), &app.metrics);
    let gauges = [
        ("jobs_queued", "Jobs that wait for an executor"),
        ("oldest_queued_job_seconds", "How long the oldest of them has waited"),
        ("jobs_running", "Jobs that an executor has"),
        ("executors", "Executors that are connected"),
        ("executor_slots", "The slots of those that take jobs"),
    ];
    let gauges = gauges.map(|(name, help)| {
        let family = Family::<Label, Gauge<f64, AtomicU64>>::default();
        registry.register(name, help, family.clone());
        family
    });
    for it in pools.fetch_all(&app.db).await? {
        let label = [("pool", if it.id.is_nil() { "local".into() } else { PoolId::from(it.id).to_string() })];
        let values = [it.queued as f64, it.oldest, it.running as f64, it.executors as f64, it.slots as f64];
        gauges.iter().zip(values).for_each(|(gauge, value)| _ = gauge.get_or_create(&label).set(value));
    }
    registry.register("queue_wait_seconds", "From a job's queueing to its claim", own.waits.clone());
    registry.register("phase_duration_seconds", "From a job's claim to its end", own.phases.clone());
    registry.register("runs_ended", "Runs that have ended", own.runs.clone());
    registry.register("http_requests", "Requests that were answered", own.requests.clone());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Error::internal("Cannot write the metrics", error))?;
    Ok(text)
}
