//! Deciding where the state lives, and making the engine obey.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use furrow_model::protocol::Job;
use furrow_model::variables::Category;
use furrow_model::{ProblemCode, StateBackend};
use serde_json::Value;

use crate::folder::remove_tree;
use crate::halt::{Result, fail};
use crate::module::{self, is_configuration};
use crate::stage::Stage;
use crate::transcript::Transcript;

const OVERRIDE_NAME: &str = "~furrow_override.tf";
const OVERRIDE: &str = "terraform {\n  backend \"http\" {}\n}\n";
const LOCAL_STATE: &str = "terraform.tfstate";
const LOCAL_WORKSPACES: &str = "terraform.tfstate.d";

pub(crate) fn is_ours(job: &Job) -> bool {
    job.spec.state_backend != Some(StateBackend::Own)
}

/// Stops the run if it would plan against the wrong state, and otherwise points the engine at the right one.
pub(crate) fn prepare(job: &Job, stage: &Stage, root: &Path, transcript: &Transcript) -> Result<()> {
    let folder = stage.confined(root)?;
    // A committed one names a backend and a workspace of someone's laptop.
    remove(&folder.join(".terraform"));

    let files = module::read(job.spec.engine, stage, root);
    let declared = files.into_iter().rev().find_map(|(name, facts)| Some((name, facts.backend?)));
    if !is_ours(job) {
        let Some((file, kind)) = declared.filter(|(_, kind)| kind != "local") else {
            let detail = "The workspace is set to keep the code's own backend, but the state would be left on the \
                          executor and lost. Declare a remote backend, or let Furrow keep the state.";
            return Err(fail(ProblemCode::BackendOverride, "The code declares no remote backend", detail));
        };
        transcript.say(&format!("State: kept by the {kind} backend of {file}"));
        return Ok(());
    }

    if job.variables.iter().any(|it| it.category == Category::Env && it.key == "TF_WORKSPACE" && it.value != "default")
    {
        let detail = "Furrow keeps one state for each workspace. Remove that variable.";
        return Err(fail(ProblemCode::BackendOverride, "TF_WORKSPACE cannot choose another state", detail));
    }

    let committed = committed_state(&folder);
    let elsewhere = match (&declared, &committed) {
        (Some((file, kind)), _) => Some(format!("{file} declares the {kind} backend")),
        (None, Some(file)) => Some(format!("The repository holds {file}")),
        (None, None) => unreadable_file(stage, root, &folder)
            .map(|file| format!("{file} is a link out of the repository, and may declare a backend")),
    };
    let is_undecided = job.spec.state_backend.is_none();
    if is_undecided && job.state_is_outdated {
        let detail = "Runs have applied against the code's own backend since Furrow's state was written. Upload the \
                      state of that backend, keep the declared backend (set state-backend to own), or use Furrow's \
                      older state anyway (set it to furrow).";
        return Err(fail(ProblemCode::StateElsewhere, "Furrow's state is out of date", detail));
    }
    if let Some(sign) = elsewhere.filter(|_| is_undecided && !job.has_state) {
        let detail = format!(
            "{sign}, and Furrow has no state for this workspace. Planning against an empty state would create \
             everything a second time. Upload the existing state, start empty (set state-backend to furrow), \
             or keep the declared backend (set it to own)."
        );
        return Err(fail(ProblemCode::StateElsewhere, "The state may live elsewhere", detail));
    }

    transcript.say(if job.has_state { "State: kept by Furrow" } else { "State: kept by Furrow, and empty so far" });
    if let Some((file, kind)) = declared {
        transcript.warn(&format!("The {kind} backend of {file} is not used."));
    }
    if job.state_is_outdated {
        transcript.warn("Runs have applied against that backend since Furrow's state was written.");
    }
    if let Some(file) = committed {
        transcript.warn(&format!("The repository's {file} is not used."));
    }
    // `init` would ask whether to migrate these.
    remove(&folder.join(LOCAL_STATE));
    remove(&folder.join(LOCAL_WORKSPACES));

    let names = folder.read_dir()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut file = fs::File::create_new(folder.join(name_after(names.filter(|name| is_configuration(name)))))?;
    Ok(file.write_all(OVERRIDE.as_bytes())?)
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

/// Checks what `init` settled on. An address there would beat the one in the environment.
pub(crate) fn verify(job: &Job, stage: &Stage, root: &Path) -> Result<()> {
    let record = stage.confined_file(root.join(".terraform").join(LOCAL_STATE));
    let record: Value = record.and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).unwrap_or_default();
    let (kind, address) =
        (record["backend"]["type"].as_str().unwrap_or("local"), &record["backend"]["config"]["address"]);
    if if is_ours(job) { kind == "http" && address.is_null() } else { kind != "local" } {
        return Ok(());
    }
    let detail = format!(
        "After init, the engine would keep the state in another place (backend {kind}), so nothing was planned. \
         Remove -backend and -backend-config from TF_CLI_ARGS and TF_CLI_ARGS_init in the workspace's variables."
    );
    Err(fail(ProblemCode::BackendOverride, "The state backend is not the one that the workspace is set to", detail))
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
