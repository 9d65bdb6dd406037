//! Finishes reporting the jobs whose executor died, or whose server was unreachable for too long.

use std::sync::Arc;
use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::plan::Counts;
use furrow_model::plan::changes::ApplyReport;
use furrow_model::protocol::Outcome;
use furrow_model::{Problem, ProblemCode};

use super::{Executor, job};
use crate::base::dirs::JobDirs;
use crate::base::private_dir::{APPLY_REPORT, ERRORED_STATE, OUTCOME, PrivateDir};
use crate::log::{CommandOutput, JobLog};
use crate::phases::apply;

pub(crate) async fn watch(executor: Arc<Executor>) {
    loop {
        for entry in executor.jobs_dir().read_dir().into_iter().flatten().flatten() {
            if let Some(private_dir) = PrivateDir::adopt(entry.path()) {
                executor.on_own_thread(async |executor| {
                    if let Some(Err(error)) =
                        executor.shutdown.drain.run_until_cancelled(recover(executor, private_dir)).await
                    {
                        tracing::warn!("The files of an earlier job cannot be read: {error}");
                    }
                });
            }
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

/// Waits until no job has unsaved state left, while [`watch`] keeps trying to upload it. An executor whose disk is
/// deleted when it exits calls this first.
pub(crate) async fn wait_for_unsaved_state(executor: &Executor) {
    let folders = || executor.jobs_dir().read_dir().into_iter().flatten().flatten();
    while folders().any(|it| it.path().join(ERRORED_STATE).exists()) && !executor.shutdown.drain.is_cancelled() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn recover(executor: &Executor, private_dir: PrivateDir) -> std::io::Result<()> {
    let Some(job) = private_dir.job() else {
        private_dir.remove();
        return Ok(());
    };
    let client = JobClient::new(executor.services.connection.clone(), &job);
    let saved: Option<Outcome> = private_dir.load(OUTCOME);
    let started: Option<apply::ApplyStart> = private_dir.load(apply::STARTED);

    // The shim has interrupted the engine. Wait for the engine to finish the changes that it had begun.
    while private_dir.has_processes() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let dirs = JobDirs::after_crash(&executor.services.config.options.checkout_root, &job, &private_dir);
    let log = JobLog::open(
        &job,
        &private_dir,
        &client,
        started.as_ref().filter(|_| saved.is_none()).map(|it| it.log_lengths),
    )?;
    let outcome = match (saved, CommandOutput::open(&private_dir.file(apply::OUTPUT))) {
        (Some(saved), _) => saved,
        // Replay the engine's output. It yields the same log as before, so the upload continues the server's copy.
        (None, Ok(mut output)) if started.is_some() => {
            output.read_to_end(&log);
            _ = private_dir
                .save(APPLY_REPORT, &ApplyReport { id_changes: output.id_changes, ..ApplyReport::default() });
            let detail = "Its engine was interrupted, and may have changed things that are not in the state. \
                          The apply is not repeated, and the workspace stays locked until a person has checked.";
            let problem = Problem::new(ProblemCode::ExecutorLost, "The executor was lost during the apply", detail);
            Outcome::Incomplete { problem, counts: output.counts }
        }
        (None, _) => Outcome::Interrupted { counts: Counts::default() },
    };
    if let Some(started) = &started {
        apply::rescue_state(started, &dirs, &private_dir);
    }
    let is_removed = dirs.remove();
    tracing::info!(run = %job.run, "Reporting an earlier {}", job.kind);
    if job::report(&job, &client, &private_dir, log, outcome, None).await && is_removed {
        private_dir.remove();
    }
    Ok(())
}
