//! The root of a workspace that runs a module.

use std::path::Path;
use std::{fs, io};

use furrow_model::configuration::is_configuration;
use furrow_model::modules::{Call, Interface, ROOT_FILE};
use furrow_model::protocol::Job;

use crate::context::Task;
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

/// Once the module has been fetched, fits the root to what it declares. A variable set may hold much that it does not.
pub(crate) fn fit(Task { job, stage, transcript, .. }: Task<'_>, root: &Path) -> io::Result<()> {
    let Some(call) = job.spec.module() else { return Ok(()) };
    let Some(fetched) = module::manifest(stage, root).into_iter().find(|it| it.key == call.name) else { return Ok(()) };
    let folder = root.join(fetched.dir);
    let code = module::names(stage, &folder).into_iter().filter(|name| is_configuration(name));
    let files = code.filter_map(|name| Some((name.clone(), module::read_text(stage, &folder.join(name))?))).collect();
    let mut declared = Interface::read(job.spec.engine, &files);
    declared.unread.extend(files.is_empty().then(String::new));
    let [_, rest] = call.arguments(&job.variables, Some(&declared));
    if !rest.is_empty() && call.variables.is_none() {
        transcript
            .warn(&format!("Not passed, since the module has no such variable: {}.", Vec::from_iter(rest).join(", ")));
    }
    write(job, stage, call, Some(&declared))
}
