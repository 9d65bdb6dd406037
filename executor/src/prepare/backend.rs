//! Decides which backend holds the state, and makes the engine use it.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use furrow_model::code::configuration::{Facts, is_configuration};
use furrow_model::protocol::Job;
use furrow_model::variables::Category;
use furrow_model::{ProblemCode, StateBackend, is_cli_workspace};
use serde_json::Value;

use super::module;
use crate::base::dirs::JobDirs;
use crate::base::error::{Result, fail};
use crate::base::private_dir::remove_tree;
use crate::log::JobLog;

const OVERRIDE_NAME: &str = "~furrow_override.tf";
const LOCAL_STATE: &str = "terraform.tfstate";
/// The file in which `init` stores the backend, from the root module.
pub(crate) const STORED_BACKEND: &str = ".terraform/terraform.tfstate";
const LOCAL_WORKSPACES: &str = "terraform.tfstate.d";
/// The job's CLI configuration maps this host name to the server. No user variable can set another token for it.
pub(crate) const OWN_HOST: &str = "furrow.invalid";

pub(crate) enum Backend {
    /// The backend that the code declares.
    Declared,
    /// Furrow's state, through the `http` backend.
    Http,
    /// Furrow's state, through a `cloud` block. No other remote backend lets `terraform.workspace` have this name.
    Cloud(String),
}

/// Whether Furrow keeps the state, and not the backend that the code declares.
pub(crate) fn is_managed(job: &Job) -> bool {
    job.spec.state_backend != Some(StateBackend::Own)
}

/// Stops the run if it would plan against the wrong state, and otherwise points the engine at the right one.
pub(crate) fn prepare(job: &Job, dirs: &JobDirs, root: &Path, log: &JobLog) -> Result<Backend> {
    let folder = dirs.confined(root)?;
    remove_earlier_init(job, &folder);

    let files = module::read(job.spec.engine, dirs, root);
    let declared = files.iter().rev().find_map(|(name, facts)| Some((name.as_str(), facts.backend.as_deref()?, facts)));
    if !is_managed(job) {
        let Some((file, kind, _)) = declared.filter(|(_, kind, _)| *kind != "local") else {
            let detail = match job.spec.state_command() {
                Some(command) if command.moves_state() => "So there is no backend to move the state from or to.",
                _ => {
                    "The workspace is set to keep the code's own backend, but the state would be left on the \
                      executor and lost. Declare a remote backend, or let Furrow keep the state."
                }
            };
            return Err(fail(ProblemCode::BackendOverride, "The code declares no remote backend", detail));
        };
        log.info(&format!("State: kept by the {kind} backend of {file}"));
        return Ok(Backend::Declared);
    }

    let names_this_server =
        |facts: &Facts| facts.hostname.as_ref().is_some_and(|host| host.eq_ignore_ascii_case(&job.public_host));
    let targets_this_server = job.spec.is_from_cli || declared.is_some_and(|(.., facts)| names_this_server(facts));
    let committed = committed_state(&folder);
    let elsewhere = match (declared, &committed) {
        _ if targets_this_server => None,
        (Some((file, kind, _)), _) => Some(format!("{file} declares the {kind} backend")),
        (None, Some(file)) => Some(format!("The code comes with {file}")),
        (None, None) => unreadable_file(dirs, root, &folder)
            .map(|file| format!("{file} is a link out of the repository, and may declare a backend")),
    };
    require_backend_choice(job, elsewhere)?;

    log.info(if job.has_state { "State: kept by Furrow" } else { "State: kept by Furrow, and empty so far" });
    if let Some((file, kind, _)) = declared.filter(|_| !targets_this_server) {
        log.warn(&format!("The {kind} backend of {file} is not used."));
    }
    if job.state_is_outdated {
        log.warn("Runs have applied against the code's own backend since Furrow's state was written.");
    }
    if let Some(file) = committed {
        log.warn(&format!("The {file} that came with the code is not used."));
    }
    // Remove local state files, or `init` would ask whether to migrate them.
    remove(&folder.join(LOCAL_STATE));
    remove(&folder.join(LOCAL_WORKSPACES));

    let (backend, block) = match cli_workspace(job, declared.map(|(.., facts)| facts))? {
        "default" => (Backend::Http, "backend \"http\" {}".to_owned()),
        name => (
            Backend::Cloud(name.to_owned()),
            format!(
                "cloud {{\n    hostname = \"{OWN_HOST}\"\n    organization = \"-\"\n    workspaces {{ name = \"{name}\" }}\n  }}"
            ),
        ),
    };
    write_override(&folder, &block)?;
    Ok(backend)
}

/// Makes the root module in `folder` use the backend in `block`, whatever else it declares. Returns the file's name.
pub(crate) fn write_override(folder: &Path, block: &str) -> std::io::Result<String> {
    let names = folder.read_dir()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let name = name_after(names.filter(|name| is_configuration(name)));
    writeln!(fs::File::create_new(folder.join(&name))?, "terraform {{\n  {block}\n}}")?;
    Ok(name)
}

/// Returns the name of the file that [`prepare`] has added to the root module, if it has added one.
pub(crate) fn override_file(job: &Job, dirs: &JobDirs, root: &Path) -> Option<String> {
    module::names(dirs, root).into_iter().filter(|name| is_managed(job) && name.ends_with(OVERRIDE_NAME)).max()
}

/// Removes a `.terraform` that came with the code, because it names the backend and workspace of someone's laptop.
fn remove_earlier_init(job: &Job, folder: &Path) {
    let data = folder.join(".terraform");
    // Keep the modules in an upload. The CLI has fetched them, and the executor may lack the access to fetch them.
    if job.spec.upload().is_none() || data.is_symlink() {
        return remove(&data);
    }
    let entries = data.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name() != "modules").for_each(|entry| remove(&entry.path()));
}

/// Fails if the real state may be elsewhere and nobody has chosen a backend in the workspace's settings.
fn require_backend_choice(job: &Job, sign_of_another_state: Option<String>) -> Result<()> {
    // Tests keep their own states in memory.
    if job.spec.state_backend.is_some() || job.spec.options.tests.is_some() {
        return Ok(());
    }
    if job.state_is_outdated {
        let detail = "Runs have applied against the code's own backend since Furrow's state was written. Upload the \
                      state of that backend, keep the declared backend (set state-backend to own), or use Furrow's \
                      older state anyway (set it to furrow).";
        return Err(fail(ProblemCode::StateElsewhere, "Furrow's state is out of date", detail));
    }
    let Some(sign) = sign_of_another_state.filter(|_| !job.has_state) else { return Ok(()) };
    let detail = format!(
        "{sign}, and Furrow has no state for this workspace. Planning against an empty state would create \
         everything a second time. Move or upload the existing state, start empty (set state-backend to furrow), \
         or keep the declared backend (set it to own)."
    );
    Err(fail(ProblemCode::StateElsewhere, "The state may live elsewhere", detail))
}

/// Returns the name that `terraform.workspace` has on the user's machine.
fn cli_workspace<'a>(job: &'a Job, declared: Option<&Facts>) -> Result<&'a str> {
    let variable = job.variables.iter().find(|it| it.category == Category::Env && it.key == "TF_WORKSPACE");
    let by_code = declared.and_then(|facts| match (facts.backend.as_deref(), &facts.workspace_prefix) {
        (Some("cloud"), _) => Some(job.workspace_name.as_str()),
        (_, prefix) => job.workspace_name.strip_prefix(prefix.as_ref()?),
    });
    let choices = [Some(job.spec.terraform_workspace.as_str()), variable.map(|it| it.value.trim()), by_code];
    let name = choices.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or("default");
    if !is_cli_workspace(name) {
        return Err(fail(
            ProblemCode::BackendOverride,
            "TF_WORKSPACE is not a name",
            "Give letters, digits, ., - and _.",
        ));
    }
    Ok(name)
}

/// Finds a non-empty state file of the local backend, in any of its workspaces.
fn committed_state(folder: &Path) -> Option<String> {
    let workspaces = folder.join(LOCAL_WORKSPACES);
    let workspaces =
        (!workspaces.is_symlink()).then(|| workspaces.read_dir().ok()).flatten().into_iter().flatten().flatten();
    let others = workspaces.map(|entry| format!("{LOCAL_WORKSPACES}/{}/{LOCAL_STATE}", entry.file_name().display()));
    let mut names = [LOCAL_STATE.to_owned()].into_iter().chain(others);
    names.find(|name| folder.join(name).symlink_metadata().is_ok_and(|file| file.len() > 0))
}

/// Finds a configuration file that links out of the checkout. The engine may read it, but the executor must not.
fn unreadable_file(dirs: &JobDirs, root: &Path, folder: &Path) -> Option<String> {
    let mut names = folder.read_dir().ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let leads_out =
        |name: &String| dirs.confined(root.join(name)).is_err_and(|error| error.kind() == ErrorKind::CrossesDevices);
    names.find(|name| is_configuration(name) && leads_out(name))
}

fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        remove_tree(path);
    }
}

/// Returns an override file name that sorts after all of `names`. The engine silently lets the last override win.
fn name_after(names: impl Iterator<Item = String>) -> String {
    names.max().filter(|last| last.as_str() >= OVERRIDE_NAME).unwrap_or_default() + OVERRIDE_NAME
}

impl Backend {
    /// Checks the backend that `init` has stored. An address stored there would override the one in the environment.
    pub fn verify(&self, dirs: &JobDirs, root: &Path) -> Result<()> {
        let stored = module::read_text(dirs, &root.join(STORED_BACKEND));
        let stored: Value = stored.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let (kind, config) = (stored["backend"]["type"].as_str().unwrap_or("local"), &stored["backend"]["config"]);
        let is_right = match self {
            Self::Declared => kind != "local",
            Self::Http => kind == "http" && config["address"].is_null(),
            Self::Cloud(name) => {
                kind == "cloud" && config["hostname"] == OWN_HOST && config["workspaces"]["name"] == *name
            }
        };
        let detail = format!(
            "After init, the engine would keep the state in another place (backend {kind}), so nothing was planned. \
             Remove -backend from TF_CLI_ARGS and TF_CLI_ARGS_init in the workspace's variables."
        );
        let summary = "The state backend is not the one that the workspace is set to";
        if is_right { Ok(()) } else { Err(fail(ProblemCode::BackendOverride, summary, detail)) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded_proptest_config())]

        #[test]
        fn the_override_file_sorts_last(names in prop::collection::vec("(~furrow|[az~é]{1,3})_override\\.(tf|tofu|tf\\.json)", 0..5)) {
            let ours = name_after(names.iter().cloned());
            prop_assert!(ours.ends_with("_override.tf") && names.iter().all(|name| *name < ours));
        }
    }
}
