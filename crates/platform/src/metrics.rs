//! The counters and histograms of this process.

use furrow_model::run::lifecycle::{RunStatus, StepKind};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKETS: [f64; 13] = [0.1, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900., 3600., 14400.];

pub type Label = [(&'static str, String); 1];

/// The metrics that this process has collected since it started.
pub struct Metrics {
    waits: Family<Label, Histogram>,
    phases: Family<Label, Histogram>,
    runs: Family<Label, Counter>,
    requests: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histograms = || Family::<Label, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
        Self { waits: histograms(), phases: histograms(), runs: Family::default(), requests: Family::default() }
    }
}

impl Metrics {
    pub fn job_claimed(&self, phase: StepKind, waited_seconds: f64) {
        self.waits.get_or_create(&[("phase", phase.to_string())]).observe(waited_seconds);
    }

    pub fn job_ended(&self, phase: StepKind, seconds: f64) {
        self.phases.get_or_create(&[("phase", phase.to_string())]).observe(seconds);
    }

    pub fn run_ended(&self, status: RunStatus) {
        self.runs.get_or_create(&[("status", status.to_string())]).inc();
    }

    pub fn register_in(&self, registry: &mut Registry) {
        registry.register("queue_wait_seconds", "From a job's queueing to its claim", self.waits.clone());
        registry.register("phase_duration_seconds", "From a job's claim to its end", self.phases.clone());
        registry.register("runs_ended", "Runs that have ended", self.runs.clone());
        registry.register("http_requests", "Requests that were answered", self.requests.clone());
    }

    pub fn answered(&self, status: u16) {
        self.requests.get_or_create(&[("code", status.to_string())]).inc();
    }
}
