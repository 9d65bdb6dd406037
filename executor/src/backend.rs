//! Deciding where the state lives, and making the engine obey.

use std::fs;
use std::io::Write;
use std::path::Path;

use furrow_model::protocol::Job;
use furrow_model::{Engine, ProblemCode, StateBackend, configuration};
use serde_json::Value;

use crate::checkout::working_directory;
use crate::folder::remove_tree;
use crate::halt::{Result, fail};
use crate::stage::Stage;
use crate::transcript::Transcript;

const OVERRIDE_NAME: &str = "~furrow_override.tf";
const OVERRIDE: &str = "terraform {\n  backend \"http\" {}\n}\n";
const LOCAL_STATE: &str = "terraform.tfstate";

pub(crate) fn is_configuration(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (name.ends_with(".tf") || name.ends_with(".tofu"))
}

pub(crate) fn is_ours(job: &Job) -> bool {
    job.spec.state_backend != Some(StateBackend::Own)
}

/// The files of the root module with their text, in the order in which the engine merges them.
pub(crate) fn root_module(job: &Job, stage: &Stage) -> Result<Vec<(String, String)>> {
    let directory = working_directory(job);
    let entries = stage.confined(&directory)?.read_dir()?.flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let all = names.clone();
    names.retain(|name| {
        let (stem, json) = name.strip_suffix(".json").map_or((name.as_str(), ""), |stem| (stem, ".json"));
        let is_read = match (job.spec.engine, stem.strip_suffix(".tf")) {
            (Engine::Terraform, stem) => stem.is_some(),
            (Engine::Tofu, stem) => stem.is_none_or(|stem| !all.contains(&format!("{stem}.tofu{json}"))),
        };
        is_configuration(name) && is_read
    });
    names.sort_by_key(|name| (name.starts_with("override.") || name.contains("_override."), name.clone()));
    let read = |name: String| Some((fs::read_to_string(stage.confined_file(directory.join(&name))?).ok()?, name));
    Ok(names.into_iter().filter_map(read).map(|(text, name)| (name, text)).collect())
}

/// Stops the run if it would plan against the wrong state, and otherwise points the engine at the right one.
pub(crate) fn prepare(job: &Job, stage: &Stage, folder: &Path, transcript: &Transcript) -> Result<()> {
    // A committed one names a backend and a workspace of someone's laptop.
    remove(&folder.join(".terraform"));

    let files = root_module(job, stage)?;
    let declared = files.iter().rev().find_map(|(name, text)| Some((name, configuration::read(name, text).backend?)));
    if !is_ours(job) {
        let Some((file, kind)) = declared.filter(|(_, kind)| kind != "local") else {
            let detail = "The workspace is set to keep the code's own backend, but the state would be left on the \
                          executor and lost. Declare a remote backend, or let Furrow keep the state.";
            return Err(fail(ProblemCode::BackendOverride, "The code declares no remote backend", detail));
        };
        transcript.say(&format!("State: kept by the {kind} backend of {file}"));
        return Ok(());
    }

    let committed = folder.join(LOCAL_STATE).symlink_metadata().is_ok_and(|file| file.len() > 0);
    let elsewhere = match &declared {
        Some((file, kind)) => Some(format!("{file} declares the {kind} backend")),
        None => committed.then(|| format!("The repository holds a {LOCAL_STATE}")),
    };
    if let Some(sign) = elsewhere.filter(|_| job.spec.state_backend.is_none() && !job.has_state) {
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
    if committed {
        transcript.warn(&format!("The repository's {LOCAL_STATE} is not used."));
    }
    // `init` would ask whether to migrate these.
    remove(&folder.join(LOCAL_STATE));
    remove(&folder.join("terraform.tfstate.d"));

    let names = folder.read_dir()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut file = fs::File::create_new(folder.join(name_after(names.filter(|name| is_configuration(name)))))?;
    Ok(file.write_all(OVERRIDE.as_bytes())?)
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
pub(crate) fn verify(job: &Job, stage: &Stage) -> Result<()> {
    let record = stage.confined_file(working_directory(job).join(".terraform").join(LOCAL_STATE));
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
