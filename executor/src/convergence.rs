//! What a job tells the server so that it can see whether resources settle.

use std::fs::File;
use std::io;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use furrow_model::intents::{Intents, Reader};
use furrow_model::protocol::Isolation;
use furrow_model::variables::Category;

use crate::context::{Context, Task};
use crate::halt::{Halt, Result};
use crate::{plan, stage};

/// `json` is the output of `show -json`.
pub(crate) async fn read_intents(
    Task { executor, job, stage, transcript, .. }: Task<'_>,
    json: &Path,
) -> io::Result<Intents> {
    // Credentials change from run to run, and the result does not depend on them.
    let settings = job.variables.iter().filter(|it| it.category == Category::Env && !it.sensitive);
    let mut settings = Vec::from_iter(settings.map(|it| (&it.key, &it.value)));
    settings.sort();
    let (settings, json) = (serde_json::to_string(&settings)?, File::open(json)?);
    // In a sandbox, no file that a job can write is another job's.
    let own = if executor.sandbox.level() == Isolation::None { stage.inside("") } else { "/".into() };
    let (mask, stage) = (transcript.mask.clone(), own.to_string_lossy().into_owned());
    let hash = |text: &str| hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..12]);
    let read = move || Reader { mask: &|text| mask.text(text), hash: &hash, stage: &stage }.read(json, &settings);
    tokio::task::spawn_blocking(read).await?
}

async fn plan_again(context: &Context<'_>) -> Result<Intents> {
    let Task { job, folder, stage, .. } = context.task;
    let (file, json) = (stage.inside(stage::TMP).join("recheck.tfplan"), folder.file("recheck.json"));
    let mut args = context.args(&["plan", "-input=false", "-no-color", "-lock=false"], true);
    args.extend(plan::targets(job).chain(context.parallelism()?).chain([format!("-out={}", file.display())]));
    context.run("plan", args, Some(&folder.file("recheck.txt")), &[0]).await?;
    context.show("show -json again", &["show", "-json"], file.to_string_lossy().into_owned(), &json).await?;
    Ok(read_intents(context.task, &json).await?)
}

/// Plans once more after an apply, if the workspace asks for that. It cannot fail the run.
pub(crate) async fn check(context: &Context<'_>) -> Option<Intents> {
    let Task { job, transcript, .. } = context.task;
    if !job.spec.convergence_check || job.spec.options.destroy || job.spec.options.refresh_only {
        return None;
    }
    transcript.say("\nConvergence check: planning again.");
    match plan_again(context).await {
        Ok(intents) => {
            let again = Vec::from_iter(intents.list.iter().filter(|it| it.changes_something()));
            again.iter().take(50).for_each(|it| transcript.warn(&format!("{} would change again.", it.address)));
            again.is_empty().then(|| transcript.say("No resource would change again."));
            Some(intents)
        }
        Err(Halt::Failed(problem)) => {
            transcript.warn(&format!("The apply is complete, but the check is not: {}.", problem.summary));
            None
        }
        Err(Halt::Interrupted) => None,
    }
}
