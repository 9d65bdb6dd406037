//! Which pushes and pull requests concern a workspace.

pub use globset::GlobSet;
use globset::{GlobBuilder, GlobSetBuilder};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::{Environment, InvalidSetting};
use crate::WorkingDirectory;
use crate::code::configuration::is_configuration;
use crate::code::observed::Changed;

const MAX_ENTRIES: usize = 200;
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The part of [`Settings`](super::Settings) that decides what starts a run. The fields' doc comments are the API's
/// descriptions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, rename_all = "kebab-case")]
pub struct Triggers {
    /// Start a run only for a commit that changes a file of this workspace. `false` starts one for every commit.
    pub file_triggers_enabled: bool,
    /// Globs from the repository's root for more files whose change starts a run. `*` stays in one folder, and `**`
    /// does not.
    pub trigger_patterns: Vec<String>,
    /// More folders or files, from the repository's root, whose change starts a run.
    pub trigger_prefixes: Vec<String>,
    /// If it is not empty, new tags that match it start runs, and pushes to the branch do not.
    pub tags_regex: String,
    /// Start the first run at once. Otherwise pushes and pull requests are ignored until someone has started one.
    pub queue_all_runs: bool,
    /// Plan pull requests.
    pub speculative_enabled: bool,
    /// Let a pull request's plan be applied before its merge.
    pub apply_before_merge: bool,
    /// What the git host must say of a pull request before it applies: any of `approved` and `mergeable`.
    pub apply_requirements: Vec<String>,
    /// Show the values of changes in pull requests' comments, except sensitive ones.
    pub comment_values: bool,
    /// Start a run when a file changes that earlier runs have read. `false` leaves it to the working directory, the
    /// patterns and the prefixes.
    pub observed_paths_enabled: bool,
    /// After a merge, apply the new plan if it is identical to the one that was approved on the pull request.
    pub apply_after_merge: bool,
    /// Apply the runs that another workspace's apply starts without waiting for a confirmation. That apply can start one
    /// through a run trigger, or by changing an output that this workspace reads.
    pub auto_apply_run_trigger: bool,
}

impl Default for Triggers {
    fn default() -> Self {
        Self {
            file_triggers_enabled: true,
            trigger_patterns: Vec::new(),
            trigger_prefixes: Vec::new(),
            tags_regex: String::new(),
            queue_all_runs: false,
            speculative_enabled: true,
            apply_before_merge: false,
            apply_requirements: Vec::new(),
            comment_values: false,
            observed_paths_enabled: true,
            apply_after_merge: false,
            auto_apply_run_trigger: false,
        }
    }
}

fn from_root(pattern: &str) -> &str {
    pattern.trim().trim_start_matches("./").trim_matches('/')
}

/// Compiles `patterns`. A pattern that names a folder also matches everything in that folder.
pub fn globs(patterns: &[String], ignore_case: bool) -> Result<GlobSet, String> {
    if patterns.len() > MAX_ENTRIES || patterns.iter().any(|pattern| pattern.len() > 1024) {
        return Err(format!("Give at most {MAX_ENTRIES} patterns of 1024 bytes each."));
    }
    let mut set = GlobSetBuilder::new();
    for typed in patterns {
        let pattern = Some(from_root(typed)).filter(|pattern| !pattern.is_empty()).unwrap_or("**");
        if pattern.starts_with('!') || pattern.split('/').any(|step| step == "..") {
            return Err(format!("The pattern {typed} has a ! or a .. in it. Give what is to match, from the root."));
        }
        for glob in [pattern, &format!("{pattern}/**")] {
            let glob = GlobBuilder::new(glob).literal_separator(true).case_insensitive(ignore_case).build();
            set.add(glob.map_err(|error| format!("The pattern {typed} cannot be read: {}.", error.kind()))?);
        }
    }
    set.build().map_err(|error| format!("The patterns cannot be used: {error}."))
}

pub fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(WILDCARDS)
}

impl Triggers {
    /// Trims the entries, drops the blank ones, and checks the rest.
    pub fn validate(mut self) -> Result<Self, InvalidSetting> {
        for list in [&mut self.trigger_patterns, &mut self.trigger_prefixes, &mut self.apply_requirements] {
            *list = list.iter().map(|entry| entry.trim().to_owned()).filter(|entry| !entry.is_empty()).collect();
        }
        let mut seen = std::collections::HashSet::new();
        self.apply_requirements.iter_mut().for_each(|name| name.make_ascii_lowercase());
        self.apply_requirements.retain(|name| seen.insert(name.clone()));
        if self.apply_requirements.iter().any(|name| name != "approved" && name != "mergeable") {
            let why = "The requirements are approved and mergeable. A branch that is behind its target never applies.";
            return Err(("apply-requirements", why.into()));
        }
        self.tags_regex = self.tags_regex.trim().to_owned();
        globs(&self.trigger_patterns, false).map_err(|why| ("trigger-patterns", why))?;
        if self.trigger_prefixes.len() > MAX_ENTRIES {
            return Err(("trigger-prefixes", format!("Give at most {MAX_ENTRIES} prefixes.")));
        }
        let is_wrong = |prefix: &&String| WorkingDirectory::parse(prefix).is_err() || prefix.contains('*');
        if let Some(prefix) = self.trigger_prefixes.iter().find(is_wrong) {
            let why = format!("{prefix} is not a path from the repository's root. Wildcards belong in the patterns.");
            return Err(("trigger-prefixes", why));
        }
        self.tags().map_err(|error| ("vcs-repo/tags-regex", format!("The tag pattern cannot be read: {error}")))?;
        Ok(self)
    }

    pub fn tags(&self) -> Result<Option<Regex>, regex::Error> {
        (!self.tags_regex.is_empty())
            .then(|| RegexBuilder::new(&self.tags_regex).size_limit(1 << 20).build())
            .transpose()
    }

    /// Returns the first changed path that concerns a workspace in `directory`. `patterns` are the trigger patterns,
    /// compiled by [`globs`]. The files of `environment` count wherever they are, and those of the folder's other
    /// environments do not.
    pub fn first_match<'a>(
        &self,
        directory: &WorkingDirectory,
        environment: &Environment,
        patterns: &GlobSet,
        changed: &'a Changed,
    ) -> Option<&'a str> {
        let all = || changed.paths.iter().map(String::as_str);
        let has_lists = !self.trigger_patterns.is_empty() || !self.trigger_prefixes.is_empty();
        let is_root_code = |path: &&str| {
            !path.contains('/') && (is_configuration(path) || path.contains(".tfvars") || path.ends_with(".hcl"))
        };
        let in_folder = |folder: &str| changed.within(folder).or_else(|| changed.above(folder));
        let own_files = environment.files(directory);
        let is_own = |path: &&str| !Environment::is_of_another(&own_files, directory, path);
        let own = match directory.as_str() {
            _ if !self.file_triggers_enabled => all().next(),
            // The root contains every path, which would make the lists pointless, so only its own code counts.
            "" if has_lists => all().filter(is_own).find(is_root_code),
            directory => changed.all_within(directory).find(is_own).or_else(|| changed.above(directory)),
        };
        own.or_else(|| own_files.iter().find_map(|file| in_folder(file)))
            .or_else(|| {
                self.trigger_prefixes
                    .iter()
                    .flat_map(|it| WorkingDirectory::parse(it))
                    .find_map(|it| in_folder(it.as_str()))
            })
            .or_else(|| self.trigger_patterns.iter().find_map(|pattern| changed.above(from_root(pattern))))
            .or_else(|| all().take_while(|_| !patterns.is_empty()).find(|path| patterns.is_match(path)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn concerns(directory: &str, patterns: &[&str], prefixes: &[&str], path: &str) -> bool {
        let list = |words: &[&str]| words.iter().map(ToString::to_string).collect();
        let triggers =
            Triggers { trigger_patterns: list(patterns), trigger_prefixes: list(prefixes), ..Triggers::default() };
        let (triggers, changed) =
            (triggers.validate().unwrap(), Changed { paths: vec![path.into()], ..Changed::default() });
        let patterns = globs(&triggers.trigger_patterns, false).unwrap();
        triggers
            .first_match(&WorkingDirectory::parse(directory).unwrap(), &Environment::default(), &patterns, &changed)
            .is_some()
    }

    #[test]
    fn the_directory_the_patterns_and_the_prefixes_all_count() {
        assert!(concerns("envs/a", &["/data/*.yaml"], &[], "envs/a/deep/main.tf"));
        assert!(!concerns("envs/a", &[], &[], "envs/ab/main.tf"));
        assert!(concerns("envs/a", &[" /data/*.yaml\r", ""], &[], "data/x.yaml"));
        assert!(!concerns("envs/a", &["/data/*.yaml"], &[], "data/deep/x.yaml"));
        assert!(concerns("envs/a", &["/**/network/**/*"], &[], "network/main.tf"));
        assert!(concerns("envs/a", &["./modules/"], &[], "modules/x/main.tf"));
        assert!(concerns("envs/a", &[], &["/modules/"], "modules/x/main.tf"));
        assert!(!concerns("envs/a", &[], &["modules"], "modules-old/main.tf"));
        assert!(concerns("envs/a", &["vendor/lib/**/*.tf"], &[], "vendor/lib"));
        assert!(concerns("", &[], &[], "README.md"));
        assert!(concerns("", &["modules/**"], &[], "main.tf"));
        assert!(!concerns("", &["modules/**"], &[], "README.md"));
    }

    #[test]
    fn each_refusal_names_its_attribute() {
        let fault = |triggers: Triggers| triggers.validate().unwrap_err().0;
        for pattern in ["a[", "!docs/**", "../data"] {
            assert_eq!(
                fault(Triggers { trigger_patterns: vec![pattern.into()], ..Triggers::default() }),
                "trigger-patterns"
            );
        }
        for prefix in ["../data", "data/*"] {
            assert_eq!(
                fault(Triggers { trigger_prefixes: vec![prefix.into()], ..Triggers::default() }),
                "trigger-prefixes"
            );
        }
        assert_eq!(fault(Triggers { tags_regex: "v(".into(), ..Triggers::default() }), "vcs-repo/tags-regex");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn no_pattern_hides_the_working_directory(pattern in "[ab/*?]{0,6}", file in "[ab]{1,2}(/[ab]){0,2}") {
            let path = format!("envs/a/{file}");
            prop_assert!(concerns("envs/a", &[&pattern], &[], &path));
        }
    }
}
