//! An executor's background loops, which announce it to the server and prune its cache.

use std::sync::Arc;
use std::time::{Duration, Instant};

use furrow_model::protocol::{PRESENCE_PERIOD, Phase};

use super::Executor;
use crate::base::cache::{ENGINES, MIRRORS, MODULES, PROVIDERS, TREES};

pub(crate) async fn announce_presence(executor: Arc<Executor>) {
    let drain = &executor.shutdown.drain;
    let (mut has_joined, mut problem) = (false, executor.problem.subscribe());
    loop {
        let phase = if drain.is_cancelled() { Phase::Draining } else { Phase::Working };
        let is_announced = executor.announce(phase).await.is_ok();
        if is_announced && executor.problem().is_none() && !std::mem::replace(&mut has_joined, true) {
            let config = &executor.services.config;
            let isolation = executor.services.sandbox.describe();
            tracing::info!(
                "The executor {} takes jobs from {} ({isolation})",
                config.name,
                executor.services.connection.url("")
            );
        }
        tokio::select! {
            () = tokio::time::sleep(if is_announced { PRESENCE_PERIOD } else { Duration::from_secs(1) }) => {}
            _ = problem.changed() => {}
            () = drain.cancelled(), if phase == Phase::Working => {}
        }
    }
}

pub(crate) async fn prune(executor: Arc<Executor>) {
    let folders =
        [MIRRORS, TREES, ENGINES, PROVIDERS, MODULES].map(|name| executor.services.config.work_dir.join(name));
    loop {
        let (folders, cap, start) = (folders.clone(), executor.services.config.options.cache_size, Instant::now());
        _ = tokio::task::spawn_blocking(move || furrow_tools::cache::prune(&folders, cap)).await;
        // Pause in proportion to the time taken. Measuring a large cache after each short job would outweigh the jobs.
        tokio::time::sleep(100 * start.elapsed()).await;
        executor.job_ended.notified().await;
    }
}
