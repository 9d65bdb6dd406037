//! What an executor does beside its jobs: tell the server that it is there, and keep its cache small.

use std::sync::Arc;
use std::time::{Duration, Instant};

use furrow_model::protocol::{PRESENCE_PERIOD, Phase};

use crate::Executor;

pub(crate) const MIRRORS: &str = "mirrors";
pub(crate) const TREES: &str = "trees";
pub(crate) const ENGINES: &str = "engines";
pub(crate) const PROVIDERS: &str = "providers";

pub(crate) async fn stay_present(executor: Arc<Executor>) {
    let drain = &executor.shutdown.drain;
    let (mut has_joined, mut problem) = (false, executor.problem.subscribe());
    loop {
        let phase = if drain.is_cancelled() { Phase::Draining } else { Phase::Working };
        let is_heard = executor.announce(phase).await.is_ok();
        if is_heard && executor.problem().is_none() && !std::mem::replace(&mut has_joined, true) {
            let config = &executor.config;
            let isolation = executor.sandbox.describe();
            tracing::info!(
                "The executor {} takes jobs from {} ({isolation})",
                config.name,
                executor.connection.url("")
            );
        }
        tokio::select! {
            () = tokio::time::sleep(if is_heard { PRESENCE_PERIOD } else { Duration::from_secs(1) }) => {}
            _ = problem.changed() => {}
            () = drain.cancelled(), if phase == Phase::Working => {}
        }
    }
}

pub(crate) async fn prune(executor: Arc<Executor>) {
    let folders = [MIRRORS, TREES, ENGINES, PROVIDERS].map(|name| executor.config.work_dir.join(name));
    loop {
        let (folders, cap, start) = (folders.clone(), executor.config.options.cache_size, Instant::now());
        _ = tokio::task::spawn_blocking(move || furrow_tools::cache::prune(&folders, cap)).await;
        // Measuring a large cache after every short job would take more time than the jobs.
        tokio::time::sleep(20 * start.elapsed()).await;
        executor.job_ended.notified().await;
    }
}
