//! Runs one job, from its claim to its final report.

use std::thread::JoinHandle;
use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::protocol::{FinalReport, Isolation, Job, Outcome};
use furrow_model::run::lifecycle::StepKind;
use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::Executor;
use crate::base::dirs::JobDirs;
use crate::base::error::{JobError, Result};
use crate::base::lease::{self, CancelSignal};
use crate::base::private_dir::{APPLY_REPORT, ERRORED_STATE, OBSERVATION, OUTCOME, PrivateDir};
use crate::base::stopwatch::Stopwatch;
use crate::log::JobLog;
use crate::phases::{apply, plan};
use crate::prepare::checkout_cache::CachedCheckout;
use crate::prepare::identity::Identity;
use crate::prepare::limits::LimitWatch;
use crate::prepare::sandboxes::Sandboxes;
use crate::prepare::task::Task;
use furrow_model::run::stages::Stage;

/// How long a job that has succeeded waits for a failing blob store to take the end of its log.
const WAIT_FOR_BLOB_STORE: Duration = Duration::from_secs(300);

/// Runs the job and reports its outcome. It blocks on file I/O, so it needs a thread of its own. The lease renewal and
/// the log uploads run as separate tasks.
pub(crate) async fn run(executor: &Executor, job: Job) {
    let stopwatch = Stopwatch::start(Stage::Checkout);
    let client = JobClient::new(executor.services.connection.clone(), &job);
    let cancel = CancelSignal { interrupt: executor.shutdown.interrupt.child_token(), kill: CancellationToken::new() };
    let _lease = lease::keep_alive(client.clone(), job.kind, cancel.clone());
    tracing::info!("Starting the {} of {}/{}", job.kind, job.organization, job.workspace_name);

    let opened = PrivateDir::create(&executor.jobs_dir(), &job)
        .and_then(|private_dir| Ok((JobLog::open(&job, &private_dir, &client, None)?, private_dir)));
    let (log, private_dir) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            let report = FinalReport { outcome: JobError::from(error).into(), stage_times: stopwatch.times() };
            return drop(client.finish(&report).await);
        }
    };
    let (mut dirs, mut cached_checkout, identity) = (None, None, Identity::default());
    let (limits, mut must_free_space) = (LimitWatch::new(&executor.services, &job), false);
    let work = async {
        let dirs = dirs.insert(cancel.unless_interrupted(create_dirs(executor, &job, &private_dir)).await?);
        cached_checkout = CachedCheckout::take(&executor.services, &job);
        let sandboxes = Sandboxes::default();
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
            sandboxes: &sandboxes,
            limits: &limits,
            stopwatch: &stopwatch,
        };
        let run = async {
            match job.kind {
                StepKind::Plan => plan::run(task).await,
                StepKind::Apply => apply::run(task).await,
            }
        };
        // The sandbox is set up once the job waits for something, which is usually git.
        let run = async { tokio::join!(biased; Box::pin(run), async { sandboxes.set_up_ahead(task) }).0 };
        let ended = tokio::select! {
            biased;
            ended = run => ended,
            never = limits.enforce(task) => match never {},
        };
        let outcome = limits.explain(task, ended.unwrap_or_else(Outcome::from));
        must_free_space = limits.must_free_space(task);
        Ok::<_, JobError>(outcome)
    };
    let outcome = work.await.unwrap_or_else(Outcome::from);
    stopwatch.enter(Stage::Upload);
    log.pad_header();
    identity.end(&log).await;
    // Release the checkout and the workspace's path before reporting, because the apply may start right after.
    let is_reusable = dirs.as_ref().is_some_and(|dirs| !dirs.is_kept()) && !private_dir.has_processes();
    let cleaning = cached_checkout.filter(|_| is_reusable && !must_free_space).and_then(CachedCheckout::store);
    dirs.iter_mut().for_each(JobDirs::release_shared_path);
    // Removing the files can take long, so it comes after the report unless that may need their space.
    let is_removed = dirs.take_if(|_| must_free_space).is_none_or(JobDirs::remove);
    limits.log_cause(&log, &outcome);
    let is_reported = report(&job, &client, &private_dir, log, outcome, Some(&stopwatch)).await;
    if dirs.take().is_none_or(JobDirs::remove) && is_removed && is_reported {
        private_dir.remove();
    }
    _ = cleaning.map(JoinHandle::join);
}

async fn create_dirs(executor: &Executor, job: &Job, private_dir: &PrivateDir) -> Result<JobDirs> {
    let root = &executor.services.config.options.checkout_root;
    Ok(match executor.services.sandbox.level() {
        Isolation::Bubblewrap => JobDirs::remapped(root, job, private_dir)?,
        Isolation::Landlock | Isolation::None => JobDirs::in_place(root, job).await?,
    })
}

/// Uploads any unsaved state, the apply's reports and the log. The outcome goes last, because it ends the job's token.
///
/// Returns false if the private directory must be kept for another try.
pub(crate) async fn report(
    job: &Job,
    client: &JobClient,
    private_dir: &PrivateDir,
    log: JobLog,
    outcome: Outcome,
    stopwatch: Option<&Stopwatch>,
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
    // A failure is reported at once, since it names its cause and may hold the workspace.
    let has_succeeded = matches!(outcome, Outcome::Planned { .. } | Outcome::Applied { .. });
    let patience = if has_succeeded { WAIT_FOR_BLOB_STORE } else { Duration::ZERO };
    let (apply_report, observation) = (private_dir.load(APPLY_REPORT), private_dir.load(OBSERVATION));
    let (reported, observed, logged) = tokio::join!(
        OptionFuture::from(apply_report.as_ref().map(|report| client.report_apply(report))),
        OptionFuture::from(observation.as_ref().map(|observation| client.report_observation(observation))),
        log.close(patience),
    );
    let [reported, observed] = [reported, observed].map(|result| result.unwrap_or(Ok(())));
    let last = FinalReport { outcome, stage_times: stopwatch.map(Stopwatch::times).unwrap_or_default() };
    let results =
        [("findings", reported), ("paths", observed), ("log", logged), ("outcome", client.finish(&last).await)];
    for (what, result) in results {
        if let Some(error) = result.err().filter(|error| !error.is_job_ended()) {
            tracing::warn!(run = %job.run, "The server did not take the {}'s {what}. {error}", job.kind);
            is_reported &= !error.is_retryable();
        }
    }
    is_reported
}
