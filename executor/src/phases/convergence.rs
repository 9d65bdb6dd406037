//! Collects the planned changes from which the server sees whether resources converge, or change on every apply.

use std::fs::File;
use std::io;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use furrow_model::plan::changes::{PlannedChanges, Reader};
use furrow_model::protocol::Isolation;
use furrow_model::run::stages::Stage;
use furrow_model::variables::Category;

use crate::base::dirs;
use crate::base::error::{JobError, Result};
use crate::context::{self, Context, Step};
use crate::prepare::commands::Command;
use crate::prepare::task::Task;

/// Reads the planned changes from `json`, which is the output of `show -json`.
pub(crate) async fn read_planned_changes(
    Task { services, job, dirs, log, .. }: Task<'_>,
    json: &Path,
) -> io::Result<PlannedChanges> {
    // Leave out sensitive variables. Credentials change from run to run without affecting the result.
    let settings = job.variables.iter().filter(|it| it.category == Category::Env && !it.sensitive);
    let mut settings = Vec::from_iter(settings.map(|it| (&it.key, &it.value)));
    settings.sort();
    let (settings, json) = (serde_json::to_string(&settings)?, File::open(json)?);
    // In a sandbox, every file that a job can write is its own, so the whole file system counts as the job's.
    let own = if services.sandbox.level() == Isolation::None { dirs.inside("") } else { "/".into() };
    let (mask, job_root) = (log.mask.clone(), own.to_string_lossy().into_owned());
    let hash = |text: &str| hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..12]);
    let read = move || Reader { mask: &|text| mask.text(text), hash: &hash, job_dir: &job_root }.read(json, &settings);
    tokio::task::spawn_blocking(read).await?
}

async fn plan_again(context: &Context<'_>) -> Result<PlannedChanges> {
    let Task { job, private_dir, dirs, .. } = context.task;
    let (file, json) = (dirs.inside(dirs::TMP).join("recheck.tfplan"), private_dir.file("recheck.json"));
    let mut args = ["-input=false", "-no-color", "-lock=false"].map(String::from).to_vec();
    args.extend(context::target_flags(job).chain(context.parallelism()?).chain([format!("-out={}", file.display())]));
    context.run(Step::new(Command::Plan, args).writing_to(&private_dir.file("recheck.txt"))).await?;
    context.show(&["-json"], file.to_string_lossy().into_owned(), &json).await?;
    Ok(read_planned_changes(context.task, &json).await?)
}

/// Plans again after an apply, if the workspace asks for that. A failure here is logged and does not fail the run.
pub(crate) async fn check(context: &Context<'_>) -> Option<PlannedChanges> {
    let Task { job, log, .. } = context.task;
    if !job.spec.convergence_check || job.spec.options.destroy || job.spec.options.refresh_only {
        return None;
    }
    context.task.stopwatch.enter(Stage::Plan);
    log.info("\nConvergence check: planning again.");
    match plan_again(context).await {
        Ok(changes) => {
            let again = Vec::from_iter(changes.list.iter().filter(|it| it.changes_something()));
            again.iter().take(50).for_each(|it| log.warn(&format!("{} would change again.", it.address)));
            again.is_empty().then(|| log.info("No resource would change again."));
            Some(changes)
        }
        Err(JobError::Failed(problem)) => {
            log.warn(&format!("The apply is complete, but the check is not: {}.", problem.summary));
            None
        }
        Err(JobError::Interrupted) => None,
    }
}
