//! Reads the modules of a checkout.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use furrow_model::Engine;
use furrow_model::code::configuration::{self, Facts};
use furrow_model::modules::Installed;
use serde::{Deserialize, Serialize};

use crate::base::dirs::JobDirs;

pub(crate) const MANIFEST: &str = ".terraform/modules/modules.json";
const MAX_REPORTED: usize = 5000;

/// Reads the file at `path`, which is relative to the job root. Returns `None` unless it is a file in the checkout.
pub(crate) fn read_text(dirs: &JobDirs, path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(dirs.confined_file(path)?).ok()?).into_owned())
}

/// Parses the files of the module in `folder`, and returns them in the order in which the engine merges them.
pub(crate) fn read(engine: Engine, dirs: &JobDirs, folder: &Path) -> Vec<(String, Facts)> {
    let all = names(dirs, folder);
    let facts = |name: &String| Some((name.clone(), configuration::read(name, &read_text(dirs, &folder.join(name))?)));
    configuration::module_files(engine, &all).into_iter().filter_map(facts).collect()
}

pub(crate) fn names(dirs: &JobDirs, folder: &Path) -> Vec<String> {
    let entries = dirs.confined(folder).and_then(fs::read_dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// An entry of the module manifest that `init` writes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct ManifestEntry {
    /// The labels of the `module` blocks that lead to the module, joined with dots.
    pub key: String,
    pub source: String,
    /// This is empty unless the module is from a registry.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The module's folder, relative to the root module.
    pub dir: String,
}

pub(crate) fn manifest(dirs: &JobDirs, root: &Path) -> Vec<ManifestEntry> {
    let manifest = read_text(dirs, &root.join(MANIFEST));
    let manifest: serde_json::Value = manifest.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    Vec::deserialize(&manifest["Modules"]).unwrap_or_default()
}

/// Returns the folders of the root module and of every module that `init` has found for it, relative to `root`.
pub(crate) fn fetched(dirs: &JobDirs, root: &Path) -> BTreeSet<String> {
    manifest(dirs, root).into_iter().map(|module| module.dir).chain([".".into()]).collect()
}

pub(crate) fn from_registries(dirs: &JobDirs, root: &Path) -> Vec<Installed> {
    let versioned = manifest(dirs, root).into_iter().filter(|module| !module.version.is_empty());
    versioned
        .take(MAX_REPORTED)
        .map(|ManifestEntry { key, source, version, .. }| Installed { key, source, version })
        .collect()
}
