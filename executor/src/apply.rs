//! The apply job.
//!
//! Invariant: once the engine has started, every doubt about the state is reported as `Incomplete`.

use std::fs;
use std::path::PathBuf;

use furrow_model::intents::Aftermath;
use furrow_model::protocol::Outcome;
use furrow_model::workflow::{Kind, Point};
use furrow_model::{Problem, ProblemCode};

use crate::context::{Context, Ended, Task};
use crate::folder::{AFTERMATH, ERRORED_STATE, JobFolder, OUTCOME};
use crate::halt::{Halt, Result};
use crate::job::masked;
use crate::observation::Observer;
use crate::providers::needs;
use crate::sandbox::shim::NOT_STARTED;
use crate::scripts::{self, Exports};
use crate::stage::Stage;
use crate::transcript::Lengths;
use crate::{bundle, checkout, convergence, plan_secrets};

/// Written just before the engine starts.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Started {
    pub transcript: Lengths,
    pub root_module: PathBuf,
}

const STORE_FAILED: &str = "The server's blob store is full or failing; its log has the cause. Repair that first. ";

const IS_APPLIED: &str = "The apply itself is complete, and its state is saved.";
pub(crate) const STARTED: &str = "started.json";
pub(crate) const OUTPUT: &str = "apply.out";

/// The engine died of the interrupt before it was ready to handle one, and so before it changed anything.
const DIED_OF_INTERRUPT: i32 = 130;

pub(crate) async fn run(task: Task<'_>) -> Result<Outcome> {
    let Task { client, folder, stage, orders, .. } = task;
    let saved = folder.file("bundle");
    let download = async { Ok(client.download_bundle(&saved).await?) };
    let (mut context, ()) =
        orders.unless_interrupted(async { tokio::try_join!(Context::build(task), download) }).await?;
    context.enter(Kind::Apply);
    // Both parse the checkout's index, so they come before the plan's files are unpacked and before any script runs.
    context.overlook_lock_file(&checkout::working_directory(task.job))?;
    let observer = Observer::begin(task);
    bundle::unpack(&saved, &stage.host(""))?;
    let mut outcome = apply(task, &mut context, observer.as_ref()).await.unwrap_or_else(Outcome::from);
    // What follows may take long, and if the executor dies in it, the apply has still ended.
    let if_cut_short = match outcome {
        Outcome::Applied { counts } if scripts::has(task.job, &[Point::AfterApply]) => {
            let problem =
                Problem::new(ProblemCode::ScriptFailed, "The scripts after the apply were stopped", IS_APPLIED);
            Outcome::Failed { problem, counts }
        }
        _ => masked(task.transcript, outcome.clone()),
    };
    _ = folder.save(OUTCOME, &if_cut_short);
    if let Outcome::Applied { counts } = outcome {
        context.enter(Kind::Plan);
        if let (Some(aftermath), Some(recheck)) =
            (folder.load::<Aftermath>(AFTERMATH), convergence::check(&context).await)
        {
            _ = folder.save(AFTERMATH, &Aftermath { recheck: Some(recheck), ..aftermath });
        }
        match context.run_scripts(Point::AfterApply).await {
            Err(Halt::Failed(problem)) => {
                let detail = format!("{} {IS_APPLIED}", problem.detail);
                outcome = Outcome::Failed { problem: Problem { detail, ..problem }, counts };
            }
            Err(Halt::Interrupted) => outcome = if_cut_short,
            Ok(()) => {}
        }
    }
    if let Outcome::Failed { problem, .. } | Outcome::Incomplete { problem, .. } = &outcome {
        context.run_failure_scripts(problem).await;
    }
    if let Some(observer) = observer.filter(|_| scripts::has_any(task.job)) {
        observer.report_apply().await;
    }
    Ok(outcome)
}

async fn apply(task: Task<'_>, context: &mut Context<'_>, observer: Option<&Observer<'_>>) -> Result<Outcome> {
    let Task { job, folder, stage, transcript, orders, .. } = task;
    let root = context.root_module()?;
    let linked = needs::linked(job.spec.engine, stage, &root);
    orders.unless_interrupted(context.providers.add_from_store(task, &root, linked)).await?;
    context.use_launchers(&root).await?;
    let (has_scripts, saved_secrets) = (scripts::has_any(job), plan_secrets::load(stage));
    if has_scripts {
        context.exports = Exports::restore(stage, &transcript.mask)?;
        context.protect_plan()?;
    }
    let json = folder.file("plan.json");
    if has_scripts || saved_secrets.is_none() {
        context.show("show -json", &["show", "-json"], context.plan_file(), &json).await?;
    }
    transcript.mask.add(match saved_secrets {
        Some(secrets) => secrets,
        None => plan_secrets::find(&json).await?,
    })?;
    if has_scripts {
        context.share_plan(&json)?;
        context.run_scripts(Point::BeforeApply).await?;
    }
    // One that was committed would be taken for this apply's.
    _ = fs::remove_file(stage.confined(&root)?.join(ERRORED_STATE));

    let mut args = context.args(&["apply", "-input=false", "-json"], context.engine.applies_with_variables());
    args.extend(context.parallelism()?);
    args.push(context.plan_file());
    let started = Started { transcript: transcript.lengths(), root_module: root };
    folder.save(STARTED, &started)?;
    let engine = context.start("apply", args, None).await?;
    let ended = context.follow(engine).await;
    transcript.hurry();
    let unsaved = rescue_state(&started, stage, folder);
    if let Some(observer) = observer {
        observer.report_apply().await;
    }
    Ok(match ended {
        Ok(ended) => {
            let outcome = judge(context, &ended, unsaved);
            let is_complete = matches!(outcome, Outcome::Applied { .. });
            _ = folder.save(AFTERMATH, &Aftermath { is_complete, id_changes: ended.output.id_changes, recheck: None });
            outcome
        }
        Err(error) => {
            let problem =
                Problem::new(ProblemCode::ExecutorFailed, "The executor lost sight of the engine", error.to_string());
            Outcome::Incomplete { problem, counts: Default::default() }
        }
    })
}

fn judge(context: &Context<'_>, ended: &Ended, unsaved: bool) -> Outcome {
    let (counts, mut problem) = (ended.output.counts, context.failure("apply", ended));
    // Terragrunt exits with 1 when its engine is killed, so the code alone does not tell.
    let is_accounted_for = !ended.output.broke_off();
    match ended.code {
        _ if unsaved || ended.output.lost_state() => {
            let cause = context.cause(ended);
            // An engine shows only the status of the server's answer.
            let meaning = if cause.contains("error: 424") { STORE_FAILED } else { "" };
            let detail = format!(
                "{cause}\n\n{meaning}What the engine could not save is kept as a recovery candidate, if it could write it down. \
                 Look at it on the workspace's state page, promote it, then unlock the workspace."
            );
            let problem = Problem::new(ProblemCode::StateNotSaved, "The engine could not save its state", detail);
            Outcome::Incomplete { problem, counts }
        }
        0 if ended.output.is_complete && !ended.output.has_errors() => Outcome::Applied { counts },
        0 if is_accounted_for && !ended.output.has_errors() => {
            let detail = "Nothing was changed. With Terragrunt, look for an exclude block that covers apply.";
            Outcome::Failed {
                problem: Problem::new(ProblemCode::EngineFailed, "The engine never began the apply", detail),
                counts,
            }
        }
        1 | DIED_OF_INTERRUPT if is_accounted_for && ended.interrupted => Outcome::Interrupted { counts },
        code if is_accounted_for && (code <= 1 || code == i32::from(NOT_STARTED)) => {
            Outcome::Failed { problem, counts }
        }
        _ => {
            problem.detail += " It may have changed things that are not in the state.";
            Outcome::Incomplete { problem, counts }
        }
    }
}

/// Moves the state that an engine could not deliver out of the stage. Returns whether there is one.
pub(crate) fn rescue_state(started: &Started, stage: &Stage, folder: &JobFolder) -> bool {
    let target = folder.file(ERRORED_STATE);
    if let Some(state) = stage.confined_file(started.root_module.join(ERRORED_STATE))
        && let Err(error) = fs::rename(&state, &target).or_else(|_| fs::copy(&state, &target).map(drop))
    {
        tracing::error!("Cannot move {}, which holds unsaved state, so its folder is kept: {error}", state.display());
        stage.keep();
        return true;
    }
    target.exists()
}
