//! Distinguishes a repository's root modules from its shared modules, and names workspaces for them.

use std::collections::{BTreeMap, BTreeSet};

use super::configuration::{self, is_configuration};
use super::observed::{ancestors, join};
use super::providers::LOCK_FILE;
use super::terragrunt::GENERATED_FOLDER;
use crate::Engine;

/// The contents of the files in a folder for which [`is_relevant_file`] holds, by name. Only code files need their text.
pub type Folder = BTreeMap<String, String>;

pub const TERRAGRUNT: &str = "terragrunt.hcl";

pub fn is_code(name: &str) -> bool {
    is_configuration(name) || name.strip_suffix(".json").unwrap_or(name) == TERRAGRUNT
}

/// Whether the file helps to decide the role of its folder.
pub fn is_relevant_file(name: &str) -> bool {
    is_code(name) || name == LOCK_FILE || configuration::is_auto_tfvars(name)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Role {
    pub is_root: bool,
    pub is_terragrunt: bool,
    pub reason: String,
}

fn enclosing_folder_named(folder: &str, names: &[&str]) -> Option<String> {
    folder.split('/').find(|step| names.contains(&step.to_lowercase().as_str())).map(str::to_owned)
}

/// The role of each folder that has code.
pub fn classify(folders: &BTreeMap<String, Folder>) -> BTreeMap<String, Role> {
    let facts: BTreeMap<_, Vec<_>> = folders
        .iter()
        .map(|(folder, files)| {
            (
                folder,
                files
                    .iter()
                    .filter(|it| is_configuration(it.0))
                    .map(|(name, text)| configuration::read(name, text))
                    .collect(),
            )
        })
        .collect();
    let mut callers = BTreeMap::new();
    for (folder, files) in folders {
        let of_unit = files.get(TERRAGRUNT).into_iter().flat_map(|text| configuration::unit_source(text));
        let sources = facts[folder].iter().flat_map(|it| it.local_sources.iter().cloned()).chain(of_unit);
        callers.extend(
            sources
                .filter_map(|source| join(folder, &source))
                .filter(|called| called != folder)
                .map(|called| (called, folder)),
        );
    }
    let is_unit = |files: &Folder| files.keys().any(|name| is_code(name) && !is_configuration(name));
    let above_units: BTreeSet<_> =
        folders.iter().filter(|it| is_unit(it.1)).flat_map(|(folder, _)| ancestors(folder)).collect();

    let role = |folder: &String, files: &Folder| {
        let (facts, is_terragrunt) = (&facts[folder], is_unit(files));
        let (is_root, reason) =
            if let Some(name) = enclosing_folder_named(folder, &["example", "examples", "fixtures", "testdata"]) {
                (false, format!("It lies under {name}."))
            } else if is_terragrunt && facts.is_empty() && above_units.contains(folder.as_str()) {
                (false, "It holds what the Terragrunt units below it share.".into())
            } else if is_terragrunt {
                (true, "It is a Terragrunt unit.".into())
            } else if let Some(caller) = callers
                .get(folder)
                .filter(|caller| is_unit(&folders[**caller]) || facts.iter().all(|it| it.backend.is_none()))
            {
                (false, format!("It is called from /{caller}."))
            } else if facts.iter().any(|it| it.backend.is_some()) {
                (true, "It says where its state is.".into())
            } else if let Some(name) = enclosing_folder_named(folder, &["module", "modules", "_modules"]) {
                (false, format!("It lies under {name}."))
            } else if facts.iter().any(|it| it.provider_blocks > 0) {
                (true, "It configures a provider.".into())
            } else if let Some(name) = files.keys().find(|name| !is_code(name)) {
                (true, format!("It has {name}."))
            } else {
                (true, "Nothing calls it.".into())
            };
        (folder.clone(), Role { is_root, is_terragrunt, reason })
    };
    folders
        .iter()
        .filter(|(_, files)| files.keys().any(|name| is_code(name)))
        .map(|(folder, files)| role(folder, files))
        .collect()
}

/// A workspace that could be created. A field that is empty or `None` gets the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposal {
    /// The id stays the same whatever the name pattern is. See [`assign_ids`].
    pub id: String,
    pub name: String,
    pub folder: String,
    pub reason: String,
    pub is_terragrunt: bool,
    pub engine: Option<Engine>,
    pub engine_version: String,
    pub terraform_workspace: String,
    /// The environment's name, if the folder has several. It is empty otherwise.
    pub environment: String,
    pub var_files: Vec<String>,
    pub backend_config: Vec<String>,
    /// The texts of the files in `backend_config`.
    pub backend_texts: Vec<String>,
    pub trigger_patterns: Vec<String>,
    pub skips_pull_requests: bool,
    /// The names of the other proposals that this one depends on.
    pub depends_on: Vec<String>,
}

impl Proposal {
    /// The folder, followed by `#` and the environment if there is one.
    pub fn place(&self) -> String {
        if self.environment.is_empty() { self.folder.clone() } else { format!("{}#{}", self.folder, self.environment) }
    }

    /// Fills in `{path}`, `{folder}` and `{environment}` in a setting that is given for all proposals.
    pub fn fill(&self, pattern: &str) -> String {
        let folder = self.folder.rsplit('/').next().unwrap_or_default();
        pattern.replace("{path}", &self.folder).replace("{folder}", folder).replace("{environment}", &self.environment)
    }
}

/// Makes the names valid and distinct in any letter case. Call it after [`assign_ids`].
///
/// A name that is empty or shared gets a suffix made from the proposal's id, so that it does not depend on the order.
pub fn make_names_distinct<'a>(proposals: impl IntoIterator<Item = &'a mut Proposal>) {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    proposals.into_iter().for_each(|it| by_name.entry(it.name.to_lowercase()).or_default().push(it));
    for (_, all) in by_name.into_iter().filter(|(name, all)| name.is_empty() || all.len() > 1) {
        for it in all {
            let mut checksum = flate2::Crc::new();
            checksum.update(it.id.as_bytes());
            let stem = if it.name.is_empty() { "workspace" } else { &it.name };
            it.name = as_name(&format!("{stem}-{:08x}", checksum.sum()));
        }
    }
}

/// Identifies each proposal by its `terraform.workspace` and its folder, as in `default:/envs/prod`, and by its
/// environment, as in `default:/app#prod`. Projects of an `atlantis.yaml` can share all of these, and then get their name as well.
pub fn assign_ids<'a>(proposals: impl IntoIterator<Item = &'a mut Proposal>) {
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for it in proposals {
        let workspace = if it.terraform_workspace.is_empty() { "default" } else { &it.terraform_workspace };
        by_place.entry(format!("{workspace}:/{}", it.place())).or_default().push(it);
    }
    for (place, all) in by_place {
        let is_shared = all.len() > 1;
        all.into_iter().for_each(|it| it.id = if is_shared { format!("{}@{place}", it.name) } else { place.clone() });
    }
}

pub const DEFAULT_NAME_PATTERN: &str = "{path}";

/// Converts any text to a valid workspace name.
pub fn as_name(text: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let name = words.join("-");
    // A long name keeps its end, which distinguishes folders better than its beginning.
    name[name.len().saturating_sub(90)..].trim_start_matches('-').to_owned()
}

/// Names a workspace by `pattern`. An environment's name is appended unless the pattern places it.
pub fn name_for(pattern: &str, repository: &str, folder: &str, environment: &str) -> Result<String, String> {
    let mut steps = folder.rsplit('/').filter(|step| !step.is_empty() && *step != GENERATED_FOLDER);
    let path = Vec::from_iter(steps.clone().rev()).join("/");
    let (last, parent) = (steps.next().unwrap_or(repository), steps.next().unwrap_or_default());
    let values = [
        ("{path}", if folder.is_empty() { repository } else { &path }),
        ("{folder}", last),
        ("{parent}", parent),
        ("{environment}", environment),
        ("{repository}", repository),
    ];
    let pattern =
        Some(pattern.trim()).filter(|pattern| !pattern.is_empty()).unwrap_or(DEFAULT_NAME_PATTERN).to_lowercase();
    let suffix = if pattern.contains("{environment}") { "" } else { "-{environment}" };
    let name = values.iter().fold(pattern.clone() + suffix, |name, (key, value)| name.replace(key, &as_name(value)));
    if name.contains(['{', '}']) || !values[..4].iter().any(|(key, _)| pattern.contains(key)) {
        return Err(
            "A pattern has {path}, {folder}, {parent} or {environment}, and may have {repository} and other text."
                .into(),
        );
    }
    Ok(as_name(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_modules_are_distinguished_from_shared_modules() {
        let files = [
            (
                "envs/prod",
                "main.tf",
                "module \"a\" {\r\n source = \"../../shared/net/\"\r\n}\r\nmodule \"b\" { source = \"../dev\" }",
            ),
            ("envs/dev", "main.tf.json", r#"{"terraform": {"backend": {"s3": {}}}}"#),
            ("envs/test", "main.tofu", ""),
            ("shared/net", "main.tf", "provider \"aws\" {}"),
            ("shared/net/Examples/one", "main.tf", "provider \"aws\" {}"),
            ("modules/unused", "main.tf", ""),
            ("live", TERRAGRUNT, ""),
            ("live/app", TERRAGRUNT, "terraform {\n source = \"../..//stack\"\n}"),
            ("stack", "main.tf", "terraform {\n backend \"s3\" {}\n}"),
            ("values", "terraform.tfvars", ""),
        ];
        let roles =
            classify(&files.map(|(folder, name, text)| (folder.into(), [(name.into(), text.into())].into())).into());
        let roots: Vec<_> = roles.iter().filter(|(_, role)| role.is_root).map(|(folder, _)| folder).collect();
        assert_eq!(roots, ["envs/dev", "envs/prod", "envs/test", "live/app"]);
        assert_eq!((roles.len(), roles["shared/net"].reason.as_str()), (9, "It is called from /envs/prod."));
    }

    #[test]
    fn proposals_that_share_a_name_or_a_folder_get_distinct_ids() {
        let proposal = |(name, folder, workspace): (&str, &str, &str)| Proposal {
            name: name.into(),
            folder: folder.into(),
            terraform_workspace: workspace.into(),
            ..Proposal::default()
        };
        let mut all =
            [("vpc", "dev/vpc", ""), ("vpc", "prod/vpc", ""), ("a", "", "blue"), ("b", "", ""), ("c", "", "")]
                .map(proposal);
        assign_ids(&mut all);
        let ids = all.each_ref().map(|it| it.id.as_str());
        assert_eq!(ids, ["default:/dev/vpc", "default:/prod/vpc", "blue:/", "b@default:/", "c@default:/"]);
        all[3].name.clear();
        make_names_distinct(&mut all);
        let names = BTreeSet::from_iter(all.iter().map(|it| it.name.as_str()));
        assert!(names.len() == 5 && names.contains("a") && all[0].name.starts_with("vpc-"), "{names:?}");
        assert!(names.iter().all(|name| as_name(name) == *name && !name.is_empty()), "{names:?}");
    }

    #[test]
    fn any_folder_gets_a_name() {
        assert_eq!(name_for("", "infra", "envs/eu west/app.v2", "").unwrap(), "envs-eu-west-app-v2");
        assert_eq!(name_for(" {Repository}-{folder}-{parent} ", "infra", "envs/prod", "").unwrap(), "infra-prod-envs");
        assert_eq!(name_for("", "infra", "", "").unwrap(), "infra");
        assert_eq!(name_for("", "infra", &"long/".repeat(40), "").unwrap().len(), 89);
        assert_eq!(name_for("", "infra", "app", "prod").unwrap(), "app-prod");
        assert_eq!(name_for("{environment}-{folder}", "infra", "live/app", "prod").unwrap(), "prod-app");
        assert_eq!(name_for("", "infra", "prod/.terragrunt-stack/db", "").unwrap(), "prod-db");
        assert!(name_for("{dir}", "infra", "a", "").is_err() && name_for("{repository}", "infra", "a", "").is_err());
    }
}
