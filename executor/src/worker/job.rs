//! Runs one job, from its claim to its final report.

use furrow_client::JobClient;
use furrow_model::protocol::{Isolation, Job, Outcome};
use furrow_model::run::lifecycle::StepKind;
use tokio_util::sync::CancellationToken;

use super::Executor;
use crate::base::dirs::JobDirs;
use crate::base::error::{JobError, Result};
use crate::base::lease::{self, CancelSignal};
use crate::base::private_dir::{APPLY_REPORT, ERRORED_STATE, OUTCOME, PrivateDir};
use crate::log::JobLog;
use crate::phases::{apply, plan};
use crate::prepare::checkout_cache::CachedCheckout;
use crate::prepare::identity::Identity;
use crate::prepare::task::Task;

/// Runs the job and reports its outcome. It blocks on file I/O, so it needs a thread of its own. The lease renewal and
/// the log uploads run as separate tasks.
pub(crate) async fn run(executor: &Executor, job: Job) {
    let client = JobClient::new(executor.services.connection.clone(), &job);
    let cancel = CancelSignal { interrupt: executor.shutdown.interrupt.child_token(), kill: CancellationToken::new() };
    let _lease = lease::keep_alive(client.clone(), job.kind, cancel.clone());
    tracing::info!("Starting the {} of {}/{}", job.kind, job.organization, job.workspace_name);

    let opened = PrivateDir::create(&executor.jobs_dir(), &job)
        .and_then(|private_dir| Ok((JobLog::open(&job, &private_dir, &client, None)?, private_dir)));
    let (log, private_dir) = match opened {
        Ok(opened) => opened,
        Err(error) => return drop(client.finish(&JobError::from(error).into()).await),
    };
    let (mut dirs, mut cached_checkout, identity) = (None, None, Identity::default());
    let work = async {
        let dirs = dirs.insert(cancel.unless_interrupted(create_dirs(executor, &job, &private_dir)).await?);
        cached_checkout = CachedCheckout::take(&executor.services, &job);
        let task = Task {
            services: &executor.services,
            job: &job,
            client: &client,
            private_dir: &private_dir,
            dirs,
            cached_checkout: cached_checkout.as_ref(),
            log: &log,
            cancel: &cancel,
            identity: &identity,
        };
        match job.kind {
            StepKind::Plan => plan::run(task).await,
            StepKind::Apply => apply::run(task).await,
        }
    };
    let outcome = work.await.unwrap_or_else(Outcome::from);
    log.pad_header();
    identity.end(&log).await;
    // Release the checkout and the workspace's path before reporting, because the apply may start right after.
    let is_reusable = dirs.as_ref().is_some_and(|dirs| !dirs.is_kept()) && !private_dir.has_processes();
    cached_checkout.into_iter().filter(|_| is_reusable).for_each(CachedCheckout::store);
    dirs.iter_mut().for_each(JobDirs::release_shared_path);
    let is_reported = report(&job, &client, &private_dir, log, outcome).await;
    if dirs.take().is_none_or(JobDirs::remove) && is_reported {
        private_dir.remove();
    }
}

async fn create_dirs(executor: &Executor, job: &Job, private_dir: &PrivateDir) -> Result<JobDirs> {
    let root = &executor.services.config.options.checkout_root;
    Ok(match executor.services.sandbox.level() {
        Isolation::Bubblewrap => JobDirs::remapped(root, job, private_dir)?,
        Isolation::Landlock | Isolation::None => JobDirs::in_place(root, job).await?,
    })
}

/// Uploads any unsaved state, the apply report and the log. The outcome goes last, because it ends the job's token.
///
/// Returns false if the private directory must be kept for another try.
pub(crate) async fn report(
    job: &Job,
    client: &JobClient,
    private_dir: &PrivateDir,
    log: JobLog,
    outcome: Outcome,
) -> bool {
    let outcome = log.mask.outcome(outcome);
    _ = private_dir.save(OUTCOME, &outcome);
    let mut is_reported = true;

    let state = private_dir.file(ERRORED_STATE);
    if state.exists()
        && let Err(error) = client.store_recovery_candidate(&state).await
    {
        tracing::error!(run = %job.run, "{} holds unsaved state, which the server did not take. {error}", state.display());
        is_reported = false;
    }
    let send_report = async {
        match private_dir.load(APPLY_REPORT) {
            Some(apply_report) => client.report_apply(&apply_report).await,
            None => Ok(()),
        }
    };
    let (reported, logged) = tokio::join!(send_report, log.close());
    let results = [("findings", reported), ("log", logged), ("outcome", client.finish(&outcome).await)];
    for (what, result) in results {
        if let Some(error) = result.err().filter(|error| !error.is_job_ended()) {
            tracing::warn!(run = %job.run, "The server did not take the {}'s {what}. {error}", job.kind);
            is_reported &= !error.is_retryable();
        }
    }
    is_reported
}
