//! Runs a workspace as one Terragrunt unit.
//!
//! Terragrunt runs the engine in a folder that it chooses itself. The `locate` step finds that folder: it is an `init`
//! in which the [`wrapper`] only writes down where it was started. The backend and the providers are then prepared there
//! as for any root module.

pub(crate) mod dependencies;
pub mod wrapper;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use furrow_model::ProblemCode;
use furrow_model::code::terragrunt::STACK_FILE;
use furrow_model::protocol::Job;
use furrow_tools::PackageSet;

use self::wrapper::{LAUNCHED, LOCATION, Launched, SETTINGS_VARIABLE, Settings};
use super::commands::Env;
use super::task::Task;
use super::{backend, checkout};
use crate::base::dirs::{self, JobDirs};
use crate::base::error::{Result, fail};
use crate::base::programs;

/// The file in which the plan keeps the variable flags that Terragrunt has added. It is packed with the saved plan.
const VARIABLE_FLAGS: &str = "terragrunt-flags.json";
const MAX_RECORD_BYTES: u64 = 16 << 20;

pub(crate) fn is_unit(name: &str) -> bool {
    matches!(name, "terragrunt.hcl" | "terragrunt.hcl.json")
}

/// Returns the folder of the stack that generates the workspace's unit, relative to the job root. Returns `None` if the
/// unit is in the checkout, or if no stack file lies above it.
pub(crate) fn generating_stack(job: &Job, dirs: &JobDirs) -> Option<PathBuf> {
    let (unit, top) = (checkout::working_directory(job), checkout::root(job));
    let has = |folder: &Path, name| dirs.confined_file(folder.join(name)).is_some();
    if !job.spec.terragrunt || has(&unit, "terragrunt.hcl") {
        return None;
    }
    let mut above = unit.ancestors().skip(1).take_while(|folder| folder.starts_with(&top));
    above.find(|folder| has(folder, STACK_FILE)).map(Path::to_owned)
}

pub(crate) struct Terragrunt {
    pub program: PathBuf,
    /// The path that a job must be able to read to run it.
    pub files: PathBuf,
    engine: PathBuf,
    /// The variables that Terragrunt has last added to the engine's environment, such as the unit's inputs and the
    /// credentials of its role.
    added_env: RefCell<Env>,
}

fn read_record<T: serde::de::DeserializeOwned>(dirs: &JobDirs, name: &str) -> Option<T> {
    serde_json::from_reader(io::BufReader::new(dirs.open(dirs::PLAN, name)?.take(MAX_RECORD_BYTES))).ok()
}

impl Terragrunt {
    /// Finds or installs Terragrunt, and sets the variables that make it call the wrapper instead of `engine`.
    pub async fn set_up(Task { services, dirs, .. }: Task<'_>, engine: &Path, env: &mut Env) -> Result<Self> {
        let (program, files) = match programs::on_path("terragrunt") {
            Some(program) => (program.clone(), program),
            None => {
                let prefix = services.config.options.toolbox().install(&PackageSet::terragrunt()).await;
                let prefix = prefix.map_err(|error| {
                    fail(ProblemCode::EngineUnavailable, "Terragrunt is not available", error.to_string())
                })?;
                (prefix.join("bin/terragrunt"), prefix)
            }
        };
        let wrapper = Path::new(dirs::INPUTS).join(wrapper::NAME);
        std::os::unix::fs::symlink(services.sandbox.own_program(), dirs.host(&wrapper))?;
        env.insert("TG_TF_PATH".into(), dirs.inside(wrapper).to_string_lossy().into_owned());
        // Terragrunt's provider cache is turned off because it would be in HOME, which is not packed for the apply.
        for switch in [
            "NON_INTERACTIVE",
            "TF_FORWARD_STDOUT",
            "NO_AUTO_RETRY",
            "NO_AUTO_PROVIDER_CACHE_DIR",
            "NO_COLOR",
            "NO_TIPS",
        ] {
            env.insert(format!("TG_{switch}"), "true".into());
        }
        // Turn this experiment off, or Terragrunt would read a dependency's state without calling the wrapper.
        env.insert("TG_NO_DEPENDENCY_FETCH_OUTPUT_FROM_STATE".into(), "true".into());
        env.entry("TG_LOG_FORMAT".into()).or_insert("bare".into());
        Ok(Self { program, files, engine: engine.to_owned(), added_env: RefCell::default() })
    }

    /// Tells the wrapper what the executor asks Terragrunt for.
    pub fn add_wrapper_settings(&self, Task { job, dirs, .. }: Task<'_>, step: &str, env: &mut Env) -> io::Result<()> {
        let settings = Settings {
            engine: self.engine.clone(),
            unit: dirs.inside(checkout::working_directory(job)),
            records: dirs.inside(dirs::PLAN),
            answers: dirs.inside(dirs::INPUTS),
            is_state_in_furrow: backend::is_managed(job),
            step: step.to_owned(),
        };
        env.insert(SETTINGS_VARIABLE.into(), serde_json::to_string(&settings)?);
        Ok(())
    }

    /// Notes what Terragrunt has given the engine, beyond the environment `given` that it got itself and the flags in
    /// `own_flags`. The wrapper's file is removed, so that no credential is packed with the saved plan.
    pub fn take_record(&self, dirs: &JobDirs, given: &Env, own_flags: &[String]) -> io::Result<()> {
        let Some(Launched { mut env, variable_flags }) = read_record(dirs, LAUNCHED) else { return Ok(()) };
        fs::remove_file(dirs.host(dirs::PLAN).join(LAUNCHED))?;
        env.retain(|name, value| {
            given.get(name) != Some(value) && !name.starts_with("TF_CLI_ARGS") && name != SETTINGS_VARIABLE
        });
        self.added_env.replace(env);
        let Some(mut flags) = variable_flags else { return Ok(()) };
        flags.retain(|flag| !own_flags.contains(flag));
        let path = dirs.host(dirs::PLAN).join(VARIABLE_FLAGS);
        _ = fs::remove_file(&path);
        Ok(serde_json::to_writer(File::create_new(path)?, &flags)?)
    }

    pub fn added_env(&self) -> Env {
        self.added_env.borrow().clone()
    }

    pub fn variable_flags(&self, dirs: &JobDirs) -> Vec<String> {
        read_record(dirs, VARIABLE_FLAGS).unwrap_or_default()
    }
}

/// Turns an absolute path as the job sees it into a path relative to the job root.
pub(crate) fn relative_to_job_root(dirs: &JobDirs, path: &Path) -> PathBuf {
    let root = dirs.inside("");
    path.iter().skip_while(|part| Some(*part) != root.file_name()).skip(1).collect()
}

/// Returns the folder in which Terragrunt runs the engine, relative to the job root.
pub(crate) fn module(dirs: &JobDirs) -> Result<PathBuf> {
    // Open without following links, because another command of the job could swap the file after a separate check.
    let record = dirs.open(dirs::PLAN, LOCATION).map(|file| io::read_to_string(file.take(8 << 10)));
    let text = record.and_then(Result::ok).unwrap_or_default();
    let module = relative_to_job_root(dirs, Path::new(text.trim_end_matches('\n')));
    if dirs.confined(&module).is_err() {
        let detail = "It skipped the unit, or chose a folder outside the repository. \
                      Remove the unit's exclude block or download_dir, and any TG_DOWNLOAD_DIR variable.";
        return Err(fail(ProblemCode::EngineFailed, "Terragrunt did not run the engine in the checkout", detail));
    }
    Ok(module)
}
