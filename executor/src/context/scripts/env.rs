//! The variables that a workflow adds to a job.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use furrow_model::protocol::{Code, Job};
use furrow_model::variables::Category;
use furrow_model::workflow::Dialect;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::{COST, ENV, MAX_EXPORT_BYTES, PLAN_JSON, REPORT, SECRET_ENV, take};
use crate::base::dirs::{self, JobDirs};
use crate::context::Context;
use crate::log::mask::Mask;
use crate::prepare::task::Task;
use crate::prepare::{checkout, inputs, module};

const SAVED: &str = "exports.json";

/// The variables that scripts have exported. They are packed with the saved plan, so that the apply gets them too.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Exports {
    values: BTreeMap<String, String>,
    secrets: BTreeSet<String>,
}

impl Exports {
    pub(super) fn add(&mut self, job: &Job, pairs: Vec<(String, String)>, are_secret: bool) -> Result<(), String> {
        for (key, value) in pairs {
            if inputs::is_reserved(job, &key) {
                return Err(format!("Furrow sets {key} for this job, so a script cannot."));
            }
            self.secrets.extend(are_secret.then(|| value.clone()));
            self.values.insert(key, value);
        }
        Ok(())
    }

    pub(super) fn hide(&self, mask: &Mask) -> io::Result<()> {
        mask.add(self.secrets.iter().cloned())
    }

    pub fn save(&self, dirs: &JobDirs) -> io::Result<()> {
        let path = dirs.host(dirs::PLAN).join(SAVED);
        _ = fs::remove_file(&path);
        Ok(serde_json::to_writer(File::create_new(path)?, self)?)
    }

    pub fn restore(dirs: &JobDirs, mask: &Mask) -> io::Result<Self> {
        let saved: Self = serde_json::from_str(&take(dirs, dirs::PLAN, SAVED, 64 * MAX_EXPORT_BYTES)?)?;
        saved.hide(mask).map(|()| saved)
    }
}

impl Context<'_> {
    /// Returns the environment of the next command. The current step's variables override the job's, and those that
    /// scripts have exported override both.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let (job, mut env) = (self.task.job, self.env.clone());
        let Some(workflow) = &job.spec.workflow else { return env };
        let look_up = |name: &str| {
            let input = || job.variables.iter().find(|it| it.key == name).map(|it| &it.value);
            self.exports.values.get(name).or(self.env.get(name)).or_else(input)
        };
        let own = self.step.iter().flat_map(|&at| &workflow.steps[at].env).map(|(key, value)| {
            let name = value.strip_prefix('$').filter(|_| workflow.dialect == Dialect::Terrakube);
            (key, name.and_then(look_up).unwrap_or(value))
        });
        let added = own.chain(&self.exports.values).filter(|(key, _)| !inputs::is_reserved(job, key));
        env.extend(added.map(|(key, value)| (key.clone(), value.clone())));
        env
    }
}

fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}

/// Returns the folder that the script starts in, relative to the job root, and the script's environment.
pub(super) fn for_script(context: &Context<'_>, position: u16, error: &str) -> (PathBuf, BTreeMap<String, String>) {
    let Task { job, dirs, .. } = context.task;
    // Fall back on the top of the checkout, because an early script may be what creates the working directory.
    let folder = Some(checkout::working_directory(job)).filter(|it| dirs.confined(it).is_ok_and(|it| it.is_dir()));
    let folder = folder.unwrap_or_else(|| checkout::root(job));
    let (temporary, given) = (|name| text(dirs.inside(dirs::TMP).join(name)), Path::new(dirs::INPUTS).join(PLAN_JSON));
    let has_plan = dirs.host(&given).exists();
    let own = [
        ("FURROW_ENV", temporary(ENV)),
        ("FURROW_SECRET_ENV", temporary(SECRET_ENV)),
        ("FURROW_REPORT", temporary(REPORT)),
        ("FURROW_COST", temporary(COST)),
        ("FURROW_PLAN_JSON", if has_plan { text(dirs.inside(given)) } else { String::new() }),
        ("FURROW_PLAN_FILE", if has_plan { context.plan_file() } else { String::new() }),
        ("FURROW_ENGINE", text(&context.engine.program)),
        ("FURROW_CHECKOUT", text(dirs.inside(checkout::root(job)))),
        ("FURROW_COMMIT", context.commit.clone()),
        ("FURROW_ORGANIZATION", job.organization.clone()),
        ("FURROW_WORKSPACE", job.workspace_name.clone()),
        ("FURROW_RUN_ID", job.run.to_string()),
        ("FURROW_PLAN_ONLY", job.plan_only.to_string()),
        ("FURROW_IS_DESTROY", job.spec.options.destroy.to_string()),
        ("FURROW_ERROR", error.replace('\0', "")),
    ];
    let mut env = context.variables();
    env.extend(own.map(|(key, value)| (key.to_owned(), value)));
    if job.spec.workflow.as_ref().is_some_and(|workflow| workflow.dialect == Dialect::Terrakube) {
        add_terrakube_variables(context, position, &folder, &mut env);
    }
    (folder, env)
}

/// Returns the folders below `root` that hold a wanted file, as the job sees them. `root` is relative to the job root.
fn folders_with(dirs: &JobDirs, root: &Path, is_wanted: impl Fn(&DirEntry) -> bool) -> BTreeSet<String> {
    let is_shown = |it: &DirEntry| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".");
    let below =
        WalkDir::new(dirs.host(root)).max_depth(4).sort_by_file_name().into_iter().filter_entry(is_shown).flatten();
    let files = below.filter(|it| it.file_type().is_file() && is_wanted(it)).take(100);
    files.filter_map(|it| Some(text(dirs.inside(it.path().parent()?.strip_prefix(dirs.host("")).ok()?)))).collect()
}

fn add_terrakube_variables(context: &Context<'_>, position: u16, folder: &Path, env: &mut BTreeMap<String, String>) {
    let Task { services, job, dirs, log, .. } = context.task;
    let fits = |value: &str| value.len() < 100 << 10 && !value.contains('\0');
    for input in job.variables.iter().filter(|it| it.category == Category::Terraform && fits(&it.value)) {
        env.entry(input.key.clone()).or_insert_with(|| input.value.clone());
    }
    let (source, branch) = match &job.spec.code {
        Code::Repository(source) if source.reference.is_empty() => {
            let head = module::read_text(dirs, &checkout::root(job).join(".git/HEAD")).unwrap_or_default();
            (source.repository.clone(), head.trim().strip_prefix("ref: refs/heads/").unwrap_or_default().to_owned())
        }
        Code::Repository(source) => (source.repository.clone(), source.reference.clone()),
        Code::Module(call) => (call.source.clone(), call.version.clone()),
        Code::Upload(_) => Default::default(),
    };
    let (tools, inside) = (text(dirs.inside(dirs::TMP)), dirs.inside(folder));
    // Check the folder first, because the job may have replaced the checkout with a link to the executor's files.
    let is_script = |file: &DirEntry| file.path().extension() == Some("sh".as_ref());
    let scripts = dirs.confined(folder).map(|_| folders_with(dirs, folder, is_script)).unwrap_or_default();
    let programs =
        folders_with(dirs, Path::new(dirs::TMP), |file| file.metadata().is_ok_and(|it| it.mode() & 0o100 != 0));
    let path = [env["PATH"].clone(), tools.clone()].into_iter().chain(programs).chain(scripts);
    // Link the saved plan to the place where Terrakube's templates look for it.
    if let Some(plan) = env.get("FURROW_PLAN_FILE").filter(|plan| !plan.is_empty()) {
        _ = dirs.confined(folder).and_then(|folder| symlink(plan, folder.join("terraformLibrary.tfPlan")));
    }
    let own = [
        ("PATH", Vec::from_iter(path).join(":")),
        ("organizationId", job.organization_id.to_string()),
        ("organizationName", job.organization.clone()),
        ("workspaceId", job.workspace.to_string()),
        ("workspaceName", job.workspace_name.clone()),
        ("jobId", job.run.to_string()),
        ("stepId", format!("{}-{position}", job.id)),
        ("source", source),
        ("branch", branch),
        ("vcsType", job.vcs_type.clone()),
        ("terraformVersion", context.engine.version.to_string()),
        ("workingDirectory", text(&inside)),
        ("bashToolsDirectory", tools),
        ("terrakubeEnv", env["FURROW_ENV"].clone()),
        ("terrakubeApi", services.connection.url("")),
        ("terraformOutput", log.tail(64 << 10)),
    ];
    env.extend(own.map(|(key, value)| (key.to_owned(), value)));
}
