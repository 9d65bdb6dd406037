//! Finds the environments of a root module from the names of its var files and backend files.

use std::collections::BTreeMap;

use super::configuration::is_auto_tfvars;

/// The subfolders of a root module that hold its environments' files, either directly or in one folder for each.
const FOLDERS: &[&str] = &[
    "env",
    "envs",
    "environment",
    "environments",
    "stages",
    "workspaces",
    "vars",
    "tfvars",
    "var-files",
    "variables",
    "params",
    "config",
    "configs",
    "backend",
    "backends",
    "backend-config",
    "backend-configs",
];
/// The words in a file's name that say what kind of file it is, and not which environment it is for.
const KIND_WORDS: &[&str] =
    &["backend", "config", "terraform", "tofu", "vars", "variables", "inputs", "values", "s3", "gcs", "azurerm"];
const SHARED_NAMES: &[&str] = &["", "common", "shared", "global", "globals", "base", "defaults", "all"];
const SAMPLE_WORDS: &[&str] = &["example", "examples", "sample", "template", "secret", "secrets"];

#[derive(Debug, PartialEq, Eq)]
pub struct File {
    /// `None` if all environments share the file.
    pub environment: Option<String>,
    pub is_backend: bool,
}

pub fn is_environments_folder(name: &str) -> bool {
    FOLDERS.contains(&name.to_lowercase().replace('_', "-").as_str())
}

/// Whether a file with this name can be a var file or a backend file.
pub fn is_candidate(name: &str) -> bool {
    split_ending(name).is_some()
}

/// Splits a file's name into its stem and its ending, which is given in lower case.
fn split_ending(name: &str) -> Option<(&str, &'static str)> {
    let endings = [".tfvars.json", ".tfvars", ".tfbackend", ".backend", ".hcl", ".conf", ".config"];
    endings.into_iter().find_map(|ending| {
        let (stem, rest) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
        (rest.eq_ignore_ascii_case(ending) && !name.starts_with('.')).then_some((stem, ending))
    })
}

/// Says what a file is, given its path from the root module. Returns `None` if it is no environment's file.
pub fn classify(path: &str) -> Option<File> {
    let steps = Vec::from_iter(path.split('/'));
    let (folder, subfolder, name) = match steps[..] {
        // The engines load these by themselves, for every environment.
        [name] if is_auto_tfvars(name) => return None,
        [name] => ("", None, name),
        [folder, name] if is_environments_folder(folder) => (folder, None, name),
        [folder, subfolder, name] if is_environments_folder(folder) => (folder, Some(subfolder), name),
        _ => return None,
    };
    let (stem, ending) = split_ending(name)?;
    let is_one_of = |word: &str, list: &[&str]| list.contains(&word.to_lowercase().as_str());
    let words = Vec::from_iter(stem.split_inclusive(['.', '-', '_']));
    let has_word = |list: &[&str]| words.iter().any(|word| is_one_of(word.trim_end_matches(['.', '-', '_']), list));
    let is_backend =
        ending.ends_with("backend") || has_word(&["backend"]) || folder.to_lowercase().starts_with("backend");
    let is_var_file = ending.starts_with(".tfvars");
    if has_word(SAMPLE_WORDS) || !is_backend && !is_var_file || subfolder.is_none() && stem.ends_with(".auto") {
        return None;
    }
    let naming = words.iter().filter(|word| !is_one_of(word.trim_end_matches(['.', '-', '_']), KIND_WORDS));
    let by_name = String::from_iter(naming.copied());
    let name = subfolder.unwrap_or(by_name.trim_end_matches(['.', '-', '_']));
    Some(File { environment: (!is_one_of(name, SHARED_NAMES)).then(|| name.to_lowercase()), is_backend })
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub name: String,
    /// Both lists have the files that all environments share first.
    pub var_files: Vec<String>,
    pub backend_files: Vec<String>,
}

/// Groups a root module's files by environment. The paths are from the root module.
pub fn find<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<Found> {
    let mut by_name = BTreeMap::<Option<String>, Found>::new();
    for (path, file) in paths.into_iter().filter_map(|path| Some((path, classify(path)?))) {
        let found = by_name.entry(file.environment).or_default();
        if file.is_backend { &mut found.backend_files } else { &mut found.var_files }.push(path.to_owned());
    }
    let shared = by_name.remove(&None).unwrap_or_default();
    let with_shared = |(name, own): (Option<String>, Found)| Found {
        name: name.unwrap_or_default(),
        var_files: [shared.var_files.clone(), own.var_files].concat(),
        backend_files: [shared.backend_files.clone(), own.backend_files].concat(),
    };
    by_name.into_iter().map(with_shared).collect()
}

/// Reduces backend settings to a form in which two that name the same state are equal, whatever their order, spacing
/// and comments. Each of `texts` is a backend file's text or a `KEY=VALUE` item, and a later one wins.
pub fn backend_settings<'a>(texts: impl IntoIterator<Item = &'a str>) -> BTreeMap<String, String> {
    let lines = texts.into_iter().flat_map(|text| text.trim_start_matches('\u{feff}').lines()).map(str::trim);
    let pairs = lines.filter(|line| !line.starts_with(['#', '/'])).filter_map(|line| line.split_once('='));
    let value = |text: &str| match text.trim().strip_prefix('"') {
        Some(quoted) => quoted.split('"').next().unwrap_or_default().to_owned(),
        None => text.split('#').next().unwrap_or_default().trim().to_owned(),
    };
    pairs.map(|(key, text)| (key.trim().to_owned(), value(text))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_layouts_name_their_environments() {
        for (path, wanted) in [
            ("prod.tfvars", "prod var"),
            ("Envs/Prod.TFVARS", "prod var"),
            ("env/eu-west_1.tfvars.json", "eu-west_1 var"),
            ("terraform.prod.tfvars", "prod var"),
            ("environments/prod/terraform.tfvars", "prod var"),
            ("environments/prod/backend.hcl", "prod backend"),
            ("config/backend-prod.conf", "prod backend"),
            ("prod.s3.tfbackend", "prod backend"),
            ("backends/prod.tfvars", "prod backend"),
            ("envs/производство.tfvars", "производство var"),
            ("envs/common.tfvars", "- var"),
            ("backend.hcl", "- backend"),
            ("terraform.tfvars", ""),
            ("prod.auto.tfvars", ""),
            ("envs/prod.auto.tfvars", ""),
            ("example.tfvars", ""),
            ("terragrunt.hcl", ""),
            (".terraform.lock.hcl", ""),
            ("tests/prod.tfvars", ""),
        ] {
            let describe = |File { environment, is_backend }| {
                format!("{} {}", environment.unwrap_or("-".into()), if is_backend { "backend" } else { "var" })
            };
            assert_eq!(classify(path).map(describe).unwrap_or_default(), wanted, "{path}");
        }
    }

    #[test]
    fn shared_files_come_first_and_make_no_environment() {
        let found = find(["backend.hcl", "envs/a.tfbackend", "envs/a.tfvars", "envs/b.tfvars", "envs/common.tfvars"]);
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.name)), ["a", "b"]);
        assert_eq!(found[0].var_files, ["envs/common.tfvars", "envs/a.tfvars"]);
        assert_eq!(found[0].backend_files, ["backend.hcl", "envs/a.tfbackend"]);
        assert_eq!(find(["common.tfvars"]), []);
    }

    #[test]
    fn backend_settings_ignore_their_spelling() {
        let plain = backend_settings(["bucket=b", "key=k"]);
        assert_eq!(backend_settings(["\u{feff}# prod\r\nkey    = \"k\" # ours\r\n\r\nbucket = \"b\"\r\n"]), plain);
        assert_ne!(backend_settings(["bucket=b\nkey=k", "key=other"]), plain);
    }
}
