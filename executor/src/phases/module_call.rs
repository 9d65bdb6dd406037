//! Matches a generated root's call to the variables and outputs of the module that it calls.

use std::fs;
use std::path::Path;

use furrow_model::code::configuration::is_configuration;
use furrow_model::modules::{Call, Interface};
use furrow_model::protocol::Order;

use crate::base::error::{JobError, Result};
use crate::context::{Context, Step};
use crate::prepare::commands::Command;
use crate::prepare::task::Task;
use crate::prepare::{generated_root, module};

/// Returns the module's folder, and has the engine fetch it if the executor has not. The folder is then read from the
/// command's output, because Terraform writes no manifest while the call's arguments do not match the module's variables.
async fn fetch(context: &Context<'_>, task: Task<'_>, root: &Path, call: &Call) -> Result<Option<String>> {
    if let Some(installed) = module::manifest(task.dirs, root).into_iter().find(|entry| entry.key == call.name) {
        return Ok(Some(installed.dir));
    }
    let file = task.private_dir.file("fetched.txt");
    // The output is not logged, because it may complain about the mismatch that the caller is about to correct.
    let mut process = context.start(&Step::new(Command::Get, ["-no-color"]).writing_to(&file)).await?.into_process();
    if task.cancel.interrupt.run_until_cancelled(process.wait()).await.transpose()?.is_none() {
        process.order(Order::Kill).await;
        return Err(JobError::Interrupted);
    }
    let (printed, start) = (String::from_utf8_lossy(&fs::read(file)?).into_owned(), format!("- {} in ", call.name));
    Ok(printed.lines().find_map(|line| line.strip_prefix(&start)).map(str::to_owned))
}

/// Rewrites the generated root to match what the module declares, because a variable set may hold many variables that
/// the module does not have.
pub(crate) async fn match_module(context: &Context<'_>, task: Task<'_>, root: &Path) -> Result<()> {
    let Task { job, dirs, log, .. } = task;
    let Some(call) = job.spec.module() else { return Ok(()) };
    let Some(folder) = fetch(context, task, root, call).await?.map(|dir| root.join(dir)) else { return Ok(()) };
    let code = module::names(dirs, &folder).into_iter().filter(|name| is_configuration(name));
    let files = code.filter_map(|name| Some((name.clone(), module::read_text(dirs, &folder.join(name))?))).collect();
    let mut declared = Interface::read(job.spec.engine, &files);
    declared.unread.extend(files.is_empty().then(String::new));
    let [_, rest] = call.arguments(&job.variables, Some(&declared));
    if !rest.is_empty() && call.variables.is_none() {
        log.warn(&format!("Not passed, since the module has no such variable: {}.", Vec::from_iter(rest).join(", ")));
    }
    Ok(generated_root::write(job, dirs, call, Some(&declared))?)
}
