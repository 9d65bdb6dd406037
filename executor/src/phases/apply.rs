//! The apply job.
//!
//! Invariant: once the engine has started, the outcome is `Incomplete` whenever the state may be missing changes.

use std::fs;
use std::path::PathBuf;

use furrow_model::plan::changes::ApplyReport;
use furrow_model::protocol::Outcome;
use furrow_model::run::stages::Stage;
use furrow_model::workflow::{Kind, Point};
use furrow_model::{Problem, ProblemCode};

use super::observation::Observer;
use super::{backend_state, convergence, plan_secrets, state_operation};
use crate::base::dirs::JobDirs;
use crate::base::error::{JobError, Result};
use crate::base::private_dir::{APPLY_REPORT, ERRORED_STATE, OUTCOME, PrivateDir};
use crate::base::{bundle, workflow};
use crate::context::scripts::Exports;
use crate::context::{CommandResult, Context, Step};
use crate::log::Lengths;
use crate::prepare::commands::Command;
use crate::prepare::providers::needs;
use crate::prepare::task::Task;
use crate::prepare::{checkout, inputs, terragrunt};
use crate::sandbox::shim::NOT_STARTED;

/// Saved just before the engine starts, so that crash recovery knows that the apply may have changed something.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct ApplyStart {
    #[serde(rename = "transcript")]
    pub log_lengths: Lengths,
    pub root_module: PathBuf,
}

const STORE_FAILED: &str = "The server's blob store is full or failing; its log has the cause. Repair that first. ";

const IS_APPLIED: &str = "The apply itself is complete, and its state is saved.";
pub(crate) const STARTED: &str = "started.json";
pub(crate) const OUTPUT: &str = "apply.out";

/// The exit code of an engine that was interrupted before it could handle the signal, and so before any change.
const DIED_OF_INTERRUPT: i32 = 130;

pub(crate) async fn run(task: Task<'_>) -> Result<Outcome> {
    let Task { client, private_dir, dirs, cancel, .. } = task;
    let saved = private_dir.file("bundle");
    let download = async { Ok(client.download_bundle(&saved).await?) };
    let (mut context, ()) =
        cancel.unless_interrupted(async { tokio::try_join!(Context::build(task), download) }).await?;
    context.enter(Kind::Apply);
    // These two calls parse the checkout's git index, which a job could tamper with. They must therefore come before
    // the plan's files are unpacked and before any script runs.
    context.hide_lock_file_from_git(&checkout::working_directory(task.job))?;
    let observer = Observer::begin(task);
    bundle::unpack(&saved, &dirs.host(""))?;
    if let Some(operation) = &task.job.spec.options.state_operation {
        install_providers(task, &mut context).await?;
        return state_operation::apply(&mut context, operation).await;
    }
    let mut outcome = apply(task, &mut context, observer.as_ref()).await.unwrap_or_else(Outcome::from);
    // Save a provisional outcome. The steps below may take long, and if the executor dies during them, crash recovery
    // must still report how the apply ended.
    let provisional = match outcome {
        Outcome::Applied { counts } if workflow::has_scripts_at(task.job, &[Point::AfterApply]) => {
            let problem =
                Problem::new(ProblemCode::ScriptFailed, "The scripts after the apply were stopped", IS_APPLIED);
            Outcome::Failed { problem, counts }
        }
        _ => task.log.mask.outcome(outcome.clone()),
    };
    _ = private_dir.save(OUTCOME, &provisional);
    if task.private_dir.file(STARTED).exists() {
        backend_state::report_copy(&context).await;
    }
    if let Outcome::Applied { counts } = outcome {
        context.enter(Kind::Plan);
        if let (Some(apply_report), Some(recheck)) =
            (private_dir.load::<ApplyReport>(APPLY_REPORT), convergence::check(&context).await)
        {
            _ = private_dir.save(APPLY_REPORT, &ApplyReport { recheck: Some(recheck), ..apply_report });
        }
        match context.run_scripts(Point::AfterApply).await {
            Err(JobError::Failed(problem)) => {
                let detail = format!("{} {IS_APPLIED}", problem.detail);
                outcome = Outcome::Failed { problem: Problem { detail, ..problem }, counts };
            }
            Err(JobError::Interrupted) => outcome = provisional,
            Ok(()) => {}
        }
    }
    if let Outcome::Failed { problem, .. } | Outcome::Incomplete { problem, .. } = &outcome {
        context.run_failure_scripts(problem).await;
    }
    if let Some(observer) = observer.filter(|_| workflow::has_scripts(task.job)) {
        observer.save_reads_of_apply();
    }
    Ok(outcome)
}

/// Installs the providers that the plan has used. Returns the root module's folder.
async fn install_providers(task: Task<'_>, context: &mut Context<'_>) -> Result<PathBuf> {
    let Task { job, dirs, cancel, .. } = task;
    task.stopwatch.enter(Stage::Init);
    let root = context.root_module()?;
    let linked = needs::linked(job.spec.engine, dirs, &root);
    cancel.unless_interrupted(context.providers.add_from_store(task, &root, linked)).await?;
    context.use_launchers(&root).await?;
    task.stopwatch.enter(Stage::Apply);
    Ok(root)
}

async fn apply(task: Task<'_>, context: &mut Context<'_>, observer: Option<&Observer<'_>>) -> Result<Outcome> {
    let Task { job, private_dir, dirs, log, .. } = task;
    let root = install_providers(task, context).await?;
    terragrunt::dependencies::restore_reads(task)?;
    let (has_scripts, saved_secrets) = (workflow::has_scripts(job), plan_secrets::load(dirs));
    if has_scripts {
        context.exports = Exports::restore(dirs, &log.mask)?;
        context.protect_plan()?;
    }
    context.note_size_of_plan();
    let json = private_dir.file("plan.json");
    if has_scripts || saved_secrets.is_none() {
        context.show(&["-json"], context.plan_file(), &json).await?;
    }
    log.mask.add(match saved_secrets {
        Some(secrets) => secrets,
        None => plan_secrets::find(&json).await?,
    })?;
    if has_scripts {
        context.share_plan(&json)?;
        context.run_scripts(Point::BeforeApply).await?;
    }
    // Remove any errored.tfstate that came with the code, or it would be taken for this apply's unsaved state.
    _ = fs::remove_file(dirs.confined(&root)?.join(ERRORED_STATE));

    inputs::drop_unused_set_variables(job, dirs, &root)?;
    let mut args = vec!["-input=false".to_owned(), "-json".to_owned()];
    args.extend(context.parallelism()?);
    args.push(context.plan_file());
    let started = ApplyStart { log_lengths: log.lengths(), root_module: root };
    private_dir.save(STARTED, &started)?;
    let engine = context.start(&Step::new(Command::Apply, args)).await?;
    let ended = context.finish(engine).await.map(|(ended, _)| ended);
    task.stopwatch.enter(Stage::Upload);
    let unsaved = rescue_state(&started, dirs, private_dir);
    if let Some(observer) = observer {
        observer.save_reads_of_apply();
    }
    Ok(match ended {
        Ok(ended) => {
            let outcome = classify_outcome(context, &ended, unsaved);
            let is_complete = matches!(outcome, Outcome::Applied { .. });
            _ = private_dir
                .save(APPLY_REPORT, &ApplyReport { is_complete, id_changes: ended.output.id_changes, recheck: None });
            outcome
        }
        Err(error) => {
            let problem =
                Problem::new(ProblemCode::ExecutorFailed, "The executor lost sight of the engine", error.to_string());
            Outcome::Incomplete { problem, counts: Default::default() }
        }
    })
}

/// Derives the outcome from the engine's exit code and output. `unsaved` says whether it left an errored.tfstate.
fn classify_outcome(context: &Context<'_>, ended: &CommandResult, unsaved: bool) -> Outcome {
    let (counts, mut problem) = (ended.output.counts, context.failure("apply", ended));
    // Terragrunt exits with 1 when its engine is killed, so check the output as well as the exit code.
    let ended_cleanly = !ended.output.stopped_mid_change();
    match ended.code {
        _ if unsaved || ended.output.lost_state() => {
            let cause = context.cause(ended);
            // The engine prints only the HTTP status of the server's answer, so explain what 424 means.
            let meaning = if cause.contains("error: 424") { STORE_FAILED } else { "" };
            let detail = format!(
                "{cause}\n\n{meaning}What the engine could not save is kept as a recovery candidate, if it could write it down. \
                 Look at it on the workspace's state page, promote it, then unlock the workspace."
            );
            let problem = Problem::new(ProblemCode::StateNotSaved, "The engine could not save its state", detail);
            Outcome::Incomplete { problem, counts }
        }
        0 if ended.output.is_complete && !ended.output.has_errors() => Outcome::Applied { counts },
        // The engine's last lines are missing, but its exit code tells that it has finished. That of Terragrunt does not.
        0 if context.task.limits.has_seen_full_disk()
            && !context.task.job.spec.terragrunt
            && !ended.output.has_errors() =>
        {
            Outcome::Applied { counts }
        }
        0 if ended_cleanly && !ended.output.has_errors() => {
            let detail = "Nothing was changed. With Terragrunt, look for an exclude block that covers apply.";
            Outcome::Failed {
                problem: Problem::new(ProblemCode::EngineFailed, "The engine never began the apply", detail),
                counts,
            }
        }
        1 | DIED_OF_INTERRUPT if ended_cleanly && ended.interrupted => Outcome::Interrupted { counts },
        code if ended_cleanly && (code <= 1 || code == i32::from(NOT_STARTED)) => Outcome::Failed { problem, counts },
        _ => {
            problem.detail += " It may have changed things that are not in the state.";
            Outcome::Incomplete { problem, counts }
        }
    }
}

/// Moves a state that the engine could not upload into the private directory. Returns whether there is such a state.
pub(crate) fn rescue_state(started: &ApplyStart, dirs: &JobDirs, private_dir: &PrivateDir) -> bool {
    let target = private_dir.file(ERRORED_STATE);
    if let Some(state) = dirs.confined_file(started.root_module.join(ERRORED_STATE))
        && let Err(error) = fs::rename(&state, &target).or_else(|_| fs::copy(&state, &target).map(drop))
    {
        tracing::error!("Cannot move {}, which holds unsaved state, so its folder is kept: {error}", state.display());
        dirs.keep();
        return true;
    }
    target.exists()
}
