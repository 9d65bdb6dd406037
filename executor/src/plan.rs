//! The plan job: init, plan, and saving what the apply will need.

use std::fs::File;
use std::io;

use furrow_model::plan::Counts;
use furrow_model::protocol::{Artifact, Job, Outcome};
use furrow_model::{Engine, review};

use crate::bundle::{self, Snapshot};
use crate::context::{Context, Task};
use crate::halt::{Halt, Result};
use crate::providers::needs;
use crate::transcript::Output;
use crate::{backend, module, redact, stage, terragrunt};

/// What `-detailed-exitcode` gives when there is something to apply.
const HAS_CHANGES: i32 = 2;

pub(crate) async fn run(task: Task<'_>) -> Result<Outcome> {
    let Task { job, client, folder, stage, transcript, orders, .. } = task;
    if job.log_offset > 0 {
        transcript.warn("\nThe executor of the attempt above was lost or shut down, so the plan starts again.\n");
    }
    let mut context = orders.unless_interrupted(Context::build(task)).await?;
    let pristine = (!job.plan_only).then(|| Snapshot::take(&stage.host(""))).transpose()?;
    init(task, &mut context).await?;
    transcript.say("");

    let mut plan = context.args(&["plan", "-input=false", "-json", "-detailed-exitcode"], true);
    plan.extend(flags(job).chain([format!("-out={}", context.plan_file())]));
    if job.spec.options.generate_config {
        plan.push(format!("-generate-config-out={}", stage.inside(stage::PLAN).join("generated.tf").display()));
    }
    let planned = context.run("plan", plan, None, &[0, HAS_CHANGES]).await?;
    terragrunt::check_dependencies(job, stage, transcript, planned.output.used_mocks)?;
    let changes = planned.code == HAS_CHANGES || job.spec.options.allow_empty_apply;

    let (text, json) = (folder.file("plan.txt"), folder.file("plan.json"));
    let show = |words| [context.args(words, context.engine.shows_with_variables()), vec![context.plan_file()]].concat();
    let show_text = context.run("show", show(&["show"]), Some(&text), &[0]);
    let show_json = context.run("show -json", show(&["show", "-json"]), Some(&json), &[0]);
    let shown = tokio::join!(show_text, show_json);
    shown.0.and(shown.1)?;
    let (reviewed, mask) = (folder.file("review.jsonl"), transcript.mask.clone());
    let (source, again, target) =
        (File::open(&json)?, File::open(&json)?, io::BufWriter::new(File::create(&reviewed)?));
    // A large plan takes seconds, in which leases must be renewed.
    let counts = tokio::task::spawn_blocking(move || {
        mask.add(review::write(source, &|text| mask.text(text), target)?);
        io::Result::Ok(Counts::of_plan(again)?)
    });
    let counts = counts.await.map_err(io::Error::from)?;
    let counts = counts.map_err(|error| io::Error::other(format!("The engine's JSON plan cannot be read: {error}")))?;
    Output::open(&text)?.read_to_end(transcript);
    let save_review = client.store_artifact(Artifact::Review, &reviewed);

    if job.save_plan || job.spec.options.generate_config {
        let (schemas, redacted) = (folder.file("schemas.json"), folder.file("redacted.json"));
        let args = context.args(&["providers", "schema", "-json"], context.engine.shows_with_variables());
        context.run("providers schema", args, Some(&schemas), &[0]).await?;
        redact::write(&json, &schemas, &transcript.mask, &redacted)?;
        orders
            .unless_interrupted(async { Ok(client.store_artifact(Artifact::RedactedPlan, &redacted).await?) })
            .await?;
    }

    let save_bundle = async {
        let Some(pristine) = pristine.filter(|_| changes) else { return Ok(()) };
        let file = folder.file("bundle");
        bundle::pack(&stage.host(""), &pristine, &file)?;
        client.store_artifact(Artifact::Bundle, &file).await
    };
    let save =
        async { Ok(tokio::try_join!(client.store_artifact(Artifact::PlanJson, &json), save_review, save_bundle)?) };
    orders.unless_interrupted(save).await?;
    job.approval_notice.iter().filter(|_| changes).for_each(|notice| transcript.warn(&format!("\n{notice}")));
    Ok(Outcome::Planned { changes, counts })
}

/// Settles the backend and the providers, then lets the engine initialize.
async fn init(task: Task<'_>, context: &mut Context<'_>) -> Result<()> {
    let Task { job, stage, transcript, orders, .. } = task;
    if job.spec.terragrunt {
        context.run("locate", context.args(&["init"], false), None, &[0]).await?;
    }
    let (engine, root) = (job.spec.engine, context.root_module()?);
    let backend = backend::prepare(job, stage, &root, transcript)?;

    if module::read(engine, stage, &root).iter().any(|(_, facts)| facts.calls_modules) {
        let get = context.args(&["get", "-no-color"], engine == Engine::Tofu && context.engine.inits_with_variables());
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

    // Without colour, messages are not drawn in boxes, whose line breaks could split a secret.
    let init = context.args(&["init", "-input=false", "-no-color"], context.engine.inits_with_variables());
    context.run("init", init, None, &[0]).await?;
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
    let targets = options.targets.iter().map(|address| format!("-target={}", address.trim()));
    switches.chain(targets).chain(options.replace.iter().map(|address| format!("-replace={}", address.trim())))
}
