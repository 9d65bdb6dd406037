//! The plan job: init, plan, and saving what the apply will need.

use std::fs::File;
use std::io;
use std::path::Path;

use furrow_model::outline::{self, Outline};
use furrow_model::plan::{Counts, resources_after};
use furrow_model::protocol::{Artifact, Job, Outcome};
use furrow_model::workflow::{Kind, Point};
use furrow_model::{Engine, review};
use futures::future::OptionFuture;

use crate::bundle::{self, Snapshot};
use crate::context::{Context, Ended, Task};
use crate::halt::{Halt, Result};
use crate::mask::Mask;
use crate::observation::Observer;
use crate::providers::needs;
use crate::transcript::Output;
use crate::{backend, checkout, convergence, generated_root, module, plan_secrets, redact, scripts, stage, terragrunt};

/// What `-detailed-exitcode` gives when there is something to apply.
const HAS_CHANGES: i32 = 2;

pub(crate) async fn run(task: Task<'_>) -> Result<Outcome> {
    let Task { job, transcript, orders, .. } = task;
    if job.log_offset > 0 {
        transcript.warn("\nThe executor of the attempt above was lost or shut down, so the plan starts again.\n");
    }
    let mut context = orders.unless_interrupted(Context::build(task)).await?;
    let mut observer = None;
    let outcome = plan(task, &mut context, &mut observer).await;
    if let Err(Halt::Failed(problem)) = &outcome {
        context.run_failure_scripts(problem).await;
        OptionFuture::from(observer.map(|observer| observer.report(false))).await;
    }
    outcome
}

/// Leaves the observer in `waiting` if a failure's scripts may still read files.
async fn plan<'a>(task: Task<'a>, context: &mut Context<'_>, waiting: &mut Option<Observer<'a>>) -> Result<Outcome> {
    let Task { job, stage, .. } = task;
    if !job.spec.plans() {
        context.run_scripts(Point::BeforeInit).await?;
        return Ok(Outcome::Planned {
            changes: false,
            counts: Counts::default(),
            outline: None,
            fingerprint: None,
            resources_after: None,
        });
    }
    context.enter(Kind::Plan);
    let pristine = (!job.plan_only).then(|| Snapshot::take(&stage.host(""))).transpose()?;
    let observer = Observer::begin(task);
    let planned = init_and_plan(task, context).await;
    let (mut observer, has_succeeded) =
        (observer.filter(|_| !matches!(planned, Err(Halt::Interrupted))), planned.is_ok());
    observer.iter_mut().for_each(|observer| observer.end_plan(has_succeeded));
    if scripts::has_any(job) {
        *waiting = observer.take();
    }
    let observed = OptionFuture::from(observer.map(|observer| observer.report(has_succeeded)));
    tokio::join!(observed, async { save(task, context, planned?, pristine, waiting).await }).1
}

/// Shows the plan, and hands in what people and the apply need of it.
async fn save(
    task: Task<'_>,
    context: &mut Context<'_>,
    planned: Ended,
    pristine: Option<Snapshot>,
    observer: &mut Option<Observer<'_>>,
) -> Result<Outcome> {
    let Task { job, client, folder, stage, transcript, orders, .. } = task;
    if job.spec.terragrunt {
        terragrunt::check_dependencies(context, planned.output.used_mocks).await?;
    }
    let changes = planned.code == HAS_CHANGES || job.spec.options.allow_empty_apply;
    context.protect_plan()?;

    let (text, json) = (folder.file("plan.txt"), folder.file("plan.json"));
    let show_text = context.show("show", &["show"], context.plan_file(), &text);
    let shown = tokio::join!(show_text, context.show("show -json", &["show", "-json"], context.plan_file(), &json));
    shown.0.and(shown.1)?;
    let (reviewed, mask) = (folder.file("review.jsonl"), transcript.mask.clone());
    let (source, target, counts_resources) = (json.clone(), reviewed.clone(), !backend::is_ours(job));
    // A large plan takes seconds, in which leases must be renewed.
    let outcome = tokio::task::spawn_blocking(move || digest(&source, &target, &mask, changes, counts_resources))
        .await
        .map_err(io::Error::from)?;
    let outcome =
        outcome.map_err(|error| io::Error::other(format!("The engine's JSON plan cannot be read: {error}")))?;
    Output::open(&text)?.read_to_end(transcript);
    transcript.hurry();

    if job.save_plan || job.spec.options.generate_config {
        let (schemas, redacted) = (folder.file("schemas.json"), folder.file("redacted.json"));
        let args = context.args(&["providers", "schema", "-json"], context.engine.shows_with_variables());
        context.run("providers schema", args, Some(&schemas), &[0]).await?;
        redact::write(&json, &schemas, &transcript.mask, &redacted)?;
        orders
            .unless_interrupted(async { Ok(client.store_artifact(Artifact::RedactedPlan, &redacted).await?) })
            .await?;
    }

    let save_views = async {
        let save_intents = async { client.tell_intents(&convergence::read_intents(task, &json).await?).await };
        let save_json = client.store_artifact(Artifact::PlanJson, &json);
        tokio::try_join!(save_json, client.store_artifact(Artifact::Review, &reviewed), save_intents).map(drop)
    };
    let save_bundle = async {
        let Some(pristine) = pristine.filter(|_| changes) else { return Ok(()) };
        let file = folder.file("bundle");
        plan_secrets::save(stage, &plan_secrets::find(&json).await?)?;
        bundle::pack(&stage.host(""), &pristine, &file)?;
        client.store_artifact(Artifact::Bundle, &file).await
    };
    if scripts::has_any(job) {
        // First, so that the plan can be read even if a script objects to it.
        orders.unless_interrupted(async { Ok(save_views.await?) }).await?;
        transcript.mask.add(plan_secrets::find(&json).await?)?;
        context.share_plan(&json)?;
        context.run_scripts(Point::AfterPlan).await?;
        if changes {
            context.run_scripts(Point::WithChanges).await?;
        }
        // Before the bundle is packed, since that lists every folder of the checkout.
        OptionFuture::from(observer.take().map(|observer| observer.report(true))).await;
        context.release_plan()?;
        context.exports.save(stage)?;
        orders.unless_interrupted(async { Ok(save_bundle.await?) }).await?;
    } else {
        context.release_plan()?;
        orders.unless_interrupted(async { Ok(tokio::try_join!(save_views, save_bundle)?) }).await?;
    }
    job.approval_notice.iter().filter(|_| changes).for_each(|notice| transcript.warn(&format!("\n{notice}")));
    Ok(outcome)
}

async fn init_and_plan(task: Task<'_>, context: &mut Context<'_>) -> Result<Ended> {
    let Task { job, stage, transcript, .. } = task;
    if scripts::has(job, &[Point::BeforeInit]) {
        context.run_scripts(Point::BeforeInit).await?;
        checkout::check_working_directory(job, stage)?;
    }
    init(task, context).await?;
    context.run_scripts(Point::AfterInit).await?;
    context.run_scripts(Point::BeforePlan).await?;
    transcript.say("");

    let mut plan = context.args(&["plan", "-input=false", "-json", "-detailed-exitcode"], true);
    plan.extend(flags(job).chain(context.parallelism()?).chain([format!("-out={}", context.plan_file())]));
    if job.spec.options.generate_config {
        plan.push(format!("-generate-config-out={}", stage.inside(stage::PLAN).join("generated.tf").display()));
    }
    context.run("plan", plan, None, &[0, HAS_CHANGES]).await
}

/// Writes the review, and sums the plan up.
fn digest(json: &Path, reviewed: &Path, mask: &Mask, changes: bool, counts_resources: bool) -> io::Result<Outcome> {
    mask.add(review::write(File::open(json)?, &|text| mask.text(text), io::BufWriter::new(File::create(reviewed)?))?)?;
    let (mut outline, mut substance) = (Outline::of_review(File::open(reviewed)?)?, Vec::new());
    outline.items.iter_mut().for_each(|item| item.what = mask.text(&item.what).into_owned());
    outline::write_substance(File::open(json)?, &mut substance)?;
    Ok(Outcome::Planned {
        changes,
        counts: Counts::of_plan(&substance[..])?,
        outline: Some(outline),
        resources_after: if counts_resources { Some(resources_after(File::open(json)?)?) } else { None },
        fingerprint: Some(hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &substance))),
    })
}

/// Settles the backend and the providers, then lets the engine initialize.
async fn init(task: Task<'_>, context: &mut Context<'_>) -> Result<()> {
    let Task { job, stage, transcript, orders, .. } = task;
    if job.spec.terragrunt {
        context.run("locate", context.args(&["init"], false), None, &[0]).await?;
    }
    let (engine, root) = (job.spec.engine, context.root_module()?);
    let backend = backend::prepare(job, stage, &root, transcript)?;
    context.overlook_lock_file(&root)?;
    generated_root::write_lock_file(job, stage)?;

    if module::read(engine, stage, &root).iter().any(|(_, facts)| facts.calls_modules) {
        let get = context.args(&["get", "-no-color"], engine == Engine::Tofu && context.engine.inits_with_variables());
        generated_root::fit(context, task, &root, get.clone()).await?;
        // If it fails, so will `init`, which is the one to judge.
        if let Err(Halt::Interrupted) = context.run("get", get, None, &[0]).await {
            return Err(Halt::Interrupted);
        }
    }
    let locked = if context.asks_for_upgrade() { Default::default() } else { needs::locked(engine, stage, &root) };
    let declared = needs::declared(engine, stage, &root).unwrap_or_else(|| {
        transcript
            .say("Some code could not be read ahead, so providers that no lock file names are left to the engine.");
        Default::default()
    });
    let wanted = needs::merge(locked, declared);
    orders.unless_interrupted(context.providers.add_from_store(task, &root, wanted)).await?;
    if !context.asks_for_upgrade() {
        context.use_launchers(&root).await?;
    }

    // Without colour, messages are not drawn in boxes, whose line breaks could split a secret.
    let init = context.args(&["init", "-input=false", "-no-color"], context.engine.inits_with_variables());
    context.run("init", init, None, &[0]).await?;
    orders.unless_interrupted(generated_root::report_lock_file(task)).await?;
    let modules = module::from_registries(stage, &root);
    if !modules.is_empty() {
        orders.unless_interrupted(async { Ok(task.client.tell_modules(&modules).await?) }).await?;
    }
    backend.verify(stage, &root)
}

fn flags(job: &Job) -> impl Iterator<Item = String> {
    let options = &job.spec.options;
    let switches = [
        (options.destroy, "-destroy"),
        (options.refresh_only, "-refresh-only"),
        (!options.refresh, "-refresh=false"),
        // With the code's own backend too, a plan-only run stands in nobody's way.
        (job.plan_only || job.save_plan, "-lock=false"),
    ];
    let switches = switches.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned());
    switches.chain(targets(job)).chain(options.replace.iter().map(|address| format!("-replace={}", address.trim())))
}

/// The flags that limit a plan to some of the resources.
pub(crate) fn targets(job: &Job) -> impl Iterator<Item = String> {
    let options = &job.spec.options;
    let targets = options.targets.iter().map(|address| format!("-target={}", address.trim()));
    targets.chain(options.exclude.iter().map(|address| format!("-exclude={}", address.trim())))
}
