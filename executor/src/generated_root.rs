//! The root of a workspace that runs a module.

use std::path::Path;
use std::{fs, io};

use furrow_model::configuration::is_configuration;
use furrow_model::modules::{Call, Interface, ROOT_FILE};
use furrow_model::protocol::{Job, Order};
use furrow_model::providers::LOCK_FILE;

use crate::context::{Context, Task};
use crate::halt::{Halt, Result};
use crate::stage::Stage;
use crate::{checkout, module};

pub(crate) fn write(job: &Job, stage: &Stage, call: &Call, declared: Option<&Interface>) -> io::Result<()> {
    if declared.is_none() {
        fs::create_dir_all(stage.host(checkout::root(job)))?;
    }
    // A script may have left a link in its place.
    let file = stage.confined(checkout::root(job))?.join(ROOT_FILE);
    _ = fs::remove_file(&file);
    Ok(serde_json::to_writer_pretty(fs::File::create_new(file)?, &call.root(&job.variables, declared))?)
}

/// Gives the root the lock file that Furrow keeps for the workspace. Call it after the bundle's snapshot was taken, so
/// that the file travels to the apply.
pub(crate) fn write_lock_file(job: &Job, stage: &Stage) -> io::Result<()> {
    if job.lock_file.is_empty() {
        return Ok(());
    }
    let file = stage.confined(checkout::root(job))?.join(LOCK_FILE);
    // A script may have left a link in its place.
    _ = fs::remove_file(&file);
    io::Write::write_all(&mut fs::File::create_new(file)?, job.lock_file.as_bytes())
}

/// Hands in the lock file as `init` has left it. The workspace keeps it if the run applies or finds nothing to do.
pub(crate) async fn report_lock_file(Task { job, stage, client, .. }: Task<'_>) -> Result<()> {
    if job.spec.module().is_none() || job.plan_only {
        return Ok(());
    }
    let text = module::read_text(stage, &checkout::root(job).join(LOCK_FILE)).unwrap_or_default();
    Ok(client.store_lock_file(&text).await?)
}

/// Where the engine has put the module. Terraform writes no manifest while the call does not fit, but prints the folder.
async fn fetch(context: &Context<'_>, task: Task<'_>, call: &Call, get: Vec<String>) -> Result<Option<String>> {
    let file = task.folder.file("fetched.txt");
    // What it says is not logged, since it may be about the very misfit that is mended next.
    let (mut process, _) = context.start("fetch", get, Some(&file)).await?;
    if task.orders.interrupt.run_until_cancelled(process.wait()).await.transpose()?.is_none() {
        process.order(Order::Kill).await;
        return Err(Halt::Interrupted);
    }
    let (printed, start) = (String::from_utf8_lossy(&fs::read(file)?).into_owned(), format!("- {} in ", call.name));
    Ok(printed.lines().find_map(|line| line.strip_prefix(&start)).map(str::to_owned))
}

/// Fits the root to what the module declares. A variable set may hold much that it does not.
pub(crate) async fn fit(context: &Context<'_>, task: Task<'_>, root: &Path, get: Vec<String>) -> Result<()> {
    let Task { job, stage, transcript, .. } = task;
    let Some(call) = job.spec.module() else { return Ok(()) };
    let Some(folder) = fetch(context, task, call, get).await?.map(|dir| root.join(dir)) else { return Ok(()) };
    let code = module::names(stage, &folder).into_iter().filter(|name| is_configuration(name));
    let files = code.filter_map(|name| Some((name.clone(), module::read_text(stage, &folder.join(name))?))).collect();
    let mut declared = Interface::read(job.spec.engine, &files);
    declared.unread.extend(files.is_empty().then(String::new));
    let [_, rest] = call.arguments(&job.variables, Some(&declared));
    if !rest.is_empty() && call.variables.is_none() {
        transcript
            .warn(&format!("Not passed, since the module has no such variable: {}.", Vec::from_iter(rest).join(", ")));
    }
    Ok(write(job, stage, call, Some(&declared))?)
}
