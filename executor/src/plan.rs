//! The plan job: init, plan, and saving what the apply will need.

use std::fs::File;
use std::io;
use std::path::Path;

use furrow_model::plan::Counts;
use furrow_model::protocol::{Artifact, Job, Outcome};

use crate::bundle::{self, Snapshot};
use crate::context::{Context, Task};
use crate::halt::{Halt, Result};
use crate::transcript::Output;
use crate::{backend, checkout};

/// What `-detailed-exitcode` gives when there is something to apply.
const HAS_CHANGES: i32 = 2;

pub(crate) async fn run(task: Task<'_>) -> Result<Outcome> {
    let Task { job, client, folder, stage, transcript, orders, .. } = task;
    if job.log_offset > 0 {
        transcript.warn("\nThe executor of the attempt above was lost or shut down, so the plan starts again.\n");
    }
    let context = orders.unless_interrupted(Context::build(task)).await?;
    let directory = checkout::enter(job, stage)?;
    let pristine = (!job.plan_only).then(|| Snapshot::take(&stage.host(""))).transpose()?;
    backend::prepare(job, stage, &directory, transcript)?;

    let command = async |name: &str, args: Vec<String>, stdout: Option<&Path>| {
        let messages = folder.file(&format!("{name}.out"));
        let ended = context.follow(context.start(args, &messages, stdout).await?).await?;
        let is_fine = ended.code == 0 || (name == "plan" && ended.code == HAS_CHANGES);
        match (ended.interrupted, is_fine && !ended.output.has_errors()) {
            (true, _) => Err(Halt::Interrupted),
            (false, true) => Ok(ended.code),
            (false, false) => Err(Halt::Failed(context.failure(name, &ended))),
        }
    };

    // Without colour, messages are not drawn in boxes, whose line breaks could split a secret.
    let init = context.args(&["init", "-input=false", "-no-color"], context.engine.inits_with_variables());
    command("init", init, None).await?;
    backend::verify(job, stage)?;
    transcript.say("");

    let mut plan = context.args(&["plan", "-input=false", "-json", "-detailed-exitcode"], true);
    plan.extend(flags(job).chain([format!("-out={}", context.plan_file())]));
    let changes = command("plan", plan, None).await? == HAS_CHANGES;

    let (text, json) = (folder.file("plan.txt"), folder.file("plan.json"));
    let show = |words| [context.args(words, context.engine.shows_with_variables()), vec![context.plan_file()]].concat();
    let shown = tokio::join!(
        command("show", show(&["show"]), Some(&text)),
        command("show -json", show(&["show", "-json"]), Some(&json)),
    );
    shown.0.and(shown.1)?;
    Output::open(&text)?.read_to_end(transcript);
    let counts = Counts::of_plan(File::open(&json)?);
    let counts = counts.map_err(|error| io::Error::other(format!("The engine's JSON plan cannot be read: {error}")))?;

    let save_bundle = async {
        let Some(pristine) = pristine.filter(|_| changes) else { return Ok(()) };
        let file = folder.file("bundle");
        bundle::pack(&stage.host(""), &pristine, &file)?;
        client.store_artifact(Artifact::Bundle, &file).await
    };
    let save = async { Ok(tokio::try_join!(client.store_artifact(Artifact::PlanJson, &json), save_bundle)?) };
    orders.unless_interrupted(save).await?;
    Ok(Outcome::Planned { changes, counts })
}

fn flags(job: &Job) -> impl Iterator<Item = String> {
    let options = &job.spec.options;
    let switches = [
        (options.destroy, "-destroy"),
        (options.refresh_only, "-refresh-only"),
        (!options.refresh, "-refresh=false"),
        // With the code's own backend too, a plan-only run stands in nobody's way.
        (job.plan_only, "-lock=false"),
    ];
    let switches = switches.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned());
    let targets = options.targets.iter().map(|address| format!("-target={}", address.trim()));
    switches.chain(targets).chain(options.replace.iter().map(|address| format!("-replace={}", address.trim())))
}
