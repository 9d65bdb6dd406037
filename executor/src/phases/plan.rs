//! The plan job, which runs `plan` and saves what the apply will need.

use std::fs::File;
use std::io;
use std::path::Path;

use furrow_model::plan::summary::{self, PlanSummary};
use furrow_model::plan::{Counts, resources_after, review};
use furrow_model::protocol::{Artifact, Job, Outcome};
use furrow_model::workflow::{Kind, Point};
use futures::future::OptionFuture;

use super::observation::Observer;
use super::{backend_state, convergence, init, mock_outputs, output_uses, plan_secrets, redact, state_operation, test};
use crate::base::bundle::{self, Snapshot};
use crate::base::error::{JobError, Result};
use crate::base::{dirs, workflow};
use crate::context::{CommandResult, Context, Step, target_flags};
use crate::log::CommandOutput;
use crate::log::mask::Mask;
use crate::prepare::commands::Command;
use crate::prepare::task::Task;
use crate::prepare::terragrunt::wrapper::LOCATE;
use crate::prepare::{backend, hidden_files, terragrunt};
use furrow_model::run::stages::Stage;

/// The exit code with which `-detailed-exitcode` says that there is something to apply.
const HAS_CHANGES: i32 = 2;
const NO_PLAN: Outcome = Outcome::Planned {
    changes: false,
    counts: Counts { add: 0, change: 0, destroy: 0, import: 0 },
    summary: None,
    fingerprint: None,
    resources_after: None,
    keeps_outputs: true,
};

pub(crate) async fn run(task: Task<'_>) -> Result<Outcome> {
    let Task { job, log, cancel, .. } = task;
    if job.log_offset > 0 {
        log.warn("\nThe executor of the attempt above was lost or shut down, so the plan starts again.\n");
    }
    let mut context = cancel.unless_interrupted(Context::build(task)).await?;
    let mut observer = None;
    let outcome = plan(task, &mut context, &mut observer).await;
    if let Err(JobError::Failed(problem)) = &outcome {
        context.run_failure_scripts(problem).await;
        OptionFuture::from(observer.map(|observer| observer.report(false))).await;
    }
    outcome
}

/// If the workflow has scripts, a failed plan leaves its observer in `waiting`, because the failure scripts may still
/// read files.
async fn plan<'a>(task: Task<'a>, context: &mut Context<'_>, waiting: &mut Option<Observer<'a>>) -> Result<Outcome> {
    let Task { job, dirs, .. } = task;
    if !job.spec.plans() {
        context.run_scripts(Point::BeforeInit).await?;
        return Ok(NO_PLAN);
    }
    context.enter(Kind::Plan);
    let pristine = (!job.plan_only).then(|| Snapshot::take(&dirs.host(""))).transpose()?;
    if job.spec.options.tests.is_some() || job.spec.options.state_operation.is_some() {
        return without_plan(task, context, pristine).await;
    }
    let observer = Observer::begin(task);
    let planned = init_and_plan(task, context).await;
    let (mut observer, has_succeeded) =
        (observer.filter(|_| !matches!(planned, Err(JobError::Interrupted))), planned.is_ok());
    observer.iter_mut().for_each(|observer| observer.end_plan(has_succeeded));
    if workflow::has_scripts(job) {
        *waiting = observer.take();
    }
    let observed = OptionFuture::from(observer.map(|observer| observer.report(has_succeeded)));
    let outcome = tokio::join!(observed, async { save(task, context, planned?, pristine, waiting).await }).1?;
    if job.spec.runs_tests {
        test::run(context).await?;
    }
    Ok(outcome)
}

/// Runs tests or works out a state operation, where the plan would be made.
async fn without_plan(task: Task<'_>, context: &mut Context<'_>, pristine: Option<Snapshot>) -> Result<Outcome> {
    let Task { job, client, private_dir, dirs, log, cancel, .. } = task;
    let backend = init::prepare(task, context).await?.backend;
    task.stopwatch.enter(Stage::Plan);
    if job.spec.terragrunt {
        // Learn which inputs and var files Terragrunt would give a plan.
        context.run(Step::new(Command::Plan, ["-input=false"]).named(LOCATE)).await?;
    }
    let Some(operation) = &job.spec.options.state_operation else { return test::run(context).await.map(|()| NO_PLAN) };
    let (json, reviewed) = (private_dir.file("plan.json"), private_dir.file("review.jsonl"));
    let changes = state_operation::plan(context, operation, &backend, &json).await?;
    let outcome = summarize(&json, &reviewed, &log.mask, changes, false)?;
    let upload = async {
        tokio::try_join!(
            client.store_artifact(Artifact::PlanJson, &json),
            client.store_artifact(Artifact::Review, &reviewed)
        )?;
        let Some(pristine) = pristine.filter(|_| changes) else { return Ok(()) };
        context.exports.save(dirs)?;
        bundle::pack(&dirs.host(""), pristine, &private_dir.file("bundle"))?;
        Ok(client.store_artifact(Artifact::Bundle, &private_dir.file("bundle")).await?)
    };
    cancel.unless_interrupted(upload).await?;
    job.approval_notice.iter().filter(|_| changes).for_each(|notice| log.warn(&format!("\n{notice}")));
    Ok(outcome)
}

/// Shows the plan, runs the scripts that follow it, and uploads what reviewers and the apply need.
async fn save(
    task: Task<'_>,
    context: &mut Context<'_>,
    planned: CommandResult,
    pristine: Option<Snapshot>,
    observer: &mut Option<Observer<'_>>,
) -> Result<Outcome> {
    let Task { job, client, private_dir, dirs, log, cancel, .. } = task;
    if job.spec.terragrunt {
        let checked =
            mock_outputs::check(context, terragrunt::dependencies::save_reads(dirs)?, planned.output.used_mocks).await;
        report_uses_if_failed(context, &checked).await;
        checked?;
    }
    let changes = planned.code == HAS_CHANGES || job.spec.options.allow_empty_apply;
    context.protect_plan()?;

    task.stopwatch.enter(Stage::Show);
    let (text, json) = (private_dir.file("plan.txt"), private_dir.file("plan.json"));
    let show_text = context.show(&[], context.plan_file(), &text);
    // Only a run that can apply reports the state, because any other may be of code that names another backend.
    let copy_state =
        OptionFuture::from((!job.plan_only && !job.save_plan).then(|| backend_state::report_copy(context)));
    let shown = tokio::join!(show_text, context.show(&["-json"], context.plan_file(), &json), copy_state);
    shown.0.and(shown.1)?;
    let (reviewed, mask) = (private_dir.file("review.jsonl"), log.mask.clone());
    let (source, target, counts_resources) = (json.clone(), reviewed.clone(), !backend::is_managed(job));
    // A large plan takes seconds to read, so use a blocking thread. Leases must be renewed meanwhile.
    let outcome = tokio::task::spawn_blocking(move || summarize(&source, &target, &mask, changes, counts_resources))
        .await
        .map_err(io::Error::from)?;
    let outcome =
        outcome.map_err(|error| io::Error::other(format!("The engine's JSON plan cannot be read: {error}")))?;
    CommandOutput::open(&text)?.read_to_end(log);
    log.upload_now();
    cancel.unless_interrupted(output_uses::report(context, Some(&json))).await?;

    if job.save_plan || job.spec.options.generate_config {
        let (schemas, redacted) = (private_dir.file("schemas.json"), private_dir.file("redacted.json"));
        context.run(Step::new(Command::ProvidersSchema, ["-json"]).writing_to(&schemas)).await?;
        redact::write(&json, &schemas, &log.mask, &redacted)?;
        cancel
            .unless_interrupted(async { Ok(client.store_artifact(Artifact::RedactedPlan, &redacted).await?) })
            .await?;
    }

    task.stopwatch.enter(Stage::Upload);
    let save_views = async {
        let save_changes =
            async { client.report_planned_changes(&convergence::read_planned_changes(task, &json).await?).await };
        let save_json = client.store_artifact(Artifact::PlanJson, &json);
        tokio::try_join!(save_json, client.store_artifact(Artifact::Review, &reviewed), save_changes).map(drop)
    };
    let save_bundle = async {
        let Some(pristine) = pristine.filter(|_| changes) else { return Ok(()) };
        let file = private_dir.file("bundle");
        plan_secrets::save(dirs, &plan_secrets::find(&json).await?)?;
        bundle::pack(&dirs.host(""), pristine, &file)?;
        client.store_artifact(Artifact::Bundle, &file).await
    };
    if workflow::has_scripts(job) {
        // Upload the plan before the scripts run, so that people can read it even if a script rejects it.
        cancel.unless_interrupted(async { Ok(save_views.await?) }).await?;
        log.mask.add(plan_secrets::find(&json).await?)?;
        context.share_plan(&json)?;
        context.run_scripts(Point::AfterPlan).await?;
        if changes {
            context.run_scripts(Point::WithChanges).await?;
        }
        // Report before the bundle is packed, because packing reads files.
        OptionFuture::from(observer.take().map(|observer| observer.report(true))).await;
        context.release_plan()?;
        context.exports.save(dirs)?;
        cancel.unless_interrupted(async { Ok(save_bundle.await?) }).await?;
    } else {
        context.release_plan()?;
        cancel.unless_interrupted(async { Ok(tokio::try_join!(save_views, save_bundle)?) }).await?;
    }
    let changes_outputs = matches!(outcome, Outcome::Planned { keeps_outputs: false, .. });
    let notices =
        job.readers_notice.iter().filter(|_| changes_outputs).chain(job.approval_notice.iter().filter(|_| changes));
    notices.for_each(|notice| log.warn(&format!("\n{notice}")));
    Ok(outcome)
}

async fn init_and_plan(task: Task<'_>, context: &mut Context<'_>) -> Result<CommandResult> {
    let Task { job, dirs, stopwatch, .. } = task;
    let prepared = init::prepare(task, context).await?;
    let mut plan = ["-input=false", "-json", "-detailed-exitcode"].map(String::from).to_vec();
    plan.extend(flags(job).chain(context.parallelism()?).chain([format!("-out={}", context.plan_file())]));
    if job.spec.options.generate_config {
        plan.push(format!("-generate-config-out={}", dirs.inside(dirs::PLAN).join("generated.tf").display()));
    }
    let run = async |context: &Context<'_>, lacks_init| {
        stopwatch.enter(Stage::Plan);
        hidden_files::check_code(dirs, &context.root_module()?)?;
        let step = Step::new(Command::Plan, &plan).accepting(&[0, HAS_CHANGES]).lacking_init(lacks_init);
        let planned = context.run_plan(step).await;
        report_uses_if_failed(context, &planned).await;
        planned
    };
    let mut planned = run(context, prepared.lacks_init).await?;
    if planned.needs_init {
        init::run_engine(task, context, &prepared.backend).await?;
        task.log.info("");
        planned = run(context, false).await?;
    }
    Ok(planned)
}

/// Code that moves to a new output fails until that exists, and still shows that it has let go of the old one.
async fn report_uses_if_failed<T>(context: &Context<'_>, result: &Result<T>) {
    if matches!(result, Err(JobError::Failed(_))) {
        _ = context.task.cancel.unless_interrupted(output_uses::report(context, None)).await;
    }
}

/// Writes the review to `reviewed`, and returns the outcome with the plan's summary, counts and fingerprint.
fn summarize(json: &Path, reviewed: &Path, mask: &Mask, changes: bool, counts_resources: bool) -> io::Result<Outcome> {
    mask.add(review::write(File::open(json)?, &|text| mask.text(text), io::BufWriter::new(File::create(reviewed)?))?)?;
    let ((mut plan_summary, changes_outputs), mut canonical) =
        (PlanSummary::with_outputs(File::open(reviewed)?)?, Vec::new());
    plan_summary.items.iter_mut().for_each(|item| item.what = mask.text(&item.what).into_owned());
    summary::write_canonical_plan(File::open(json)?, &mut canonical)?;
    Ok(Outcome::Planned {
        changes,
        counts: Counts::of_plan(&canonical[..])?,
        summary: Some(plan_summary),
        keeps_outputs: !changes_outputs,
        resources_after: if counts_resources { Some(resources_after(File::open(json)?)?) } else { None },
        fingerprint: Some(hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &canonical))),
    })
}

fn flags(job: &Job) -> impl Iterator<Item = String> {
    let options = &job.spec.options;
    let switches = [
        (options.destroy, "-destroy"),
        (options.refresh_only, "-refresh-only"),
        (!options.refresh, "-refresh=false"),
        // Do not lock the state, so that these plans block nobody even in the code's own backend.
        (job.plan_only || job.save_plan, "-lock=false"),
    ];
    let switches = switches.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned());
    switches
        .chain(target_flags(job))
        .chain(options.replace.iter().map(|address| format!("-replace={}", address.trim())))
}
