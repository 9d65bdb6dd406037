//! Generates the root module of a workspace that runs a module instead of its own code.

use std::{fs, io};

use furrow_model::code::providers::LOCK_FILE;
use furrow_model::modules::{Call, Interface, ROOT_FILE};
use furrow_model::protocol::Job;

use super::task::Task;
use super::{checkout, module};
use crate::base::dirs::JobDirs;
use crate::base::error::Result;

pub(crate) fn write(job: &Job, dirs: &JobDirs, call: &Call, declared: Option<&Interface>) -> io::Result<()> {
    if declared.is_none() {
        fs::create_dir_all(dirs.host(checkout::root(job)))?;
    }
    // Remove the file and create it anew, because a script may have replaced it with a link.
    let file = dirs.confined(checkout::root(job))?.join(ROOT_FILE);
    _ = fs::remove_file(&file);
    Ok(serde_json::to_writer_pretty(fs::File::create_new(file)?, &call.root(&job.variables, declared))?)
}

/// Writes the lock file that Furrow keeps for the workspace. Call it after the bundle's snapshot is taken, so that the
/// file is carried to the apply.
pub(crate) fn write_lock_file(job: &Job, dirs: &JobDirs) -> io::Result<()> {
    if job.lock_file.is_empty() {
        return Ok(());
    }
    let file = dirs.confined(checkout::root(job))?.join(LOCK_FILE);
    // Remove the file and create it anew, because a script may have replaced it with a link.
    _ = fs::remove_file(&file);
    io::Write::write_all(&mut fs::File::create_new(file)?, job.lock_file.as_bytes())
}

/// Uploads the lock file as `init` left it. The workspace keeps it if the run applies or finds nothing to change.
pub(crate) async fn report_lock_file(Task { job, dirs, client, .. }: Task<'_>) -> Result<()> {
    if job.spec.module().is_none() || job.plan_only {
        return Ok(());
    }
    let text = module::read_text(dirs, &checkout::root(job).join(LOCK_FILE)).unwrap_or_default();
    Ok(client.store_lock_file(&text).await?)
}
