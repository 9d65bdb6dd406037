//! Reading the modules of a checkout.

use std::fs;
use std::path::Path;

use furrow_model::Engine;
use furrow_model::configuration::{self, Facts};

use crate::stage::Stage;

pub(crate) fn is_configuration(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (name.ends_with(".tf") || name.ends_with(".tofu"))
}

/// `path` is from the stage. `None` if it is no file of the checkout.
pub(crate) fn read_text(stage: &Stage, path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(stage.confined_file(path)?).ok()?).into_owned())
}

/// The files of the module in `folder` by name, in the order in which the engine merges them.
pub(crate) fn read(engine: Engine, stage: &Stage, folder: &Path) -> Vec<(String, Facts)> {
    let entries = stage.confined(folder).and_then(fs::read_dir).into_iter().flatten().flatten();
    let all: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let is_read = |name: &&String| {
        let (stem, json) = name.strip_suffix(".json").map_or((name.as_str(), ""), |stem| (stem, ".json"));
        match (engine, stem.strip_suffix(".tf")) {
            (Engine::Terraform, stem) => stem.is_some(),
            (Engine::Tofu, stem) => stem.is_none_or(|stem| !all.contains(&format!("{stem}.tofu{json}"))),
        }
    };
    let mut names: Vec<_> = all.iter().filter(|name| is_configuration(name)).filter(is_read).collect();
    names.sort_by_key(|name| (name.starts_with("override.") || name.contains("_override."), *name));
    let facts = |name: &String| Some((name.clone(), configuration::read(name, &read_text(stage, &folder.join(name))?)));
    names.into_iter().filter_map(facts).collect()
}
