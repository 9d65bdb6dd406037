//! Deciding where the state lives, and making the engine obey.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use furrow_model::configuration::Facts;
use furrow_model::protocol::Job;
use furrow_model::variables::Category;
use furrow_model::{ProblemCode, StateBackend, is_cli_workspace};
use serde_json::Value;

use crate::folder::remove_tree;
use crate::halt::{Result, fail};
use crate::module;
use crate::stage::Stage;
use crate::transcript::Transcript;
use furrow_model::configuration::is_configuration;

const OVERRIDE_NAME: &str = "~furrow_override.tf";
const LOCAL_STATE: &str = "terraform.tfstate";
const LOCAL_WORKSPACES: &str = "terraform.tfstate.d";
/// The job's CLI configuration sends this name to the server. No variable of the user's gives it another token.
pub(crate) const OWN_HOST: &str = "furrow.invalid";

pub(crate) enum Backend {
    /// The code's own.
    Declared,
    Http,
    /// The only remote backend under which `terraform.workspace` can be this name.
    Cloud(String),
}

pub(crate) fn is_ours(job: &Job) -> bool {
    job.spec.state_backend != Some(StateBackend::Own)
}

/// Stops the run if it would plan against the wrong state, and otherwise points the engine at the right one.
pub(crate) fn prepare(job: &Job, stage: &Stage, root: &Path, transcript: &Transcript) -> Result<Backend> {
    let folder = stage.confined(root)?;
    forget_earlier_init(job, &folder);

    let files = module::read(job.spec.engine, stage, root);
    let declared = files.iter().rev().find_map(|(name, facts)| Some((name.as_str(), facts.backend.as_deref()?, facts)));
    if !is_ours(job) {
        let Some((file, kind, _)) = declared.filter(|(_, kind, _)| *kind != "local") else {
            let detail = "The workspace is set to keep the code's own backend, but the state would be left on the \
                          executor and lost. Declare a remote backend, or let Furrow keep the state.";
            return Err(fail(ProblemCode::BackendOverride, "The code declares no remote backend", detail));
        };
        transcript.say(&format!("State: kept by the {kind} backend of {file}"));
        return Ok(Backend::Declared);
    }

    let names_us =
        |facts: &Facts| facts.hostname.as_ref().is_some_and(|host| host.eq_ignore_ascii_case(&job.public_host));
    let is_for_us = job.spec.is_from_cli || declared.is_some_and(|(.., facts)| names_us(facts));
    let committed = committed_state(&folder);
    let elsewhere = match (declared, &committed) {
        _ if is_for_us => None,
        (Some((file, kind, _)), _) => Some(format!("{file} declares the {kind} backend")),
        (None, Some(file)) => Some(format!("The code comes with {file}")),
        (None, None) => unreadable_file(stage, root, &folder)
            .map(|file| format!("{file} is a link out of the repository, and may declare a backend")),
    };
    ask_if_unsure(job, elsewhere)?;

    transcript.say(if job.has_state { "State: kept by Furrow" } else { "State: kept by Furrow, and empty so far" });
    if let Some((file, kind, _)) = declared.filter(|_| !is_for_us) {
        transcript.warn(&format!("The {kind} backend of {file} is not used."));
    }
    if job.state_is_outdated {
        transcript.warn("Runs have applied against the code's own backend since Furrow's state was written.");
    }
    if let Some(file) = committed {
        transcript.warn(&format!("The {file} that came with the code is not used."));
    }
    // `init` would ask whether to migrate these.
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
    let names = folder.read_dir()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut file = fs::File::create_new(folder.join(name_after(names.filter(|name| is_configuration(name)))))?;
    writeln!(file, "terraform {{\n  {block}\n}}")?;
    Ok(backend)
}

/// A `.terraform` that came with the code names a backend and a workspace of someone's laptop.
fn forget_earlier_init(job: &Job, folder: &Path) {
    let data = folder.join(".terraform");
    // A CLI uploads the modules that it has fetched, which the executor may have no right to fetch itself.
    if job.spec.upload().is_none() || data.is_symlink() {
        return remove(&data);
    }
    let entries = data.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name() != "modules").for_each(|entry| remove(&entry.path()));
}

fn ask_if_unsure(job: &Job, sign_of_another_state: Option<String>) -> Result<()> {
    if job.spec.state_backend.is_some() {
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
         everything a second time. Upload the existing state, start empty (set state-backend to furrow), \
         or keep the declared backend (set it to own)."
    );
    Err(fail(ProblemCode::StateElsewhere, "The state may live elsewhere", detail))
}

/// What `terraform.workspace` is on the user's machine.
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

/// A state file of the local backend, for any of its workspaces.
fn committed_state(folder: &Path) -> Option<String> {
    let workspaces = folder.join(LOCAL_WORKSPACES);
    let workspaces =
        (!workspaces.is_symlink()).then(|| workspaces.read_dir().ok()).flatten().into_iter().flatten().flatten();
    let others = workspaces.map(|entry| format!("{LOCAL_WORKSPACES}/{}/{LOCAL_STATE}", entry.file_name().display()));
    let mut names = [LOCAL_STATE.to_owned()].into_iter().chain(others);
    names.find(|name| folder.join(name).symlink_metadata().is_ok_and(|file| file.len() > 0))
}

/// A file of the module that the engine may read, and the executor must not.
fn unreadable_file(stage: &Stage, root: &Path, folder: &Path) -> Option<String> {
    let mut names = folder.read_dir().ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let leads_out =
        |name: &String| stage.confined(root.join(name)).is_err_and(|error| error.kind() == ErrorKind::CrossesDevices);
    names.find(|name| is_configuration(name) && leads_out(name))
}

fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        remove_tree(path);
    }
}

/// Of two overrides, the one whose name sorts last wins, and the engine says nothing.
fn name_after(names: impl Iterator<Item = String>) -> String {
    names.max().filter(|last| last.as_str() >= OVERRIDE_NAME).unwrap_or_default() + OVERRIDE_NAME
}

impl Backend {
    /// Checks what `init` settled on. An address there would beat the one in the environment.
    pub fn verify(&self, stage: &Stage, root: &Path) -> Result<()> {
        let record = module::read_text(stage, &root.join(".terraform").join(LOCAL_STATE));
        let record: Value = record.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let (kind, config) = (record["backend"]["type"].as_str().unwrap_or("local"), &record["backend"]["config"]);
        let is_right = match self {
            Self::Declared => kind != "local",
            Self::Http => kind == "http" && config["address"].is_null(),
            Self::Cloud(name) => {
                kind == "cloud" && config["hostname"] == OWN_HOST && config["workspaces"]["name"] == *name
            }
        };
        let detail = format!(
            "After init, the engine would keep the state in another place (backend {kind}), so nothing was planned. \
             Remove -backend and -backend-config from TF_CLI_ARGS and TF_CLI_ARGS_init in the workspace's variables."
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
        #![proptest_config(crate::seeded())]

        #[test]
        fn our_override_sorts_last(names in prop::collection::vec("(~furrow|[az~é]{1,3})_override\\.(tf|tofu|tf\\.json)", 0..5)) {
            let ours = name_after(names.iter().cloned());
            prop_assert!(ours.ends_with("_override.tf") && names.iter().all(|name| *name < ours));
        }
    }
}
