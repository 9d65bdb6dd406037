//! Finishes the reports of jobs whose executor died, or whose server was away for too long.

use std::sync::Arc;
use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::intents::Aftermath;
use furrow_model::plan::Counts;
use furrow_model::protocol::Outcome;
use furrow_model::{Problem, ProblemCode};

use crate::folder::{AFTERMATH, ERRORED_STATE, JobFolder, OUTCOME};
use crate::stage::Stage;
use crate::transcript::{Output, Transcript};
use crate::{Executor, apply, job};

pub(crate) async fn watch(executor: Arc<Executor>) {
    loop {
        for entry in executor.jobs_dir().read_dir().into_iter().flatten().flatten() {
            if let Some(folder) = JobFolder::adopt(entry.path()) {
                executor.on_own_thread(async |executor| {
                    if let Some(Err(error)) =
                        executor.shutdown.drain.run_until_cancelled(settle(executor, folder)).await
                    {
                        tracing::warn!("The files of an earlier job cannot be read: {error}");
                    }
                });
            }
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

/// For an executor whose disk goes when it exits. Meanwhile, [`watch`] goes on offering the state.
pub(crate) async fn until_state_is_safe(executor: &Executor) {
    let folders = || executor.jobs_dir().read_dir().into_iter().flatten().flatten();
    while folders().any(|it| it.path().join(ERRORED_STATE).exists()) && !executor.shutdown.drain.is_cancelled() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn settle(executor: &Executor, folder: JobFolder) -> std::io::Result<()> {
    let Some(job) = folder.job() else {
        folder.remove();
        return Ok(());
    };
    let client = JobClient::new(executor.connection.clone(), &job);
    let saved: Option<Outcome> = folder.load(OUTCOME);
    let started: Option<apply::Started> = folder.load(apply::STARTED);

    // The shim has interrupted the engine, which may take a while to finish what it began.
    while folder.has_processes() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let stage = Stage::left_behind(&executor.config.options.checkout_root, &job, &folder);
    let transcript =
        Transcript::open(&job, &folder, &client, started.as_ref().filter(|_| saved.is_none()).map(|it| it.transcript))?;
    let outcome = match (saved, Output::open(&folder.file(apply::OUTPUT))) {
        (Some(saved), _) => saved,
        // The same output gives the same transcript, so this goes on where the server's copy ends.
        (None, Ok(mut output)) if started.is_some() => {
            output.read_to_end(&transcript);
            _ = folder.save(AFTERMATH, &Aftermath { id_changes: output.id_changes, ..Aftermath::default() });
            let detail = "Its engine was interrupted, and may have changed things that are not in the state. \
                          The apply is not repeated, and the workspace stays locked until a person has checked.";
            let problem = Problem::new(ProblemCode::ExecutorLost, "The executor was lost during the apply", detail);
            Outcome::Incomplete { problem, counts: output.counts }
        }
        (None, _) => Outcome::Interrupted { counts: Counts::default() },
    };
    if let Some(started) = &started {
        apply::rescue_state(started, &stage, &folder);
    }
    let is_cleared = stage.clear();
    tracing::info!(run = %job.run, "Reporting an earlier {}", job.kind);
    if job::report(&job, &client, &folder, transcript, outcome).await && is_cleared {
        folder.remove();
    }
    Ok(())
}
