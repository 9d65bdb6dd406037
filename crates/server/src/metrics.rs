//! The content of `/metrics`, which names no organization or workspace.

use std::sync::atomic::AtomicU64;

use furrow_model::ids::PoolId;
use furrow_platform::crypto::sha256;
use furrow_platform::metrics::Label;
use furrow_platform::{Error, Result};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::App;

/// Renders the metrics as OpenMetrics text. The gauges come from the database, so all servers report the same values.
///
/// If the server has a metrics token, every request needs it. Otherwise only local requests are answered.
pub async fn render(app: &App, token: Option<&str>, is_local: bool) -> Result<String> {
    match app.metrics_token() {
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
        furrow_tenancy::pools::LOCAL
    );
    let mut registry = Registry::with_prefix("furrow");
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
    app.metrics.register_in(&mut registry);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Error::internal("Cannot write the metrics", error))?;
    Ok(text)
}
