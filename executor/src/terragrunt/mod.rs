//! Running a workspace as one Terragrunt unit.
//!
//! Terragrunt runs the engine in a folder of its own making. A first `init`, of which the wrapper only records the
//! place, tells which. The backend and the providers are then prepared there as for any root module.

mod dependencies;

use std::collections::BTreeMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::ProblemCode;
use furrow_model::protocol::Job;
use furrow_tools::{PackageSet, Toolbox};

pub(crate) use self::dependencies::check_dependencies;
use crate::halt::{Result, fail};
use crate::stage::{self, Stage};
use crate::{backend, checkout, engines};

/// The steps that go through Terragrunt. For the others, a unit's mocks and hooks would only get in the way.
pub(crate) const STEPS: [&str; 5] = ["locate", "init", "plan", RENDER, "apply"];
/// Terragrunt's own command, which prints a unit's configuration.
const RENDER: &str = "render";
/// Part of the warning with which Terragrunt falls back on `mock_outputs`.
pub(crate) const MOCKED: &str = "but mock outputs provided";
const WRAPPER: &str = "engine";
/// The wrapper leaves this in the plan's folder, so that it travels to the apply.
const LOCATION: &str = "location";

pub(crate) fn is_unit(name: &str) -> bool {
    matches!(name, "terragrunt.hcl" | "terragrunt.hcl.json")
}

/// Returns the program, and what a job must be able to read for it.
pub(crate) async fn find(toolbox: &Toolbox) -> Result<(PathBuf, PathBuf)> {
    if let Some(program) = engines::on_path("terragrunt") {
        return Ok((program.clone(), program));
    }
    let prefix = toolbox.install(&PackageSet::terragrunt()).await;
    let prefix = prefix
        .map_err(|error| fail(ProblemCode::EngineUnavailable, "Terragrunt is not available", error.to_string()))?;
    Ok((prefix.join("bin/terragrunt"), prefix))
}

/// Puts our wrapper between Terragrunt and `engine`.
pub(crate) fn configure(job: &Job, stage: &Stage, engine: &Path, env: &mut BTreeMap<String, String>) -> io::Result<()> {
    let wrapper = Path::new(stage::INPUTS).join(WRAPPER);
    let mut file = fs::File::options().write(true).create_new(true).mode(0o755).open(stage.host(&wrapper))?;
    io::Write::write_all(&mut file, include_bytes!("engine.sh"))?;

    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    let settings = [
        ("TG_TF_PATH", text(stage.inside(wrapper))),
        ("FURROW_ENGINE", text(engine.to_owned())),
        ("FURROW_RECORDS", text(stage.inside(stage::PLAN))),
        ("FURROW_UNIT", text(stage.inside(checkout::working_directory(job)))),
        ("FURROW_KEEPS_STATE", if backend::is_ours(job) { "yes".into() } else { String::new() }),
    ];
    env.extend(settings.map(|(name, value)| (name.to_owned(), value)));
    // Its provider cache would be in HOME, which does not travel to the apply.
    for switch in
        ["NON_INTERACTIVE", "TF_FORWARD_STDOUT", "NO_AUTO_RETRY", "NO_AUTO_PROVIDER_CACHE_DIR", "NO_COLOR", "NO_TIPS"]
    {
        env.insert(format!("TG_{switch}"), "true".into());
    }
    // With this experiment, Terragrunt would read a dependency's state without asking the wrapper.
    env.insert("TG_NO_DEPENDENCY_FETCH_OUTPUT_FROM_STATE".into(), "true".into());
    env.entry("TG_LOG_FORMAT".into()).or_insert("bare".into());
    Ok(())
}

/// Terragrunt's arguments for one of its [`STEPS`].
pub(crate) fn arguments(step: &str, args: Vec<String>) -> Vec<String> {
    if step == RENDER { args } else { ["run".into(), "--".into()].into_iter().chain(args).collect() }
}

/// Turns an absolute path as the job sees it into one from the stage.
fn from_stage(stage: &Stage, path: &Path) -> PathBuf {
    let root = stage.inside("");
    path.iter().skip_while(|part| Some(*part) != root.file_name()).skip(1).collect()
}

/// The folder in which Terragrunt runs the engine, from the stage.
pub(crate) fn module(stage: &Stage) -> Result<PathBuf> {
    // Another command of the job may be running, and could swap the file for a link between a check and the read.
    let record = stage.open(stage::PLAN, LOCATION).map(|file| io::read_to_string(io::Read::take(file, 8 << 10)));
    let text = record.and_then(Result::ok).unwrap_or_default();
    let module = from_stage(stage, Path::new(text.trim_end_matches('\n')));
    if stage.confined(&module).is_err() {
        let detail = "It skipped the unit, or chose a folder outside the repository. \
                      Remove the unit's exclude block or download_dir, and any TG_DOWNLOAD_DIR variable.";
        return Err(fail(ProblemCode::EngineFailed, "Terragrunt did not run the engine in the checkout", detail));
    }
    Ok(module)
}
