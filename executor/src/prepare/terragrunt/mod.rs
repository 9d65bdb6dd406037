//! Runs a workspace as one Terragrunt unit.
//!
//! Terragrunt runs the engine in a folder that it chooses itself. The `locate` step finds that folder: it is an `init`
//! in which the wrapper, `engine.sh`, only writes down where it was started. The backend and the providers are then
//! prepared there as for any root module.

use std::collections::BTreeMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::ProblemCode;
use furrow_model::protocol::Job;
use furrow_tools::{PackageSet, Toolbox};

use super::{backend, checkout};
use crate::base::dirs::{self, JobDirs};
use crate::base::error::{Result, fail};
use crate::base::programs;

/// The steps that run through Terragrunt. The others call the engine directly, to avoid the unit's mocks and hooks.
pub(crate) const STEPS: [&str; 5] = ["locate", "init", "plan", RENDER, "apply"];
/// Terragrunt's own command, which prints a unit's configuration.
pub(crate) const RENDER: &str = "render";
const WRAPPER: &str = "engine";
/// The file in which the wrapper writes down the engine's folder. It is packed with the plan, so the apply has it too.
const LOCATION: &str = "location";

pub(crate) fn is_unit(name: &str) -> bool {
    matches!(name, "terragrunt.hcl" | "terragrunt.hcl.json")
}

/// Finds or installs Terragrunt. Returns the program, and the path that a job must be able to read to run it.
pub(crate) async fn find(toolbox: &Toolbox) -> Result<(PathBuf, PathBuf)> {
    if let Some(program) = programs::on_path("terragrunt") {
        return Ok((program.clone(), program));
    }
    let prefix = toolbox.install(&PackageSet::terragrunt()).await;
    let prefix = prefix
        .map_err(|error| fail(ProblemCode::EngineUnavailable, "Terragrunt is not available", error.to_string()))?;
    Ok((prefix.join("bin/terragrunt"), prefix))
}

/// Writes the wrapper, and sets the variables that make Terragrunt call it instead of `engine`.
pub(crate) fn configure(
    job: &Job,
    dirs: &JobDirs,
    engine: &Path,
    env: &mut BTreeMap<String, String>,
) -> io::Result<()> {
    let wrapper = Path::new(dirs::INPUTS).join(WRAPPER);
    let mut file = fs::File::options().write(true).create_new(true).mode(0o755).open(dirs.host(&wrapper))?;
    io::Write::write_all(&mut file, include_bytes!("engine.sh"))?;

    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    let settings = [
        ("TG_TF_PATH", text(dirs.inside(wrapper))),
        ("FURROW_ENGINE", text(engine.to_owned())),
        ("FURROW_RECORDS", text(dirs.inside(dirs::PLAN))),
        ("FURROW_UNIT", text(dirs.inside(checkout::working_directory(job)))),
        ("FURROW_KEEPS_STATE", if backend::is_managed(job) { "yes".into() } else { String::new() }),
    ];
    env.extend(settings.map(|(name, value)| (name.to_owned(), value)));
    // Terragrunt's provider cache is turned off because it would be in HOME, which is not packed for the apply.
    for switch in
        ["NON_INTERACTIVE", "TF_FORWARD_STDOUT", "NO_AUTO_RETRY", "NO_AUTO_PROVIDER_CACHE_DIR", "NO_COLOR", "NO_TIPS"]
    {
        env.insert(format!("TG_{switch}"), "true".into());
    }
    // Turn this experiment off, or Terragrunt would read a dependency's state without calling the wrapper.
    env.insert("TG_NO_DEPENDENCY_FETCH_OUTPUT_FROM_STATE".into(), "true".into());
    env.entry("TG_LOG_FORMAT".into()).or_insert("bare".into());
    Ok(())
}

/// Returns Terragrunt's arguments for one of the [`STEPS`].
pub(crate) fn arguments(step: &str, args: Vec<String>) -> Vec<String> {
    if step == RENDER { args } else { ["run".into(), "--".into()].into_iter().chain(args).collect() }
}

/// Turns an absolute path as the job sees it into a path relative to the job root.
pub(crate) fn relative_to_job_root(dirs: &JobDirs, path: &Path) -> PathBuf {
    let root = dirs.inside("");
    path.iter().skip_while(|part| Some(*part) != root.file_name()).skip(1).collect()
}

/// Returns the folder in which Terragrunt runs the engine, relative to the job root.
pub(crate) fn module(dirs: &JobDirs) -> Result<PathBuf> {
    // Open without following links, because another command of the job could swap the file after a separate check.
    let record = dirs.open(dirs::PLAN, LOCATION).map(|file| io::read_to_string(io::Read::take(file, 8 << 10)));
    let text = record.and_then(Result::ok).unwrap_or_default();
    let module = relative_to_job_root(dirs, Path::new(text.trim_end_matches('\n')));
    if dirs.confined(&module).is_err() {
        let detail = "It skipped the unit, or chose a folder outside the repository. \
                      Remove the unit's exclude block or download_dir, and any TG_DOWNLOAD_DIR variable.";
        return Err(fail(ProblemCode::EngineFailed, "Terragrunt did not run the engine in the checkout", detail));
    }
    Ok(module)
}
