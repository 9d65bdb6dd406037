//! Reading the modules of a checkout.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use furrow_model::Engine;
use furrow_model::configuration::{self, Facts};
use furrow_model::modules::Installed;
use serde::Deserialize;

use crate::stage::Stage;

const MAX_REPORTED: usize = 5000;

/// `path` is from the stage. `None` if it is no file of the checkout.
pub(crate) fn read_text(stage: &Stage, path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(stage.confined_file(path)?).ok()?).into_owned())
}

/// The files of the module in `folder` by name, in the order in which the engine merges them.
pub(crate) fn read(engine: Engine, stage: &Stage, folder: &Path) -> Vec<(String, Facts)> {
    let all = names(stage, folder);
    let facts = |name: &String| Some((name.clone(), configuration::read(name, &read_text(stage, &folder.join(name))?)));
    configuration::module_files(engine, &all).into_iter().filter_map(facts).collect()
}

pub(crate) fn names(stage: &Stage, folder: &Path) -> Vec<String> {
    let entries = stage.confined(folder).and_then(fs::read_dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// A module that `init` has found.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Fetched {
    key: String,
    source: String,
    /// Empty unless it is from a registry.
    version: String,
    /// From the root module.
    dir: String,
}

fn manifest(stage: &Stage, root: &Path) -> Vec<Fetched> {
    let manifest = read_text(stage, &root.join(".terraform/modules/modules.json"));
    let manifest: serde_json::Value = manifest.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    Vec::deserialize(&manifest["Modules"]).unwrap_or_default()
}

/// The folders of the root module and of all that `init` has found for it, from `root`.
pub(crate) fn fetched(stage: &Stage, root: &Path) -> BTreeSet<String> {
    manifest(stage, root).into_iter().map(|module| module.dir).chain([".".into()]).collect()
}

pub(crate) fn from_registries(stage: &Stage, root: &Path) -> Vec<Installed> {
    let versioned = manifest(stage, root).into_iter().filter(|module| !module.version.is_empty());
    versioned
        .take(MAX_REPORTED)
        .map(|Fetched { key, source, version, .. }| Installed { key, source, version })
        .collect()
}
