//! Writes what `init` would, where that is known without the engine: the backend's record, and links to providers.
//!
//! `plan` checks all of it against the code, the lock file and the state. If it finds something amiss, the job runs the
//! real `init` and plans again.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use furrow_tools::PLATFORM;

use super::backend::{self, Backend};
use super::commands::Env;
use super::providers::needs::{Need, Needs};
use super::task::Task;
use crate::base::{dirs, workflow};

/// The engines fill in the rest of this record themselves. The backend's settings all come from the environment.
const HTTP_BACKEND: &str = r#"{"version": 3, "backend": {"type": "http", "config": {}}}"#;

/// Whether nothing in the job's settings asks for more of `init` than modules, providers and Furrow's `http` backend.
pub(crate) fn is_possible(Task { job, .. }: Task<'_>, backend: &Backend, env: &Env) -> bool {
    // Whoever turns on the engine's own log wants to see it at once, and a plan without `init` is held back at first.
    let is_about_init =
        |name: &String| matches!(&**name, "TF_CLI_ARGS" | "TF_CLI_ARGS_init") || name.starts_with("TF_LOG");
    let spec = &job.spec;
    let is_plain_plan = !(spec.terragrunt || spec.runs_tests || spec.options.state_operation.is_some());
    matches!(backend, Backend::Http) && is_plain_plan && !workflow::has_scripts(job) && !env.keys().any(is_about_init)
}

/// Writes the files, unless `init` would have to choose or download a provider. Returns whether it wrote them. Call it
/// before any process of the job has run.
pub(crate) fn write(Task { dirs, .. }: Task<'_>, root: &Path, locked: &Needs, declared: &Needs) -> io::Result<bool> {
    let root = dirs.confined(root)?;
    let package = |(address, need): (&_, &Need)| match need {
        Need::Locked(locked) if !locked.hashes.is_empty() => Some(format!("{address}/{}/{PLATFORM}", locked.version)),
        _ => None,
    };
    let is_offered = |name: &String| dirs.host(dirs::PROVIDERS).join(name).exists();
    let packages: Option<Vec<_>> = locked.iter().map(|it| package(it).filter(is_offered)).collect();
    // The code may come with providers of its own, or with links in the places that are written here.
    let is_absent = |name| root.join(name).symlink_metadata().is_err();
    let is_plain = locked.keys().eq(declared.keys())
        && ["terraform.d", ".terraform/providers", backend::STORED_BACKEND].into_iter().all(is_absent)
        && !root.join(".terraform").is_symlink();
    let Some(packages) = packages.filter(|_| is_plain) else { return Ok(false) };

    fs::create_dir_all(root.join(".terraform"))?;
    for name in packages {
        let link = root.join(".terraform/providers").join(&name);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        symlink(dirs.inside(dirs::PROVIDERS).join(name), link)?;
    }
    fs::write(root.join(backend::STORED_BACKEND), HTTP_BACKEND).map(|()| true)
}
