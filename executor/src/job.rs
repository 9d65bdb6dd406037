//! One job, from its claim to its report.

use furrow_client::JobClient;
use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::{Isolation, Job, Outcome};
use tokio_util::sync::CancellationToken;

use crate::context::Task;
use crate::folder::{AFTERMATH, ERRORED_STATE, JobFolder, OUTCOME};
use crate::halt::{Halt, Result};
use crate::identity::Identity;
use crate::lease::{self, Orders};
use crate::shelf::Shelf;
use crate::stage::Stage;
use crate::transcript::Transcript;
use crate::{Executor, apply, plan};

/// Blocks on files, so it needs a thread of its own. The lease and the uploads run beside it.
pub(crate) async fn perform(executor: &Executor, job: Job) {
    let client = JobClient::new(executor.connection.clone(), &job);
    let orders = Orders { interrupt: executor.shutdown.interrupt.child_token(), kill: CancellationToken::new() };
    let _lease = lease::keep(client.clone(), job.kind, orders.clone());
    tracing::info!("Starting the {} of {}/{}", job.kind, job.organization, job.workspace_name);

    let opened = JobFolder::create(&executor.jobs_dir(), &job)
        .and_then(|folder| Ok((Transcript::open(&job, &folder, &client, None)?, folder)));
    let (transcript, folder) = match opened {
        Ok(opened) => opened,
        Err(error) => return drop(client.finish(&Halt::from(error).into()).await),
    };
    let (mut stage, mut shelf, identity) = (None, None, Identity::default());
    let work = async {
        let stage = stage.insert(orders.unless_interrupted(set_stage(executor, &job, &folder)).await?);
        shelf = Shelf::take(executor, &job);
        let task = Task {
            executor,
            job: &job,
            client: &client,
            folder: &folder,
            stage,
            shelf: shelf.as_ref(),
            transcript: &transcript,
            orders: &orders,
            identity: &identity,
        };
        match job.kind {
            StepKind::Plan => plan::run(task).await,
            StepKind::Apply => apply::run(task).await,
        }
    };
    let outcome = work.await.unwrap_or_else(Outcome::from);
    transcript.complete_header();
    identity.end(&transcript).await;
    // Before the report, since the apply may follow at once.
    let is_done_with = stage.as_ref().is_some_and(|stage| !stage.is_kept()) && !folder.has_processes();
    shelf.into_iter().filter(|_| is_done_with).for_each(Shelf::fill);
    stage.iter_mut().for_each(Stage::retire);
    let is_settled = report(&job, &client, &folder, transcript, outcome).await;
    if stage.take().is_none_or(Stage::clear) && is_settled {
        folder.remove();
    }
}

async fn set_stage(executor: &Executor, job: &Job, folder: &JobFolder) -> Result<Stage> {
    let root = &executor.config.options.checkout_root;
    Ok(match executor.sandbox.level() {
        Isolation::Bubblewrap => Stage::remapped(root, job, folder)?,
        Isolation::Landlock | Isolation::None => Stage::in_place(root, job).await?,
    })
}

pub(crate) fn masked(transcript: &Transcript, outcome: Outcome) -> Outcome {
    outcome.map_problem(|problem| problem.map_text(|text| transcript.mask.text(text).into_owned()))
}

/// Hands in the transcript, any unsaved state, and last the outcome, which ends the job's token.
///
/// Returns false if the folder must stay for another try.
pub(crate) async fn report(
    job: &Job,
    client: &JobClient,
    folder: &JobFolder,
    transcript: Transcript,
    outcome: Outcome,
) -> bool {
    let outcome = masked(&transcript, outcome);
    _ = folder.save(OUTCOME, &outcome);
    let mut is_settled = true;

    let state = folder.file(ERRORED_STATE);
    if state.exists()
        && let Err(error) = client.offer_state(&state).await
    {
        tracing::error!(run = %job.run, "{} holds unsaved state, which the server did not take. {error}", state.display());
        is_settled = false;
    }
    let tell = async {
        match folder.load(AFTERMATH) {
            Some(aftermath) => client.tell_aftermath(&aftermath).await,
            None => Ok(()),
        }
    };
    let (told, logged) = tokio::join!(tell, transcript.close());
    let results = [("findings", told), ("log", logged), ("outcome", client.finish(&outcome).await)];
    for (what, result) in results {
        if let Some(error) = result.err().filter(|error| !error.is_job_ended()) {
            tracing::warn!(run = %job.run, "The server did not take the {}'s {what}. {error}", job.kind);
            is_settled &= !error.may_pass();
        }
    }
    is_settled
}
