//! Reads a state through the engine, from whichever backend keeps it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use furrow_model::code::configuration::is_configuration;
use furrow_model::state::Summary;

use crate::base::error::{JobError, Result};
use crate::context::{Context, Step};
use crate::prepare::commands::Command;
use crate::prepare::{backend, module};

pub(crate) const EMPTY_STATE: &str = r#"{"version": 4, "serial": 0, "lineage": "", "resources": []}"#;

pub(crate) fn pull_step(target: &Path) -> Step<'_> {
    Step::new(Command::StatePull, [""; 0]).writing_to(target)
}

/// Reads what `state pull` has written to `file`. If the backend has no state yet, it writes [`EMPTY_STATE`] there,
/// because the engines then print either nothing or a state with a lineage that they have just made up.
pub(crate) fn read_pulled(file: &Path) -> io::Result<Summary> {
    let summary =
        (file.metadata()?.len() > 1).then(|| Summary::read(File::open(file)?).map_err(io::Error::other)).transpose()?;
    match summary.filter(|it| it.serial > 0 || it.resources > 0 || !it.outputs.is_empty()) {
        Some(summary) => Ok(summary),
        None => fs::write(file, EMPTY_STATE).and_then(|()| Ok(Summary::read(EMPTY_STATE.as_bytes())?)),
    }
}

pub(crate) async fn pull(context: &Context<'_>, target: &Path) -> Result<Summary> {
    context.run(pull_step(target)).await?;
    Ok(read_pulled(target)?)
}

/// Whether the engine encrypts this workspace's state itself.
pub(crate) fn uses_encryption(context: &Context<'_>) -> Result<bool> {
    let (dirs, root) = (context.task.dirs, context.root_module()?);
    let mut files = module::names(dirs, &root).into_iter().filter(|name| is_configuration(name));
    let has_block = |text: String| text.contains("key_provider");
    Ok(context.variables().contains_key("TF_ENCRYPTION")
        || files.any(|name| module::read_text(dirs, &root.join(name)).is_some_and(has_block)))
}

/// Sends the server a copy of the state in the code's own backend, from which it shows resources and outputs. A failure
/// is logged, and does not fail the run.
pub(crate) async fn report_copy(context: &Context<'_>) {
    let (task, file) = (context.task, context.task.private_dir.file("copy.tfstate"));
    if backend::is_managed(task.job) {
        return;
    }
    let report = async {
        // `state pull` would decrypt it, and whoever encrypts a state does not want it readable anywhere else.
        if uses_encryption(context)? {
            task.log.info("The engine encrypts this state, so the workspace's pages do not show what is in it.");
            return Ok(());
        }
        pull(context, &file).await?;
        task.cancel.unless_interrupted(async { Ok(task.client.store_backend_copy(&file).await?) }).await
    };
    if let Err(JobError::Failed(problem)) = report.await {
        task.log.warn(&format!("The workspace's pages keep showing an earlier state: {}.", problem.summary));
    }
}
